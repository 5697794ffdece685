package diagnose

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// How long after the threads were read each kind of later look comes.
const (
	waitGap  = 20 * time.Millisecond
	cycleGap = 100 * time.Millisecond
	longGap  = 400 * time.Millisecond
)

// look adds processes to the one look that all the seeds share.
func (a *Analysis) look(nodes []*kinds.Node, more observe.Look) {
	if a.Needs.Look == nil {
		a.Needs.Look = &observe.Look{}
	}
	look := a.Needs.Look
	look.Gap, look.Pause, look.Confirm = max(look.Gap, more.Gap), max(look.Pause, more.Pause), look.Confirm || more.Confirm
	for _, n := range nodes {
		if !slices.Contains(look.PIDs, n.PID) {
			look.PIDs = append(look.PIDs, n.PID)
		}
	}
}

// wantFirstLook asks for the proof that the threads behind a verdict are standing still.
func (a *Analysis) wantFirstLook(verdicts []Verdict) {
	for _, v := range verdicts {
		if v.Cycle != nil && a.World.Rereads < kinds.MaxRereads { // its proof is a look of its own
			continue
		}
		for _, n := range a.involved(v) {
			gap := kinds.QuotaGap(n.Process)
			if n.Readings.Find(observe.SecondLook) == nil && !n.Zombie && (v.Last != nil && !a.passesOver(v) || gap > 0) {
				a.look([]*kinds.Node{n}, observe.Look{Gap: max(gap, waitGap)})
			}
		}
	}
}

// wantLaterLook asks for what the processes hold to be read anew, and only then for whether their threads have run.
func (a *Analysis) wantLaterLook(verdicts []Verdict) {
	if a.World.Rereads >= kinds.MaxRereads {
		return
	}
	for _, v := range verdicts {
		nodes, wanted, look := a.involved(v), false, observe.Look{Confirm: true}
		for _, n := range a.Reach(v.Seed) {
			for _, w := range n.Waits {
				if w.Unripe > 0 {
					nodes, wanted, look.Pause = append(nodes, n), true, max(look.Pause, w.Unripe)
				}
			}
		}
		switch {
		case v.Cycle != nil:
			wanted, look.Gap = wanted || !v.Deadlock, cycleGap
		case a.mayPass(v) && !a.lookedLong(v) && !a.passesOver(v) && a.World.Patience >= longGap:
			wanted, look.Gap = true, longGap
		}
		if wanted || slices.ContainsFunc(nodes, watchedSinceLook) {
			a.look(nodes, look)
		}
	}
	// The proof of a cycle is the last reread, so one that is made for another seed must take it in.
	for _, v := range verdicts {
		if a.Needs.Look != nil && v.Cycle != nil {
			a.look(a.involved(v), observe.Look{})
		}
	}
}

func watchedSinceLook(n *kinds.Node) bool {
	look := n.Readings.Find(observe.SecondLook)
	return n.Watched.Times > 0 && (look == nil || look.At < n.Readings.Find(observe.Calls).At)
}

// lookedLong reports whether every process behind a verdict was looked at again after the long gap.
func (a *Analysis) lookedLong(v Verdict) bool {
	return a.World.Rereads > 0 && !slices.ContainsFunc(a.involved(v), func(n *kinds.Node) bool {
		return !n.Zombie && n.AgainAfter < longGap*9/10
	})
}

// mayPass reports whether the waits behind a verdict could be the brief ones of a healthy program: what
// they lead to is at work, or due to wake, or out of sight.
func (a *Analysis) mayPass(v Verdict) bool {
	last := v.Last
	onlyChildren := !slices.ContainsFunc(v.Chain, func(w *kinds.Wait) bool { return w.Aim != graph.Outlive && w.Posture != graph.Dead })
	switch {
	case last == nil || v.Cycle != nil || last.Waking == kinds.Recurs || last.Posture == graph.Dead:
		return false
	case v.Unsure(): // threads that hand a lock around all get their turn
		works := slices.ContainsFunc(v.Node.Waits, func(w *kinds.Wait) bool { return w.Posture == graph.Works })
		return last.Situation == kinds.UnknownFutex && (works || last.Task != nil && last.Conduct == graph.Ticks)
	case onlyChildren && len(v.Culprits) == 0: // a child may take as long as it likes
		return false
	case v.Circular || slices.ContainsFunc(v.Chain, func(w *kinds.Wait) bool { return w.Doubt == kinds.DoubtWoke || w.Search == kinds.Changed }):
		return true
	case len(last.Holders) == 0:
		settled := last.Posture == graph.Halted || last.Kind == evidence.KindFrozenFilesystem || last.IsTask() && last.Kind != evidence.KindRetry // a task has ripened
		return !settled && !old(v.Chain)
	}
	return slices.ContainsFunc(v.Ends(), func(end graph.Actor) bool {
		timed := slices.ContainsFunc(a.Graph.EdgesOf(end), func(e *graph.Edge) bool { return e.Escape == graph.ByTimer })
		return a.Graph.Conduct(end) != graph.Still || timed && !old(v.Chain)
	})
}

// old reports whether every waiter of a chain is known to have stood still for longer than the long look takes.
func old(chain []*kinds.Wait) bool {
	return !slices.ContainsFunc(chain, func(w *kinds.Wait) bool { return len(w.Threads) == 0 || w.Threads[0].Still < 2*longGap })
}
