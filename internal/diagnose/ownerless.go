package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// ofOwnerless judges a lock, a pool or a full queue of a process that does not record which of its threads has it.
func (j *judge) ofOwnerless(step Step) Finding {
	f, others := ending(Waiting, step), j.possibleHolders(step)
	switch {
	case others.takeTurns:
		return resting(AtRest, step)
	case others.busy.Wait != nil:
		f.Doing = others.busy
		return f
	case len(others.asking) == 0, !j.afford(len(others.asking)):
		return blame(f, waits.HolderRests, step.Waiter.Process())
	}
	inner := j.ofWaits(step.Waiter.Process(), others.asking)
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

// possibleHolders is what the other threads of a process do, while one waits for something that has no recorded owner.
type possibleHolders struct {
	takeTurns bool
	busy      Step          // one that may have it, and only be slow
	asking    []*waits.Wait // those who may have it, and wait for another process
}

// locker is equal for waits that have the same possible holders. Thousands of threads can wait in a few places.
type locker struct {
	of                      *waits.Node
	forRoom, onPool, inTask bool
	task                    observe.SourceFrame
	frames                  [comparedFrames]evidence.Frame
}

func lockerOf(step Step) locker {
	l := locker{of: step.Of, forRoom: step.Wants == waits.Room, onPool: step.OnPoolOrQueue(), inTask: goesByTask(step)}
	if task := step.Of.TaskOf(step.Waiter); l.inTask && task != nil {
		l.task = task.OwnFrame()
	} else if thread := step.Of.Thread(step.Waiter.TID); thread != nil {
		copy(l.frames[:], known.ProgramFrames(thread.UserStack))
	}
	return l
}

func (j *judge) possibleHolders(step Step) *possibleHolders {
	key := lockerOf(step)
	if found := j.mayHold[key]; found != nil {
		return found
	}
	found := &possibleHolders{}
	if !j.afford(len(step.Of.Waits)) {
		return found
	}
	j.mayHold[key] = nil
	defer func() {
		if j.mayHold[key] = found; j.gaveUp() {
			delete(j.mayHold, key)
		}
	}()
	var locking []Step // these come last, as they have to be judged in turn
	for _, w := range step.Of.Waits {
		other := j.stepOf(w, waits.Actor{})
		cpu, runs := w.Resource.(waits.CPU)
		// Most programs have a periodic task, so a task's sleep counts only where it is a candidate: see ofHolder.
		if runs && cpu.Computes() && w.Fault == waits.NoFault ||
			key.forRoom && (other.Waiter.TID != 0 && j.inShortSleep(other) || j.a.Progress(w).Moved && w.Role <= waits.Background && !w.IsSource()) {
			found.busy = other
			break
		}
		if w.Wants == waits.Share {
			locking = append(locking, other)
		} else if found.takeTurns = !key.onPool && j.takesTurns(step, other); found.takeTurns {
			return found
		}
		if j.leavesProcess(w) {
			found.asking = append(found.asking, w)
		}
	}
	found.takeTurns = !key.onPool && slices.ContainsFunc(locking, func(other Step) bool {
		if len(other.Wakers.Actors) == 0 {
			if theirs, begun := j.mayHold[lockerOf(other)]; begun && theirs == nil {
				return false
			}
		}
		return j.takesTurns(step, other)
	})
	return found
}

// leavesProcess reports whether a wait is for what another process, or the kernel, owes its waiter.
func (j *judge) leavesProcess(w *waits.Wait) bool {
	owed := w.Wants >= waits.Answer || w.Wants == waits.End || w.Fault == waits.Outlived ||
		w.Wants == waits.Output && slices.ContainsFunc(w.Wakers.Actors, func(a waits.Actor) bool { return j.a.Descends(a.PID, w.Of.PID) })
	return j.followed[w] && w.Role <= waits.Background && !w.Clients && !j.a.Progress(w).Moved && owed &&
		(slices.ContainsFunc(w.Wakers.Actors, func(a waits.Actor) bool { return a.PID != w.Of.PID }) || w.Wakers.Outside)
}
