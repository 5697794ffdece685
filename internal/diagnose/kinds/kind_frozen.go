package kinds

import (
	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a freeze.
const (
	Frozen           Situation = "frozen" // by no cgroup that can be seen
	FrozenV1         Situation = "frozen_v1"
	FrozenV2         Situation = "frozen_v2"
	FrozenFilesystem Situation = "frozen_filesystem"
)

// The v2 freezer leaves a thread in state S, on some kernels with no frame to tell of it. The v1
// freezer shows D, or R.
func frozenCgroup(v view) *Wait {
	control := v.p.Control
	inFreezer := v.in("__refrigerator", "do_freezer_trap")
	// A thread in uninterruptible sleep is what keeps a v2 cgroup from freezing, and is the greater trouble.
	if !inFreezer && (control.FrozenBy == "" || !control.FreezerV1 && v.t.State != 'S') {
		return nil
	}
	w := v.wait(evidence.KindFrozenCgroup, FrozenV2, graph.Halted).ownFault()
	switch w.Call = ""; {
	case control.FrozenBy == "":
		return w.as(Frozen, graph.Halted).fromFrames()
	case control.FreezerV1:
		w.Situation = FrozenV1
	}
	w.Control = control.FreezeCtl
	return w.on(control.FrozenBy, 0).cite(observe.Cgroup, observe.CgroupCounters)
}

// A frozen filesystem has no flag to read. Its writers wait on a per-CPU semaphore, as only forks,
// exits, cgroup moves and file locks do besides.
func frozenFilesystem(v view) *Wait {
	others := []string{"cgroup_*", "__cgroup_*", "exit_signals", "copy_process", "begin_new_exec", "locks_*", "posix_lock_inode", "flock_lock_inode", "freeze_super"}
	if !v.in("percpu_rwsem_wait", "__percpu_down_read", "__sb_start_write") || v.in(others...) {
		return nil
	}
	at, w := v.place(), v.wait(evidence.KindFrozenFilesystem, FrozenFilesystem, graph.Stalled).ownFault().fromFrames()
	w.Suspended = v.suspendedUnder(at) // a device that is suspended freezes its filesystem
	return at.grade(w)
}
