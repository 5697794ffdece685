package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// follow judges a wait that has not moved by what its wakers do.
func (j *judge) follow(step Step) Finding {
	wakers, own := j.a.Responsible(step.Wait), step.Waiter.Process()
	f := ending(Waiting, step)
	listens := func(a waits.Actor) bool { // a daemon that reads its end of a socket pair was meant to keep that
		return j.a.Node(a.PID) != nil && j.a.Node(a.PID).ReaderOf(step.Peer.Inode) != nil && step.ID().Kind == evidence.KindSocket
	}
	switch {
	case step.Fault == waits.Outlived && !slices.ContainsFunc(wakers, listens):
		f.Ends = wakers
		return blame(f, waits.Outlived, wakers...)
	case step.Fault != waits.NoFault && len(wakers) == 0:
		if step.Fault == waits.NothingLeft && !step.Wakers.Siblings { // its owner was another process
			return blame(f, step.Fault)
		}
		return blame(f, step.Fault, own)
	case step.Basis == waits.Guessed && step.Wakers.Unknown, len(wakers) == 0:
		return j.withoutWakers(step, wakers)
	case step.Wants == waits.Person: // what has the master side only passes on what is typed, or fails to
		if through := j.ofWakers(step, wakers, j.ofWhole); through.Outcome > Waiting && through.Cycle == nil {
			return behind(step, through)
		}
		return f
	case step.Wants.Needs():
		f = j.ofNeed(step, wakers)
	case step.Wants == waits.End, step.Wants == waits.Output:
		f = j.ofOutput(step, wakers)
	default:
		f = j.ofRequest(step, wakers)
	}
	// Whoever could end the wait will never run again.
	signalHelps := step.Of.PID == wakers[0].PID || slices.ContainsFunc(wakers, func(a waits.Actor) bool { return j.actsOnSignals(a, step.Wants) })
	if f.Outcome <= Waiting && f.Cycle == nil && !j.canWake(step) && step.Wakers.Missing == 0 && (!signalHelps || !j.canGetInput(step)) {
		f.noWayOut, f.Left = true, max(f.Left, j.a.Progress(step.Wait).Left(progress.Lasting))
		return blame(f, waits.NothingLeft, f.Ends...)
	}
	return f
}

// actsOnSignals reports whether a signal can make a process give what is wanted of it. To wait for one is how many
// programs run. But without a handler it only ends them, and only an event loop goes on from there to answer.
func (j *judge) actsOnSignals(a waits.Actor, wanted waits.Want) bool {
	n := j.a.Node(a.PID)
	return n == nil || n.Has(func(w *waits.Wait) bool {
		hears := !n.NoHandlers || w.Wants == waits.End || w.Call != "pause" && w.Resource == waits.Signal{}
		return w.Wakers.Signal && w.Wants == waits.Work || hears && wanted < waits.Answer
	})
}

// withoutWakers judges a wait whose wakers are not known, or are only candidates.
func (j *judge) withoutWakers(step Step, candidates []waits.Actor) Finding {
	f, own := ending(Waiting, step), step.Waiter.Process()
	r := j.a.Progress(step.Wait)
	if len(candidates) > 0 || step.Wants >= waits.Answer && !step.Wakers.Siblings {
		f.Ends, f.blameless = candidates, true
	}
	switch _, remote := step.Resource.(waits.Connection); {
	case step.Wakers.Changed && len(candidates) == 0, step.Wakers.Missing > 0 && !step.Wants.Needs(), step.Wants == waits.End:
		f.Outcome, f.blameless = CannotTell, true
		if step.Wakers.Changed && r.Compared == 0 {
			f.Left = progress.MinGap
		}
	case step.Wants.Needs() && step.Wakers.Siblings && !step.Wakers.Unknown && (step.Wants == waits.Share || step.OnPoolOrQueue()):
		return j.ofOwnerless(step)
	case step.Wants.Needs() && (!remote || step.Wants != waits.Room || r.For >= progress.Slow):
		return blame(f, waits.QueueBuilds)
	case !j.canWake(step) && !j.canGetInput(step):
		f.noWayOut = true
		return blame(f, waits.NothingLeft, own)
	}
	return f
}
