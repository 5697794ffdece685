// Package sockdiag asks the kernel about sockets and their other ends. Its calls have no deadline,
// so they belong in a helper. Of this module it imports only evidence, observe and redact.
package sockdiag

import (
	"cmp"
	"errors"
	"fmt"
	"net/netip"

	"github.com/mdlayher/netlink"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// messageBuffer is the most that the kernel puts in one part of a dump. It makes parts no larger than its reader takes.
const messageBuffer = 32 << 10

// Conn asks about the sockets of one network namespace.
type Conn struct {
	conn      *netlink.Conn
	namespace int
	progress  func()
	addresses map[netip.Addr]bool // nil until they are needed

	netfilter      *netlink.Conn // see conntrack
	triedConntrack bool
}

// Dial connects in the network namespace of a descriptor, or with 0 in the caller's own. The descriptor must stay
// open until Close. progress is called for each socket that is listed.
func Dial(namespace int, progress func()) (*Conn, error) {
	conn, err := netlink.Dial(unix.NETLINK_SOCK_DIAG, &netlink.Config{NetNS: namespace, MessageBufferSize: messageBuffer})
	return &Conn{conn: conn, namespace: namespace, progress: progress}, err
}

// Close ends the connection.
func (c *Conn) Close() {
	_ = c.conn.Close()
	if c.netfilter != nil {
		_ = c.netfilter.Close()
	}
}

// Find adds to found those of the wanted sockets that live in the namespace.
func (c *Conn) Find(wanted map[uint64]bool, found map[uint64]observe.Socket) error {
	var cut, failure error
	for _, protocol := range []string{"unix", "tcp", "udp"} {
		if len(found) == len(wanted) {
			break
		}
		var err error
		if protocol == "unix" {
			err = c.FindUnix(wanted, found)
		} else {
			err = c.findInet(protocol, wanted, found)
		}
		if observe.OutcomeOf(err).Status == evidence.StatusTruncated {
			cut = err
		} else {
			failure = cmp.Or(failure, err)
		}
	}
	if c.markEphemeral(found); len(found) == len(wanted) {
		return cut // a protocol that could not be listed had none of them
	}
	return cmp.Or(cut, failure)
}

// Join looks in this namespace for the other ends of sockets that live in another, and updates them in found.
// routeOf gives the addresses with which their packets arrive here.
func (c *Conn) Join(inodes []uint64, found map[uint64]observe.Socket, routeOf func(inode uint64) Route) error {
	byProtocol := map[string][]*entry{}
	for _, inode := range inodes {
		route := routeOf(inode)
		e := &entry{Socket: found[inode], local: route.From, remote: route.To}
		if e.Protocol == "unix" || c.owns(e.remote.Addr()) {
			byProtocol[e.Protocol] = append(byProtocol[e.Protocol], e)
		}
	}
	var failure error
	for protocol, strangers := range byProtocol {
		if protocol == "unix" {
			failure = cmp.Or(failure, c.joinUnix(strangers))
		} else {
			failure = cmp.Or(failure, c.joinInet(protocol, strangers))
		}
		for _, e := range strangers {
			found[e.Inode] = e.Socket
		}
	}
	return failure
}

// owns reports whether an address belongs to an interface of the namespace.
func (c *Conn) owns(address netip.Addr) bool {
	if address.IsLoopback() {
		return true
	}
	if c.addresses == nil {
		c.addresses = map[netip.Addr]bool{}
		route, err := netlink.Dial(unix.NETLINK_ROUTE, &netlink.Config{NetNS: c.namespace})
		if err != nil {
			return false
		}
		defer route.Close()
		messages, _ := route.Execute(netlink.Message{ // an address that is not listed is taken for another host's
			Header: netlink.Header{Type: unix.RTM_GETADDR, Flags: netlink.Request | netlink.Dump},
			Data:   make([]byte, unix.SizeofIfAddrmsg),
		})
		for _, message := range messages {
			c.addresses[parseAddress(message.Data)] = true
		}
	}
	return address.IsValid() && c.addresses[address]
}

// query is one request, and the parser for its answers.
type query struct {
	request []byte
	parse   func([]byte) (entry, error)
}

// dump lists sockets. Nothing is kept but what visit keeps, so a million sockets cost only time.
func (c *Conn) dump(q query, visit func(entry)) error {
	listed := 0
	err := c.ask(q, netlink.Dump, func(e entry) {
		listed++
		visit(e)
	})
	switch {
	case err == nil:
		return nil
	case listed > 0:
		return observe.Fail(evidence.StatusTruncated, "dump_cut", fmt.Sprintf("sock_diag listed only %d sockets: %v", listed, err))
	case errors.Is(err, unix.ENOENT):
		return observe.Fail(evidence.StatusUnsupported, "not_in_this_kernel", "this kernel lacks a sock_diag module")
	}
	return fmt.Errorf("sock_diag: %w", err)
}

// lookUp returns the one socket that a query names.
func (c *Conn) lookUp(q query) (found entry, ok bool) {
	_ = c.ask(q, 0, func(e entry) { found, ok = e, true }) // that there is none comes as an error
	return found, ok
}

func (c *Conn) ask(q query, flags netlink.HeaderFlags, visit func(entry)) error {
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
		if message.Header.Flags&netlink.DumpInterrupted != 0 {
			first = cmp.Or(first, errors.New("the list changed while it was read"))
		}
		if message.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
			continue
		}
		e, err := q.parse(message.Data)
		if first = cmp.Or(first, err); err == nil {
			visit(e)
		}
	}
	return first
}

// maxCandidates caps the listeners that are named for one socket.
const maxCandidates = 64

// queueFull reports whether a listener takes no more connections.
func (e *entry) queueFull() bool { return e.RecvQ > e.SendQ }

// waitsAt notes the listeners of which one has this socket's connection, or gets its datagrams.
func (e *entry) waitsAt(listeners []*entry) {
	if len(listeners) == 1 {
		e.Peer = listeners[0].Inode
		return
	}
	for _, listener := range listeners[:min(len(listeners), maxCandidates)] {
		e.Candidates = append(e.Candidates, listener.Inode)
	}
}

func where(entries []*entry, keep func(*entry) bool) (kept []*entry) {
	for _, e := range entries {
		if keep(e) {
			kept = append(kept, e)
		}
	}
	return kept
}
