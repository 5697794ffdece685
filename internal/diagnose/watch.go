package diagnose

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// A watch goes on for at least minWatch, so that a quick loop is seen to fail for a while, and gives a thread that is
// due lateBy more to get a CPU. A loop without a pause shows itself in spinWatch.
const (
	minWatch  = 400 * time.Millisecond
	spinWatch = 50 * time.Millisecond
	lateBy    = time.Second
	// maxSleepers caps the threads of one process whose timeouts are read.
	maxSleepers = 64
)

// wantWatch asks for the calls of threads that are about to wake, where what they then do decides a verdict.
func (a *Analysis) wantWatch(verdicts []Verdict) {
	if a.World.Patience < minWatch {
		return
	}
	order := &observe.WatchOrder{}
	for _, v := range verdicts {
		if v.Cycle == nil {
			a.planWatch(order, v)
		}
	}
	if len(order.PIDs) > 0 && a.Needs.None() { // the timeouts come first
		order.AtMost = min(max(order.AtMost, order.AtLeast), a.World.Patience+lateBy/2)
		a.Needs.Read(observe.Calls, order.PIDs[0]).Watch = order
	}
}

func (a *Analysis) planWatch(order *observe.WatchOrder, v Verdict) {
	// Once a seed is known to be stuck, its other threads change nothing.
	ends := v.Ends()
	if a.passesOver(v) && v.Last != nil && v.Last.Kind != evidence.KindChild {
		ends = nil
	}
	if v.Last == nil || v.Chain[0].Posture < graph.Expects && len(v.Chain) == 1 {
		ends = append(ends, kinds.ActorOf(v.Node.Process, v.Seed.TID))
	}
	for _, w := range v.Chain {
		// One failure is no loop yet.
		if w.Posture == graph.Retries && w.Count < 2 && w.Of.Watched.Times == 1 {
			a.watchProcess(order, a.Nodes[w.Of.PID], 0)
		}
	}
	for _, end := range ends {
		n := a.Nodes[end.Process.PID]
		if n == nil || n.Readings.Find(observe.Calls) != nil {
			continue
		}
		if !slices.ContainsFunc(n.Waits, func(w *kinds.Wait) bool { return w.Situation == kinds.AsleepByOrder }) {
			a.watchProcess(order, n, end.TID)
			continue
		}
		// What follows a sleep command is its parent's doing.
		if parent := a.Nodes[n.PPID]; parent != nil && parent.Readings.Find(observe.Calls) == nil && a.addSleepers(order, n, 0) {
			order.Families = true
			addWatched(order, parent.PID, minWatch)
		}
	}
}

func (a *Analysis) watchProcess(order *observe.WatchOrder, n *kinds.Node, tid int) {
	if a.addSleepers(order, n, tid) {
		addWatched(order, n.PID, minWatch)
	}
	for _, w := range n.Waits {
		switch {
		case w.Situation == kinds.RunsCommands, w.Posture == graph.Retries && w.Name != "":
			order.Families = true
			addWatched(order, n.PID, min(a.World.Patience, 3*minWatch))
		case w.Situation == kinds.Busy && kinds.CallsInLoop(w.Threads[0]):
			addWatched(order, n.PID, spinWatch)
		case w.Posture == graph.Retries:
			addWatched(order, n.PID, minWatch)
		}
	}
}

// addSleepers adds the threads that are due to wake while the collection can wait, and reports whether there are any.
func (a *Analysis) addSleepers(order *observe.WatchOrder, n *kinds.Node, tid int) (due bool) {
	asked := 0
	for _, w := range n.Waits {
		again := w.Escape == graph.ByTimer && n.Watched.Times > 0
		if !again && !a.Naps(w) {
			continue
		}
		for _, t := range w.Threads {
			if asked++; asked > maxSleepers || tid != 0 && t.TID != tid || again && !slices.Contains(n.Watched.Woke, t.TID) {
				continue
			}
			left, known := a.Due(n.Process, t)
			// A thread that has run has left its timeout behind, and is likely to run again as soon.
			if moved := kinds.Moved(n.Process, t); again || moved && (!known || left > a.World.Patience) {
				left, known = min(a.World.Patience, max(n.AgainAfter, minWatch)), true
			}
			if known && left <= a.World.Patience {
				order.Sleepers = append(order.Sleepers, observe.Seed{PID: n.PID, TID: t.TID})
				order.AtMost, due = max(order.AtMost, left+lateBy), true
			}
		}
	}
	return due
}

func addWatched(order *observe.WatchOrder, pid int, atLeast time.Duration) {
	if order.AtLeast = max(order.AtLeast, atLeast); !slices.Contains(order.PIDs, pid) {
		order.PIDs = append(order.PIDs, pid)
	}
}
