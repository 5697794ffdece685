package diagnose

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// A watch goes on for at least minWatch, so that a quick loop is seen to go round, and gives a thread that is due lateBy
// more to get a CPU. A loop without a pause shows itself in spinWatch.
const (
	minWatch  = 400 * time.Millisecond
	spinWatch = 50 * time.Millisecond
	lateBy    = time.Second
	// maxSleepers caps the threads of one wait whose timeouts are read.
	maxSleepers = 64
)

// planWatch asks for the system calls of the processes where what a thread does when it wakes decides a verdict. A
// look is due after pause in any case.
func (a *Analysis) planWatch(order *observe.WatchOrder, v *Verdict, pause time.Duration, budget Budget) {
	watch := func(n *waits.Node, atLeast time.Duration) {
		if order.AtLeast = max(order.AtLeast, atLeast); !slices.Contains(order.PIDs, n.PID) {
			order.PIDs = append(order.PIDs, n.PID)
		}
	}
	// Once a fault is seen, only what the culprit does instead can change that.
	open := func(n *waits.Node) bool {
		return n.Readings.Find(observe.Calls) == nil && (v.Outcome < Stuck || v.Doing.Wait != nil && v.involves(n))
	}
	for _, step := range v.sleepers {
		// What follows the end of a process that only sleeps is its parent's doing.
		n, parent := step.Of, a.Node(step.Of.PPID)
		if len(n.Current) == 1 && slices.Contains(v.Reach, parent) && len(parent.Current) == 1 && open(parent) && open(n) &&
			parent.Has(func(w *waits.Wait) bool {
				return w.Wants == waits.End && w.Role != waits.Optional && w.Wakers.Has(n.PID)
			}) {
			if a.addSleepers(order, step, budget) {
				order.Families = true
				watch(parent, minWatch)
				watch(n, minWatch)
			}
		} else if open(n) && a.addSleepers(order, step, budget) {
			watch(n, minWatch)
		}
	}
	for _, n := range v.Reach {
		for _, w := range n.Waits {
			cpu, _ := w.Resource.(waits.CPU)
			switch r := a.Progress(w); {
			case w.Cites(observe.Calls) && w.Waiters[0].Task != 0 && pause > 0: // it must still be failing
				order.Families = order.Families || n.Has(func(w *waits.Wait) bool { return w.Wants == waits.End && w.Role != waits.Optional })
				watch(n, 0)
			case mayTick(w) && v.Outcome == Stuck && v.Cycle != nil && v.involves(n) && n.Readings.Find(observe.Calls) == nil:
				if a.addSleepers(order, Step{w, n.Main}, budget) { // its timer may be all that keeps the cycle from being proved
					watch(n, minWatch)
				}
			case !open(n) || budget.Pause < minWatch:
			case cpu.CallsInLoop(), w.Wants == waits.Nothing && cpu.Run == nil && calledInLoop(n), a.movesNothing(n):
				watch(n, spinWatch)
			case w.Wants == waits.End && w.Role != waits.Optional && r.Moved && len(n.Current) == 1 && budget.Sleep > 0:
				// Its commands come and go, and may all be failing.
				order.Families = true
				watch(n, min(budget.Sleep, 3*minWatch))
			case pause > progress.MinGap && v.involves(n) && (w.Wakers.Timer || w.Wants == waits.End || r.Moved || len(n.Changed) > 0):
				watch(n, 0)
			}
		}
	}
}

// calledInLoop reports whether any thread's samples showed a loop of calls. A runtime moves a task from thread to thread.
func calledInLoop(n *waits.Node) bool {
	return slices.ContainsFunc(n.Threads, func(t observe.Thread) bool { return waits.CPU{Run: t.Run}.CallsInLoop() })
}

// movesNothing reports whether a process has called write several times since the look before and written nothing, or
// called read many times and read nothing.
func (a *Analysis) movesNothing(n *waits.Node) bool {
	const manyReads = 100
	then, _ := a.Earlier(n.PID)
	return then != nil && (n.IO.Writes > then.IO.Writes+1 && n.IO.Written == then.IO.Written ||
		n.IO.Reads > then.IO.Reads+manyReads && n.IO.Read == then.IO.Read)
}

// addSleepers adds the threads of a wait that are due to wake while the collection can wait, and reports whether
// there are any.
func (a *Analysis) addSleepers(order *observe.WatchOrder, step Step, budget Budget) (due bool) {
	if a.World.WholeHost && inServersBackground(step) {
		budget.Sleep = min(budget.Sleep, progress.Lasting)
	}
	for i, t := range step.Threads[:min(len(step.Threads), maxSleepers)] {
		at, isKnown := a.Due(step.Of, t)
		left := max(0, at-a.Look.Clock.Monotonic)
		if _, ran := step.Of.Changed[t.TID]; ran && (!isKnown || left > budget.Sleep) { // it is likely to run again as soon
			left, isKnown = minWatch, true
		}
		// One that has just run may have been awake when its timeout was read. The shortest watch shows that.
		justRan := i < agesOfOneWait && step.Wants == waits.Time && step.Of.Readings.Outcome(observe.Ages).IsOK() && t.Still < progress.Proof
		due = due || justRan && budget.Pause >= minWatch && len(a.World.Earlier) < 2
		// After the first watch, no other sleeper is waited for longer than all would have been.
		if first, _ := a.firstDue(step); isKnown && left <= budget.Sleep && budget.Pause >= minWatch && (len(a.World.Earlier) < 2 || first <= progress.Soon) {
			order.Sleepers = add(order.Sleepers, observe.Seed{PID: step.Of.PID, TID: t.TID})
			order.AtMost, due = max(order.AtMost, left+lateBy), true
		}
	}
	return due
}

// firstDue returns how long after its process was first read the first timeout of a wait ends.
func (a *Analysis) firstDue(step Step) (soonest time.Duration, isKnown bool) {
	first := step.Of.LookedAt
	for then, s := a.Earlier(step.Of.PID); then != nil; then, s = s.Earlier(step.Of.PID) {
		first = then.LookedAt
	}
	for _, t := range step.Threads[:min(len(step.Threads), maxSleepers)] {
		if at, ok := a.Due(step.Of, t); ok && (!isKnown || at-first < soonest) {
			soonest, isKnown = at-first, true
		}
	}
	return soonest, isKnown
}

// sleepLength returns how long the timeout of a wait is, from its beginning to its end.
func (a *Analysis) sleepLength(step Step) (length time.Duration, isKnown bool) {
	t := step.Of.Thread(step.Waiter.TID)
	if t == nil {
		return 0, false
	}
	at, isKnown := a.Due(step.Of, t)
	began, hasAge := step.Of.Since(t)
	if !hasAge {
		began = step.Of.LookedAt
	}
	return at - began, isKnown
}
