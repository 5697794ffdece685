package diagnose

import (
	"cmp"
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

var (
	socketReadFrames  = []string{"sk_wait_data", "unix_stream_read_generic", "unix_stream_data_wait", "__skb_wait_for_more_packets"}
	socketWriteFrames = []string{"sk_stream_wait_memory", "sock_alloc_send_pskb", "unix_wait_for_peer", "inet_wait_for_connect", "__inet_stream_connect"}
)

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
	v.needs.Abroad = v.needs.Abroad || pending
	// What sock_diag does not know, as a netlink or packet socket, has no one peer to wait for.
	if other := !pending && s.Protocol == "" && v.p.Readings.Outcome(observe.Sockets).IsOK(); !writing && (s.Listening || other) {
		return &wait{kind: evidence.KindIdle, action: v.action(), resource: cmp.Or(s.Local, d.Target), serving: s.Listening}
	}
	w := v.socketWait(d, s, writing)
	w.open = w.open || v.calls("connect") && s.Protocol == "tcp"
	return w
}

func (v view) socketWait(d observe.Descriptor, s observe.Socket, writing bool) *wait {
	peer := "its peer " + s.Remote
	if s.Remote == "" {
		peer = "its peer"
	}
	w := &wait{
		kind: evidence.KindSocket, rank: rankPassive, action: v.action() + ", nothing to read", resource: socketName(d, s), relation: "peer is",
		anyOne: true, evidence: []string{observe.FDs, observe.Sockets},
		blame: "has the other end and sends nothing", cause: peer + " sends nothing",
	}
	switch {
	case s.State == "syn_sent" || v.calls("connect"):
		w.rank, w.action = rankBlocked, v.action()+", not connected yet"
		w.blame, w.cause = "listens there and accepts no connection", peer+" does not accept the connection"
	case writing && s.TCP.Retransmits > 0 && !s.TCP.ZeroWindow:
		w.rank, w.action = rankBlocked, fmt.Sprintf("%s, %d retransmissions", v.action(), s.TCP.Retransmits)
		w.blame, w.cause = "has the other end, and packets to it are lost", peer+" acknowledges nothing: it is down, or packets are lost"
	case writing:
		w.rank, w.action = rankBlocked, fmt.Sprintf("%s, %d bytes queued", v.action(), s.SendQ)
		if s.TCP.ZeroWindow {
			w.action += ", zero window"
		}
		w.blame, w.cause = "has the other end and does not read", peer+" does not read"
	case s.Accepted: // a server between two requests of its client
		w.rank = rankBackground
	}
	if s.Backlogged {
		w.blame = "listens there and has not accepted the connection"
	}
	if s.Peer != 0 {
		v.search(w, func(other observe.Descriptor) bool { return other.IsSocket() && other.Inode == s.Peer })
		w.preferOthers(v.p.PID)
	} else if s.Protocol == "tcp" {
		w.steps = []string{fmt.Sprintf("No process on this host has the other end. Collect it on %s, or keep the connection's counters: procwitness collect --connection %d:%d", s.Remote, v.p.PID, d.FD)}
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
