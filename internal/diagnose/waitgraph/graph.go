package waitgraph

import "slices"

// Graph is a set of edges, with what follows from them.
type Graph struct {
	edges      []*Edge
	byProcess  map[Process][]*Edge
	byPart     map[Process]map[Actor][]*Edge // built for a process when one of its parts is first looked up
	deadlocked map[*Edge]bool
	stuck      map[*Edge]bool
}

// New builds a graph. Among edges of equal weight, the one that comes first is preferred.
func New(edges []*Edge) *Graph {
	g := &Graph{edges: edges, byProcess: map[Process][]*Edge{}, byPart: map[Process]map[Actor][]*Edge{}}
	for _, e := range edges {
		g.byProcess[e.Process()] = append(g.byProcess[e.Process()], e)
	}
	g.findDeadlocks()
	g.findStuck()
	return g
}

// EdgesOf returns what an actor is doing. A thread's edges include those of its tasks.
func (g *Graph) EdgesOf(a Actor) []*Edge {
	if a.Whole() {
		return g.byProcess[a.Process]
	}
	parts := g.byPart[a.Process]
	if parts == nil {
		parts = map[Actor][]*Edge{}
		for _, e := range g.byProcess[a.Process] {
			for _, waiter := range e.Waiters {
				parts[waiter] = append(parts[waiter], e)
				if thread := (Actor{Process: waiter.Process, TID: waiter.TID}); waiter.Task != 0 && waiter.TID != 0 {
					parts[thread] = append(parts[thread], e)
				}
			}
		}
		g.byPart[a.Process] = parts
	}
	return parts[a]
}

// Stuck reports whether the waiters of an edge are stuck, or depend on some that are.
func (g *Graph) Stuck(e *Edge) bool { return g.stuck[e] }

func (g *Graph) findStuck() {
	g.stuck = map[*Edge]bool{}
	for changed := true; changed; {
		changed = false
		for _, e := range slices.Backward(g.edges) {
			if !g.stuck[e] && e.Posture != Dead && (e.Posture.Stuck() || g.deadlocked[e] || g.behindStuck(e)) {
				g.stuck[e], changed = true, true
			}
		}
	}
}

func (g *Graph) behindStuck(e *Edge) bool {
	stuck, holders := 0, e.Responsible()
	for _, h := range holders {
		if slices.ContainsFunc(g.EdgesOf(h), g.Stuck) {
			stuck++
		}
	}
	return stuck > 0 && (e.Release == AllHolders || stuck == len(holders)+e.Missing)
}

// weight is an edge's posture in the light of where it leads. For a whole process, what else that is doing
// counts too.
func (g *Graph) weight(e *Edge, of Actor) Posture {
	switch {
	case g.deadlocked[e]:
		return Dead + 1
	case e.Posture >= Blocked:
		return e.Posture
	case g.behindStuck(e):
		return Blocked
	case of.Whole():
		return e.Overall
	}
	return max(e.Posture, e.Overall)
}

// principal returns the edge of an actor that matters most, among those that fit and weigh at least floor.
func (g *Graph) principal(a Actor, floor Posture, fits func(*Edge) bool) (best *Edge) {
	for _, e := range g.EdgesOf(a) {
		if weight := g.weight(e, a); weight >= floor && fits(e) {
			best, floor = e, weight+1
		}
	}
	return best
}

// Conduct returns how much an actor gets done. One that waits for others to end is judged by them too.
func (g *Graph) Conduct(a Actor) Conduct { return g.conduct(a, map[Actor]bool{}) }

func (g *Graph) conduct(a Actor, seen map[Actor]bool) Conduct {
	edges := g.EdgesOf(a)
	if len(edges) == 0 {
		return Unseen
	}
	seen[a] = true
	most, spins := Still, false
	for _, e := range edges {
		most, spins = max(most, e.Conduct), spins || e.Conduct == Spins
		for _, h := range e.Holders {
			if e.Aim == Outlive && !seen[h.Actor] && len(g.EdgesOf(h.Actor)) > 0 {
				most = max(most, g.conduct(h.Actor, seen))
			}
		}
	}
	if spins && most <= Ticks {
		return Spins
	}
	return most
}
