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
	return cmp.Or(c.withPeer("tcp", peer, port, visit), c.withPeer("udp", peer, port, visit))
}

func (c *Conn) withPeer(protocol string, peer netip.AddrPort, port uint16, visit func(observe.Socket)) error {
	var connected []*entry
	p := newPorts()
	err := c.dumpInet(protocol, func(e entry) {
		if e.Listening {
			p.note(&e)
		} else if e.remote == peer && (port == 0 || e.local.Port() == port) && len(connected) < maxQueued {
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
	if listeners := p.serving(peer); len(listeners) > 0 && port == 0 && c.owns(peer.Addr()) {
		for _, listener := range listeners {
			listener.Local = peer.String()
			visit(listener.Socket)
		}
	}
	return err
}
