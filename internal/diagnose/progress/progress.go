// Package progress decides whether a wait has moved, by comparing the looks. It holds the only thresholds of time.
package progress

import (
	"time"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// The thresholds.
const (
	// Lasting is how long nothing must move for a wait to be more than load.
	Lasting = time.Second
	// Proof is how long the members of a closed set must not have run. Nothing that happens later can free them.
	Proof = 100 * time.Millisecond
	// Slow is how long a taker that cannot be watched may leave a full buffer alone, and still be only slow.
	Slow = 15 * time.Second
	// Soon is how soon a sleeper must wake to be watched in any collection. Unwatched, it is not known to be at rest.
	Soon = 2500 * time.Millisecond
	// MinGap is the shortest time between two looks.
	MinGap = 20 * time.Millisecond

	// ThrashSpan is how far apart two looks must be to give a rate of page faults.
	ThrashSpan = 200 * time.Millisecond
	// GarbageSpan is how far apart two looks must be to show how much of its time a process spends on garbage collection.
	GarbageSpan = 500 * time.Millisecond
	// BusySpan is how much CPU time a parked thread must have used, and how lately, to count as still computing.
	BusySpan = 100 * time.Millisecond

	// A waiter that is woken only to ask again switches recheckSwitches times, and half as often again for each
	// recheckPeriod. One that gets answers switches once for each.
	recheckSwitches, recheckPeriod = 4, 200 * time.Millisecond
	// A thread works if it uses one part in workingShare of a CPU, over at least cpuSpan.
	workingShare, cpuSpan = 5, 300 * time.Millisecond
)

// Result is what the looks say of one wait.
type Result struct {
	Waiter waits.Actor // the one that has stood still the longest
	Moved  bool
	// For is how long nothing is known to have moved.
	For time.Duration
	// Compared counts the earlier looks that showed the same.
	Compared int
	// Woke says that the waiter has run, and is taken to have met a timeout or a signal.
	Woke bool
	// Unsure says that it has run, and that only a watch of its system calls can tell whether it got anything.
	Unsure bool
	Why    string // what was compared
}

// Left returns how much longer the wait must be seen to stand still, to have done so for some time.
func (r Result) Left(wanted time.Duration) time.Duration {
	switch {
	case r.For < wanted*9/10:
		return wanted - r.For
	case r.Compared == 0:
		return MinGap
	}
	return 0
}

// Of compares a wait of the latest look with the looks before. It has stood still if any of its waiters has, but a wait
// for work or a time has moved if any did some.
func Of(s *waits.Survey, w *waits.Wait) (best Result) {
	if w.Wants == waits.Nothing {
		return Result{Waiter: w.Waiters[0], Moved: true, Why: "it is running"}
	}
	rests := w.Wants == waits.Work || w.Wants == waits.Time
	wakersStill := stillFor(s, w.Wakers.Actors)
	plainSeen := false
	for i, waiter := range w.Waiters {
		if i < len(w.Threads) && isPlain(w.Of, w.Threads[i]) { // the first of these stands for all
			if plainSeen {
				continue
			}
			plainSeen = true
		}
		r := ofWaiter(s, w, waiter, wakersStill)
		if i == 0 || r.Moved != best.Moved && r.Moved == rests || r.Moved == best.Moved && r.For > best.For {
			best = r
		}
	}
	return best
}

// isPlain reports whether nothing that the comparison goes by tells a thread from others in its wait: it has never run
// during the collection, its age was not read, and it has no task.
func isPlain(n *waits.Node, t *observe.Thread) bool {
	_, changed := n.Changed[t.TID]
	return !changed && t.Still == 0 && t.Activity == "" && n.TaskOf(waits.ActorOf(n.Process, t.TID)) == nil
}

func ofWaiter(s *waits.Survey, w *waits.Wait, waiter waits.Actor, wakersStill time.Duration) Result {
	r, now := Result{Waiter: waiter, Why: "it was read once"}, w.Of.LookedAt
	for then, earlier := s.Earlier(waiter.PID); then != nil && !r.Moved; then, earlier = earlier.Earlier(waiter.PID) {
		c, why := compare(pair{s, earlier, w, waiter, then})
		if c == noEvidence || c == moved && r.For >= Lasting {
			break
		}
		r.Why, r.Moved, r.Woke, r.Unsure = why, c == moved, r.Woke || c == woke, r.Unsure || c == unsure
		if !r.Moved {
			r.Compared, r.For = r.Compared+1, now-earlier.Look.Clock.Monotonic
		}
	}
	if r.Moved {
		return Result{Waiter: waiter, Moved: true, Why: r.Why}
	}
	// Nothing can have moved since the waiter and all its wakers last ran.
	age := w.Age
	if t := w.Of.Thread(waiter.TID); t != nil {
		if since, isKnown := w.Of.Since(t); isKnown {
			age = max(age, now-since)
		}
	}
	if w.Wakers.Missing > 0 || len(w.Wakers.Actors) == 0 && (w.Wants.Needs() || w.Wakers.Siblings && len(w.Threads) == 0) {
		wakersStill = stillFor(s, []waits.Actor{waiter.Process()})
		if !w.Wakers.Siblings {
			wakersStill = 0
		}
	}
	if len(w.Threads) > 0 && waits.Output <= w.Wants && w.Wants <= waits.Person { // whatever came would have woken it
		wakersStill = age
	}
	if r.For = max(r.For, w.Stamp.Age, min(age, wakersStill)); w.Stamp.Limit {
		r.For = max(r.For, Lasting)
	}
	return r
}

// stillFor returns how long no thread of some actors has run. It is 0 if that is not known.
func stillFor(s *waits.Survey, actors []waits.Actor) time.Duration {
	least := time.Duration(1<<63 - 1)
	for _, a := range actors {
		n := s.Node(a.PID)
		if n == nil {
			return 0
		}
		for _, t := range threadsOf(n, a) {
			since, isKnown := n.Since(&t)
			if !isKnown && !t.Dead() {
				return 0
			} else if isKnown {
				least = min(least, n.LookedAt-since)
			}
		}
	}
	return least
}

// threadsOf returns the threads on which an actor can run.
func threadsOf(n *waits.Node, a waits.Actor) []observe.Thread {
	if t := n.Thread(a.TID); t != nil {
		return []observe.Thread{*t}
	}
	return n.Current
}
