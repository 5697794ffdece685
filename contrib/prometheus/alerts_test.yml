# For `promtool test rules`: each alert stays quiet just before it should fire, and then fires.
rule_files: [alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'procwitness_stuck_threads{instance="db1",kind="fuse"}', values: 0x9 3x20}
    alert_rule_test:
      - {alertname: ProcwitnessStuckThreads, eval_time: 11m}
      - alertname: ProcwitnessStuckThreads
        eval_time: 13m
        exp_alerts:
          - exp_labels: {instance: db1, kind: fuse, severity: warning}
            exp_annotations: {summary: '3 threads on db1 are stuck (fuse). See: procwitness list --origin rule'}
  - interval: 1m
    input_series:
      - {series: 'up{instance="db1",job="procwitness"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: ProcwitnessDown, eval_time: 14m}
      - alertname: ProcwitnessDown
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: db1, job: procwitness, severity: warning}
            exp_annotations: {summary: 'Hangs on db1 are not being captured. See: systemctl status procwitness'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_last_scan_timestamp_seconds{instance="db1"}', values: 0+60x10 600x20}
    alert_rule_test:
      - {alertname: ProcwitnessScanStale, eval_time: 15m}
      - alertname: ProcwitnessScanStale
        eval_time: 19m
        exp_alerts:
          - exp_labels: {instance: db1, severity: warning}
            exp_annotations: {summary: 'No scan has finished on db1 for five minutes. See: procwitness doctor'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_leaked_helpers{instance="db1"}', values: 2x20}
    alert_rule_test:
      - {alertname: ProcwitnessHelpersLeaked, eval_time: 14m}
      - alertname: ProcwitnessHelpersLeaked
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: db1, severity: info}
            exp_annotations: {summary: '2 helpers on db1 are stuck in the kernel. See: procwitness leaks'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_leaked_helpers{instance="db1"}', values: 7x9 8x9}
      - {series: 'procwitness_leak_budget{instance="db1"}', values: 16x20}
    alert_rule_test:
      - {alertname: ProcwitnessLeakBudgetLow, eval_time: 9m}
      - alertname: ProcwitnessLeakBudgetLow
        eval_time: 12m
        exp_alerts:
          - exp_labels: {instance: db1, severity: warning}
            exp_annotations: {summary: 'Half the leak budget of db1 is gone, so bundles lack stacks. See: procwitness leaks'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_leak_journal_readable{instance="db1"}', values: 1x9 0x9}
    alert_rule_test:
      - {alertname: ProcwitnessLeakJournalUnreadable, eval_time: 14m}
      - alertname: ProcwitnessLeakJournalUnreadable
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: db1, severity: warning}
            exp_annotations: {summary: 'The leak journal of db1 cannot be read. See: procwitness leaks'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_store_up{instance="db1"}', values: 1x9 0x9}
    alert_rule_test:
      - {alertname: ProcwitnessStoreFailing, eval_time: 11m}
      - alertname: ProcwitnessStoreFailing
        eval_time: 13m
        exp_alerts:
          - exp_labels: {instance: db1, severity: warning}
            exp_annotations: {summary: 'Bundles on db1 are not being stored: the disk is full or stuck.'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_rule_disabled{instance="db1",rule="mine"}', values: 0x9 1x9}
    alert_rule_test:
      - {alertname: ProcwitnessRuleDisabled, eval_time: 9m}
      - alertname: ProcwitnessRuleDisabled
        eval_time: 10m
        exp_alerts:
          - exp_labels: {instance: db1, rule: mine, severity: warning}
            exp_annotations: {summary: 'The rule mine on db1 kept failing and is off. See: GET /v1/rules'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_config_last_reload_successful{instance="db1"}', values: 1x9 0x20}
    alert_rule_test:
      - {alertname: ProcwitnessReloadFailed, eval_time: 19m}
      - alertname: ProcwitnessReloadFailed
        eval_time: 21m
        exp_alerts:
          - exp_labels: {instance: db1, severity: warning}
            exp_annotations: {summary: 'The config of db1 was refused, and a restart would fail. See: procwitness daemon --check'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_ship_lag_seconds{instance="db1"}', values: 0+60x30}
    alert_rule_test:
      - {alertname: ProcwitnessShippingBehind, eval_time: 20m}
      - alertname: ProcwitnessShippingBehind
        eval_time: 22m
        exp_alerts:
          - exp_labels: {instance: db1, severity: warning}
            exp_annotations: {summary: 'Bundles of db1 have not reached object storage for 15 minutes.'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_ship_dropped_total{instance="db1",reason="retention"}', values: 0x9 4x9}
    alert_rule_test:
      - {alertname: ProcwitnessShippingDropped, eval_time: 9m}
      - alertname: ProcwitnessShippingDropped
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: db1, reason: retention, severity: warning}
            exp_annotations: {summary: 'Bundles of db1 will never be shipped (retention).'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_problem{instance="db1",cause="stall"}', values: 0x19 1x20}
      - {series: 'procwitness_problem{instance="db1",cause="scan"}', values: 0x19 1x20}
      - {series: 'procwitness_problem{instance="db1",cause="rule"}', values: 0x19 1x20}
      - {series: 'procwitness_problem{instance="db1",cause="socket"}', values: 0x19 1x20}
      - {series: 'procwitness_problem{instance="db1",cause="certificates"}', values: 0x19 1x20}
    alert_rule_test:
      - {alertname: ProcwitnessBlind, eval_time: 25m}
      - alertname: ProcwitnessBlind
        eval_time: 28m
        exp_alerts:
          - exp_labels: {instance: db1, cause: stall, severity: warning}
            exp_annotations: {summary: 'db1 may be missing hangs or requests (stall). See: GET /healthz'}
          - exp_labels: {instance: db1, cause: scan, severity: warning}
            exp_annotations: {summary: 'db1 may be missing hangs or requests (scan). See: GET /healthz'}
          - exp_labels: {instance: db1, cause: rule, severity: warning}
            exp_annotations: {summary: 'db1 may be missing hangs or requests (rule). See: GET /healthz'}
          - exp_labels: {instance: db1, cause: socket, severity: warning}
            exp_annotations: {summary: 'db1 may be missing hangs or requests (socket). See: GET /healthz'}
          - exp_labels: {instance: db1, cause: certificates, severity: warning}
            exp_annotations: {summary: 'db1 may be missing hangs or requests (certificates). See: GET /healthz'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_problem{instance="db1",cause="loss"}', values: 0x19 1x20}
      - {series: 'procwitness_problem{instance="db1",cause="alerts"}', values: 0x19 1x20}
    alert_rule_test:
      - {alertname: ProcwitnessEvidenceLost, eval_time: 19m}
      - alertname: ProcwitnessEvidenceLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: db1, cause: loss, severity: warning}
            exp_annotations: {summary: 'db1 has lost evidence (loss). See: GET /healthz'}
          - exp_labels: {instance: db1, cause: alerts, severity: warning}
            exp_annotations: {summary: 'db1 has lost evidence (alerts). See: GET /healthz'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_problem{instance="db1",cause="key"}', values: 0x19 1x20}
    alert_rule_test:
      - {alertname: ProcwitnessHostKey, eval_time: 19m}
      - alertname: ProcwitnessHostKey
        eval_time: 20m
        exp_alerts:
          - exp_labels: {instance: db1, cause: key, severity: warning}
            exp_annotations: {summary: 'The host key of db1 is damaged or has changed. See: GET /healthz'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_store_lost_bundles_total{instance="db1"}', values: 0x9 1x9}
    alert_rule_test:
      - {alertname: ProcwitnessBundlesNotStored, eval_time: 9m}
      - alertname: ProcwitnessBundlesNotStored
        eval_time: 11m
        exp_alerts:
          - exp_labels: {instance: db1, severity: warning}
            exp_annotations: {summary: 'Bundles on db1 could not be written within the last hour.'}
  - interval: 1m
    input_series:
      - {series: 'procwitness_open_episodes{instance="db1",kind="mutex"}', values: _x5 2x4 stale}
      - {series: 'procwitness_open_episodes{instance="db1",kind="pipe"}', values: _x5 1 stale}
      - {series: 'procwitness_open_episodes{instance="db1",kind="unclassified"}', values: 0x20}
    alert_rule_test:
      - {alertname: ProcwitnessHang, eval_time: 5m}
      - alertname: ProcwitnessHang
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: db1, kind: mutex, severity: warning}
            exp_annotations: {summary: 'db1 has open hangs: 2 of the kind mutex. See: procwitness history --since 1m'}
      - {alertname: ProcwitnessHang, eval_time: 11m}
  - interval: 1m
    input_series:
      - {series: 'procwitness_problem{instance="db1",cause="webhook"}', values: 0x9 1x9}
    alert_rule_test:
      - {alertname: ProcwitnessWebhookFailing, eval_time: 14m}
      - alertname: ProcwitnessWebhookFailing
        eval_time: 15m
        exp_alerts:
          - exp_labels: {instance: db1, cause: webhook, severity: warning}
            exp_annotations: {summary: 'The webhook of db1 is not being told of hangs. See: GET /healthz'}
