package waitgraph

import "slices"

// Deadlocked reports whether nothing outside the graph can end a wait.
func (g *Graph) Deadlocked(e *Edge) bool { return g.deadlocked[e] }

// findDeadlocks starts from every wait that depends on its holders alone, and strikes out those with a way
// forward until none is left.
func (g *Graph) findDeadlocks() {
	g.deadlocked = map[*Edge]bool{}
	var suspects []*Edge
	for _, e := range g.edges {
		if len(e.Holders) > 0 && e.Escape == NoEscape && (e.Release == AllHolders || e.Missing == 0) {
			g.deadlocked[e], suspects = true, append(suspects, e)
		}
	}
	for changed := true; changed; {
		changed = false
		for _, e := range suspects {
			if g.deadlocked[e] && g.canEnd(e) {
				delete(g.deadlocked, e)
				changed = true
			}
		}
	}
}

func (g *Graph) canEnd(e *Edge) bool {
	blocked := 0
	for _, h := range e.Holders {
		if g.blockedIn(e, h.Actor) != nil {
			blocked++
		}
	}
	return blocked == 0 || e.Release == AnyHolder && blocked < len(e.Holders)
}

// blockedIn returns a deadlocked wait that keeps a holder from ending e, or nil if it could.
func (g *Graph) blockedIn(e *Edge, holder Actor) *Edge {
	var found *Edge
	edges := g.EdgesOf(holder)
	for _, next := range edges {
		// A holder that has other work is held up only by what is stuck in its own right.
		fits := g.deadlocked[next] && (!e.Follow.Stuck() || next.Posture.Stuck())
		if fits && (found == nil || next.Posture > found.Posture) {
			found = next
		}
	}
	if found == nil || !holder.Whole() {
		return found
	}
	// Any part of a process can release what the process holds. Where the cycle is one of locks, housekeeping
	// is taken not to; otherwise every part must be out of action.
	ofLocks := e.Posture >= Blocked && found.Posture >= Blocked
	for _, other := range edges {
		if !g.deadlocked[other] && other.Agency != Parked && (other.Agency != Housekeeping || !ofLocks) {
			return nil
		}
	}
	return found
}

// walkToCycle follows a deadlocked wait until it meets itself, and returns the waits on the way and
// those among them that form the cycle.
func (g *Graph) walkToCycle(e *Edge) (chain, cycle []*Edge) {
	for !slices.Contains(chain, e) {
		chain = append(chain, e)
		holders := e.Responsible()
		for _, h := range e.Holders {
			holders = append(holders, h.Actor)
		}
		i := slices.IndexFunc(holders, func(h Actor) bool { return g.blockedIn(e, h) != nil })
		e = g.blockedIn(e, holders[i])
	}
	return chain, chain[slices.Index(chain, e):]
}
