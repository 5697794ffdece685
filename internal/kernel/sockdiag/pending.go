package sockdiag

import (
	"cmp"
	"time"

	"github.com/procwitness/procwitness/internal/observe"
)

// settled is how long a TCP connection must have carried nothing for what is left in it to be of interest.
const settled = 250 * time.Millisecond

// Pending visits the sockets of the namespace that have work in them: a queue, a request, or an answer to come.
func (c *Conn) Pending(visit func(observe.Socket)) error {
	const showName, showQueues = 0x1, 0x10
	p := newPorts()
	tcp := c.dumpInet("tcp", func(e entry) {
		if e.Listening { // they come first in the list
			p.note(&e)
		}
		e.Accepted = p.accepted(&e)
		owed := e.Accepted && e.RecvQ > 1 || e.OwesAnswer() || e.AwaitsAnswer() || e.SendQ > 0 || e.state == stateSynSent
		if e.Inode != 0 && !e.extra && (e.Listening && e.RecvQ > 0 || !e.Listening && owed && e.Silence() >= settled) {
			visit(e.Socket)
		}
	})
	return cmp.Or(tcp, c.dump(unixQuery(^uint32(0), showName|showQueues), func(e entry) {
		if e.Local != "" && e.RecvQ > 0 && e.Inode != 0 {
			visit(e.Socket)
		}
	}))
}

// OnPort visits the sockets of the namespace that listen on a TCP or UDP port, or were accepted there.
func (c *Conn) OnPort(port uint16, visit func(observe.Socket)) error {
	p := newPorts()
	each := func(e entry) {
		if e.Listening && !e.Datagram {
			p.note(&e)
		}
		if e.Inode != 0 && !e.extra && e.local.Port() == port && (e.Listening || p.accepted(&e)) {
			visit(e.Socket)
		}
	}
	return cmp.Or(c.dumpInet("tcp", each), c.dumpInet("udp", each))
}
