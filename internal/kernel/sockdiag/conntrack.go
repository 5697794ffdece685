package sockdiag

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"errors"
	"io/fs"
	"net/netip"
	"os"
	"sync"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
)

// Route is the addresses on the packets that one end of a connection sends, at some point on their way.
type Route struct {
	Protocol string // "tcp" or "udp"
	From, To netip.AddrPort
}

// RouteOf returns the route of a socket as its packets leave it. Only a connected TCP or UDP socket has a valid To.
func RouteOf(s observe.Socket) (r Route) {
	if r.Protocol = s.Protocol; s.Protocol != "unix" {
		r.From, _ = netip.ParseAddrPort(s.Local)
		r.To, _ = netip.ParseAddrPort(s.Remote)
	}
	return r
}

// Reversed returns the route of the answers.
func (r Route) Reversed() Route { return Route{r.Protocol, r.To, r.From} }

// From linux/netfilter/nfnetlink_conntrack.h.
const (
	ctGet, ctGetStats     = unix.NFNL_SUBSYS_CTNETLINK<<8 | 1, unix.NFNL_SUBSYS_CTNETLINK<<8 | 5
	ctOriginal, ctReply   = 1, 2 // of an entry
	ctAddresses, ctPorts  = 1, 2 // of a tuple
	ctFromV4, ctToV4      = 1, 2
	ctFromV6, ctToV6      = 3, 4
	ctProtocol            = 1
	ctFromPort, ctToPort  = 2, 3
	ctEntries             = 1 // of the statistics
	netfilterHeaderLength = 4
)

// tracked is an entry of conntrack: the routes on which the packets of each end arrive in the namespace.
type tracked struct{ original, reply Route }

func (t tracked) translated() bool { return t.original != t.reply.Reversed() }

// Translate returns what the namespace's NAT rules have made of a route, and whether they have changed it.
func (c *Conn) Translate(r Route) (Route, bool) {
	if !r.To.IsValid() || r.From.Addr().Is4() != r.To.Addr().Is4() || c.conntrack() == nil {
		return r, false
	}
	// The kernel finds an entry by either of its routes.
	switch t := parseTracked(c.askConntrack(ctGet, encodeRoute(r))); r {
	case t.original:
		return t.reply.Reversed(), t.translated()
	case t.reply:
		return t.original.Reversed(), t.translated()
	}
	return r, false
}

// Translated visits the routes from or to an address that the namespace's NAT rules change, as they arrive in it.
// It goes through the whole table.
func (c *Conn) Translated(address netip.AddrPort, visit func(Route)) error {
	if c.conntrack() == nil {
		return nil
	}
	if err := c.sendConntrack(ctGet, netlink.Dump, netfilterHeader(address.Addr())); err != nil {
		return err
	}
	for message, err := range c.netfilter.ReceiveIter() {
		if err != nil {
			return err
		}
		c.progress()
		switch t := parseTracked(message.Data[min(len(message.Data), netfilterHeaderLength):]); {
		case !t.translated():
		case t.original.From == address, t.original.To == address:
			visit(t.original)
		case t.reply.From == address:
			visit(t.reply)
		}
	}
	return nil
}

// conntrack returns nil if the namespace tracks no connection, or cannot be asked. Asking takes CAP_NET_ADMIN.
func (c *Conn) conntrack() *netlink.Conn {
	if c.triedConntrack || !conntrackIsLoaded() {
		return c.netfilter
	}
	c.triedConntrack = true
	conn, err := netlink.Dial(unix.NETLINK_NETFILTER, &netlink.Config{NetNS: c.namespace, MessageBufferSize: messageBuffer})
	if err != nil {
		return nil
	}
	c.netfilter = conn
	var entries uint32
	eachAttribute(c.askConntrack(ctGetStats, make([]byte, netfilterHeaderLength)), func(attrs *netlink.AttributeDecoder) {
		if attrs.Type() == ctEntries {
			entries = attrs.Uint32()
		}
	})
	if entries == 0 {
		_, c.netfilter = conn.Close(), nil
	}
	return c.netfilter
}

func (c *Conn) sendConntrack(kind netlink.HeaderType, flags netlink.HeaderFlags, request []byte) error {
	c.progress()
	_, err := c.netfilter.Send(netlink.Message{Header: netlink.Header{Type: kind, Flags: netlink.Request | flags}, Data: request})
	return err
}

// askConntrack returns the attributes of a single answer, or nil for an error. It reads that by itself: the kernel
// marks it as the first of several, and the library would wait for the others.
func (c *Conn) askConntrack(kind netlink.HeaderType, request []byte) []byte {
	raw, err := c.netfilter.SyscallConn()
	if err != nil || c.sendConntrack(kind, 0, request) != nil {
		return nil
	}
	buffer, n := make([]byte, 2048), 0
	_ = raw.Control(func(fd uintptr) { n, _ = unix.Read(int(fd), buffer) }) // the answer was queued within the send
	const attrsAt = unix.SizeofNlMsghdr + netfilterHeaderLength
	if n < attrsAt || native.Uint16(buffer[4:]) == unix.NLMSG_ERROR {
		return nil
	}
	return buffer[attrsAt:n]
}

// conntrackIsLoaded reports whether conntrack can be asked over netlink without the kernel loading a module for it.
var conntrackIsLoaded = sync.OnceValue(func() bool {
	modules, err := os.ReadFile("/proc/modules")
	has := func(name string) bool { return bytes.Contains(append([]byte("\n"), modules...), []byte("\n"+name+" ")) }
	switch {
	case errors.Is(err, fs.ErrNotExist), has("nf_conntrack_netlink"): // the first is a kernel without modules
		return true
	case has("nf_conntrack"):
		return false
	}
	_, err = os.Stat("/proc/sys/net/netfilter/nf_conntrack_count")
	return err == nil && kernelHasSymbol("ctnetlink_get_conntrack") // conntrack is built in, and its netlink side may be
})

func kernelHasSymbol(name string) bool {
	file, err := os.Open("/proc/kallsyms")
	if err != nil {
		return false
	}
	defer file.Close()
	for lines, want := bufio.NewScanner(file), []byte(" "+name); lines.Scan(); {
		if bytes.HasSuffix(lines.Bytes(), want) {
			return true
		}
	}
	return false
}

func netfilterHeader(address netip.Addr) []byte {
	if address.Is4() {
		return []byte{unix.AF_INET, 0, 0, 0}
	}
	return []byte{unix.AF_INET6, 0, 0, 0}
}

var protocolNumbers = map[string]uint8{"tcp": unix.IPPROTO_TCP, "udp": unix.IPPROTO_UDP}

func encodeRoute(r Route) []byte {
	from, to := uint16(ctFromV6), uint16(ctToV6)
	if r.To.Addr().Is4() {
		from, to = ctFromV4, ctToV4
	}
	attrs := netlink.NewAttributeEncoder()
	attrs.ByteOrder = binary.BigEndian
	attrs.Nested(ctOriginal, func(tuple *netlink.AttributeEncoder) error {
		tuple.Nested(ctAddresses, func(addresses *netlink.AttributeEncoder) error {
			addresses.Bytes(from, r.From.Addr().AsSlice())
			addresses.Bytes(to, r.To.Addr().AsSlice())
			return nil
		})
		tuple.Nested(ctPorts, func(ports *netlink.AttributeEncoder) error {
			ports.Uint8(ctProtocol, protocolNumbers[r.Protocol])
			ports.Uint16(ctFromPort, r.From.Port())
			ports.Uint16(ctToPort, r.To.Port())
			return nil
		})
		return nil
	})
	encoded, _ := attrs.Encode() // addresses and ports always fit
	return append(netfilterHeader(r.To.Addr()), encoded...)
}

// eachAttribute visits netfilter's attributes, as far as they can be parsed.
func eachAttribute(data []byte, visit func(*netlink.AttributeDecoder)) {
	if attrs, err := netlink.NewAttributeDecoder(data); err == nil {
		for attrs.ByteOrder = binary.BigEndian; attrs.Next(); {
			visit(attrs)
		}
	}
}

func parseTracked(data []byte) (t tracked) {
	eachAttribute(data, func(attrs *netlink.AttributeDecoder) {
		switch attrs.Type() {
		case ctOriginal:
			t.original = parseTuple(attrs.Bytes())
		case ctReply:
			t.reply = parseTuple(attrs.Bytes())
		}
	})
	if t.original.Protocol != t.reply.Protocol {
		return tracked{}
	}
	return t
}

// parseTuple returns the zero route for anything but a whole one of TCP or UDP.
func parseTuple(data []byte) Route {
	var (
		from, to         netip.Addr
		fromPort, toPort uint16
		protocol         uint8
	)
	eachAttribute(data, func(part *netlink.AttributeDecoder) {
		eachAttribute(part.Bytes(), func(field *netlink.AttributeDecoder) {
			switch [2]uint16{part.Type(), field.Type()} {
			case [2]uint16{ctAddresses, ctFromV4}, [2]uint16{ctAddresses, ctFromV6}:
				from, _ = netip.AddrFromSlice(field.Bytes())
			case [2]uint16{ctAddresses, ctToV4}, [2]uint16{ctAddresses, ctToV6}:
				to, _ = netip.AddrFromSlice(field.Bytes())
			case [2]uint16{ctPorts, ctProtocol}:
				protocol = field.Uint8()
			case [2]uint16{ctPorts, ctFromPort}:
				fromPort = field.Uint16()
			case [2]uint16{ctPorts, ctToPort}:
				toPort = field.Uint16()
			}
		})
	})
	for name, number := range protocolNumbers {
		if number == protocol && from.IsValid() && to.IsValid() {
			return Route{name, netip.AddrPortFrom(from, fromPort), netip.AddrPortFrom(to, toPort)}
		}
	}
	return Route{}
}
