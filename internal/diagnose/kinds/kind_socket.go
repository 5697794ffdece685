package kinds

import (
	"cmp"
	"net/netip"
	"path"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a socket.
const (
	SocketEmpty      Situation = "socket_empty"
	SocketUnread     Situation = "socket_unread"     // the peer has not read the request
	SocketUnaccepted Situation = "socket_unaccepted" // the connection is in the listener's queue
	SocketHeld       Situation = "socket_held"       // the peer has read the request, and waits for events
	Connecting       Situation = "connecting"
	SocketLossy      Situation = "socket_lossy"
	SocketFull       Situation = "socket_full"
	ZeroWindow       Situation = "zero_window"
	AwaitsClients    Situation = "awaits_clients"
	AwaitsRequest    Situation = "awaits_request" // on a connection that it accepted
	AwaitsDatagram   Situation = "awaits_datagram"
)

// The doubts about a listener.
const (
	DoubtListenerName Doubt = "listener_name"
	DoubtListeners    Doubt = "listeners"
)

var (
	socketReadFrames  = []string{"sk_wait_data", "unix_stream_read_generic", "unix_stream_data_wait", "__skb_wait_for_more_packets"}
	socketWriteFrames = []string{"sk_stream_wait_memory", "sock_alloc_send_pskb", "unix_wait_for_peer", "inet_wait_for_connect", "__inet_stream_connect"}
)

// silentAfter is how long a connection must have carried nothing for a wait on it to outlast a wake-up.
const silentAfter = 250 * time.Millisecond

func socket(v view) *Wait {
	d, writing, known := v.transfer()
	if v.calls("accept", "accept4") {
		d, known = v.file()
	}
	if !known && (v.in(socketReadFrames...) || v.in(socketWriteFrames...)) {
		return v.socketWait(observe.Descriptor{FD: -1}, observe.Socket{}, v.in(socketWriteFrames...)).fromFrames()
	}
	if !known || !d.IsSocket() {
		return nil
	}
	s, pending := v.socketInfo(d.Inode)
	switch {
	case v.calls("accept", "accept4"), s.Listening && !writing:
		return v.listens(d, s)
	// What sock_diag does not know, as a netlink or packet socket, has no one peer to wait for.
	case !writing && !pending && s.Protocol == "" && v.p.Readings.Outcome(observe.Sockets).IsOK():
		return v.wait(evidence.KindIdle, AwaitsEvents, graph.Serves).on(d.Target, d.Inode)
	}
	connecting := v.calls("connect") && s.Protocol == "unix"
	if connecting {
		address := v.peek(observe.ShapeUnixAddress, v.call.Args[1], int(uint32(v.call.Args[2])))
		s.Remote, s.Peer = address.Text, listenerAt(s.FullListeners, address.Text)
	}
	w := v.socketWait(d, s, writing)
	if w.pending(pending); connecting && s.Peer != 0 {
		w.cite(observe.WaitMemory).infer(graph.Inferred, DoubtListenerName)
	}
	return w.timed(v.calls("connect") && s.Protocol == "tcp")
}

// listens is the wait on a socket that anyone can reach.
func (v view) listens(d observe.Descriptor, s observe.Socket) *Wait {
	w := v.wait(evidence.KindIdle, AwaitsClients, graph.Serves).on(cmp.Or(s.Local, d.Target), d.Inode).cite(observe.Sockets)
	if w.attends = []uint64{d.Inode}; s.Listening && !isService(s) {
		w.as(AwaitsDatagram, graph.Unsure).Kind = evidence.KindUnclassified
	}
	return w
}

// isService reports whether clients come to a socket. A UDP socket on a port that the kernel chose is more often
// a client's, which waits for an answer.
func isService(s observe.Socket) bool {
	const firstEphemeral = 32768
	return s.Listening && (s.Protocol != "udp" || portOf(s.Local) < firstEphemeral)
}

func portOf(address string) uint16 {
	parsed, _ := netip.ParseAddrPort(address) // a Unix socket has none
	return parsed.Port()
}

// listenerAt picks the listener with a name, or else the only one with its last part: client and server
// can spell a path differently, as with /var/run and /run.
func listenerAt(listeners map[string]uint64, name string) (inode uint64) {
	if exact := listeners[name]; exact != 0 {
		return exact
	}
	for other, candidate := range listeners {
		if path.Base(other) != path.Base(name) {
			continue
		}
		if inode != 0 {
			return 0
		}
		inode = candidate
	}
	return inode
}

func (v view) socketWait(d observe.Descriptor, s observe.Socket, writing bool) *Wait {
	w := v.wait(evidence.KindSocket, SocketEmpty, graph.Listens).on(SocketName(d.Target, s), d.Inode).cite(observe.FDs, observe.Sockets)
	w.Release, w.Aim, w.FD, w.Place, w.Name, w.attends = graph.AnyHolder, graph.Request, d.FD, s.Remote, s.Protocol, []uint64{d.Inode}
	switch w.Count = int(s.SendQ); {
	case s.State == "syn_sent" || v.calls("connect"):
		w.as(Connecting, graph.Blocked)
	case writing && s.TCP.Retransmits > 0 && !s.TCP.ZeroWindow:
		w.as(SocketLossy, graph.Blocked).Count = int(s.TCP.Retransmits)
		w.Fault = graph.OfNobody
	case writing && s.TCP.ZeroWindow:
		w.as(ZeroWindow, graph.Blocked)
	case writing:
		w.as(SocketFull, graph.Blocked)
	case s.Accepted: // a server between two requests of its client
		w.as(AwaitsRequest, graph.Watches).Role = Client
		w.Aim = graph.Obtain
	case s.Backlogged:
		w.as(SocketUnaccepted, graph.Expects)
	case s.PeerRecvQ > 0 && s.Protocol != "udp":
		w.as(SocketUnread, graph.Expects).Count = int(s.PeerRecvQ)
	case s.AwaitsAnswer() || s.Protocol == "udp":
		w.Posture = graph.Expects
	case s.Protocol == "unix" && s.Remote != "": // the kernel does not say who spoke last
		w.Posture = graph.Awaits
	}
	if s.Protocol == "tcp" && s.State != "syn_sent" {
		w.For, w.Began = s.Silence(), v.silentSince(s)
	}
	if s.Protocol == "tcp" && (s.State == "syn_sent" || s.Silence() >= silentAfter || v.sameAsBefore(s)) {
		w.Waking = Silent
	}
	for _, inode := range append([]uint64{s.Peer}, s.Candidates...) {
		if inode != 0 {
			v.search(w, observe.FileKey{Inode: inode}, observe.Descriptor.IsSocket)
		}
	}
	if w.preferOthers(v.p.PID); len(s.Candidates) > 0 {
		w.infer(graph.Guessed, DoubtListeners)
	}
	if w.Posture == graph.Listens && s.Protocol == "unix" && v.heldByChild(w) { // libuv's pipes are socket pairs
		w.Posture = graph.Awaits
	}
	return w
}

// sameAsBefore reports whether a TCP connection has carried nothing since it was first read, if it was read twice.
func (v view) sameAsBefore(s observe.Socket) bool {
	then, twice := v.p.FirstSockets[s.Inode]
	return twice && then.TCP.BytesRecv == s.TCP.BytesRecv && then.TCP.BytesAcked == s.TCP.BytesAcked
}

// SocketName names a socket by its addresses, or else by the link of its descriptor.
func SocketName(link string, s observe.Socket) string {
	switch {
	case s.Protocol == "unix" && cmp.Or(s.Remote, s.Local) != "":
		return "unix " + cmp.Or(s.Remote, s.Local)
	case s.Listening:
		return s.Protocol + " " + s.Local
	case s.Protocol == "tcp" || s.Protocol == "udp":
		return s.Protocol + " " + s.Local + " -> " + s.Remote
	}
	return link
}

// excuseClients settles what a server's waits for the next request of a client mean. A server that still accepts
// owes nothing to a client that is quiet. One that does nothing else is held up by it, if others are waiting.
func (n *Node) excuseClients() {
	serves := n.has(graph.Serves)
	crowded := false
	for _, s := range n.Sockets {
		crowded = crowded || isService(s) && s.RecvQ > 0
	}
	for _, w := range n.Waits {
		switch {
		case w.Role != Client:
		case serves:
			w.atRest(AwaitsRequest, graph.Serves)
		case crowded:
			w.Posture = graph.Awaits
		}
	}
}

// dateRequest takes the time of a request from its peer's end, which was read together with what the peer did next.
func dateRequest(v view, w *Wait) {
	if w.Aim != graph.Request || len(w.Responsible()) != 1 {
		return
	}
	if peer := v.World.Process(w.Responsible()[0].Process.PID); peer != nil && peer.Sockets[w.wants.Inode].Accepted {
		v.view(peer, nil).askedOn(w, peer.Sockets[w.wants.Inode])
	}
}

// askedOn notes when a request reached the process on a connection, and when those before it did.
func (v view) askedOn(w *Wait, s observe.Socket) {
	// The scheduler's clock, which dates a thread's wait, stands still while a hypervisor or an interrupt has the CPU.
	const mostLost = 10
	w.Asked, w.Earlier, w.Drift = v.silentSince(s), nil, s.Silence()/mostLost
	for _, other := range v.p.Sockets {
		if other.OwesAnswer() && other.RecvQ == 0 && other.Silence() > s.Silence() {
			w.Earlier = append(w.Earlier, v.silentSince(other)...)
		}
	}
	slices.Sort(w.Earlier)
}

// judgePeer clears a peer that has read all that was sent and is ready for more. It may be holding the request on
// purpose, until it has something to answer with.
func judgePeer(v view, w *Wait) {
	if w.Situation != SocketEmpty || w.Name == "udp" {
		return
	}
	for _, h := range w.Responsible() {
		peer := v.Nodes[h.Process.PID]
		if peer == nil {
			continue
		}
		ready := peer.attends(w.wants.Inode)
		switch {
		case ready == nil && w.IsTask() && w.Posture == graph.Watches && w.Name == "unix" && !peer.has(graph.Works):
			w.Posture = graph.Expects // it is busy with something else, as a worker is with a request
		case ready == nil || ready.Posture > graph.Watches:
		case v.viewOf(ready).meaning() == holdsRequests:
			w.atRest(AwaitsEvents, graph.Serves)
			return
		case w.IsTask() && ready.Role != EventLoop: // a stream that needs no answer, such as a log
			w.as(SocketHeld, graph.Watches).Fault = graph.OfNobody
		default:
			w.Situation, w.Fault = SocketHeld, graph.OfNobody
		}
	}
}
