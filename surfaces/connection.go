package surfaces

import (
	"context"

	"github.com/procwitness/procwitness/internal/observe"
)

type connectionFacts struct {
	State         string          `json:"state"`
	Inode         uint64          `json:"inode,string"`
	Translated    string          `json:"translated,omitzero"` // the peer's real address, behind NAT on this host
	RecvQueue     uint32          `json:"receive_queue"`
	SendQueue     uint32          `json:"send_queue"`
	PeerInode     uint64          `json:"peer_inode,string,omitzero"` // if the other end is on this host
	PeerRecvQueue uint32          `json:"peer_receive_queue,omitzero"`
	PeerSendQueue uint32          `json:"peer_send_queue,omitzero"`
	TCP           observe.TCPInfo `json:"tcp"`
}

// Connection reads the TCP connection behind a descriptor. If the descriptor is known to be no such
// thing, problem says what it is instead.
func (r *Reader) Connection(ctx context.Context, t *Target, fd int) (s observe.Socket, reading observe.Reading, problem string) {
	end := stopwatch(observe.Connection, "sock_diag")
	t.Descriptors = map[int]observe.Descriptor{}
	if outcome := r.readDescriptors(ctx, t, t.Descriptors, descriptorsRequest{First: []int{fd}}); !outcome.IsOK() {
		return s, end(outcome), ""
	}
	d, open := t.Descriptors[fd]
	if !open {
		return s, reading, "is not open"
	}
	if !d.IsSocket() {
		return s, reading, "is " + d.Target + ", not a socket"
	}
	found, outcome := r.findSockets(ctx, t, observe.Connection, socketsRequest{[]uint64{d.Inode}, []uint64{d.Inode}})
	if !outcome.IsOK() {
		return s, end(outcome), ""
	}
	switch {
	case len(found) == 0:
		return s, reading, "is a socket that is not connected any more, or not yet, or is not TCP"
	case found[0].Protocol != "tcp":
		return s, reading, "is a " + found[0].Protocol + " socket, not a TCP connection"
	case found[0].Remote == "":
		return s, reading, "listens on " + found[0].Local + ", and is no connection itself"
	}
	s, reading = found[0], end(observe.OK)
	reading.Artifact = appendSocket(nil, s)
	observe.SetFacts(&reading, connectionFacts{s.State, s.Inode, s.Translated, s.RecvQ, s.SendQ, s.Peer, s.PeerRecvQ, s.PeerSendQ, s.TCP})
	return s, reading, ""
}
