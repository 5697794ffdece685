package kinds

import (
	"fmt"
	"maps"
	"slices"
	"time"

	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxUpstreams caps the backends of one server that are followed.
const maxUpstreams = 32

// upstreams finds what a server's event loop has asked others for. The loop itself is at rest, and each such
// request is a task of it.
func upstreams(v view, n *Node) (waits []*Wait) {
	loops := slices.ContainsFunc(n.Waits, func(w *Wait) bool { return w.Role == EventLoop && w.Posture == graph.Serves })
	if !loops && !n.has(graph.Works) {
		return nil
	}
	// A connection that is only kept for later, or a stream that needs no answer, looks like a request too.
	owes := n.asked || slices.ContainsFunc(v.sockets(), observe.Socket.OwesAnswer)
	byAddress, passedOn := map[string]*Wait{}, v.passedOn(n)
	for _, s := range v.sockets() {
		w := v.upstream(n, s, owes)
		switch known := byAddress[s.Remote]; {
		case w == nil:
		case s.Inode == passedOn: // the chain goes on through this very connection, so it stands for no others
			w.Limit, waits = 1, append(waits, w)
		case known != nil && s.Remote != "" && known.Posture == w.Posture && slices.Equal(known.Holders, w.Holders):
			known.Began, known.For, known.Limit = append(known.Began, w.Began...), max(known.For, w.For), known.Limit+1
		case len(waits) < maxUpstreams:
			w.Limit, byAddress[s.Remote], waits = 1, w, append(waits, w)
		}
	}
	if owes && loops {
		waits = append(waits, v.childPipes(n)...)
	}
	return waits
}

// passedOn returns the inode of the connection on which a process spoke first after it was asked, or 0.
func (v view) passedOn(n *Node) (inode uint64) {
	asked, oldest := v.p.Sockets[n.askedOn], time.Duration(-1)
	for _, s := range v.sockets() {
		if asked.Accepted && s.AwaitsAnswer() && s.Silence() <= asked.Silence()+clockTick && s.Silence() > oldest {
			inode, oldest = s.Inode, s.Silence()
		}
	}
	return inode
}

func (v view) upstream(n *Node, s observe.Socket, owes bool) *Wait {
	if s.Listening || s.Accepted || s.Protocol == "udp" || s.Peer != 0 && v.has(s.Peer, observe.Descriptor.IsSocket) {
		return nil
	}
	if direct := n.attends(s.Inode); direct != nil && direct.Role != EventLoop {
		return nil
	}
	full := s.SendQ > 0 && (s.TCP.ZeroWindow || s.TCP.Retransmits > 0)
	untouched := s.Backlogged || s.PeerRecvQ > 0 || s.State == "syn_sent" || full
	mayAsk := s.AwaitsAnswer() || s.Protocol == "unix" && s.Peer != 0
	then, twice := v.p.FirstSockets[s.Inode]
	switch {
	case !untouched && (!owes || !mayAsk):
		return nil
	case v.p.FirstSockets == nil:
	case !twice || !v.sameAsBefore(s) || s.PeerRecvQ < then.PeerRecvQ: // it is being served
		return nil
	}
	w := v.asTask(v.socketWait(observe.Descriptor{FD: -1, Inode: s.Inode, Target: fmt.Sprintf("socket:[%d]", s.Inode)}, s, full), s.Inode)
	if w.attends = nil; !w.Posture.Stuck() {
		w.Posture = graph.Watches
		return w
	}
	seen := w.For
	if twice {
		seen = max(seen, v.p.Readings.Find(observe.Sockets).At-v.p.FirstSocketsAt)
	}
	return v.ripen(w, seen)
}

// childPipes returns the pipes on which an event loop waits for its children. They count if a child is stuck.
func (v view) childPipes(n *Node) (waits []*Wait) {
	for _, fd := range slices.Sorted(maps.Keys(v.p.Descriptors)) {
		d := v.p.Descriptors[fd]
		if fd == 0 || !d.IsPipe() || !d.Readable() || n.attends(d.Inode) == nil || v.has(d.Inode, otherEnd(d, false)) {
			continue
		}
		w := v.asTask(v.pipeWait(d, false), d.Inode)
		if w.Posture, w.attends = graph.Watches, nil; len(waits) < maxUpstreams {
			waits = append(waits, w)
		}
	}
	return waits
}
