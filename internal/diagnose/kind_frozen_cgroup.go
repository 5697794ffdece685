package diagnose

import (
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// The v2 freezer leaves a thread in state S, on some kernels with no frame to tell of it. The v1
// freezer shows D, or R.
func frozenCgroup(v view) *wait {
	control := v.p.Control
	inFreezer := v.in("__refrigerator", "do_freezer_trap")
	// A thread in uninterruptible sleep is what keeps a v2 cgroup from freezing, and is the greater trouble.
	if !inFreezer && (control.FrozenBy == "" || !control.FreezerV1 && v.t.State != 'S') {
		return nil
	}
	w := &wait{kind: evidence.KindFrozenCgroup, rank: rankHalted, action: "frozen", resource: "by the freezer", cause: "it is frozen"}
	if control.FrozenBy == "" {
		return w.fromFrames("No cgroup of the process is frozen, and the host is not suspending.")
	}
	thaw := "0"
	if control.FreezerV1 {
		thaw = "THAWED"
	}
	w.resource, w.cause = "cgroup "+control.FrozenBy, "the cgroup "+control.FrozenBy+" is frozen"
	w.evidence = []string{observe.Cgroup, observe.CgroupCounters}
	w.steps = []string{"If no container pause, checkpoint or 'systemctl freeze' is meant to be in force, thaw it: echo " + thaw + " > " + Quote(control.FreezeCtl)}
	return w
}
