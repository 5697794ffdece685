package kinds

import (
	"cmp"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a cgroup's limits.
const (
	MemoryThrottle Situation = "memory_throttle"
	CPUThrottle    Situation = "cpu_throttle"
)

func memoryThrottle(v view) *Wait {
	if !v.in("mem_cgroup_handle_over_high", "__mem_cgroup_handle_over_high", "mem_cgroup_oom_synchronize") {
		return nil
	}
	w := v.wait(evidence.KindMemoryThrottle, MemoryThrottle, graph.Stalled).cite(observe.CgroupCounters).ownFault()
	w.Waking = Recurs
	return w.on(cmp.Or(v.p.Control.MemoryHighBy, v.p.Cgroups.Path()), 0).fromFrames()
}

// A thread that has used up its cgroup's CPU time shows as running. Only the counters tell.
func cpuThrottle(v view) *Wait {
	if v.t.State != 'R' {
		return nil
	}
	for _, now := range v.p.Control.QuotasAgain {
		i := slices.IndexFunc(v.p.Control.Quotas, func(q observe.Quota) bool { return q.Cgroup == now.Cgroup })
		if i < 0 || now.Throttled <= v.p.Control.Quotas[i].Throttled {
			continue
		}
		w := v.wait(evidence.KindCPUThrottle, CPUThrottle, graph.Blocked).cite(observe.CgroupCounters, observe.SecondLook).ownFault()
		w.Waking, w.Budget, w.Period = Recurs, now.Budget, now.Period
		return w.on(now.Cgroup, 0).infer(graph.Inferred, "")
	}
	return nil
}

// QuotaGap returns how long to watch a process to see whether it is being throttled, or 0 if it cannot be.
func QuotaGap(p *observe.Process) (gap time.Duration) {
	const longest = time.Second
	if !slices.ContainsFunc(p.Threads, func(t observe.Thread) bool { return t.State == 'R' }) {
		return 0
	}
	for _, quota := range p.Control.Quotas {
		gap = max(gap, min(2*quota.Period, longest))
	}
	return gap
}
