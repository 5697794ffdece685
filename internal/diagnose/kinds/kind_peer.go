package kinds

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a connection that someone has asked about, besides Unread and Unanswered.
const (
	SendsNothing Situation = "sends_nothing"
	Flows        Situation = "flows" // it has carried data since it was first read
)

// askedPeer stands for whoever waits at the other end of the connection that was asked about. The verdict starts from
// it, so that it is about that one request, and not about what else the process is stuck on.
func askedPeer(v view, n *Node) []*Wait {
	if v.World.Asked == 0 || n.depth > 0 {
		return nil
	}
	s, _ := v.socketInfo(v.World.Asked)
	if s.Protocol == "" || !v.has(s.Inode, observe.Descriptor.IsSocket) {
		return nil
	}
	if s.Listening {
		if i := slices.IndexFunc(n.Waits, func(w *Wait) bool { return w.Aim == graph.Queue && w.Resource.ID == s.Inode }); i >= 0 {
			n.Asked = n.Waits[i]
		}
		return nil
	}
	w := v.asTask(v.queue(Unanswered, s).on(SocketName("", s), s.Inode), ^s.Inode)
	w.Count, w.For, n.Asked = 1, s.Silence(), w
	v.askedOn(w, s)
	switch ready := n.attends(s.Inode); {
	case v.p.FirstSockets != nil && !v.sameAsBefore(s):
		w.as(Flows, graph.Unsure).Holders = nil
	case s.RecvQ > 0 && ready == nil:
		w.Situation, w.Count, w.Asked = Unread, int(s.RecvQ), nil
	case s.OwesAnswer() && ready == nil:
		w.Posture, w.Follow, w.Excuse = graph.Expects, graph.Listens, graph.Toils
	case ready != nil && ready.Role != EventLoop && len(ready.Threads) == 1: // that thread waits for the peer in turn
		w.as(SendsNothing, graph.Unsure).onlyIfStuck().Holders[0].Actor = ActorOf(v.p, ready.Threads[0].TID)
	case s.OwesAnswer(): // it may be holding the request on purpose
		w.as(Unanswered, graph.Unsure).onlyIfStuck()
	default:
		w.as(SendsNothing, graph.Unsure).onlyIfStuck()
	}
	if w.Posture == graph.Unsure {
		w.Kind, w.Fault = evidence.KindUnclassified, graph.OfNobody
	}
	if w.Situation != Flows {
		v.ripen(w, w.For)
	}
	return []*Wait{w}
}

// Leaves returns the socket through which a wait leaves the host, if it does.
func (w *Wait) Leaves() (s observe.Socket, ok bool) {
	s = w.Of.Sockets[w.Resource.ID]
	return s, w.Kind == evidence.KindSocket && len(w.Holders) == 0 && s.LeavesHost()
}
