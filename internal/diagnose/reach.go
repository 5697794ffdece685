package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/graph"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// The caps on how far the waits of one seed are followed.
const (
	MaxDepth    = 8    // processes along one chain, after the seed
	MaxRelated  = 96   // other processes, which leaves room behind the most children that one wait lists
	maxFollowed = 1024 // waits of one process
)

// role says what a process is to the verdict, and so which of its waits matter.
type role uint8

const (
	inJob   role = 1 << iota // it is the seed, or works for it as a child does
	asked                    // a request leads to it
	holding                  // it has what another needs
	locked                   // any of its threads may have a lock that records no owner
)

// explore finds the waits that the verdict must consider, nearest first.
func (j *judge) explore(first *waits.Node, how role) {
	type visit struct {
		n     *waits.Node
		how   role
		depth int
	}
	for queue := []visit{{first, how, 0}}; len(queue) > 0; queue = queue[1:] {
		n, how := queue[0].n, queue[0].how
		if n.Has(func(w *waits.Wait) bool { return w.Clients && w.Role != waits.Optional }) {
			how |= asked
		}
		if n.Has(func(w *waits.Wait) bool { return w.Wants >= waits.Room && w.Wants.Needs() && w.Wakers.Siblings }) {
			how |= locked
		}
		if j.roles[n] == 0 {
			j.Reach = append(j.Reach, n)
		}
		if how |= j.roles[n]; how == j.roles[n] {
			continue
		}
		j.roles[n] = how
		taken := 0
		for _, w := range n.Waits {
			if !j.matters(w, how) || len(w.Wakers.Actors) > 0 && taken == maxFollowed {
				continue
			}
			if !j.followed[w] {
				j.followed[w], j.Followed = true, append(j.Followed, w)
			}
			pids := slices.Clone(w.Wakers.Unread[:min(len(w.Wakers.Unread), max(0, w.Width()-len(w.Wakers.Actors)))])
			for _, a := range w.Wakers.Actors {
				pids = append(pids, a.PID)
			}
			taken += min(1, len(w.Wakers.Actors))
			for _, pid := range pids {
				if next := j.reach(pid, queue[0].depth); next != nil && next != n {
					queue = append(queue, visit{next, j.roleBehind(w, how, pid), queue[0].depth + 1})
				}
			}
		}
	}
}

// reach returns a process that a wait leads to, if it is within the caps and has been pinned.
func (j *judge) reach(pid, depth int) *waits.Node {
	if !j.counted[pid] {
		if depth >= MaxDepth || len(j.counted) > MaxRelated {
			return nil
		}
		j.counted[pid] = true
		if _, tried := j.a.World.Processes[pid]; !tried {
			j.unpinned = append(j.unpinned, pid)
		}
	}
	return j.a.Node(pid)
}

// roleBehind returns the role of a waker of a wait.
func (j *judge) roleBehind(w *waits.Wait, how role, waker int) role {
	switch {
	case w.Wants == waits.Answer, w.Wants == waits.Service, w.Wants == waits.Output && w.Role == waits.Optional:
		return asked
	case w.Wants == waits.End, w.Wants == waits.Output && j.a.Descends(waker, w.Of.PID):
		return how
	}
	return holding
}

// matters reports whether a wait of a process can have a part in the verdict.
func (j *judge) matters(w *waits.Wait, how role) bool {
	_, ofChildren := w.Resource.(waits.Children)
	switch {
	case w.Role == waits.Housekeeping:
		return false
	case w.Role == waits.Optional && ofChildren:
		return how&inJob != 0
	case w.Role == waits.Optional:
		return how&asked != 0 || how&holding != 0 && j.passesOutput(w)
	case w.Wants == waits.Work && w.Task != nil && w.Task.HasClient && !w.IsMain():
		return w.HoldsOthersUp // a session that has a lock keeps it for its client
	case w.Wants == waits.Work && w.IsSource():
		// A server that has only one client depends on it, as far as anyone else is concerned.
		return how&(asked|holding) != 0 && !w.Wakers.Outside && !w.Of.Has(func(other *waits.Wait) bool { return other != w && other.IsSource() })
	}
	return how&asked != 0 || how&locked != 0 && (w.Wants == waits.Answer || w.Wants == waits.Output) || !mayRest(w) || !hasSource(w.Of) || j.isSubject(w)
}

// passesOutput reports whether a wait is that of a session for the output of its command, which goes on to its client.
func (j *judge) passesOutput(w *waits.Wait) bool {
	return w.Wants == waits.Output && w.Role == waits.Optional && w.Of.Attends(w.ID().Number) != nil && j.a.IsSession(w.Of)
}

// takesWork reports whether work can come to a process, or to the children that share its listener.
func takesWork(n *waits.Node) bool {
	return n.Has(func(w *waits.Wait) bool {
		children, _ := w.Resource.(waits.Children)
		return w.IsSource() && w.Resource != waits.Signal{} || children.Listener != ""
	})
}

// hasSource is takesWork, with a signal for work too.
func hasSource(n *waits.Node) bool { return takesWork(n) || n.Has((*waits.Wait).IsSource) }

// mayRest reports whether a healthy process can be in a wait all day, if it has other things to do. The main thread's
// is one only if it has no known waker, as when it waits on a latch for the end.
func mayRest(w *waits.Wait) bool {
	switch w.Wants {
	case waits.WakeUp:
		_, unattended := w.Resource.(waits.Listener)
		return !unattended
	case waits.Output, waits.Data, waits.Person:
		return !w.HoldsOthersUp && !w.Clients && !w.Draining
	default:
		return w.Role == waits.Background && !w.HoldsOthersUp
	}
}

// vertex is a node of the graph: a wait, the actors of a wait together, or an actor.
type vertex struct {
	wait     *waits.Wait
	together bool
	actor    waits.Actor
}

// findWakeable works out which actors anything could still wake, and which of them by more than a timeout.
func (j *judge) findWakeable() {
	var (
		g          graph.Graph[vertex]
		awake, fed []vertex
		linked     = map[vertex]bool{}
	)
	for _, n := range j.Reach {
		process := vertex{actor: waits.ActorOf(n.Process, 0)}
		if n.Readings.Gap() != nil && n.Zombie == (len(n.Waits) > 0) { // none of its threads was read
			awake, fed = append(awake, process), append(fed, process)
		}
		for _, w := range n.Waits {
			own := vertex{wait: w}
			if w.Role == waits.Housekeeping || needsNoWaker(w) {
				continue
			}
			g.Any(process, own)
			wakers, unseen := j.wakersOf(w)
			for _, waker := range wakers { // only these need a vertex, of what may be thousands of threads
				if !waker.actor.Whole() && !linked[waker] {
					linked[waker] = true
					for _, theirs := range j.waitsOf(waker.actor) {
						g.Any(waker, vertex{wait: theirs})
					}
				}
			}
			if w.Wakers.Siblings {
				g.Any(own, process)
			}
			if together := (vertex{wait: w, together: true}); w.Wakers.All && len(wakers) > 0 {
				g.All(together, wakers...)
				g.Any(own, together)
			} else {
				g.Any(own, wakers...)
			}
			free := unseen || w.Wakers.Outside || w.Wakers.Unknown || w.Wants == waits.Time || j.a.Progress(w).Moved
			// What was not read of a process may be the thread, or the runtime's task, that is to wake it.
			free = free || w.Wants == waits.WakeUp && w.Wakers.Siblings && n.Readings.Gap() != nil
			if free || w.Wakers.Timer && !j.onlyTicks(w) {
				awake = append(awake, own)
			}
			if free || w.Resource == (waits.Signal{}) || w.Wakers.Signal && w.Wants == waits.Work {
				fed = append(fed, own)
			}
		}
	}
	j.live, j.fed = g.Woken(awake), g.Woken(fed)
}

// needsNoWaker reports whether a wait is that of no thread or task, so that nothing is stuck if it never ends.
func needsNoWaker(w *waits.Wait) bool { return w.Clients || w.Draining || w.Role == waits.Optional }

// onlyTicks reports whether the main thread waits for the others, and was seen to time out and wait again.
func (j *judge) onlyTicks(w *waits.Wait) bool { return mayTick(w) && j.a.Progress(w).Woke }

func mayTick(w *waits.Wait) bool {
	return w.Wants == waits.WakeUp && w.Wakers.Timer && w.IsMain() && w.Resource == waits.Futex{}
}

// wakersOf returns the actors of a wait that the verdict has reached, and whether one that it has not could end it.
func (j *judge) wakersOf(w *waits.Wait) (wakers []vertex, unseen bool) {
	missing := w.Wakers.Missing
	for _, a := range w.Wakers.Actors {
		if n := j.a.Node(a.PID); j.roles[n] != 0 && len(n.WaitsOf(a)) > 0 && !j.onlyHousekeeping(n, a) {
			wakers = append(wakers, vertex{actor: a})
		} else {
			missing++
		}
	}
	if w.Wakers.All && len(wakers) > 0 {
		return wakers, false
	}
	// One that was looked for and not found is out of sight.
	return wakers, missing > 0 || w.Wakers.Changed || len(wakers) == 0 && w.Fault != waits.NothingLeft && !w.Wakers.Siblings &&
		!w.Wakers.Timer && w.Resource != (waits.Signal{})
}

func (j *judge) onlyHousekeeping(n *waits.Node, a waits.Actor) bool {
	return !slices.ContainsFunc(n.WaitsOf(a), func(w *waits.Wait) bool { return w.Role != waits.Housekeeping })
}

// canWake reports whether anything could end a wait, or another in which its waiter is at the same time.
func (j *judge) canWake(step Step) bool {
	return j.isAmong(j.live, step.Waiter) || needsNoWaker(step.Wait)
}

// isFed reports whether anything but a timeout could.
func (j *judge) isFed(step Step) bool {
	return j.isAmong(j.fed, step.Waiter) || needsNoWaker(step.Wait)
}

// isAmong reports whether an actor is among the woken. A thread or a task is if any of its waits is.
func (j *judge) isAmong(woken map[vertex]bool, a waits.Actor) bool {
	if a.Whole() {
		return woken[vertex{actor: a}]
	}
	return slices.ContainsFunc(j.waitsOf(a), func(w *waits.Wait) bool { return woken[vertex{wait: w}] })
}

func (j *judge) waitsOf(a waits.Actor) []*waits.Wait { return j.a.Node(a.PID).WaitsOf(a) }
