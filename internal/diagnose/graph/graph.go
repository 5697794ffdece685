// Package graph finds who can still be woken, in a graph of who waits for whom. It knows nothing of Linux, and imports
// nothing of this module.
package graph

// Graph is a set of nodes, each of which is woken by any or by all of some others. The zero value is empty.
type Graph[Node comparable] struct {
	wakes map[Node][]Node
	all   map[Node]int // how many must wake a node, if one will not do
}

// Any lets any one of some nodes wake a node.
func (g *Graph[Node]) Any(node Node, wakers ...Node) {
	if g.wakes == nil {
		g.wakes, g.all = map[Node][]Node{}, map[Node]int{}
	}
	for _, waker := range wakers {
		g.wakes[waker] = append(g.wakes[waker], node)
	}
}

// All lets some nodes wake a node together. That node must have no other wakers.
func (g *Graph[Node]) All(node Node, wakers ...Node) {
	g.Any(node, wakers...)
	g.all[node] = len(wakers)
}

// Woken returns the nodes that are awake, and all that they wake in turn. Those that it leaves out wait for each
// other, or for nothing. It takes time in proportion to the graph.
func (g *Graph[Node]) Woken(awake []Node) map[Node]bool {
	woken, calls := map[Node]bool{}, map[Node]int{}
	for queue := append([]Node(nil), awake...); len(queue) > 0; queue = queue[1:] {
		if woken[queue[0]] {
			continue
		}
		woken[queue[0]] = true
		for _, next := range g.wakes[queue[0]] {
			if calls[next]++; calls[next] >= g.all[next] {
				queue = append(queue, next)
			}
		}
	}
	return woken
}
