package waitgraph

import (
	"cmp"
	"slices"
	"time"
)

// Trace is the part of a graph that explains one actor.
type Trace struct {
	Chain []*Edge // from the actor outwards; empty if it waits for nothing that counts
	Last  *Edge   // the wait that gives the verdict its kind
	// Culprits are at fault. Awaited are at the end of the chain and are not: they work, cannot be seen, or are
	// only candidates.
	Culprits, Awaited []Actor
	Cycle             []*Edge // a loop that nothing in the graph can end
	// Circular says that the chain leads back into itself, and that something could still end it.
	Circular bool
}

// root is an end of a chain: a holder that waits for nothing that counts, or a wait that has no holder.
type root struct {
	edge   *Edge
	actor  *Actor
	blamed bool
}

// clockSlack is by how much the times of two waits can be out of order, as the kernel counts them in ticks.
const clockSlack = 25 * time.Millisecond

// Trace follows an actor's waits to their roots.
func (g *Graph) Trace(seed Actor) Trace {
	// Clients that are kept waiting come first: the chain goes on from there to the reason.
	first := g.principal(seed, Expects, func(e *Edge) bool { return e.Aim == Queue })
	if first == nil {
		first = g.principal(seed, Unsure, func(*Edge) bool { return true })
	}
	switch {
	case first == nil:
		return Trace{}
	case g.weight(first, seed) == Unsure && first.Aim != Queue: // it may not be waiting for anything
		return Trace{Chain: []*Edge{first}, Last: first}
	}
	t, roots := Trace{Chain: []*Edge{first}}, []root(nil)
	for i := 0; i < len(t.Chain); i++ {
		e := t.Chain[i]
		if g.deadlocked[e] {
			chain, cycle := g.walkToCycle(e)
			before := slices.DeleteFunc(t.Chain[:i], func(earlier *Edge) bool { return slices.Contains(chain, earlier) })
			return Trace{Chain: slices.Concat(before, chain), Last: closing(cycle), Cycle: cycle, Culprits: members(cycle, seed)}
		}
		onward, ends := g.step(e)
		for _, next := range onward {
			t.Chain = appendNew(t.Chain, next)
		}
		roots = append(roots, g.judge(e, ends, t.Chain[:i], seed)...)
	}
	if len(roots) == 0 {
		t.Last, t.Circular = t.Chain[len(t.Chain)-1], true
		if slices.ContainsFunc(t.Chain, func(e *Edge) bool { return e.Posture >= Retries }) {
			t.Culprits = members(t.Chain, seed)
		} else {
			t.Awaited = members(t.Chain, seed)
		}
		return t
	}
	t.choose(roots)
	return t
}

// step returns the waits through which the chain goes on from an edge, and the holders at which it ends.
func (g *Graph) step(e *Edge) (onward []*Edge, ends []Actor) {
	for _, h := range e.Responsible() {
		switch next := g.next(e, h); {
		case next == nil, wraps(e, next) && !g.goesOn(e, next, nil):
			ends = append(ends, h)
		case !wraps(e, next):
			onward = append(onward, next)
		}
	}
	return onward, ends
}

// next returns the wait through which a chain goes on from a holder, or nil if it ends there.
func (g *Graph) next(e *Edge, holder Actor) *Edge {
	leads := func(next *Edge) bool {
		// A child that cannot be named is no better an answer than its parent.
		nameless := next.Aim == Outlive && len(next.Holders)+next.Missing == 0
		unsure := next.Posture < Watches || next.Posture == Unsure && !g.stuck[next]
		return (next.Aim != Queue || e.Aim == Outlive) && next.Posture != Dead && !nameless && !unsure
	}
	if len(e.Asked) == 0 {
		return g.principal(holder, e.Follow, leads)
	}
	if next := g.begunFor(e, holder, leads); next != nil {
		return next
	}
	return g.principal(holder, e.Follow, func(next *Edge) bool {
		forAnother := next.IsTask() && next.Aim == Request && len(next.Began) > 0
		return leads(next) && !forAnother
	})
}

// begunFor returns the wait that a holder began for a request, which is the first after the request came. The times
// of threads drift, so earlier requests first take the threads that may be theirs.
func (g *Graph) begunFor(e *Edge, holder Actor, leads func(*Edge) bool) *Edge {
	type start struct {
		at   time.Duration
		wait *Edge
	}
	var starts []start
	for _, next := range g.EdgesOf(holder) {
		for _, began := range next.Began {
			if next.Posture >= Awaits && leads(next) {
				starts = append(starts, start{began, next})
			}
		}
	}
	slices.SortStableFunc(starts, func(x, y start) int { return cmp.Compare(x.at, y.at) })
	after := func(starts []start, asked time.Duration) []start {
		i, _ := slices.BinarySearchFunc(starts, asked-clockSlack, func(s start, at time.Duration) int { return cmp.Compare(s.at, at) })
		return starts[i:]
	}
	free := starts
	for _, earlier := range e.Earlier {
		if free = after(free, earlier); len(free) > 0 && !free[0].wait.IsTask() && free[0].at <= earlier+e.Drift {
			free = free[1:]
		}
	}
	for _, candidates := range [][]start{free, starts} {
		if later := after(candidates, slices.Min(e.Asked)); len(later) > 0 {
			return later[0].wait
		}
	}
	return nil
}

// wraps reports whether a holder only waits for the end of others that are holders too, as a wrapper does for its
// command. That wait adds nothing to a chain.
func wraps(e, next *Edge) bool {
	return next.Aim == Outlive && e.Aim != Queue && len(next.Holders) > 0 &&
		!slices.ContainsFunc(next.Holders, func(child Holder) bool { return !slices.Contains(e.Responsible(), child.Actor) })
}

// goesOn reports whether the chain goes on from any of those that a wrapper waits for.
func (g *Graph) goesOn(e, wrapper *Edge, seen []*Edge) bool {
	return !slices.Contains(seen, wrapper) && slices.ContainsFunc(wrapper.Holders, func(child Holder) bool {
		next := g.next(e, child.Actor)
		return next != nil && (!wraps(e, next) || g.goesOn(e, next, append(seen, wrapper)))
	})
}

// judge says of each holder at which a chain ends whether it is at fault. before is the chain up to the edge.
func (g *Graph) judge(e *Edge, ends []Actor, before []*Edge, seed Actor) (roots []root) {
	waiter := Actor{Process: e.Process()}
	keepsClients := len(before) > 0 && before[0].Aim == Queue && before[0].Posture.Stuck()
	switch {
	case len(ends) == 0 && len(e.Holders) > 0:
		return nil
	case e.Fault == OfProcess, e.Fault == OfWaiter && (waiter.Process != seed.Process || keepsClients):
		return []root{{e, &waiter, true}}
	case len(ends) == 0:
		return []root{{edge: e}}
	}
	// A child may take its time, but not while its parent keeps something from others.
	excuse := e.Excuse
	if excuse == Ticks && slices.ContainsFunc(before, func(earlier *Edge) bool { return earlier.Excuse > Ticks }) {
		excuse = Toils
	}
	excused := func(h Actor) bool { return g.Conduct(h) >= min(excuse, Unseen) }
	// Where any one holder will do and one is at work, the others owe nothing.
	doubted := e.Fault != OfHolders || e.Basis == Guessed || e.Release == AnyHolder && slices.ContainsFunc(ends, excused)
	for _, h := range ends {
		roots = append(roots, root{e, &h, !doubted && !excused(h)})
	}
	return roots
}

// choose picks the roots that the verdict names. One that is stuck outweighs one that merely keeps quiet, and then
// one that is at fault outweighs one that is not. Among equals the nearest counts.
func (t *Trace) choose(roots []root) {
	weight := func(r root) int {
		w := 0
		if r.edge.Posture.Stuck() && r.edge.Aim != Queue {
			w = 2 * int(r.edge.Posture)
		}
		if r.blamed {
			w++
		}
		return w
	}
	t.Last = slices.MaxFunc(roots, func(x, y root) int { return weight(x) - weight(y) }).edge
	for _, r := range roots {
		alike := r.edge.Resource.Kind == t.Last.Resource.Kind && r.edge.Posture == t.Last.Posture &&
			(len(r.edge.Holders) == 0) == (len(t.Last.Holders) == 0)
		switch {
		case r.actor == nil || !alike:
		case r.blamed:
			t.Culprits = appendNew(t.Culprits, *r.actor)
		default:
			t.Awaited = appendNew(t.Awaited, *r.actor)
		}
	}
}

// closing returns the wait that gives a cycle its kind: the last one, unless that only waits for another's end,
// which says nothing about what they contend for.
func closing(cycle []*Edge) *Edge {
	for _, e := range slices.Backward(cycle) {
		if e.Aim != Outlive {
			return e
		}
	}
	return cycle[len(cycle)-1]
}

// members names the other processes in a loop, or that of the seed if it is alone in it.
func members(loop []*Edge, seed Actor) (actors []Actor) {
	for _, e := range loop {
		if e.Process() != seed.Process {
			actors = appendNew(actors, Actor{Process: e.Process()})
		}
	}
	if len(actors) == 0 {
		return []Actor{{Process: seed.Process}}
	}
	return actors
}

func appendNew[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
