package waits

import (
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// limit returns the nearest limit of a controller that fits, or nil.
func (v view) limit(controller observe.Controller, fits func(observe.Limit) bool) *observe.Limit {
	if v.p.Kernel || v.lacks(observe.CgroupLimits) {
		return nil
	}
	i := slices.IndexFunc(v.p.Limits, func(l observe.Limit) bool { return l.Controller == controller && fits(l) })
	if i < 0 {
		return nil
	}
	return &v.p.Limits[i]
}

// ioLimit returns a limit on I/O that may apply to a device. Limits are set on whole disks, and a filesystem may have a
// device number of its own.
func (v view) ioLimit(device string) *observe.Limit {
	major, _, _ := strings.Cut(device, ":")
	return v.limit(observe.IOController, func(l observe.Limit) bool {
		return major == "" || major == "0" || strings.HasPrefix(l.Device, major+":")
	})
}

// MemoryMax is a limit on memory that leaves no room for the pages which a process uses.
type MemoryMax struct {
	observe.Limit
	FaultsPerSecond uint64
}

// ID implements Resource.
func (m MemoryMax) ID() ID { return ID{Kind: evidence.KindMemoryThrottle, Name: m.Cgroup} }

// A cgroup that is full of page cache is healthy. It thrashes if it keeps running into its limit, and its pages keep
// coming back by major faults.
func memoryThrash(v view) []*Wait {
	const faultsPerSecond = 100
	if v.t.State != 'R' && v.t.Activity != evidence.ActivityRan && !v.in("filemap_fault", "do_swap_page", "try_charge*") {
		return nil
	}
	now := v.limit(observe.MemoryController, observe.Limit.Reached)
	for s := v.Before; now != nil && s != nil && s.Look.Process(v.p.PID) != nil; s = s.Before {
		then := s.Look.Process(v.p.PID)
		span, faults := v.p.LookedAt-then.LookedAt, v.p.MajorFaults-then.MajorFaults
		if span >= v.spans.Thrash && then.MajorFaults > 0 && slices.ContainsFunc(then.Limits, func(l observe.Limit) bool {
			// Older kernels count no refaults in v1. There, a quarter of the limit must have been faulted in.
			return l.File == now.File && l.Cgroup == now.Cgroup && l.Hits < now.Hits && (l.Refaults < now.Refaults || now.Refaults == 0 && faults > now.Max>>14)
		}) {
			if rate := faults * uint64(time.Second) / uint64(span); rate >= faultsPerSecond {
				w := v.halted(MemoryMax{*now, rate}).cite(observe.CgroupLimits).infer(Inferred, "")
				w.Stamp.Limit = true
				return w.one()
			}
		}
	}
	return nil
}

// AtMemoryLimit reports whether a cgroup of the process has used up its memory.
func (n *Node) AtMemoryLimit() bool {
	return slices.ContainsFunc(n.Limits, func(l observe.Limit) bool { return l.Controller == observe.MemoryController && l.Reached() })
}
