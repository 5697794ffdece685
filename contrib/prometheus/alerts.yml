# Alert rules for the procwitness daemon. ProcwitnessDown expects the scrape job to be named procwitness.
groups:
  - name: procwitness
    rules:
      - alert: ProcwitnessHang
        expr: procwitness_open_episodes > 0
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has open hangs: {{ $value }} of the kind {{ $labels.kind }}. See: procwitness history --since 1m'
      - alert: ProcwitnessWebhookFailing
        expr: procwitness_problem{cause="webhook"} == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The webhook of {{ $labels.instance }} is not being told of hangs. See: GET /healthz'
      - alert: ProcwitnessStuckThreads
        expr: procwitness_stuck_threads > 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $value }} threads on {{ $labels.instance }} are stuck ({{ $labels.kind }}). See: procwitness list --origin rule'
      - alert: ProcwitnessDown
        expr: up{job="procwitness"} == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Hangs on {{ $labels.instance }} are not being captured. See: systemctl status procwitness'
      - alert: ProcwitnessScanStale
        expr: time() - procwitness_last_scan_timestamp_seconds > 300
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'No scan has finished on {{ $labels.instance }} for five minutes. See: procwitness doctor'
      - alert: ProcwitnessBlind
        # Half of the time is enough, so that a fault which comes and goes is seen too.
        expr: avg_over_time(procwitness_problem{cause=~"stall|scan|rule|socket|certificates"}[10m]) >= 0.5
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} may be missing hangs or requests ({{ $labels.cause }}). See: GET /healthz'
      - alert: ProcwitnessEvidenceLost
        expr: procwitness_problem{cause=~"loss|alerts"} == 1
        labels: {severity: warning}
        annotations:
          summary: '{{ $labels.instance }} has lost evidence ({{ $labels.cause }}). See: GET /healthz'
      - alert: ProcwitnessBundlesNotStored
        expr: increase(procwitness_store_lost_bundles_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Bundles on {{ $labels.instance }} could not be written within the last hour.'
      - alert: ProcwitnessHostKey
        expr: procwitness_problem{cause="key"} == 1
        labels: {severity: warning}
        annotations:
          summary: 'The host key of {{ $labels.instance }} is damaged or has changed. See: GET /healthz'
      - alert: ProcwitnessHelpersLeaked
        expr: procwitness_leaked_helpers > 0
        for: 15m
        labels: {severity: info}
        annotations:
          summary: '{{ $value }} helpers on {{ $labels.instance }} are stuck in the kernel. See: procwitness leaks'
      - alert: ProcwitnessLeakBudgetLow
        expr: procwitness_leaked_helpers >= procwitness_leak_budget / 2
        for: 1m
        labels: {severity: warning}
        annotations:
          summary: 'Half the leak budget of {{ $labels.instance }} is gone, so bundles lack stacks. See: procwitness leaks'
      - alert: ProcwitnessLeakJournalUnreadable
        expr: procwitness_leak_journal_readable == 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'The leak journal of {{ $labels.instance }} cannot be read. See: procwitness leaks'
      - alert: ProcwitnessStoreFailing
        expr: procwitness_store_up == 0
        for: 2m
        labels: {severity: warning}
        annotations:
          summary: 'Bundles on {{ $labels.instance }} are not being stored: the disk is full or stuck.'
      - alert: ProcwitnessRuleDisabled
        expr: procwitness_rule_disabled == 1
        labels: {severity: warning}
        annotations:
          summary: 'The rule {{ $labels.rule }} on {{ $labels.instance }} kept failing and is off. See: GET /v1/rules'
      - alert: ProcwitnessReloadFailed
        expr: procwitness_config_last_reload_successful == 0
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: 'The config of {{ $labels.instance }} was refused, and a restart would fail. See: procwitness daemon --check'
      - alert: ProcwitnessShippingBehind
        expr: procwitness_ship_lag_seconds > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: 'Bundles of {{ $labels.instance }} have not reached object storage for 15 minutes.'
      - alert: ProcwitnessShippingDropped
        expr: increase(procwitness_ship_dropped_total[1h]) > 0
        labels: {severity: warning}
        annotations:
          summary: 'Bundles of {{ $labels.instance }} will never be shipped ({{ $labels.reason }}).'
