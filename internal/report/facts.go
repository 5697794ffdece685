package report

import (
	"fmt"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// factsOf returns the facts of a surface of the subject, or of a related process.
func factsOf[T any](b *evidence.Bundle, surface string, pid int) T {
	if pid != b.Subject.PID {
		surface = observe.RelatedID(surface, pid)
	}
	facts, _ := evidence.FactsOf[T](b, surface) // what a bundle lacks is not shown
	return facts
}

// notRunFor says how long a thread had not run, where that is known and worth telling.
func (v *view) notRunFor(w evidence.Waiter) string {
	const worthTelling = 10 * time.Millisecond
	if v.ages[w.PID] == nil {
		v.ages[w.PID] = map[int]time.Duration{}
		for _, t := range factsOf[evidence.AgesFacts](v.bundle, observe.Ages, w.PID).Threads {
			v.ages[w.PID][t.TID] = time.Duration(t.NotRunMS) * time.Millisecond
		}
	}
	if age := v.ages[w.PID][w.TID]; age >= worthTelling {
		return "has not run for " + text.Duration(age)
	}
	return ""
}

// pressure names the resources that tasks spend much of their time waiting for.
func pressure(stalls []evidence.Stall) string {
	// Some waiting for a CPU is the rule on a busy host. For memory or a disk it is not.
	high := map[string]float64{"cpu": 40, "memory": 10, "io": 20}
	names := map[string]string{"cpu": "CPU", "memory": "memory", "io": "I/O"}
	var parts []string
	for _, s := range stalls {
		if limit, known := high[s.Resource]; known && s.Scope == "some" && s.Avg10 >= limit {
			parts = append(parts, fmt.Sprintf("for %s %.0f%%", names[s.Resource], s.Avg10))
		}
	}
	return around("tasks waited ", join(", ", parts...), " of the last 10 s")
}

func (v *view) pressure() string {
	host, _ := evidence.FactsOf[evidence.PressureFacts](v.bundle, observe.Pressure)
	cgroup, _ := evidence.FactsOf[evidence.CgroupFacts](v.bundle, observe.CgroupCounters)
	return join("; ", around("on the host, ", pressure(host.Stalls), ""), around("in its cgroup, ", pressure(cgroup.Stalls), ""))
}

// samples says where the samples of a running thread fell.
func (v *view) samples(t *evidence.Thread) (spots []string) {
	if t.State != "R" {
		return nil
	}
	for _, thread := range factsOf[evidence.SamplesFacts](v.bundle, observe.Samples, t.PID).Threads {
		if thread.TID != t.TID {
			continue
		}
		for _, top := range thread.Top {
			place := top.Function
			if place == "" {
				place = moduleName(evidence.Frame{Module: top.Module})
			}
			spots = append(spots, fmt.Sprintf("%d of %d in %s", top.Samples, thread.Samples, name(place)))
		}
	}
	return spots
}
