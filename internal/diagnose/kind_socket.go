package diagnose

import (
	"cmp"
	"fmt"
	"path"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

var (
	socketReadFrames  = []string{"sk_wait_data", "unix_stream_read_generic", "unix_stream_data_wait", "__skb_wait_for_more_packets"}
	socketWriteFrames = []string{"sk_stream_wait_memory", "sock_alloc_send_pskb", "unix_wait_for_peer", "inet_wait_for_connect", "__inet_stream_connect"}
)

// silenceMS is how long a connection must have carried nothing for a wait on it to outlast a wake-up.
const silenceMS = 250

func socket(v view) *wait {
	d, writing, known := v.transfer()
	if !known && (v.in(socketReadFrames...) || v.in(socketWriteFrames...)) {
		w := v.socketWait(observe.Descriptor{Target: "a socket"}, observe.Socket{}, v.in(socketWriteFrames...))
		return w.fromFrames("The thread's descriptor is no socket.")
	}
	if !known || !d.IsSocket() {
		return nil
	}
	s, pending := v.socketInfo(d.Inode)
	// What sock_diag does not know, as a netlink or packet socket, has no one peer to wait for.
	if other := !pending && s.Protocol == "" && v.p.Readings.Outcome(observe.Sockets).IsOK(); !writing && (s.Listening || other) {
		return &wait{kind: evidence.KindIdle, action: v.action(), resource: cmp.Or(s.Local, d.Target), serving: s.Listening}
	}
	connecting := v.calls("connect") && s.Protocol == "unix"
	if connecting {
		s.Remote = v.unixAddress()
		s.Peer = listenerAt(s.FullListeners, s.Remote)
	}
	w := v.socketWait(d, s, writing)
	if connecting && s.Peer != 0 {
		w.evidence = append(w.evidence, observe.WaitMemory)
		w.infer(likely, "The path leads to another socket than the listener of that name.")
	}
	w.open = w.open || v.calls("connect") && s.Protocol == "tcp"
	return w
}

// unixAddress returns the name that the thread's connect call asks for.
func (v view) unixAddress() string {
	return v.peek(observe.ShapeUnixAddress, v.t.Call.Args[1], int(uint32(v.t.Call.Args[2]))).Text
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

func (v view) socketWait(d observe.Descriptor, s observe.Socket, writing bool) *wait {
	peer := "its peer " + s.Remote
	if s.Remote == "" {
		peer = "its peer"
	}
	w := &wait{
		kind: evidence.KindSocket, rank: rankPassive, action: v.action() + ", nothing to read", resource: socketName(d, s), relation: "peer is",
		anyOne: true, evidence: []string{observe.FDs, observe.Sockets},
		blame: "has|have the other end and sends|send nothing", cause: peer + " sends nothing",
	}
	switch {
	case s.State == "syn_sent" || v.calls("connect"):
		w.rank, w.action = rankBlocked, v.action()+", not connected yet"
		w.blame, w.cause = "listens|listen there and accepts|accept no connection", peer+" does not accept the connection"
	case writing && s.TCP.Retransmits > 0 && !s.TCP.ZeroWindow:
		w.rank, w.action = rankBlocked, fmt.Sprintf("%s, %d retransmissions", v.action(), s.TCP.Retransmits)
		w.blame, w.cause = "has|have the other end, and packets to it are lost", peer+" acknowledges nothing: it is down, or packets are lost"
	case writing:
		w.rank, w.action = rankBlocked, fmt.Sprintf("%s, %d bytes queued", v.action(), s.SendQ)
		if s.TCP.ZeroWindow {
			w.action += ", zero window"
		}
		w.blame, w.cause = "has|have the other end and is|are not reading", peer+" does not read"
	case s.Accepted: // a server between two requests of its client
		w.rank, w.client = rankBackground, true
	}
	w.polled = s.Protocol == "tcp" && (s.State == "syn_sent" || min(s.TCP.LastSendMS, s.TCP.LastRecvMS) >= silenceMS)
	if s.Backlogged {
		w.blame = "listens|listen there and has|have not accepted the connection"
	}
	if s.Peer != 0 {
		v.search(w, observe.FileKey{Inode: s.Peer}, observe.Descriptor.IsSocket)
		w.preferOthers(v.p.PID)
	} else if s.Protocol == "tcp" {
		w.steps = []string{fmt.Sprintf("The other end was not found on this host. Look at the process behind %s, or keep the connection's counters: procwitness collect --connection %d:%d", s.Remote, v.p.PID, d.FD)}
	}
	return w
}

func socketName(d observe.Descriptor, s observe.Socket) string {
	switch {
	case s.Protocol == "unix" && cmp.Or(s.Remote, s.Local) != "":
		return "unix " + cmp.Or(s.Remote, s.Local)
	case s.Protocol == "tcp" || s.Protocol == "udp":
		return s.Protocol + " " + s.Local + " -> " + s.Remote
	}
	return d.Target
}
