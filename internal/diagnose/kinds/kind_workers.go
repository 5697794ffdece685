package kinds

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of processes and threads that share out work.
const (
	Supervises   Situation = "supervises"
	AwaitsOrders Situation = "awaits_orders"
	TakesTurns   Situation = "takes_turns"
	Downstream   Situation = "downstream" // it reads the output of a server
)

// workers covers a process that has a listener, and no thread that waits on it: its children may, and
// otherwise nobody does.
func workers(v view, n *Node) []*Wait {
	busy := n.has(graph.Works) || slices.ContainsFunc(n.Waits, func(w *Wait) bool { return w.Role == Client || w.Posture > graph.Unsure })
	if !n.answers || busy {
		return nil
	}
	for _, s := range v.sockets() {
		if !isService(s) || s.Datagram || n.attends(s.Inode) != nil {
			continue
		}
		w := v.asTask(v.childWait(), s.Inode).as(NotAccepting, graph.Unsure).on(SocketName("", s), s.Inode).cite(observe.Sockets)
		w.Kind, w.Fault = evidence.KindUnclassified, graph.OfNobody
		v.addChildren(w, 0)
		return []*Wait{w}
	}
	return nil
}

func (n *Node) serves() bool {
	return n != nil && slices.ContainsFunc(n.Waits, func(w *Wait) bool {
		return w.Posture == graph.Serves || w.Situation == Supervises || w.Situation == Downstream
	})
}

// supervises finds the wait of a wrapper or a master, whose children are servers. It counts only if one is stuck.
func supervises(v view, w *Wait) {
	listens := w.Posture == graph.Awaits && w.Kind != evidence.KindChild // to their output
	if w.Aim != graph.Outlive && !listens || w.Situation == Joins || w.Kind == evidence.KindRuntimeLock || len(w.Holders) == 0 {
		return
	}
	var servers []string
	for _, h := range w.Holders {
		n := v.Nodes[h.Process.PID]
		ordered := n != nil && slices.ContainsFunc(n.Waits, func(own *Wait) bool { return own.Situation == AwaitsOrders })
		if n.serves() && n.PPID == v.p.PID && (!listens || w.Role == EventLoop || ordered) {
			servers = append(servers, n.Name)
		}
	}
	// A worker that is busy, or waits for its turn, is known by the name that it shares with one that serves.
	unsure := false
	for _, h := range w.Holders {
		n := v.Nodes[h.Process.PID]
		switch {
		case n != nil && n.Zombie:
		case n == nil || !slices.Contains(servers, n.Name) && w.Situation != NotAccepting:
			return
		default:
			unsure = unsure || slices.ContainsFunc(n.Waits, func(own *Wait) bool { return own.Overall == graph.Unsure })
		}
	}
	if len(servers) == 0 {
		return
	}
	w.as(Supervises, graph.Watches).Release, w.Escape, w.Fault = graph.AllHolders, max(w.Escape, graph.ByEvent), graph.OfNobody
	if w.Follow = graph.Expects; w.Kind == evidence.KindUnclassified {
		w.Kind = evidence.KindChild
	}
	if unsure {
		w.Overall = graph.Unsure
	}
	// The master's own sleep is that between two checks on its workers.
	if first := v.Nodes[v.p.PID].ByThread[v.p.PID]; w.IsTask() && first != nil && first.Situation == Asleep {
		first.atRest(Ticks, graph.Rests).Role = Chore
	}
}

// awaitsOrders finds a worker in a pool: it reads from its parent, which runs the same program, has other things
// to do, and listens for its results.
func awaitsOrders(v view, w *Wait) {
	parent := v.Nodes[v.p.PPID]
	if w.Posture != graph.Listens || parent == nil || !w.HeldBy(parent.PID) || parent.ExePath != v.p.ExePath {
		return
	}
	if slices.ContainsFunc(parent.Waits, func(back *Wait) bool {
		return back.Kind == w.Kind && back.HeldBy(v.p.PID) && (len(parent.Threads) > 1 || back.Role == EventLoop)
	}) {
		w.atRest(AwaitsOrders, graph.Serves)
	}
}

// followsPipeline finds the reader in "server | reader", which is at rest when the server is.
func followsPipeline(v view, w *Wait) {
	sibling := func(h graph.Actor) bool {
		n := v.Nodes[h.Process.PID]
		return n.serves() && n.PPID == v.p.PPID && n.Descriptors[1].Inode == w.Resource.ID
	}
	holders := w.Responsible()
	if w.Situation == PipeEmpty && w.FD == 0 && len(holders) > 0 && !slices.ContainsFunc(holders, func(h graph.Actor) bool { return !sibling(h) }) {
		w.as(Downstream, graph.Watches).Fault = graph.OfNobody
	}
}

// takesTurns finds the workers that queue on a lock for the right to wait for work: the one that has the lock waits
// on a listener that they have too, or waits for work in the very function in which they wait for the lock.
func takesTurns(v view, w *Wait) {
	if w.Posture != graph.Locked || len(w.Holders) > 1 || len(w.Threads) == 0 {
		return
	}
	n := v.Nodes[v.p.PID]
	leaders := n.Waits
	if len(w.Holders) == 1 {
		holder := w.Holders[0].Actor
		if n = v.Nodes[holder.Process.PID]; n == nil {
			return
		}
		if leaders = n.Waits; !holder.Whole() {
			leaders = []*Wait{n.ByThread[holder.TID]}
		}
	}
	for _, leader := range leaders {
		switch {
		case leader == nil || leader.Posture != graph.Serves && leader.Role != Receiver:
		case n.PID != v.p.PID && leader.Situation == AwaitsClients && v.has(leader.Resource.ID, observe.Descriptor.IsSocket):
			w.atRest(TakesTurns, graph.Serves)
		case n.PID == v.p.PID && slices.ContainsFunc(leader.Threads, func(t *observe.Thread) bool { return samePlace(v.t.UserStack, t.UserStack) }):
			w.atRest(TakesTurns, graph.Rests).Agency = graph.Parked
		}
	}
}

// samePlace reports whether the function that asks for a lock in one stack is in the other too, called the same way.
func samePlace(locker, other *evidence.Stack) bool {
	if locker == nil || other == nil || locker.End != evidence.EndComplete || other.End != evidence.EndComplete {
		return false
	}
	caller := slices.IndexFunc(locker.Frames, func(f evidence.Frame) bool { return !inLibc(f) && knownAs(f).meaning != takesLock })
	there := len(other.Frames) - len(locker.Frames) + caller
	if caller < 0 || there < 0 {
		return false
	}
	// A function without a name may be any.
	mine, theirs := locker.Frames[caller], other.Frames[there]
	return mine.Function != "" && mine.Function == theirs.Function && slices.Equal(locker.Frames[caller+1:], other.Frames[there+1:])
}
