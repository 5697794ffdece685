package kinds

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a thread that gets on.
const (
	Moves  Situation = "moves"  // it has left the wait in which it was seen
	Queues Situation = "queues" // the lock that it wants keeps changing hands
)

// A thread that only wakes to repeat a request switches at most resendSwitches times, and as often again for
// each resendPeriod. One whose requests are answered switches once for each answer.
const (
	resendSwitches = 2
	resendPeriod   = 200 * time.Millisecond
)

// toilBytes is how much a process must read and write between two looks to count as working.
const toilBytes = 4096

// Moved reports whether a thread is known to have run since it was read.
func Moved(p *observe.Process, t *observe.Thread) bool {
	glance, looked := p.Again[t.TID]
	return t.Activity != "" || looked && glance.Moved(t)
}

func (v view) moved() bool { return Moved(v.p, v.t) }

// seldomWakes reports whether an uninterruptible thread has hardly left that state. Until a later look has been
// taken, it has not.
func (v view) seldomWakes() bool {
	glance, looked := v.p.Again[v.t.TID]
	if !looked {
		return v.t.State == 'D' && v.p.Readings.Find(observe.SecondLook) == nil
	}
	return !glance.Gone && v.t.State == 'D' && (glance.State == 'D' && !glance.Running || v.caughtAwake()) &&
		glance.Switches-v.t.Switches <= resendSwitches*(1+uint64(v.p.AgainAfter/resendPeriod))
}

// caughtAwake reports whether the last look found a thread out of its sleep, and there is time for another.
func (v view) caughtAwake() bool {
	glance, looked := v.p.Again[v.t.TID]
	return looked && (glance.Running || glance.State == 'R') && v.World.Rereads < MaxRereads && v.World.Patience >= resendPeriod
}

// settle keeps "waits" apart from "is stuck". A thread that has run since it was read is making
// progress, unless it only woke to wait again. So is one in the queue of a lock that changes hands.
func (v view) settle() *Wait {
	w := classify(v)
	v.applyTimers(w)
	switch {
	case v.changedHands(w):
		then := v.Earlier.Nodes[v.p.PID].ByThread[v.t.TID]
		queues := v.works(Queues).on(then.Object, then.Resource.ID)
		queues.Guards = then.Guards
		return queues
	case !v.moved() || w.Waking == Recurs || w.Posture == graph.Works:
		return w
	case w.Posture <= graph.Unsure:
		return v.wokeAtRest(w)
	case w.Waking == Resends && v.seldomWakes():
		if v.caughtAwake() {
			w.Unripe = resendPeriod / 2
		}
		return w.infer(graph.Inferred, DoubtResent)
	case w.Waking == Silent && w.Escape != graph.NoEscape: // the kernel says that nothing came
		return w
	case v.rechecks() && v.lasts(w): // looking again cannot end the wait
		w.Doubt = DoubtWoke
		return w
	case v.lasts(w), v.wokeForNothing(w):
		w.Escape, w.Conduct = max(w.Escape, graph.ByEvent), graph.Ticks
		w.infer(graph.Inferred, DoubtWoke).Doubt = DoubtWoke
		return w
	case w.Situation == SharedLock: // it wakes to look for a deadlock, and only its program knows whether it got the lock
		return w.as(SharedLock, graph.Unsure)
	case w.Kind == evidence.KindChild:
		return v.betweenCommands(w)
	}
	return v.wokeForUnknown(w)
}

func (v view) works(situation Situation) *Wait {
	w := v.wait(evidence.KindRunning, situation, graph.Works).cite(observe.SecondLook)
	w.Conduct = graph.Toils
	return w
}

// wokeAtRest settles a thread that was waiting for nothing in particular, and has run.
func (v view) wokeAtRest(w *Wait) *Wait {
	untimed := w.Agency == graph.Parked || w.Situation == UnknownFutex && w.Escape != graph.ByTimer
	if untimed && w.Role != Chore && w.Kind != evidence.KindChild { // only another thread can have woken it
		return v.works(Moves)
	}
	if w.Posture == graph.Unsure && w.Role == NoRole && v.taskGetsOn() {
		return v.works(Moves)
	}
	w.Conduct = max(w.Conduct, graph.Ticks)
	if slices.Contains(v.p.Watched.Woke, v.t.TID) && w.Role != Chore && w.Posture != graph.Serves {
		return v.betweenSleeps(w)
	}
	now, then := v.p.IOAgain, v.p.IO
	if now.Read+now.Written >= then.Read+then.Written+toilBytes {
		w.Conduct = graph.Toils
	}
	return w
}

// lasts reports whether a thread that has run is in the same wait still, as a timeout or a signal woke it. Until
// the looks that would tell have been taken, it is.
func (v view) lasts(w *Wait) bool {
	if w.Escape == graph.NoEscape && w.Waking != Listed && w.Waking != Stamped {
		return false
	}
	looked := v.p.Readings.Find(observe.SecondLook) != nil
	counted := looked && v.p.Readings.Outcome(observe.IO).IsOK()
	switch {
	case w.Waking == Silent, !looked, w.Search == Pending:
		return true
	case w.Waking == Stamped:
		return v.sameTurn()
	case w.Waking == Outlives:
		return w.Search != Changed && len(w.Holders) > 0
	case w.Waking == Reads && counted && v.p.IOAgain.Read == v.p.IO.Read:
		return true
	case w.Waking == Writes && counted && v.p.IOAgain.Written == v.p.IO.Written:
		return true
	}
	return len(w.Holders) > 0 && !slices.ContainsFunc(w.Holders, func(h graph.Holder) bool { return v.hasRun(h.Actor) })
}

// hasRun reports whether a later look found that an actor has run, or failed to find out.
func (s *Survey) hasRun(a graph.Actor) bool {
	p := s.World.Process(a.Process.PID)
	if p == nil {
		return s.Tried(a.Process.PID)
	}
	threads, asked := p.Only(a.TID), p.Readings.Find(observe.SecondLook) != nil
	for i := range threads {
		t := &threads[i]
		if _, looked := p.Again[t.TID]; !t.Dead() && (asked && !looked || t.State == 'R' || Moved(p, t)) {
			return true
		}
	}
	return false
}

// changedHands reports whether none of those who had a lock at the earlier look has it now.
func (v view) changedHands(w *Wait) bool {
	if v.Earlier == nil || v.Earlier.Nodes[v.p.PID] == nil {
		return false
	}
	return v.otherOwners(v.Earlier.Nodes[v.p.PID].ByThread[v.t.TID], w)
}

func (v view) otherOwners(then, now *Wait) bool {
	// A read that failed, or is still to come, shows no change.
	if then == nil || then.Search == Pending || now.Search == Pending ||
		then.Kind == evidence.KindFileLock && !v.World.Readings.Outcome(observe.Locks).IsOK() ||
		then.Kind == evidence.KindMutex && !v.p.Readings.Outcome(observe.WaitMemory).IsOK() {
		return false
	}
	if then.Situation == Queues { // it had changed hands before that
		return true
	}
	kept := func(owner int) bool { return slices.Contains(now.Owners, owner) }
	return then.Posture != graph.Works && len(then.Owners)+len(now.Owners) > 0 && !slices.ContainsFunc(then.Owners, kept)
}

// ripeAfter is how long work must stay undone, or a request unanswered, to be more than load.
const ripeAfter = time.Second

// ripen marks a wait that has been seen to last for less than ripeAfter. With no time left to see more, it could
// as well be load.
func (v view) ripen(w *Wait, seen time.Duration) *Wait {
	const nearly = ripeAfter * 9 / 10
	if seen >= nearly {
		return w
	}
	return v.awaitReread(w, ripeAfter-seen)
}

// awaitReread asks for what the process holds to be read again after a pause. If it cannot be, the wait is in doubt.
func (v view) awaitReread(w *Wait, pause time.Duration) *Wait {
	if v.World.Patience >= pause && v.World.Rereads < MaxRereads {
		w.Unripe = pause
	} else {
		w.Posture, w.Fault = graph.Unsure, graph.OfNobody
	}
	return w
}

// MaxRereads caps how often what the processes hold is read anew.
const MaxRereads = 5
