package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// Verdict is the part of the graph that explains a seed.
type Verdict struct {
	Seed  observe.Seed
	Node  *kinds.Node   // nil if the seed's identity changed
	Chain []*kinds.Wait // from the seed outwards; empty if it is idle or running
	Last  *kinds.Wait   // the wait that gives the verdict its kind
	// Culprits are at fault. Awaited are at the end of the chain, and are not known to be.
	Culprits, Awaited []graph.Actor

	// Cycle is a loop that nothing in the graph can end, and Deadlock says that a second look has proved it.
	Cycle    []*kinds.Wait
	Deadlock bool
	// Circular says that the chain leads back into itself, and something could still end it.
	Circular bool
	// Starved says that the chain ends at a job which reads from its own runner, while that waits for its end.
	Starved bool
	// Fleeting says that the waits may be the brief ones of a healthy program, and there was no time to find out.
	Fleeting bool
}

// Verdict traces a seed's waits.
func (a *Analysis) Verdict(seed observe.Seed) Verdict {
	v := a.trace(seed)
	if v.Fleeting = a.mayPass(v) && !a.lookedLong(v); v.Fleeting {
		v.Awaited, v.Culprits = slices.Concat(v.Culprits, v.Awaited), nil
	}
	return v
}

func (a *Analysis) trace(seed observe.Seed) Verdict {
	v := Verdict{Seed: seed, Node: a.Nodes[seed.PID]}
	if v.Node == nil {
		return v
	}
	from := kinds.ActorOf(v.Node.Process, seed.TID)
	if v.Node.Asked != nil {
		from = v.Node.Asked.Waiters[0]
	}
	t := a.Graph.Trace(from)
	v.Chain, v.Last, v.Cycle = a.waitsOf(t.Chain), a.waits[t.Last], a.waitsOf(t.Cycle)
	v.Culprits, v.Awaited, v.Circular = t.Culprits, t.Awaited, t.Circular
	v.Deadlock = v.Cycle != nil && a.confirmed(v.Cycle)
	if reader := v.starved(); reader != nil && len(v.Culprits) == 0 {
		v.Chain, v.Last = v.Chain[:slices.Index(v.Chain, reader)+1], reader
		v.Culprits, v.Awaited, v.Circular, v.Starved = reader.Responsible(), nil, false, true
	}
	v.foldQueues()
	return v
}

// starved returns the job's wait in a circle of a job and a runner that only asks whether it has ended.
func (v Verdict) starved() *kinds.Wait {
	if !v.Circular || !slices.ContainsFunc(v.Chain, func(w *kinds.Wait) bool { return w.Aim == graph.Outlive && w.Escape == graph.ByTimer }) {
		return nil
	}
	for _, w := range v.Chain {
		if w.Posture == graph.Listens && w.Escape == graph.NoEscape && w.Basis == graph.Stated && len(w.Responsible()) == 1 {
			return w
		}
	}
	return nil
}

// foldQueues keeps one wait of the chain for each kernel lock. That one counts all who are queued.
func (v *Verdict) foldQueues() {
	var kept []*kinds.Wait
	for _, w := range v.Chain {
		if w == v.Last || slices.Contains(v.Cycle, w) || !slices.ContainsFunc(kept, w.InSameQueue) {
			kept = append(kept, w)
		}
	}
	v.Chain = kept
}

func (a *Analysis) waitsOf(edges []*graph.Edge) (waits []*kinds.Wait) {
	for _, e := range edges {
		waits = append(waits, a.waits[e])
	}
	return waits
}

// Unsure reports whether the seed may be at rest, and may be stuck.
func (v Verdict) Unsure() bool {
	return len(v.Chain) == 1 && v.Last.Overall == graph.Unsure && v.Cycle == nil && len(v.Culprits) == 0 &&
		(v.Seed.TID == 0 || v.Last.Posture <= graph.Unsure) && (len(v.Awaited) == 0 || v.Last.Posture == graph.Unsure)
}

// Ends returns those at the end of the chain, at fault or not.
func (v Verdict) Ends() []graph.Actor { return slices.Concat(v.Culprits, v.Awaited) }

// confirmed reports whether a second look bears out a cycle.
//
// The holders were read again after every waiter had been read, and the waiters' switch counters after
// that. A thread that had run would no longer be in its wait here. So if the holders are the same, all
// these waits stood at one and the same moment.
func (a *Analysis) confirmed(cycle []*kinds.Wait) bool {
	if a.Earlier == nil {
		return false
	}
	for _, w := range cycle {
		n, p := a.Earlier.Nodes[w.Of.PID], w.Of
		if n == nil || !p.Readings.Outcome(observe.SecondLook).IsOK() || !slices.Contains(a.World.Confirmed, p.PID) {
			return false
		}
		if _, looked := p.Again[w.Waiters[0].TID]; !looked && !w.IsTask() {
			return false
		}
		if !slices.ContainsFunc(n.Waits, func(then *kinds.Wait) bool {
			return then.Resource == w.Resource && slices.Equal(then.Holders, w.Holders) && slices.Contains(then.Waiters, w.Waiters[0])
		}) {
			return false
		}
	}
	return true
}

// involved returns the processes that a verdict rests on.
func (a *Analysis) involved(v Verdict) (nodes []*kinds.Node) {
	meet := func(pid int) {
		if n := a.Nodes[pid]; n != nil && !slices.Contains(nodes, n) {
			nodes = append(nodes, n)
		}
	}
	meet(v.Seed.PID)
	for _, end := range v.Ends() {
		meet(end.Process.PID)
	}
	for _, w := range v.Chain {
		meet(w.Of.PID)
		for _, h := range w.Holders {
			meet(h.Process.PID)
		}
	}
	if v.Cycle == nil {
		return nodes
	}
	// A deadlock also rests on the holders beside the cycle, any of which might have ended it.
	for _, n := range a.Reach(v.Seed) {
		if slices.ContainsFunc(n.Waits, func(w *kinds.Wait) bool { return a.Graph.Deadlocked(&w.Edge) }) {
			meet(n.PID)
		}
	}
	return nodes
}
