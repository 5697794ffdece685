package waits

import (
	"cmp"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Zombie is an exit status that has not been read.
type Zombie struct{}

// ID implements Resource.
func (Zombie) ID() ID { return ID{Kind: evidence.KindZombie} }

func zombie(v view) []*Wait {
	if !v.p.Zombie {
		return nil
	}
	w := v.wait(Share, Zombie{}).cite(observe.Stat).fromOutside()
	v.addPID(w, v.p.PPID)
	return w.one()
}

// Tracer is the leave of a tracer to go on.
type Tracer struct{}

// ID implements Resource.
func (Tracer) ID() ID { return ID{Kind: evidence.KindTraced} }

func traced(v view) []*Wait {
	if v.t.State != 't' {
		return nil
	}
	w := v.wait(Share, Tracer{})
	v.addPID(w, v.t.TracerPID)
	return w.one()
}

// Stop is a stop signal.
type Stop struct {
	Terminal string // of which the process is a background job
	ByJob    bool   // job control stopped it, for using that terminal
}

// ID implements Resource.
func (Stop) ID() ID { return ID{Kind: evidence.KindStopped} }

func stopped(v view) []*Wait {
	if v.t.State != 'T' {
		return nil
	}
	if !v.p.Background {
		return v.halted(Stop{}).one()
	}
	// The call that earned the signal is still in the registers, to be tried again.
	if d, _ := v.file(); d.IsTerminal() && v.calls("read", "readv", "write", "writev", "ioctl") {
		return v.halted(Stop{Terminal: v.terminalOf(d), ByJob: true}).cite(observe.Stat, observe.FDs).infer(Inferred, "").one()
	}
	return v.halted(Stop{Terminal: v.p.Terminal}).one()
}

// Freezer is a frozen cgroup. Cgroup is empty if none is seen to be.
type Freezer struct {
	Cgroup  string
	Control string // the file that thaws it
	V1      bool
}

// ID implements Resource.
func (f Freezer) ID() ID { return ID{Kind: evidence.KindFrozenCgroup, Name: f.Cgroup} }

// The v2 freezer leaves a thread in state S, on some kernels with no frame to tell of it. The v1 freezer shows D, or R.
func frozenCgroup(v view) []*Wait {
	control := v.p.Control
	// A thread in uninterruptible sleep is what keeps a v2 cgroup from freezing, and is the greater trouble.
	if !v.in("__refrigerator", "do_freezer_trap") && (control.FrozenBy == "" || !control.FreezerV1 && v.t.State != 'S') {
		return nil
	}
	w := v.halted(Freezer{control.FrozenBy, control.FreezeCtl, control.FreezerV1})
	if w.Call, w.Stamp.Exact = "", true; control.FrozenBy == "" {
		return w.fromFrames().one()
	}
	return w.cite(observe.Cgroup, observe.CgroupCounters).one()
}

// MemoryHigh is the memory.high of a cgroup.
type MemoryHigh struct{ Cgroup string }

// ID implements Resource.
func (m MemoryHigh) ID() ID { return ID{Kind: evidence.KindMemoryThrottle, Name: m.Cgroup} }

func memoryThrottle(v view) []*Wait {
	if !v.in("mem_cgroup_handle_over_high", "__mem_cgroup_handle_over_high", "mem_cgroup_oom_synchronize") {
		return nil
	}
	w := v.halted(MemoryHigh{cmp.Or(v.p.Control.MemoryHighBy, v.p.Cgroups.Path())}).cite(observe.CgroupCounters).fromFrames()
	w.Stamp.Limit = true
	return w.one()
}

// CPUQuota is a limit on CPU time.
type CPUQuota observe.Quota

// ID implements Resource.
func (q CPUQuota) ID() ID { return ID{Kind: evidence.KindCPUThrottle, Name: q.Cgroup} }

// A thread that has used up its cgroup's CPU time shows as running. Only the counters of two looks tell.
func cpuThrottle(v view) []*Wait {
	if v.t.State != 'R' || len(v.p.Control.Quotas) == 0 {
		return nil
	}
	for s := v.Before; s != nil && s.Look.Process(v.p.PID) != nil; s = s.Before {
		then := s.Look.Process(v.p.PID)
		for _, now := range v.p.Control.Quotas {
			if slices.ContainsFunc(then.Control.Quotas, func(q observe.Quota) bool { return q.Cgroup == now.Cgroup && q.Throttled < now.Throttled }) {
				w := v.halted(CPUQuota(now)).cite(observe.CgroupCounters, observe.SecondLook).infer(Inferred, "")
				w.Stamp.Limit = true
				return w.one()
			}
		}
	}
	return nil
}

// QuotaPeriod returns the longest period of a CPU quota on a process, or 0 if it has none.
func (n *Node) QuotaPeriod() (period time.Duration) {
	for _, quota := range n.Control.Quotas {
		period = max(period, quota.Period)
	}
	return period
}

// DescriptorLimit is RLIMIT_NOFILE.
type DescriptorLimit struct{ Open, Limit int }

// ID implements Resource.
func (DescriptorLimit) ID() ID { return ID{Kind: evidence.KindDescriptorLimit} }

func descriptorLimit(v view) []*Wait {
	if v.p.FileLimit == 0 || v.p.FilesOpen < v.p.FileLimit {
		return nil
	}
	w := v.ofProcess(v.halted(DescriptorLimit{v.p.FilesOpen, v.p.FileLimit})).cite(observe.FDs, observe.Limits)
	w.Stamp.Limit = true
	return w.one()
}
