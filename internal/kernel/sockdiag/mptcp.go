package sockdiag

import (
	"cmp"
	"slices"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"
)

// A Multipath TCP connection is listed among TCP's sockets as its subflows, which share its inode. They hand on
// what they receive at once, so the queues must be asked of the connection itself (net/mptcp/mptcp_diag.c).

// multipath is what a Multipath TCP connection counts over all of its subflows.
type multipath struct {
	sendQ           uint32
	counts          bool // since Linux 6.5
	acked, received uint64
}

func multipathQuery(family byte) query {
	const attrProtocol = 3 // the request's own field has only 8 bits
	q := inetQuery(family, "tcp")
	attrs := netlink.NewAttributeEncoder()
	attrs.Uint32(attrProtocol, unix.IPPROTO_MPTCP)
	encoded, _ := attrs.Encode() // a number always fits
	return query{append(q.request, encoded...), func(data []byte) (entry, error) { return parseInet("mptcp", data) }}
}

// parseMultipathInfo parses a struct mptcp_info (linux/mptcp.h), which grows with each kernel.
func parseMultipathInfo(data []byte) multipath {
	const writeSeq, firstUnacked, received, acked = 16, 24, 64, 72
	var info [acked + 8]byte
	whole := copy(info[:], data) == len(info)
	at := func(offset int) uint64 { return native.Uint64(info[offset:]) }
	return multipath{sendQ: uint32(at(writeSeq) - at(firstUnacked)), counts: whole, acked: at(acked), received: at(received)}
}

// isSubflow reports whether an INET_DIAG_ULP_INFO attribute is that of Multipath TCP.
func isSubflow(data []byte) bool {
	const attrName = 1
	attrs, _ := netlink.UnmarshalAttributes(data) // what cannot be parsed names nothing
	return slices.ContainsFunc(attrs, func(a netlink.Attribute) bool { return a.Type == attrName && string(a.Data) == "mptcp\x00" })
}

// multipathKey is the same for a connection and its subflows. One that is not accepted yet has no inode.
type multipathKey struct {
	inode uint64
	route Route
}

func (e *entry) multipathKey() multipathKey {
	if e.Inode != 0 {
		return multipathKey{inode: e.Inode}
	}
	return multipathKey{route: Route{From: e.local, To: e.remote}}
}

// visitSubflows visits subflows with the queues and counts of their connections. Where the kernel does not list
// those, they keep their own.
func (c *Conn) visitSubflows(subflows []entry, visit func(entry)) {
	groups := map[multipathKey][]*entry{}
	for i := range subflows {
		e := &subflows[i]
		key := e.multipathKey()
		e.extra = len(groups[key]) > 0
		groups[key] = append(groups[key], e)
	}
	merge := func(whole entry) {
		// Before Linux 5.9 the protocol is ignored, and the subflows come again.
		if group := groups[whole.multipathKey()]; len(group) > 0 && !whole.subflow && !whole.Listening {
			whole.shareWith(group)
		}
	}
	_ = cmp.Or(c.dump(multipathQuery(unix.AF_INET), merge), c.dump(multipathQuery(unix.AF_INET6), merge))
	for _, e := range subflows {
		visit(e)
	}
}

// shareWith gives each subflow what is true of the whole connection.
func (e *entry) shareWith(subflows []*entry) {
	first := subflows[max(0, slices.IndexFunc(subflows, func(s *entry) bool { return s.local == e.local && s.remote == e.remote }))]
	info, opener, unread, received := first.TCP, first.opener, uint64(e.RecvQ), uint64(0)
	for _, s := range subflows {
		info.LastSendMS, info.LastRecvMS = min(info.LastSendMS, s.TCP.LastSendMS), min(info.LastRecvMS, s.TCP.LastRecvMS)
		info.ZeroWindow = info.ZeroWindow || s.TCP.ZeroWindow // they share one window
		unread, received = unread+uint64(s.RecvQ), received+s.TCP.BytesRecv
	}
	if e.multipath.counts && len(subflows) > 1 {
		info.BytesAcked, info.BytesRecv = e.multipath.acked, e.multipath.received
		if opener == openedHere { // TCP counts the SYN
			info.BytesAcked++
		}
	}
	for _, s := range subflows {
		// The kernel gives the memory that unread data takes up, which is more than its length.
		s.RecvQ, s.SendQ = uint32(min(unread, max(received, e.multipath.received))), max(s.SendQ, e.multipath.sendQ)
		s.TCP, s.opener, s.extra = info, opener, s != first
		if s.state == stateEstablished { // a connection is closed without its subflows
			s.state, s.State = e.state, e.State
		}
	}
}
