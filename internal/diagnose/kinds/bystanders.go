package kinds

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// DoubtSharers is for a socket that several processes have, none of which is seen to use it.
const DoubtSharers Doubt = "sharers"

// markBystanders finds the holders that have a descriptor only because fork and exec pass it on. A lock is
// different: it stays until the last of them has let go.
func markBystanders(v view, w *Wait) {
	if len(w.Holders) < 2 || w.wants == (observe.FileKey{}) || w.Kind == evidence.KindFileLock || w.Release == graph.AllHolders {
		return
	}
	// A test that fits all who are left tells nothing.
	for _, stands := range []func(*Wait, *Node) bool{v.leavesToOthers, v.onlyWaitsForHeir, v.onlyInherited} {
		var found []int
		for i, h := range w.Holders {
			if n := v.Nodes[h.Process.PID]; n != nil && !h.Bystander && stands(w, n) {
				found = append(found, i)
			}
		}
		if len(found) < len(w.Responsible()) {
			for _, i := range found {
				w.Holders[i].Bystander = true
			}
		}
	}
	holders := w.Responsible()
	related := slices.ContainsFunc(holders, func(h graph.Actor) bool {
		return slices.ContainsFunc(holders, func(other graph.Actor) bool { return other.Process.PID == v.parentOf(h.Process.PID) })
	})
	if related && w.Aim != graph.Obtain {
		w.infer(graph.Guessed, DoubtSharers)
	}
}

// leavesToOthers reports whether a process does not use a socket or a pipe, while another holder does.
func (v view) leavesToOthers(w *Wait, n *Node) bool {
	uses := func(n *Node) bool {
		listener := n.Sockets[w.wants.Inode]
		for _, s := range n.Sockets {
			if listener.Listening && s.Accepted && (s.Local == listener.Local || portOf(s.Local) != 0 && portOf(s.Local) == portOf(listener.Local)) {
				return true
			}
		}
		return w.wants.Inode != 0 && w.Kind != evidence.KindPipe && n.attends(w.wants.Inode) != nil
	}
	return !uses(n) && slices.ContainsFunc(w.Holders, func(h graph.Holder) bool {
		return v.Nodes[h.Process.PID] != nil && uses(v.Nodes[h.Process.PID])
	})
}

// onlyWaitsForHeir reports whether a process just waits for children, one of which holds or wants the same thing.
func (v view) onlyWaitsForHeir(w *Wait, n *Node) bool {
	heir := func(h graph.Holder) bool { return h.Process.PID == v.p.PID || w.HeldBy(h.Process.PID) }
	return slices.ContainsFunc(n.Waits, func(own *Wait) bool {
		return own.Kind == evidence.KindChild && !own.IsTask() && len(n.ByThread) == 1 && slices.ContainsFunc(own.Holders, heir)
	})
}

// onlyInherited reports whether a process runs another program than its parent, which is a holder too, and has the
// descriptor under no number that a program expects.
func (v view) onlyInherited(w *Wait, n *Node) bool {
	const lastStandard = 2
	parent := v.Nodes[n.PPID]
	if parent == nil || parent.ExePath == n.ExePath || !slices.Contains(w.Responsible(), ActorOf(parent.Process, 0)) {
		return false
	}
	for fd := range lastStandard + 1 {
		if d := n.Descriptors[fd]; d.Target != "" && d.Key() == w.wants {
			return false
		}
	}
	return true
}
