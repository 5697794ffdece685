// Package diagnose follows the waits of any set of seed processes to their roots.
//
// It is a pure function of what was read. Where it lacks something, Wants says so, and the collector reads that
// and asks again. Package kinds makes the edges, waitgraph draws the conclusions, and explain words them.
package diagnose

import (
	"maps"
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// Analysis is the wait graph of a world, as far as that has been read.
type Analysis struct {
	*kinds.Survey
	Graph *graph.Graph
	waits map[*graph.Edge]*kinds.Wait
}

// Analyse classifies the threads of every seed, and follows their waits.
func Analyse(w *observe.World) *Analysis {
	a := &Analysis{Survey: kinds.New(w), waits: map[*graph.Edge]*kinds.Wait{}}
	var edges []*graph.Edge
	for _, n := range a.Order {
		for _, wait := range n.Waits {
			edges, a.waits[&wait.Edge] = append(edges, &wait.Edge), wait
		}
	}
	a.Graph = graph.New(edges)
	return a
}

// Reach returns a seed's process and those that its waits lead to, nearest first.
func (a *Analysis) Reach(seed observe.Seed) (nodes []*kinds.Node) {
	if a.Nodes[seed.PID] == nil {
		return nil
	}
	nodes = append(nodes, a.Nodes[seed.PID])
	for i := 0; i < len(nodes); i++ {
		for _, w := range nodes[i].Waits {
			for _, h := range w.Holders {
				if next := a.Nodes[h.Process.PID]; next != nil && len(nodes) <= kinds.MaxRelated && !slices.Contains(nodes, next) {
					nodes = append(nodes, next)
				}
			}
		}
	}
	return nodes
}

// Related returns the other processes that belong in a seed's bundle, in order of PID.
func (a *Analysis) Related(seed observe.Seed) []int {
	related := map[int]bool{}
	if len(a.World.Seeds) == 1 { // all was read for its sake
		for pid := range a.World.Processes {
			related[pid] = true
		}
	}
	for _, n := range slices.Concat(a.Reach(seed), a.involved(a.Verdict(seed))) {
		related[n.PID] = true
	}
	delete(related, seed.PID)
	return slices.Sorted(maps.Keys(related))
}

// MostTelling returns the seed whose verdict says most, of several that share the socket that was asked about. Those
// that only inherited it have nothing to do with the wait.
func (a *Analysis) MostTelling() observe.Seed {
	weight := func(seed observe.Seed) (weight int) {
		v := a.Verdict(seed)
		for _, yes := range []bool{v.Node != nil && v.Node.Asked != nil, len(v.Chain) > 1, len(v.Culprits) > 0} {
			if weight *= 2; yes {
				weight++
			}
		}
		return weight<<8 + len(v.Chain)
	}
	return slices.MaxFunc(a.World.Seeds, func(x, y observe.Seed) int { return weight(x) - weight(y) })
}
