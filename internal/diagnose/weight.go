package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
)

// excuseTurns finds the workers of a server that take turns at accept behind a lock, and calls them idle.
func (a *analysis) excuseTurns() {
	for _, p := range a.order {
		n := a.nodes[p.PID]
		for _, w := range n.waits {
			if w.rank != rankLock || len(w.holders) != 1 || a.nodes[w.holders[0].pid] == nil {
				continue
			}
			h := w.holders[0]
			other := a.world.Process(h.pid)
			if other == nil || other.PPID != p.PPID || other.Name != p.Name {
				continue
			}
			if threads := other.Only(h.tid); len(threads) == 1 && (view{a, other, &threads[0]}).calls("accept", "accept4") {
				w.rank, w.serving, n.active, n.serving = rankBackground, true, true, true
			}
		}
	}
}

// findStuck marks the waits that are stuck themselves, and then those that depend on one.
func (a *analysis) findStuck() {
	a.stuck = map[*wait]bool{}
	for changed := true; changed; {
		changed = false
		for _, p := range slices.Backward(a.order) {
			for _, w := range a.nodes[p.PID].waits {
				if !a.stuck[w] && w.kind != evidence.KindZombie && (w.rank >= rankBlocked || a.deadlocked[w] || a.behindStuck(w)) {
					a.stuck[w], changed = true, true
				}
			}
		}
	}
}

func (a *analysis) behindStuck(w *wait) bool {
	stuck := 0
	for _, h := range w.holders {
		if slices.ContainsFunc(a.waitsOf(h), func(next *wait) bool { return a.stuck[next] }) {
			stuck++
		}
	}
	return stuck > 0 && (!w.anyOne || stuck == len(w.holders)+w.more)
}

// weight is a wait's rank in the light of where it leads. For a whole process, what else that is doing
// counts too.
func (a *analysis) weight(w *wait, wholeProcess bool) rank {
	switch {
	case a.deadlocked[w]:
		return rankKernel + 1
	case w.rank >= rankBlocked:
		return w.rank
	case a.stuck[w]:
		return rankBlocked
	case wholeProcess && a.nodes[w.process.PID].active, a.supervises(w), a.awaitsOrders(w):
		return rankBackground
	}
	return w.rank
}

// supervises reports whether a wait is that of a wrapper or a master, whose children are servers.
func (a *analysis) supervises(w *wait) bool {
	listens := w.housekeeping && !w.asks // to their output, in an event loop
	return (w.kind == evidence.KindChild || listens) && len(w.holders) > 0 && !slices.ContainsFunc(w.holders, func(h holder) bool {
		return a.nodes[h.pid] == nil || !a.nodes[h.pid].serving || a.world.Process(h.pid).PPID != w.process.PID
	})
}

// awaitsOrders reports whether a wait is that of a worker in a pool: it reads from its parent, which
// has other things to do and listens for its results.
func (a *analysis) awaitsOrders(w *wait) bool {
	parent := a.nodes[w.process.PPID]
	return w.kind != evidence.KindChild && w.holds(w.process.PPID) && parent != nil && parent.active &&
		slices.ContainsFunc(parent.waits, func(back *wait) bool { return back.kind == w.kind && back.holds(w.process.PID) })
}

// principal returns the wait of a process or thread that matters most, if it weighs at least as much
// as floor.
func (a *analysis) principal(h holder, floor rank) (best *wait) {
	for _, w := range a.waitsOf(h) {
		if weight := a.weight(w, h.tid == 0); weight >= floor {
			best, floor = w, weight+1
		}
	}
	return best
}
