package graph_test

import (
	"math/rand/v2"
	"testing"

	"github.com/procwitness/procwitness/internal/diagnose/graph"
)

// The model wakes one node at a time, until none is left whose wakers allow it.
func TestWokenAgreesWithAModel(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 2000 {
		size := 1 + random.IntN(9)
		var g graph.Graph[int]
		var awake []int
		wakers, all, want := map[int][]int{}, map[int]bool{}, map[int]bool{}
		for node := range size {
			wakers[node], all[node] = random.Perm(size)[:random.IntN(min(size, 3)+1)], random.IntN(2) == 0
			if all[node] {
				g.All(node, wakers[node]...)
			} else {
				g.Any(node, wakers[node]...)
			}
			if random.IntN(5) == 0 {
				awake, want[node] = append(awake, node), true
			}
		}
		for range size {
			for node := range size {
				woken := 0
				for _, waker := range wakers[node] {
					if want[waker] {
						woken++
					}
				}
				want[node] = want[node] || woken > 0 && (!all[node] || woken == len(wakers[node]))
			}
		}
		got := g.Woken(awake)
		for node := range size {
			if got[node] != want[node] {
				t.Fatalf("node %d: got %t with the wakers %v, all %v, awake %v", node, got[node], wakers, all, awake)
			}
		}
	}
}
