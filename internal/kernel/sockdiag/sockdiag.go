// Package sockdiag asks the kernel about sockets and their other ends. Its calls have no deadline,
// so they belong in a helper. Of this module it imports only evidence and observe.
package sockdiag

import (
	"encoding/binary"
	"errors"
	"fmt"
	"net/netip"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Conn asks about the sockets of one network namespace.
type Conn struct {
	conn     *netlink.Conn
	progress func()
}

// Dial connects in the network namespace of a descriptor, or with 0 in the caller's own. progress is
// called for each socket that is listed.
func Dial(namespace int, progress func()) (*Conn, error) {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, &netlink.Config{NetNS: namespace})
	return &Conn{conn, progress}, err
}

// Close ends the connection.
func (c *Conn) Close() { _ = c.conn.Close() }

// query is one request, and the parser for its answers.
type query struct {
	request []byte
	parse   func([]byte) (entry, error)
}

func unixQuery() query {
	const showName, showPeer, showPending, showQueues = 0x1, 0x4, 0x8, 0x10
	request := make([]byte, 24)
	request[0] = unix.AF_UNIX
	native.PutUint32(request[4:], ^uint32(0))
	native.PutUint32(request[12:], showName|showPeer|showPending|showQueues)
	return query{request, parseUnix}
}

func inetQuery(family, protocol byte) query {
	const withInfo = 1 << 1
	request := make([]byte, 56)
	request[0], request[1], request[2] = family, protocol, withInfo
	native.PutUint32(request[4:], ^uint32(1<<stateTimeWait))
	name := "tcp"
	if protocol == unix.IPPROTO_UDP {
		name = "udp"
	}
	return query{request, func(data []byte) (entry, error) { return parseInet(name, data) }}
}

// each runs a query. Nothing is kept but what visit keeps, so a million sockets cost only time.
func (c *Conn) each(q query, flags netlink.HeaderFlags, visit func(entry)) error {
	if _, err := c.conn.Send(netlink.Message{
		Header: netlink.Header{Type: unix.SOCK_DIAG_BY_FAMILY, Flags: netlink.Request | flags}, Data: q.request,
	}); err != nil {
		return err
	}
	var first error
	for message, err := range c.conn.ReceiveIter() {
		if err != nil {
			return err
		}
		c.progress()
		if message.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
			continue
		}
		if e, err := q.parse(message.Data); err == nil {
			visit(e)
		} else if first == nil {
			first = err
		}
	}
	return first
}

// Find adds to found those of the wanted sockets that live in the namespace.
func (c *Conn) Find(wanted map[uint64]bool, found map[uint64]observe.Socket) error {
	var failure error
	for _, queries := range [][]query{
		{unixQuery()},
		{inetQuery(unix.AF_INET, unix.IPPROTO_TCP), inetQuery(unix.AF_INET6, unix.IPPROTO_TCP)},
		{inetQuery(unix.AF_INET, unix.IPPROTO_UDP), inetQuery(unix.AF_INET6, unix.IPPROTO_UDP)},
	} {
		if len(found) == len(wanted) {
			return nil
		}
		var mine []*entry
		pass := func(visit func(entry)) {
			for _, q := range queries {
				if err := c.each(q, netlink.Dump, visit); errors.Is(err, unix.ENOENT) {
					failure = observe.Fail(evidence.StatusUnsupported, "not_in_this_kernel", "this kernel lacks a sock_diag module")
				} else if err != nil {
					failure = fmt.Errorf("sock_diag: %w", err)
				}
			}
		}
		pass(func(e entry) {
			if wanted[e.Inode] {
				mine = append(mine, &e)
			}
		})
		// The other ends can come before or after in the list, so they take a second pass.
		if slices.ContainsFunc(mine, func(e *entry) bool { return !e.Listening }) {
			pass(joiner(mine))
		}
		for _, e := range mine {
			found[e.Inode] = e.finish()
		}
	}
	if len(found) == len(wanted) {
		return nil
	}
	return failure
}

const maxFullListeners = 64

// joiner returns the function that relates each socket of the namespace to the given ones.
func joiner(mine []*entry) func(entry) {
	type flow struct{ from, to netip.AddrPort }
	byFlow, byInode, byPeer := map[flow]*entry{}, map[uint64]*entry{}, map[uint64][]*entry{}
	full := map[string]uint64{}
	for _, e := range mine {
		byFlow[flow{e.remote, e.local}], byInode[e.Inode], byPeer[e.Peer] = e, e, append(byPeer[e.Peer], e)
		if e.Protocol == "unix" && e.State == stateNames[stateClose] && e.Peer == 0 {
			e.FullListeners = full
		}
	}
	return func(other entry) {
		switch {
		case other.Protocol == "unix":
			for _, e := range byPeer[other.Inode] {
				e.Remote, e.PeerRecvQ = other.Local, other.RecvQ
			}
			// For a listener the two queues are the connections that wait, and the limit on them.
			if other.State == stateNames[stateListen] && other.RecvQ > other.SendQ && len(full) < maxFullListeners {
				full[other.Local] = other.Inode
			}
			for _, client := range other.pending {
				if e := byInode[uint64(client)]; e != nil {
					e.Peer, e.Remote, e.Backlogged = other.Inode, other.Local, true
				}
			}
		case other.Listening:
			for _, e := range mine {
				e.meetListener(other)
			}
		case byFlow[flow{other.local, other.remote}] != nil:
			e := byFlow[flow{other.local, other.remote}]
			meet(&e.Socket, other.Socket)
		}
	}
}

// meet notes the other end of a connection. One that no one has accepted has no inode yet.
func meet(s *observe.Socket, peer observe.Socket) {
	s.Peer, s.PeerRecvQ, s.PeerSendQ = peer.Inode, peer.RecvQ, peer.SendQ
	s.Backlogged = peer.Inode == 0 && peer.State == stateNames[stateEstablished]
	s.Full = peer.SendQ > 0 && peer.TCP.ZeroWindow
}

func (e *entry) meetListener(listener entry) {
	serves := func(at netip.AddrPort) bool {
		return listener.local.Port() == at.Port() && (listener.local.Addr().IsUnspecified() || listener.local.Addr() == at.Addr())
	}
	if e.Protocol == "tcp" && !e.Listening && serves(e.local) {
		e.Accepted = true
	}
	if serves(e.remote) {
		e.listener = listener.Inode
	}
}

func (e *entry) finish() observe.Socket {
	if e.Protocol == "unix" {
		return e.Socket
	}
	e.Local = e.local.String()
	if e.remote.Port() != 0 {
		e.Remote = e.remote.String()
	}
	// A wildcard listener on the remote port proves nothing unless the peer is known to be here.
	here := e.remote.Addr().IsLoopback() || e.remote.Addr() == e.local.Addr()
	if e.Peer == 0 && e.listener != 0 && (e.Backlogged || here && (e.State == "syn_sent" || e.Protocol == "udp")) {
		e.Peer, e.Backlogged = e.listener, e.Protocol == "tcp"
	}
	return e.Socket
}

// Join returns a TCP connection of another namespace with its other end, if that is in this one.
func (c *Conn) Join(s observe.Socket) observe.Socket {
	local, err1 := netip.ParseAddrPort(s.Remote)
	remote, err2 := netip.ParseAddrPort(s.Local)
	if err1 != nil || err2 != nil {
		return s
	}
	peer := c.lookUp(local, remote)
	if peer.remote != remote {
		return s
	}
	if meet(&s, peer.Socket); s.Backlogged {
		if listener := c.lookUp(local, netip.AddrPortFrom(remote.Addr(), 0)); listener.Listening {
			s.Peer = listener.Inode
		}
	}
	return s
}

// lookUp returns the TCP socket that would get a packet: the connection, or else the listener.
func (c *Conn) lookUp(local, remote netip.AddrPort) (found entry) {
	q := inetQuery(unix.AF_INET6, unix.IPPROTO_TCP)
	if local.Addr().Is4() {
		q.request[0] = unix.AF_INET
	}
	binary.BigEndian.PutUint16(q.request[8:], local.Port())
	binary.BigEndian.PutUint16(q.request[10:], remote.Port())
	copy(q.request[12:], local.Addr().AsSlice())
	copy(q.request[28:], remote.Addr().AsSlice())
	native.PutUint64(q.request[48:], ^uint64(0))  // any cookie
	_ = c.each(q, 0, func(e entry) { found = e }) // that there is none comes as an error
	return found
}
