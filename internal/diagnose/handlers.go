package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// clockSlack is by how much the times of two waits can be out of order, as the kernel counts them in ticks.
const clockSlack = 25 * time.Millisecond

// handlers returns the waits of a server that may be on behalf of a request. Unless its runtime says which, that is the
// first which began after the request came, and none that began before, as far as the times are known.
func (j *judge) handlers(step Step, n *waits.Node, ready *waits.Wait) (handlers []*waits.Wait) {
	type start struct {
		at   time.Duration
		wait *waits.Wait
	}
	if session, isKnown := n.Serves(step.Peer.Inode); isKnown {
		return slices.DeleteFunc(slices.Clone(n.WaitsOf(session)), func(w *waits.Wait) bool { return w.Wants == waits.Work || w == step.Wait })
	}
	const toOneComparison = 8 // these are quick
	if !j.afford((len(n.Waits) + len(n.Sockets)) / toOneComparison) {
		return nil
	}
	asked, earlier, drift := askedAt(step, n)
	var starts []start
	for _, w := range n.Waits {
		_, ofChildren := w.Resource.(waits.Children)
		switch {
		case w.Clients, w.Draining, w.Role == waits.Housekeeping, w.Wants == waits.Work, w.Wants == waits.Unknown, w == step.Wait, keepsListener(w):
		case w.Role == waits.Optional && (ofChildren && ready != nil && step.Clients || !j.followed[w] || j.leadsBack(w, step)):
		case w.Doubt == waits.DoubtRelayed && (step.Clients || step.Loop || w.Wakers.Has(step.Of.PID)):
		case ready != nil && (w.Wants == waits.Time || w.Wants == waits.WakeUp && (w.Wakers.Timer || w.IsMain() || unused(w))):
		case ready != nil && len(asked) == 0 && mayRest(w) && w.Wants != waits.Answer:
		case len(asked) == 0 || len(w.Began) == 0 || w.Fault != waits.NoFault:
			handlers = append(handlers, w)
		default:
			for _, began := range w.Began {
				starts = append(starts, start{began, w})
			}
		}
	}
	if len(starts) == 0 {
		return handlers
	}
	slices.SortStableFunc(starts, func(x, y start) int { return cmp.Compare(x.at, y.at) })
	after := func(starts []start, asked time.Duration) []start {
		i, _ := slices.BinarySearchFunc(starts, asked-clockSlack, func(s start, at time.Duration) int { return cmp.Compare(s.at, at) })
		return starts[i:]
	}
	// The times of threads drift, so earlier requests first take the threads that may be theirs.
	free := starts
	for _, at := range earlier {
		if free = after(free, at); len(free) > 0 && len(free[0].wait.Threads) > 0 && free[0].at <= at+drift {
			free = free[1:]
		}
	}
	later := after(free, slices.Min(asked))
	if len(later) == 0 {
		later = after(starts, slices.Min(asked))
	}
	if len(later) > 0 { // a thread that wakes now and then has no time to go by
		handlers = slices.DeleteFunc(handlers, func(w *waits.Wait) bool { return w.Wants < waits.End })
	}
	// Of those, the first that has asked another is taken. A request that is passed to a busy worker waits for
	// whatever that began before.
	first := slices.IndexFunc(later, func(s start) bool { return s.wait.Wants >= waits.End && s.wait.Wants != waits.Data })
	if first < 0 {
		first = slices.IndexFunc(later, func(s start) bool { return s.wait.Wants == waits.Data })
	}
	for i, s := range later {
		if first < 0 || i == first {
			handlers = add(handlers, s.wait)
		}
	}
	for _, s := range starts {
		if first < 0 && (s.wait.Wants >= waits.Service || len(later) == 0 && s.wait.Wants >= waits.End && j.a.InFullPool(s.wait)) {
			handlers = add(handlers, s.wait)
		}
	}
	return handlers
}

// unused reports whether the threads of a wait were started with their process, and have been asleep ever since.
func unused(w *waits.Wait) bool {
	const startTicks = 10
	return len(w.Threads) > 0 && !slices.ContainsFunc(w.Threads, func(t *observe.Thread) bool {
		return t.StartTicks > w.Of.StartTicks+startTicks || t.Switches > 1
	})
}

// leadsBack reports whether a wait is on the very connection that a request came on.
func (j *judge) leadsBack(w *waits.Wait, request Step) bool {
	return w.ID().Number == request.Peer.Inode
}

// askedAt returns when a request reached a server, when those before it did, and by how much the time at which one of
// its threads began to wait may be too late. The times are taken from the server's end, which was read with its threads.
func askedAt(step Step, n *waits.Node) (asked, earlier []time.Duration, drift time.Duration) {
	// The scheduler's clock, which dates a thread's wait, stands still while a hypervisor or an interrupt has the CPU.
	const mostLost = 10
	s := n.Sockets[step.Peer.Inode]
	if owed, _ := step.Resource.(waits.Owed); step.Clients && !owed.Asked {
		return step.Asked, nil, 0
	}
	if !s.Accepted {
		return nil, nil, 0
	}
	for _, other := range n.Sockets {
		if other.OwesAnswer() && other.RecvQ == 0 && other.Silence() > s.Silence() {
			earlier = append(earlier, n.SilentSince(other)...)
		}
	}
	slices.Sort(earlier)
	return n.SilentSince(s), earlier, s.Silence() / mostLost
}
