package main

import (
	"fmt"
	"regexp"
	"strings"
	"testing"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/metrics"
	"github.com/procwitness/procwitness/internal/service/ship"
	"github.com/procwitness/procwitness/internal/service/store"
)

const metricsIntro = `# Metrics

The daemon serves "/metrics" on [the API](api.md), and at the address in "metrics.listen". It has the standard "go_*" and
"process_*" metrics, and those below. The metrics that count helpers are absent while the leak budget cannot be read.

`

func metricsPage(t *testing.T) string {
	registry := everyMetric()
	families, err := registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	page := strings.ReplaceAll(metricsIntro, `"`, "`")
	for _, family := range families {
		if !strings.HasPrefix(family.GetName(), "procwitness_") {
			continue
		}
		var labels []string
		for _, label := range family.GetMetric()[0].GetLabel() {
			labels = append(labels, label.GetName())
		}
		series := strings.TrimSuffix(family.GetName()+"{"+strings.Join(labels, ",")+"}", "{}")
		page += fmt.Sprintf("- `%s`: %s\n", series, family.GetHelp())
	}

	// A vector without a series is not gathered.
	described, ours := make(chan *prometheus.Desc), regexp.MustCompile(`procwitness_\w+`)
	go func() {
		defer close(described)
		registry.Describe(described)
	}()
	for desc := range described {
		if name := ours.FindString(desc.String()); !strings.Contains(page, name) {
			t.Errorf("everyMetric must give %s a series", name)
		}
	}
	return page
}

// everyMetric returns the daemon's registry, with at least one series of each metric.
func everyMetric() *prometheus.Registry {
	m := metrics.New()
	ship.NewMetrics(m.Registerer())
	noKinds := func() map[evidence.WaitKind]int { return map[evidence.WaitKind]int{} }
	zero := func() uint64 { return 0 }
	m.Watch(metrics.State{
		Store: new(store.Store), Stuck: noKinds, Open: noKinds, Cuts: zero, DroppedLogs: zero,
		Leaks:    func() (collector.Leaks, error) { return collector.Leaks{}, nil },
		Webhooks: func() (delivered, dropped uint64) { return 0, 0 },
		Rules:    func() []metrics.Rule { return []metrics.Rule{{Runs: map[string]uint64{"captured": 0}}} },
		Problems: func() []metrics.Problem { return nil },
	})
	m.Collection("api", 0, nil)
	m.Bundle("api", &evidence.Bundle{Surfaces: make([]evidence.Surface, 1)})
	m.Request("/", 0)
	m.Alerts("collected", 0)
	return m.Registerer().(*prometheus.Registry)
}
