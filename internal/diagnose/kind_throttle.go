package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

func memoryThrottle(v view) *wait {
	if !v.in("mem_cgroup_handle_over_high", "__mem_cgroup_handle_over_high", "mem_cgroup_oom_synchronize") {
		return nil
	}
	cgroup := cmp.Or(v.p.Control.MemoryHighBy, v.p.Cgroups.Path())
	w := &wait{
		kind: evidence.KindMemoryThrottle, rank: rankKernel, recurs: true, action: "throttled", resource: "memory limit of cgroup " + cgroup,
		evidence: []string{observe.CgroupCounters},
		cause:    "the cgroup " + cgroup + " is over its memory limit, and the kernel is holding it back",
		steps:    []string{"Compare memory.current with memory.high in cgroup.counters. Raising the limit, or freeing memory in the cgroup, ends the throttling."},
	}
	return w.fromFrames("The high counter in the cgroup's memory.events does not rise.")
}

// A thread that has used up its cgroup's CPU time shows as running. Only the counters tell.
func cpuThrottle(v view) *wait {
	if v.t.State != 'R' {
		return nil
	}
	for _, now := range v.p.Control.QuotasAgain {
		i := slices.IndexFunc(v.p.Control.Quotas, func(q observe.Quota) bool { return q.Cgroup == now.Cgroup })
		if i < 0 || now.Throttled <= v.p.Control.Quotas[i].Throttled {
			continue
		}
		w := &wait{
			kind: evidence.KindCPUThrottle, rank: rankBlocked, recurs: true, action: "throttled", resource: "CPU quota of cgroup " + now.Cgroup,
			evidence: []string{observe.CgroupCounters, observe.SecondLook},
			cause:    fmt.Sprintf("the cgroup %s uses up its CPU quota of %s in %s", now.Cgroup, now.Budget, now.Period),
			steps:    []string{"Raise the quota (cpu.max, or CPUQuota= of the unit), or find what burns it: procwitness collect --cgroup " + Quote(now.Cgroup)},
		}
		return w.infer(likely, "The process is no faster with the quota lifted.")
	}
	return nil
}

// quotaGap returns how long to watch a process to see whether it is being throttled, or 0 if it
// cannot be.
func quotaGap(p *observe.Process) (gap time.Duration) {
	if !slices.ContainsFunc(p.Threads, func(t observe.Thread) bool { return t.State == 'R' }) {
		return 0
	}
	for _, quota := range p.Control.Quotas {
		if quota.Throttled > 0 {
			gap = max(gap, min(2*quota.Period, maxQuotaGap))
		}
	}
	return gap
}
