package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/internal/observe"
)

// findDeadlocks marks the waits that nothing outside the graph can end. It starts from every wait
// that depends on its holders alone, and strikes out those with a way forward until none is left.
func (a *analysis) findDeadlocks() {
	a.deadlocked = map[*wait]bool{}
	var suspects []*wait
	for _, p := range a.order {
		for _, w := range a.nodes[p.PID].waits {
			if len(w.holders) > 0 && !w.open && (!w.anyOne || w.more == 0 && !w.lost) {
				a.deadlocked[w], suspects = true, append(suspects, w)
			}
		}
	}
	for changed := true; changed; {
		changed = false
		for _, w := range suspects {
			if !a.deadlocked[w] {
				continue
			}
			blocked := 0
			for _, h := range w.holders {
				if a.blockedIn(w, h) != nil {
					blocked++
				}
			}
			if blocked == 0 || w.anyOne && blocked < len(w.holders) {
				delete(a.deadlocked, w)
				changed = true
			}
		}
	}
}

// blockedIn returns the deadlocked wait that keeps a holder from ending w, or nil if it could.
func (a *analysis) blockedIn(w *wait, h holder) *wait {
	waits := a.waitsOf(h)
	i := slices.IndexFunc(waits, func(next *wait) bool { return a.deadlocked[next] })
	if i < 0 || w.shallow && waits[i].rank < rankBlocked {
		return nil
	}
	if h.tid != 0 {
		return waits[i]
	}
	// Any thread of a process can release what the process holds. Where the cycle is one of locks, a
	// runtime's housekeeping threads are taken not to; otherwise every thread must be out of action.
	strict := w.rank < rankBlocked || waits[i].rank < rankBlocked
	for _, other := range a.nodes[h.pid].distinct {
		housekeeping := other.rank <= rankBackground && other.housekeeping && !strict
		if !a.deadlocked[other] && !other.parked && !housekeeping {
			return nil
		}
	}
	return waits[i]
}

// walkToCycle follows a deadlocked wait until it meets itself, and returns the waits on the way and
// those among them that form the cycle.
func (a *analysis) walkToCycle(w *wait) (chain, cycle []*wait) {
	for !slices.Contains(chain, w) {
		chain = append(chain, w)
		for _, h := range w.holders {
			if next := a.blockedIn(w, h); next != nil {
				w = next
				break
			}
		}
	}
	return chain, chain[slices.Index(chain, w):]
}

// confirmed reports whether a second look bears out a cycle.
//
// The holders were read again after every waiter had been read, and the waiters' switch counters after
// that. A thread that had run would no longer be in its wait here. So if the holders are the same, all
// these waits stood at one and the same moment.
func (a *analysis) confirmed(cycle []*wait) bool {
	if a.earlier == nil {
		return false
	}
	for _, w := range cycle {
		n, t := a.earlier.nodes[w.process.PID], w.threads[0]
		_, looked := w.process.Again[t.TID]
		if n == nil || !looked || !w.process.Readings.Outcome(observe.SecondLook).IsOK() || !slices.Contains(a.world.Confirmed, w.process.PID) {
			return false
		}
		if then := n.byThread[t.TID]; then == nil || then.resource != w.resource || !slices.Equal(then.holders, w.holders) {
			return false
		}
	}
	return true
}
