package kinds

import (
	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a parent.
const (
	AwaitsChild Situation = "child"
	Vfork       Situation = "vfork"
)

func (v view) childWait() *Wait {
	w := v.wait(evidence.KindChild, AwaitsChild, graph.Awaits).cite(observe.Children)
	w.Release, w.Aim, w.Excuse, w.Waking = graph.AnyHolder, graph.Outlive, graph.Ticks, Outlives
	return w
}

func child(v view) *Wait {
	const byPID, byPIDFD = 1, 3 // the idtype of waitid
	args, wanted := v.call.Args, 0
	w := v.childWait()
	switch {
	case v.calls("wait4", "waitpid"):
		wanted = int(int32(args[0]))
	case v.calls("waitid") && args[0] == byPID:
		wanted = int(int32(args[1]))
	case v.calls("waitid") && args[0] == byPIDFD:
		d, _ := v.descriptor(int(int32(args[1])))
		v.addPID(w.cite(observe.FDs), d.PIDFD)
		return w
	case v.calls("waitid"), !v.call.Known && v.in("do_wait"):
	case v.calls("rt_sigsuspend"), v.calls("rt_sigtimedwait") && len(v.p.Threads) == 1:
		// Shells, timeout(1) and init programs wait for SIGCHLD like this, and so do master processes.
		w.Escape = graph.ByEvent
	default:
		return nil
	}
	if wanted > 0 && len(v.p.NSPIDs) <= 1 { // otherwise the call has the PID as another namespace numbers it
		v.addPID(w, wanted)
		return w
	}
	if v.addChildren(w, wanted); len(v.p.Children) > 0 || !v.p.Readings.Outcome(observe.Children).IsOK() {
		return w
	}
	if w.Escape == graph.ByEvent {
		return w.atRest(AwaitsSignal, graph.Sleeps)
	}
	return w.as(Unknown, graph.Unsure) // as for a tracee
}

// addChildren adds the child with a PID in the parent's own namespace, or with none above 0 every child.
func (v view) addChildren(w *Wait, wanted int) {
	w.pending(v.lacks(observe.Children))
	for _, c := range v.p.Children {
		if wanted <= 0 || c.NSPID == wanted {
			v.addPID(w, c.PID)
		}
	}
}

func vfork(v view) *Wait {
	const cloneVfork = 0x4000
	frames := v.frames()
	inVfork := v.calls("vfork") || v.calls("clone") && v.call.Args[0]&cloneVfork != 0 || v.in("wait_for_vfork_done") ||
		len(frames) > 0 && matches(frames[0].Function, "kernel_clone", "_do_fork")
	if v.t.State != 'D' || !inVfork || v.in("copy_process") {
		return nil
	}
	w := v.wait(evidence.KindVfork, Vfork, graph.Stalled).cite(observe.Children)
	var own []int
	for _, c := range v.children() {
		if c.Parent == v.t.TID || c.Parent == 0 {
			own = append(own, c.PID)
		}
	}
	if len(own) > 0 { // the kernel lists children oldest first, and the thread has made none since
		v.addPID(w, own[len(own)-1])
	}
	if len(own) > 1 {
		w.infer(graph.Inferred, "")
	}
	return w
}
