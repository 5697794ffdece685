package sockdiag

import (
	"cmp"
	"net/netip"

	"github.com/procwitness/procwitness/internal/observe"
)

// WithPeer visits the sockets of the namespace whose other end has an address. A port other than 0 must be their own.
// A connection that is not accepted yet comes with the inode of its listener. If the address is the namespace's own,
// the listeners there are visited too.
func (c *Conn) WithPeer(peer netip.AddrPort, port uint16, visit func(observe.Socket)) error {
	var listenAt []netip.AddrPort
	if port == 0 {
		listenAt = append(listenAt, peer)
	}
	wanted := func(r Route) bool { return r.From == peer && (port == 0 || r.To.Port() == port) }
	return cmp.Or(c.Receiving("tcp", wanted, listenAt, visit), c.Receiving("udp", wanted, listenAt, visit))
}

// Receiving visits the sockets that get the packets of the wanted routes, and the listeners at some addresses, as
// WithPeer does.
func (c *Conn) Receiving(protocol string, wanted func(Route) bool, listenAt []netip.AddrPort, visit func(observe.Socket)) error {
	var connected []*entry
	p := newPorts()
	err := c.dumpInet(protocol, func(e entry) {
		if e.Listening {
			p.note(&e)
		} else if wanted(Route{protocol, e.remote, e.local}) && len(connected) < maxQueued {
			connected = append(connected, &e)
		}
	})
	for _, e := range connected {
		e.Local, e.Remote, e.Accepted = e.local.String(), e.remote.String(), p.accepted(e)
		if e.Inode != 0 {
			visit(e.Socket)
		} else if e.inQueue() {
			for _, listener := range p.holdersAt(door{e.local, e.family}) {
				e.Inode, e.Backlogged = listener.Inode, true
				visit(e.Socket)
			}
		}
	}
	for _, address := range listenAt {
		if listeners := p.serving(address); len(listeners) > 0 && c.owns(address.Addr()) {
			for _, listener := range listeners {
				listener.Local = address.String()
				visit(listener.Socket)
			}
		}
	}
	return err
}
