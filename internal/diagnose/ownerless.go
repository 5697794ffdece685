package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// ofOwnerless judges a lock, a pool or a full queue of a process that does not record which of its threads has it.
func (j *judge) ofOwnerless(step Step) Finding {
	f := ending(Waiting, step)
	var asking []*waits.Wait // those who may have it, and wait for another process
	for _, w := range step.Of.Waits {
		other := j.stepOf(w, waits.Actor{})
		if cpu, runs := w.Resource.(waits.CPU); runs && cpu.Computes() && w.Fault == waits.NoFault {
			f.Doing = other
			return f
		}
		if step.Wants == waits.Room && (j.inShortSleep(other) || j.a.Progress(w).Moved && w.Role <= waits.Background && !w.IsSource()) {
			f.Doing = other // it may be the taker, and only slow
			return f
		}
		if w != step.Wait && !step.OnPoolOrQueue() && j.takesTurns(step, other) {
			return resting(AtRest, step)
		}
		if j.leavesProcess(w) {
			asking = append(asking, w)
		}
	}
	if len(asking) == 0 {
		return blame(f, waits.HolderRests, step.Waiter.Process())
	}
	inner := j.ofActor(step.Waiter.Process(), func(w *waits.Wait) bool { return slices.Contains(asking, w) })
	switch {
	case step.OnPoolOrQueue() && inner.Outcome <= Waiting && (inner.Outcome == Moving || inner.blameless || step.Wants == waits.Room):
		inner.Outcome = Waiting // what is in flight may only be slow
	case step.OnPoolOrQueue() && inner.Outcome <= Waiting:
		inner = blame(inner, waits.QueueBuilds)
	case inner.Outcome <= Waiting:
		return blame(f, waits.HolderRests)
	}
	return behind(step, inner)
}

// leavesProcess reports whether a wait is for what another process, or the kernel, owes its waiter.
func (j *judge) leavesProcess(w *waits.Wait) bool {
	owed := w.Wants >= waits.Answer || w.Wants == waits.End || w.Fault == waits.Outlived ||
		w.Wants == waits.Output && slices.ContainsFunc(w.Wakers.Actors, func(a waits.Actor) bool { return j.a.Descends(a.PID, w.Of.PID) })
	return j.followed[w] && w.Role <= waits.Background && !w.Clients && !j.a.Progress(w).Moved && owed &&
		(slices.ContainsFunc(w.Wakers.Actors, func(a waits.Actor) bool { return a.PID != w.Of.PID }) || w.Wakers.Outside)
}
