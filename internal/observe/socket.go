package observe

import (
	"net/netip"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

// Socket is what sock_diag says about a socket and its other end.
type Socket struct {
	Inode         uint64
	Protocol      string // "unix", "tcp" or "udp"
	State         string
	Local, Remote string
	// Where NAT on this host changes them, Translated is the peer's real address, and SeenAs the one that it sees.
	Translated, SeenAs string
	Cookie             uint64
	Datagram           bool
	Listening          bool // also a datagram socket that has a name and no peer
	Accepted           bool // the server's end of a connection
	// ListenerClosed marks an accepted TCP connection on whose port nothing listens any more.
	ListenerClosed bool `json:",omitzero"`
	// Ephemeral marks a UDP socket with no peer whose address the kernel may have chosen, as it does for a client.
	Ephemeral bool
	// For a stream listener, RecvQ counts the connections that wait to be accepted, and SendQ is the limit on them.
	RecvQ, SendQ uint32

	// Oldest tells the connection that is first in a listener's queue from any other, and is 0 if that is not
	// known. OldestFor is how long it has been there, which only TCP says. Where several listeners on one port
	// have a queue, Oldest is 0 and OldestFor is a lower bound.
	Oldest    uint64
	OldestFor time.Duration
	// Queued holds the first connections in a TCP listener's queue.
	Queued []Ends

	// Peer is the inode of the other end, if that is on this host. When no one has accepted the
	// connection yet, it is the listener's, and Backlogged is set.
	Peer      uint64
	PeerRecvQ uint32
	PeerSendQ uint32
	// Full says that the other end, on this host, has data to send and this end has closed its window.
	Full       bool
	Backlogged bool
	// Candidates are the listeners that may have the connection in their queue, where the kernel does not say which.
	Candidates []uint64
	// FullListeners is set for a Unix socket that is not connected: the listeners whose queue is full,
	// as inodes by name. The kernel does not say which of them it is connecting to.
	FullListeners map[string]uint64

	TCP evidence.TCPSummary
}

// Ends are the addresses of a connection.
type Ends struct{ Local, Remote string }

// IsForeign reports whether an address may be another host's.
func IsForeign(address string) bool {
	parsed, err := netip.ParseAddrPort(address)
	return err == nil && !parsed.Addr().IsLoopback()
}

// LeavesHost reports whether the other end of a connection was not found on this host, and may be on another.
func (s Socket) LeavesHost() bool {
	return s.Protocol != "unix" && s.Peer == 0 && len(s.Candidates) == 0 && IsForeign(s.Remote)
}

// AwaitsAnswer reports whether this is the client's end of a TCP connection, and the client spoke last.
func (s Socket) AwaitsAnswer() bool {
	const syn = 1 // counts as a byte
	spoke := s.TCP.BytesAcked > syn && (s.TCP.BytesRecv == 0 || s.TCP.LastSendMS < s.TCP.LastRecvMS)
	return s.Protocol == "tcp" && !s.Accepted && s.State == "established" && spoke
}

// OwesAnswer reports whether this is the server's end of a TCP connection, and the client spoke last.
func (s Socket) OwesAnswer() bool {
	spoke := s.TCP.BytesRecv > 0 && (s.TCP.BytesAcked == 0 || s.TCP.LastRecvMS < s.TCP.LastSendMS)
	return s.Protocol == "tcp" && s.Accepted && s.State == "established" && s.SendQ == 0 && spoke
}

// Abandoned reports whether a TCP client has sent a request and closed its end, and the server has read all of it, and
// has neither answered nor closed.
func (s Socket) Abandoned() bool {
	const fin = 1 // counts as a byte
	spoke := s.TCP.BytesRecv > fin && (s.TCP.BytesAcked == 0 || s.TCP.LastRecvMS < s.TCP.LastSendMS)
	return s.Protocol == "tcp" && s.Accepted && s.State == "close_wait" && s.RecvQ <= fin && s.SendQ == 0 && spoke
}

// Silence returns how long a TCP connection has carried no data.
func (s Socket) Silence() time.Duration {
	return time.Duration(min(s.TCP.LastSendMS, s.TCP.LastRecvMS)) * time.Millisecond
}
