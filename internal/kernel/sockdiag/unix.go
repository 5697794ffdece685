package sockdiag

import (
	"cmp"
	"regexp"
	"slices"
	"sync"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
)

// What a request can ask for, from linux/unix_diag.h.
const (
	showName    = 0x1
	showFile    = 0x2
	showPeer    = 0x4
	showPending = 0x8
	showQueues  = 0x10

	// A listener with too many clients for one message ends a dump without a word, so this leaves them out.
	showUsual = showName | showFile | showPeer | showQueues
	anyState  = ^uint32(0)

	// maxQueueLookUps caps the listeners that are asked for one by one, as the kernel searches all sockets for each.
	maxQueueLookUps = 64
)

func unixQuery(states, show uint32) query {
	request := make([]byte, 24)
	request[0] = unix.AF_UNIX
	native.PutUint32(request[4:], states)
	native.PutUint32(request[12:], show)
	return query{request, parseUnix}
}

// unixName is what a listener passes on to the sockets that it accepts.
type unixName struct {
	text string
	file uint64
}

func (e *entry) name() unixName { return unixName{e.Local, e.file} }

// FindUnix is Find for Unix sockets alone. The server's end of a connection lives in the namespace of its client.
func (c *Conn) FindUnix(wanted map[uint64]bool, found map[uint64]observe.Socket) error {
	var mine, listeners []*entry
	err := c.dump(unixQuery(anyState, showUsual), func(e entry) {
		if wanted[e.Inode] {
			mine = append(mine, &e)
		}
		if e.state == stateListen {
			listeners = append(listeners, &e)
		}
	})
	if len(mine) == 0 {
		return err
	}
	queued := where(mine, (*entry).isQueued)
	hasQueue := func(e *entry) bool { return e.state == stateListen && e.RecvQ > 0 }
	if len(queued) > 0 || slices.ContainsFunc(mine, hasQueue) {
		c.placeClients(queued, listeners)
	}
	ends := unixEnds{listening: map[unixName]bool{}, full: map[string]uint64{}}
	for _, listener := range listeners {
		ends.listening[listener.name()] = true
		if listener.queueFull() && len(ends.full) < maxCandidates {
			ends.full[listener.Local] = listener.Inode
		}
	}
	if slices.ContainsFunc(mine, func(e *entry) bool { return e.Peer != 0 || e.Backlogged }) {
		err = cmp.Or(err, c.readUnixEnds(mine, &ends))
	}
	for _, e := range mine {
		found[e.Inode] = ends.finish(e)
	}
	return err
}

// isQueued reports whether a Unix socket is a client that has not been accepted. Its other end has no inode, and nor
// has one that was closed; but a close shuts down both directions here.
func (e *entry) isQueued() bool {
	const bothDirections = 3
	return !e.Datagram && e.state == stateEstablished && e.Peer == 0 && e.shutdown != bothDirections
}

// placeClients reads the queues of the listeners, and finds the clients in them.
func (c *Conn) placeClients(clients, listeners []*entry) {
	byClient := make(map[uint64]*entry, len(clients))
	for _, client := range clients {
		client.Backlogged, byClient[client.Inode] = true, client
	}
	unread := map[uint64]*entry{}
	for _, listener := range where(listeners, func(e *entry) bool { return e.RecvQ > 0 }) {
		unread[listener.Inode] = listener
	}
	take := func(queue entry) {
		listener := unread[queue.Inode]
		if listener == nil {
			return
		}
		delete(unread, queue.Inode)
		for _, inode := range queue.pending {
			listener.Oldest = cmp.Or(listener.Oldest, uint64(inode))
			if client := byClient[uint64(inode)]; client != nil {
				client.Peer, client.Remote = listener.Inode, listener.Local
			}
		}
	}
	// This dump holds queues of up to about 8,000 and ends at a longer one. A look-up holds about 1,900.
	q := unixQuery(1<<stateListen, showPending)
	if len(unread) > 0 {
		_ = c.dump(q, take) // what it leaves out is still in unread
	}
	isUnread := func(e *entry) bool { return unread[e.Inode] != nil }
	rest := where(listeners, isUnread)
	for _, listener := range rest[:min(len(rest), maxQueueLookUps)] {
		native.PutUint32(q.request[8:], uint32(listener.Inode))
		native.PutUint64(q.request[16:], listener.Cookie)
		if queue, ok := c.lookUp(q); ok {
			take(queue)
		}
	}
	rest = where(rest, isUnread)
	for _, client := range where(clients, func(e *entry) bool { return e.Peer == 0 }) {
		possible := where(rest, func(e *entry) bool { return client.kind == 0 || e.kind == client.kind })
		if client.waitsAt(possible); len(possible) == 1 {
			client.Remote = possible[0].Local
		}
	}
}

// joinUnix finds clients of another namespace in the queues of this one.
func (c *Conn) joinUnix(clients []*entry) error {
	var listeners []*entry
	err := c.dump(unixQuery(1<<stateListen, showUsual), func(e entry) { listeners = append(listeners, &e) })
	c.placeClients(clients, listeners)
	return err
}

// unixEnds is what the other sockets of a namespace say about those that are wanted.
type unixEnds struct {
	listening map[unixName]bool
	full      map[string]uint64
	peers     map[uint64]*entry
	sharers   map[unixName]int // how many sockets have each name
}

// readUnixEnds takes a second pass, as the other ends can come before or after in the list.
func (c *Conn) readUnixEnds(mine []*entry, ends *unixEnds) error {
	ends.peers, ends.sharers = map[uint64]*entry{}, map[unixName]int{}
	queued := map[uint64]*entry{}
	for _, e := range mine {
		if ends.sharers[e.name()] = 0; e.Backlogged {
			queued[e.Inode] = e
		} else {
			ends.peers[e.Peer] = nil
		}
	}
	return c.dump(unixQuery(anyState, showUsual), func(other entry) {
		if _, wanted := ends.peers[other.Inode]; wanted {
			ends.peers[other.Inode] = &other
		}
		if _, wanted := ends.sharers[other.name()]; wanted {
			ends.sharers[other.name()]++
		}
		// A client that was accepted meanwhile was in no list, and must not be taken for one of a long queue.
		if e := queued[other.Inode]; e != nil && !other.isQueued() {
			e.Peer, e.Candidates, e.Backlogged, e.Remote = other.Peer, nil, false, ""
		}
	})
}

func (ends *unixEnds) finish(e *entry) observe.Socket {
	peer := ends.peers[e.Peer]
	if peer != nil && !e.Backlogged {
		e.Remote, e.PeerRecvQ, e.PeerSendQ = peer.Local, peer.RecvQ, peer.SendQ
	}
	if !e.Datagram && e.state == stateClose && e.Peer == 0 {
		e.FullListeners = ends.full
	}
	e.Accepted = ends.accepted(e, peer)
	return e.Socket
}

// automaticName is the form of a name that the kernel chose, as it does for a socket with SO_PASSCRED.
var automaticName = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^@[0-9a-f]{5}$`) })

// accepted tells a socket that has its listener's name from a client that has a name of its own.
func (ends *unixEnds) accepted(e, peer *entry) bool {
	switch {
	case e.Local == "" || e.Datagram || e.Backlogged || e.state != stateEstablished:
		return false
	case ends.listening[e.name()] || ends.sharers[e.name()] > 1:
		return true
	case peer == nil || ends.listening[peer.name()] || automaticName().MatchString(e.Local):
		return false
	}
	// The listener has closed, or is in another namespace.
	return peer.Local == "" || automaticName().MatchString(peer.Local)
}
