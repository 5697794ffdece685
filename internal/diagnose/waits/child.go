package waits

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Children is the exit of another process.
type Children struct {
	// Listener names the socket that a master keeps for them.
	Listener string
	// Probed says that a loop asks after the process with signal 0.
	Probed bool
}

// ID implements Resource.
func (c Children) ID() ID {
	if c.Probed {
		return ID{Kind: evidence.KindRetry, Name: "kill -0"}
	}
	return ID{Kind: evidence.KindChild, Name: c.Listener}
}

// processWait is a wait for the exit of some processes.
func (v view) processWait(resource Children, pids ...int) *Wait {
	// The shell that runs this command waits for it, and not for a job that it has in the background.
	if v.t != nil && v.World.Collector != 0 && slices.Contains(pids, v.World.Collector) {
		return v.wait(Nothing, CPU{})
	}
	w := v.wait(End, resource)
	w.Stamp = Stamp{Owners: pids, Exact: true}
	for _, pid := range pids {
		v.addPID(w, pid)
	}
	return w
}

// childWait is a wait for the child with a PID in the parent's own namespace, or with none above 0 for any child.
func (v view) childWait(resource Children, wanted int) *Wait {
	var pids []int
	for _, c := range v.children() {
		if wanted <= 0 || c.NSPID == wanted {
			pids = append(pids, c.PID)
		}
	}
	return v.processWait(resource, pids...).cite(observe.Children)
}

func child(v view) []*Wait {
	const byPID, byPIDFD = 1, 3 // the idtype of waitid
	args, wanted := v.call.Args, 0
	switch {
	case v.calls("wait4", "waitpid"):
		wanted = int(int32(args[0]))
	case v.calls("waitid") && args[0] == byPID:
		wanted = int(int32(args[1]))
	case v.calls("waitid") && args[0] == byPIDFD:
		d, _ := v.descriptor(int(int32(args[1])))
		return v.processWait(Children{}, d.PIDFD).cite(observe.FDs).one()
	case v.calls("waitid"), !v.call.Known && v.in("do_wait"):
	case v.calls("rt_sigsuspend"), v.calls("rt_sigtimedwait") && len(v.p.Current) == 1:
		return v.signalOrChild().one()
	default:
		return nil
	}
	if wanted > 0 && len(v.p.NSPIDs) <= 1 { // otherwise the call has the PID as another namespace numbers it
		return v.processWait(Children{}, wanted).one()
	}
	if w := v.childWait(Children{}, wanted); len(v.p.Children) > 0 || !v.p.Readings.Outcome(observe.Children).IsOK() {
		return w.one()
	}
	return nil // as for a tracee
}

// signalOrChild is a wait for any signal. Shells, timeout(1), init programs and masters wait for SIGCHLD like this.
func (v view) signalOrChild() *Wait {
	if len(v.children()) == 0 {
		return v.wait(Work, Signal{})
	}
	w := v.childWait(Children{}, 0)
	w.Wakers.Unknown = true // it may be another signal that it waits for
	return w
}

// descendants leads on from a parent that waits in some way of its own, such as on a queue, a timer or a listener.
func descendants(v view) []*Wait {
	if v.World.WholeHost || v.p.Kernel || v.p.Zombie {
		return nil
	}
	var pids []int
	for _, c := range v.children() {
		if c.PID != v.World.Collector && !v.p.Has(func(w *Wait) bool { return w.Wants == End && slices.Contains(w.Stamp.Owners, c.PID) }) {
			pids = append(pids, c.PID)
		}
	}
	if len(pids) == 0 {
		return nil
	}
	w := v.ofProcess(v.processWait(Children{}, pids...)).cite(observe.Children).as(Optional).infer(Inferred, "")
	w.Stamp.Owners = nil // that other children come and go says nothing of one that is stuck
	return w.one()
}

// Vfork is the exec or exit of a child that shares its parent's memory.
type Vfork struct{}

// ID implements Resource.
func (Vfork) ID() ID { return ID{Kind: evidence.KindVfork} }

func vfork(v view) []*Wait {
	const cloneVfork = 0x4000
	frames := v.frames()
	inVfork := v.calls("vfork") || v.calls("clone") && v.call.Args[0]&cloneVfork != 0 || v.in("wait_for_vfork_done") ||
		len(frames) > 0 && known.MatchKernel(frames[0].Function, "kernel_clone", "_do_fork")
	if v.t.State != 'D' || !inVfork || v.in("copy_process") {
		return nil
	}
	w := v.wait(Share, Vfork{}).cite(observe.Children)
	own := slices.DeleteFunc(slices.Clone(v.children()), func(c observe.Child) bool { return c.Parent != v.t.TID && c.Parent != 0 })
	if len(own) > 0 { // the kernel lists children oldest first, and the thread has made none since
		v.addPID(w, own[len(own)-1].PID)
	}
	if len(own) > 1 {
		w.infer(Inferred, "")
	}
	return w.one()
}
