package metrics

import (
	"slices"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/store"
)

// State is what a scrape reads afresh.
type State struct {
	Leaks       func() (collector.Leaks, error)
	Store       *store.Store
	Stuck       func() map[evidence.WaitKind]int
	Open        func() map[evidence.WaitKind]int
	Webhooks    func() (delivered, dropped uint64)
	Rules       func() []Rule
	Problems    func() []Problem
	Cuts        func() uint64
	DroppedLogs func() uint64
}

// Rule is the state of one rule.
type Rule struct {
	Name              string
	Disabled, Failing bool
	Runs              map[string]uint64 // by outcome
}

// Watch adds the state to every scrape.
func (m *Metrics) Watch(s State) { m.registry.MustRegister(s) }

// Describe describes nothing, because the rules, and so the series, change with a reload.
func (State) Describe(chan<- *prometheus.Desc) {}

// Collect implements prometheus.Collector.
func (s State) Collect(out chan<- prometheus.Metric) {
	send := func(kind prometheus.ValueType) func(string, string, float64, prometheus.Labels) {
		return func(name, help string, value float64, labels prometheus.Labels) {
			out <- prometheus.MustNewConstMetric(prometheus.NewDesc(prefix+name, help, nil, labels), kind, value)
		}
	}
	gauge, counter := send(prometheus.GaugeValue), send(prometheus.CounterValue)

	// A budget that could not be read has no series, so it never looks like one without leaks.
	leaks, err := s.Leaks()
	gauge("leak_journal_readable", "1 if the leak budget and its journal could be read.", oneIf(err == nil && !leaks.JournalDamaged), nil)
	if err == nil {
		gauge("leak_budget", "How many helper processes may exist at once, counting those that have leaked.", float64(leaks.Budget), nil)
		gauge("live_helpers", "Helper processes that exist and have not leaked.", float64(leaks.Live), nil)
		gauge("leaked_helpers", "Helper processes that were killed, and are still stuck in the kernel.", float64(len(leaks.Leaked)), nil)
	}

	stuck := map[evidence.WaitKind]int{evidence.KindUnclassified: 0}
	for kind, n := range s.Stuck() {
		if kind == "" {
			kind = evidence.KindUnclassified
		}
		stuck[kind] += n
	}
	for kind, n := range stuck {
		gauge("stuck_threads", "Uninterruptible threads that did not run between the last two scans.", float64(n), prometheus.Labels{"kind": string(kind)})
	}
	open := s.Open()
	open[evidence.KindUnclassified] += 0 // so that a healthy host has a series
	for kind, n := range open {
		gauge("open_episodes", "Episodes that have lasted 5 s, and have not ended.", float64(n), prometheus.Labels{"kind": string(kind)})
	}
	delivered, dropped := s.Webhooks()
	for result, n := range map[string]uint64{"delivered": delivered, "dropped": dropped} {
		counter("webhook_events_total", "Events for the webhook. The result is delivered or dropped.", float64(n),
			prometheus.Labels{"result": result})
	}
	for _, rule := range s.Rules() {
		named := prometheus.Labels{"rule": rule.Name}
		gauge("rule_disabled", "1 if failures have turned the rule off.", oneIf(rule.Disabled), named)
		gauge("rule_failing", "1 while the rule fails or is behind, and so may miss hangs.", oneIf(rule.Failing), named)
		for outcome, n := range rule.Runs {
			counter("rule_runs_total", "Runs of a rule, by outcome.", float64(n),
				prometheus.Labels{"rule": rule.Name, "outcome": outcome})
		}
	}

	problems := s.Problems()
	has := func(cause Cause) bool {
		return slices.ContainsFunc(problems, func(p Problem) bool { return p.Cause == cause })
	}
	for _, cause := range Causes() {
		gauge("problem", "1 while /healthz lists a problem with this cause.", oneIf(has(cause)),
			prometheus.Labels{"cause": string(cause)})
	}

	stats := s.Store.Stats()
	gauge("store_up", "1 unless the store's disk is stuck or its last write failed.", oneIf(stats.Err == nil), nil)
	gauge("store_bundles", "Bundles in the store.", float64(stats.Bundles), nil)
	gauge("store_bytes", "Disk space that the stored bundles take.", float64(stats.Bytes), nil)
	gauge("store_backlog_bundles", "Bundles that wait in memory for the disk.", float64(stats.Backlog), nil)
	counter("store_removed_bundles_total", "Bundles that were deleted to keep the store within its limits.", float64(stats.Removed), nil)
	counter("store_lost_bundles_total", "Bundles that could not be written.", float64(stats.Lost), nil)
	counter("store_missing_bundles_total", "Stored bundles that were found deleted or damaged.", float64(stats.Missing), nil)

	gauge("config_last_reload_successful", "0 if the last reload of the config was refused, and 1 otherwise.", oneIf(!has(CauseReload)), nil)
	counter("collections_cut_total", "Collections that were cut short for lack of memory.", float64(s.Cuts()), nil)
	counter("log_dropped_lines_total", "Log lines dropped because the log's reader was stuck.", float64(s.DroppedLogs()), nil)
}

func oneIf(b bool) float64 {
	if b {
		return 1
	}
	return 0
}
