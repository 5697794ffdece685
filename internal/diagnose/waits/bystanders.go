package waits

import (
	"slices"

	"github.com/procwitness/procwitness/internal/observe"
)

// Responsible returns the wakers that are expected to end a wait. It leaves out those that have a descriptor only
// because fork and exec pass it on. A lock is different: it stays until the last of them has let go.
func (s *Survey) Responsible(w *Wait) []Actor {
	if len(w.Wakers.Actors) < 2 || w.Peer == (observe.FileKey{}) || w.Wakers.All {
		return w.Wakers.Actors
	}
	return remember(&s.index.responsible, w, func() []Actor {
		left := w.Wakers.Actors
		for _, standsBy := range []func(*Wait, *Node, []Actor) bool{s.leavesToOthers, s.onlyWaitsForChild, s.onlyInherited} {
			fewer := slices.DeleteFunc(slices.Clone(left), func(a Actor) bool {
				n := s.Node(a.PID)
				return n != nil && standsBy(w, n, left)
			})
			if len(fewer) > 0 { // a test that fits all who are left tells nothing
				left = fewer
			}
		}
		return left
	})
}

// Shared reports whether a parent and its child both have the socket that a wait is on, and neither is seen to use it.
func (s *Survey) Shared(w *Wait) bool {
	left := s.Responsible(w)
	return (w.Wants == Answer || w.Wants == Service) && slices.ContainsFunc(left, func(a Actor) bool {
		return slices.ContainsFunc(left, func(parent Actor) bool { return parent.PID == s.ParentOf(a.PID) })
	})
}

// leavesToOthers reports whether a process does not use a socket, while another that has it does.
func (s *Survey) leavesToOthers(w *Wait, n *Node, _ []Actor) bool {
	uses := func(n *Node) bool {
		listener := n.Sockets[w.Peer.Inode]
		for _, c := range n.Sockets {
			if listener.Listening && c.Accepted && (c.Local == listener.Local || portOf(c.Local) != 0 && portOf(c.Local) == portOf(listener.Local)) {
				return true
			}
		}
		return listener.Protocol != "" && n.ReaderOf(w.Peer.Inode) != nil
	}
	return !uses(n) && slices.ContainsFunc(w.Wakers.Actors, func(a Actor) bool { return s.Node(a.PID) != nil && uses(s.Node(a.PID)) })
}

// onlyWaitsForChild reports whether a process just waits for children, one of which has or wants the same thing.
func (s *Survey) onlyWaitsForChild(w *Wait, n *Node, _ []Actor) bool {
	sharesIt := func(a Actor) bool { return a.PID == w.Of.PID || w.Wakers.Has(a.PID) }
	busy := func(own *Wait) bool { return own.Wants == Nothing || own.Wants > End && own.Role != Optional }
	return (len(n.Current) == 1 || !n.Has(busy)) && slices.ContainsFunc(n.WaitsOf(n.Main), func(own *Wait) bool {
		return own.Wants == End && slices.ContainsFunc(own.Wakers.Actors, sharesIt)
	})
}

// onlyInherited reports whether a process runs another program than its parent, which has the descriptor too, and has
// it under no number that a program expects.
func (s *Survey) onlyInherited(w *Wait, n *Node, left []Actor) bool {
	const lastStandard = 2
	parent := s.Look.Process(n.PPID)
	if parent == nil || parent.ExePath == n.ExePath || !slices.Contains(left, ActorOf(parent, 0)) {
		return false
	}
	for fd := range lastStandard + 1 {
		if d := n.Descriptors[fd]; d.Target != "" && d.Key() == w.Peer {
			return false
		}
	}
	return true
}
