package diagnose

import (
	"slices"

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
		return how&(asked|holding) != 0 && !w.Wakers.Outside && len(w.Of.Select(sources)) == 1
	}
	return how&asked != 0 || how&locked != 0 && (w.Wants == waits.Answer || w.Wants == waits.Output) || !mayRest(w) || !hasSource(w.Of) || j.isSubject(w)
}

// passesOutput reports whether a wait is that of a session for the output of its command, which goes on to its client.
func (j *judge) passesOutput(w *waits.Wait) bool {
	return w.Wants == waits.Output && w.Role == waits.Optional && w.Of.ReaderOf(w.ID().Number) != nil && j.a.IsSession(w.Of)
}
