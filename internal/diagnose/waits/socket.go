package waits

import (
	"cmp"
	"net/netip"
	"path"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Listener is a socket that anyone can reach.
type Listener struct {
	Name  string
	Inode uint64
}

// ID implements Resource.
func (l Listener) ID() ID { return ID{Kind: evidence.KindSocket, Number: l.Inode} }

// ConnectionState says what a connection is short of.
type ConnectionState uint8

// The states.
const (
	Silent     ConnectionState = iota // nothing has come
	Unanswered                        // this end spoke last
	NotRead                           // the peer has not read what was sent
	NotAccepted
	Connecting
	Lossy
	Full
)

// Connection is a socket that has a peer.
type Connection struct {
	Name   string
	Socket observe.Socket
	State  ConnectionState
	// More counts the other connections to the same peer that it stands for.
	More int
}

// ID implements Resource.
func (c Connection) ID() ID { return ID{Kind: evidence.KindSocket, Number: c.Socket.Inode} }

// The doubts about a listener.
const (
	DoubtListenerName Doubt = "listener_name"
	DoubtListeners    Doubt = "listeners"
)

var (
	socketReadFrames  = []string{"sk_wait_data", "unix_stream_read_generic", "unix_stream_data_wait", "__skb_wait_for_more_packets"}
	socketWriteFrames = []string{"sk_stream_wait_memory", "sock_alloc_send_pskb", "unix_wait_for_peer", "inet_wait_for_connect", "__inet_stream_connect"}
)

func socket(v view) []*Wait {
	d, writing, isKnown := v.transfer()
	accepts := v.calls("accept", "accept4")
	if accepts {
		d, isKnown = v.file()
	}
	if !isKnown && (v.in(socketReadFrames...) || v.in(socketWriteFrames...)) {
		return v.socketWait(observe.Descriptor{FD: -1}, observe.Socket{}, v.in(socketWriteFrames...)).fromFrames().one()
	}
	if !isKnown || !d.IsSocket() {
		return nil
	}
	s := v.socketInfo(d.Inode)
	switch {
	case accepts, s.Listening && !writing:
		return v.listens(d, s).one()
	// What sock_diag does not know, as a netlink or packet socket, has no one peer to wait for.
	case !writing && s.Protocol == "" && v.p.Readings.Outcome(observe.Sockets).IsOK():
		return v.wait(Work, Events{d.Target}).fromOutside().one()
	case v.calls("connect") && s.Protocol == "unix":
		address := v.peek(observe.ShapeUnixAddress, v.call.Args[1], int(uint32(v.call.Args[2])))
		s.Remote, s.Peer = address.Text, listenerAt(s.FullListeners, address.Text)
		return v.socketWait(d, s, true).cite(observe.WaitMemory).infer(Inferred, DoubtListenerName).one()
	}
	return v.socketWait(d, s, writing).one()
}

// listens is the wait on a socket that anyone can reach. One for datagrams may as well be waiting for an answer: the
// kernel does not say whom it has asked. It is taken for a server's only if the program chose its address.
func (v view) listens(d observe.Descriptor, s observe.Socket) *Wait {
	w := v.wait(Work, Listener{cmp.Or(s.Local, d.Target), d.Inode}).cite(observe.Sockets).fromOutside()
	if w.reads = []uint64{d.Inode}; s.Listening && !isService(s) {
		w.Wants = Data
	}
	return w
}

func isService(s observe.Socket) bool { return s.Listening && !s.Ephemeral }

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

// stateOf says what a wait to read or to write is short of, and so what it wants.
func (v view) stateOf(s observe.Socket, writing bool) (ConnectionState, Want) {
	pair := s.Protocol == "unix" && s.Local+s.Remote == ""
	switch {
	case s.State == "syn_sent" || v.calls("connect"):
		return Connecting, Service
	case s.TCP.Retransmits > 0 && s.SendQ > 0 && !s.TCP.ZeroWindow:
		return Lossy, Service
	case writing:
		return Full, Room
	case v.p.byClient[s.Inode] != nil && v.p.byClient[s.Inode].Session.Active: // it lacks the rest of a request
		return Unanswered, Answer
	case s.Accepted && !pair: // a server between two requests of its client
		return Silent, Work
	case s.Backlogged:
		return NotAccepted, Service
	case s.PeerRecvQ > 0 && !pair && !v.peerHasTaken(s):
		return NotRead, Service
	case s.AwaitsAnswer(), s.Protocol == "udp":
		return Unanswered, Answer
	case pair:
		return Silent, Output
	case s.Protocol == "unix": // the kernel does not say who spoke last
		return Silent, Answer
	}
	return Silent, Data
}

func (v view) socketWait(d observe.Descriptor, s observe.Socket, writing bool) *Wait {
	if !writing && s.Local+s.Remote == "" && slices.Contains(v.World.Outputs, s.Peer) { // it waits for this very report
		return v.wait(Nothing, CPU{})
	}
	s.Inode = d.Inode
	state, wants := v.stateOf(s, writing)
	w := v.wait(wants, Connection{Name: SocketName(d.Target, s), Socket: s, State: state}).cite(observe.FDs, observe.Sockets)
	if w.FD, w.Stamp.Count = d.FD, -uint64(s.PeerRecvQ); !writing {
		w.reads = []uint64{d.Inode}
	}
	if wants == Answer && state == Silent && !v.isMain() {
		w.Role = Background
	}
	if s.Protocol == "tcp" {
		w.Stamp.Count, w.Stamp.Exact = w.Stamp.Count+s.TCP.BytesRecv+s.TCP.BytesAcked, true
		if !writing && s.TCP.Unacked <= 1 { // the acknowledgement of a request is no answer
			w.Stamp.Count += uint64(s.SendQ)
		}
		w.timed(state == Connecting || state == Lossy) // the kernel gives up in the end
	}
	if s.Protocol == "tcp" && state != Connecting {
		// A peer can take from a long queue all the while that the connection is silent.
		if w.Age, w.Began = s.Silence(), v.p.SilentSince(s); s.PeerRecvQ == 0 {
			w.Stamp.Age = s.Silence()
		}
	}
	for _, inode := range append([]uint64{s.Peer}, s.Candidates...) {
		if inode != 0 && state != Lossy { // lost packets are no fault of the peer's
			v.search(w, observe.FileKey{Inode: inode}, observe.Descriptor.IsSocket)
		}
	}
	if w.preferOthers(); len(s.Candidates) > 0 {
		w.guess(DoubtListeners)
	}
	w.Wakers.Outside = !w.Wakers.Searched
	v.readsFrom(w)
	return w
}

// Leaves returns the socket through which a wait leaves the host, if it does.
func (w *Wait) Leaves() (observe.Socket, bool) {
	c, isConnection := w.Resource.(Connection)
	return c.Socket, isConnection && len(w.Wakers.Actors) == 0 && c.Socket.LeavesHost()
}
