package kinds

import (
	"time"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of work that a server leaves undone.
const (
	Unaccepted      Situation = "unaccepted"
	Unread          Situation = "unread"
	Unanswered      Situation = "unanswered"
	NotAccepting    Situation = "not_accepting" // no thread waits on its listener, and no client has come yet
	DescriptorLimit Situation = "descriptor_limit"
)

// clockTick is the longest tick of the clock by which the kernel tells the age of a connection.
const clockTick = 10 * time.Millisecond

// unserved finds the connections that stay in a listener's queue, and the requests that stay unread. A queue that
// fills and drains is health, so each is read twice.
func unserved(v view, n *Node) (waits []*Wait) {
	if !n.answers {
		return nil
	}
	seen, unread := time.Duration(0), map[string]*Wait{}
	if v.p.FirstSockets != nil {
		seen = v.p.Readings.Find(observe.Sockets).At - v.p.FirstSocketsAt
	}
	for _, s := range v.sockets() {
		switch {
		case !v.stays(s):
		case s.Listening && !s.Datagram:
			w := v.ripen(v.queue(Unaccepted, s), seen)
			w.Count, w.Limit, w.For = int(s.RecvQ), int(s.SendQ), max(s.OldestFor, seen)
			if w.Unripe == 0 {
				w.Holders = nil
				v.search(w, observe.FileKey{Inode: s.Inode}, observe.Descriptor.IsSocket)
			}
			waits = append(waits, w)
		case unread[s.Local] == nil:
			w := v.ripen(v.queue(Unread, s), seen)
			w.Count, w.For, unread[s.Local], waits = 1, max(s.Silence(), seen), w, append(waits, w)
		default:
			unread[s.Local].Count++
		}
	}
	return waits
}

// stays reports whether a socket has work in it, and none has been taken out since it was first read.
func (v view) stays(s observe.Socket) bool {
	pending := s.RecvQ
	if s.State == "close_wait" && pending > 0 { // the FIN counts as a byte
		pending--
	}
	if pending == 0 || !s.Accepted && !isService(s) {
		return false
	}
	then, twice := v.p.FirstSockets[s.Inode]
	switch {
	case !twice:
		return v.p.FirstSockets == nil
	case then.RecvQ == 0:
		return false
	case s.Listening && s.Oldest != 0 && then.Oldest != 0:
		// Of clients that came in one tick of the clock, any may be taken for the oldest.
		return s.Oldest == then.Oldest || s.OldestFor > v.p.Readings.Find(observe.Sockets).At-v.p.FirstSocketsAt+clockTick
	case s.Protocol == "tcp" && !s.Listening:
		return s.TCP.BytesRecv-uint64(s.RecvQ) == then.TCP.BytesRecv-uint64(then.RecvQ)
	}
	// Only the length is known, which a server that is hard at work can keep up.
	n := v.Nodes[v.p.PID]
	return s.RecvQ >= then.RecvQ && (s.Listening && v.atFileLimit() || !n.has(graph.Works) && n.attends(s.Inode) == nil)
}

// queue starts the wait of a server's clients for the server.
func (v view) queue(situation Situation, s observe.Socket) *Wait {
	name := s.Protocol + " " + s.Local
	w := v.task(evidence.KindUnserved, situation, graph.Blocked, s.Inode).on(name, s.Inode).cite(observe.FDs, observe.Sockets)
	// Only a server that is computing has a reason to keep them waiting.
	w.Aim, w.Release, w.Follow, w.Excuse = graph.Queue, graph.AnyHolder, graph.Awaits, graph.Runs
	w.Place, w.Holders = s.Local, []graph.Holder{{Actor: ActorOf(v.p, 0)}}
	return w
}

// unanswered finds the requests that a server has read, and not answered for a long time, also if their clients
// have given up. It may be holding them on purpose, so they keep it from being called idle and no more.
func unanswered(v view, n *Node) (waits []*Wait) {
	if !n.answers {
		return nil
	}
	byAddress := map[string]*Wait{}
	for _, s := range v.sockets() {
		if owes := s.OwesAnswer() && s.RecvQ == 0 || s.Abandoned(); !owes || v.p.FirstSockets != nil && !v.sameAsBefore(s) {
			continue
		}
		if ready := n.attends(s.Inode); ready != nil && (ready.Role != EventLoop || v.viewOf(ready).meaning() == holdsRequests) {
			continue
		}
		w := byAddress[s.Local]
		if w == nil {
			w = v.queue(Unanswered, s).as(Unanswered, graph.Unsure).onlyIfStuck()
			w.Kind, w.Fault, byAddress[s.Local], waits = evidence.KindUnclassified, graph.OfNobody, w, append(waits, w)
		}
		w.Count, w.For = w.Count+1, max(w.For, s.Silence())
		w.Asked = append(w.Asked, v.silentSince(s)...)
	}
	for _, w := range waits {
		v.ripen(w, w.For)
	}
	return waits
}

func (v view) atFileLimit() bool { return v.p.FileLimit > 0 && v.p.FilesOpen >= v.p.FileLimit }

func descriptorLimit(v view, _ *Node) []*Wait {
	if !v.atFileLimit() {
		return nil
	}
	w := v.task(evidence.KindDescriptorLimit, DescriptorLimit, graph.Blocked, 0).cite(observe.FDs, observe.Limits).ownFault()
	w.Count, w.Limit = v.p.FilesOpen, v.p.FileLimit
	return []*Wait{w}
}
