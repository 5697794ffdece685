package waits

import (
	"fmt"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Pending says what a server owes on a socket.
type Pending uint8

// What can be pending.
const (
	ToAccept Pending = iota
	ToRead
	ToAnswer
	NothingPending // the connection was asked about, and its peer spoke last
)

// Owed is the connections or requests that wait for a server at one address.
type Owed struct {
	Pending Pending
	Name    string
	Socket  observe.Socket // the first of them, or the listener
	Count   int
	// Asked says that it is the one connection by which the process was found.
	Asked bool
}

// ID implements Resource.
func (o Owed) ID() ID {
	return ID{Kind: evidence.KindUnserved, Number: o.Socket.Inode, Name: fmt.Sprint(o.Pending, o.Asked)}
}

// owes starts the wait of a server's clients for the server.
func (v view) owes(owed Owed) *Wait {
	s, wants := owed.Socket, Service
	if owed.Pending >= ToAnswer {
		wants = map[Pending]Want{ToAnswer: Answer, NothingPending: Data}[owed.Pending]
	}
	w := v.ofProcess(v.wait(wants, owed)).cite(observe.FDs, observe.Sockets).fromOutside()
	w.Clients, w.Peer, w.Age = true, observe.FileKey{Inode: s.Inode}, max(s.OldestFor, s.Silence())
	w.Wakers.Actors, w.Stamp.Exact = []Actor{ActorOf(v.p.Process, 0)}, true
	switch {
	case s.Listening && s.Oldest != 0:
		w.Stamp.Count = v.headOf(s)
	case s.Protocol == "tcp" && !s.Listening:
		if w.Stamp.Count = s.TCP.BytesRecv - uint64(s.RecvQ) + s.TCP.BytesAcked; s.RecvQ == 0 || owed.Pending == ToAnswer {
			w.Stamp.Age, w.Asked = s.Silence(), v.p.SilentSince(s)
		}
	default: // only the length is known, which a server that is hard at work can keep up
		w.Stamp.Exact = false
	}
	return w
}

// headOf stands for the first connection in a listener's queue. Of clients that came in one tick of the clock, the
// kernel may give any as the oldest, so the head is the same while it is as old and the queue is no shorter.
func (v view) headOf(s observe.Socket) uint64 {
	const ticks = 20 * time.Millisecond
	came := func(p *observe.Process, s observe.Socket) time.Duration {
		return p.Readings.Find(observe.Sockets).At - s.OldestFor
	}
	head := s.Oldest
	for look := v.Before; s.OldestFor > 0 && look != nil && look.Look.Process(v.p.PID) != nil; look = look.Before {
		p := look.Look.Process(v.p.PID)
		then := p.Sockets[s.Inode]
		if then.Oldest == 0 || then.RecvQ > s.RecvQ ||
			(came(p, then)-came(v.p.Process, s)).Abs() > ticks+p.Readings.Find(observe.Sockets).Duration+v.p.Readings.Find(observe.Sockets).Duration {
			break
		}
		head = then.Oldest
	}
	return head
}

// byAddress gives one wait for the connections at each address. The one with the lowest inode, which is likely the
// oldest, stands for them all.
func (v view) byAddress(pending Pending, fits func(observe.Socket) bool) (found []*Wait) {
	first := map[string]*Wait{}
	for _, s := range v.sockets() {
		switch w := first[s.Local]; {
		case !fits(s):
		case w == nil:
			first[s.Local] = v.owes(Owed{Pending: pending, Name: s.Protocol + " " + s.Local, Socket: s, Count: 1})
			found = append(found, first[s.Local])
		default:
			owed := w.Resource.(Owed)
			owed.Count++
			w.Resource, w.Asked = owed, append(w.Asked, v.p.SilentSince(s)...)
		}
	}
	return found
}

// unserved finds the connections in a listener's queue, and the requests that lie unread.
func unserved(v view) (found []*Wait) {
	for _, s := range v.sockets() {
		if s.Listening && !s.Datagram && s.RecvQ > 0 {
			w := v.owes(Owed{Pending: ToAccept, Name: s.Protocol + " " + s.Local, Socket: s, Count: int(s.RecvQ)})
			w.Wakers.Actors = nil // any process that has the listener can take them
			if v.search(w, observe.FileKey{Inode: s.Inode}, observe.Descriptor.IsSocket); len(w.Wakers.Actors) == 0 {
				w.Wakers.Actors = []Actor{ActorOf(v.p.Process, 0)}
			}
			found = append(found, w)
		}
	}
	return append(found, v.byAddress(ToRead, func(s observe.Socket) bool {
		unread := s.RecvQ > 0 && (s.State != "close_wait" || s.RecvQ > 1) // the FIN counts as a byte
		return unread && (s.Accepted || isService(s) && s.Datagram) && !v.talksToItself(s) && v.request(s) == observe.RequestUnknown
	})...)
}

// unanswered finds the requests that a server has read and not answered, also if their clients have given up. A thread
// that is blocked on the connection wants more of its client, and owes nothing yet.
func unanswered(v view) []*Wait {
	return v.byAddress(ToAnswer, func(s observe.Socket) bool {
		reader := v.p.ReaderOf(s.Inode)
		owes := s.OwesAnswer() && s.RecvQ == 0 || s.Abandoned() || v.request(s) == observe.RequestTaken
		return owes && (reader == nil || reader.Loop) && !v.talksToItself(s)
	})
}

// asked stands for whoever waits at the other end of the connection by which the process was found. The verdict starts
// from it, so that it is about that one request, and not about what else the process is stuck on.
func asked(v view) []*Wait {
	if v.World.Asked == 0 || !v.p.opens(v.World.Asked, observe.Descriptor.IsSocket) {
		return nil
	}
	s := v.socketInfo(v.World.Asked)
	if s.Protocol == "" || s.Listening {
		return nil
	}
	owed := Owed{Pending: NothingPending, Name: SocketName("", s), Socket: s, Count: 1, Asked: true}
	if s.RecvQ > 0 && v.request(s) == observe.RequestUnknown {
		owed.Pending = ToRead
	} else if s.OwesAnswer() || v.request(s) == observe.RequestTaken {
		owed.Pending = ToAnswer
	}
	return v.owes(owed).as(Optional).one()
}

// listenerWithoutThread covers a process that has a listener, and no thread that waits on it. Its children may, and
// otherwise nobody does.
func listenerWithoutThread(v view) []*Wait {
	for _, s := range v.sockets() {
		if !isService(s) || s.Datagram || v.p.ReaderOf(s.Inode) != nil {
			continue
		}
		name := SocketName("", s)
		if len(v.children()) > 0 && v.p.Language.Hides != known.HidesThreads { // such a runtime forks no workers
			return v.ofProcess(v.childWait(Children{Listener: name}, 0)).cite(observe.Sockets).one()
		}
		// An event loop may leave the listener to another for a while, and a thread that has a client will come back to it.
		parent := v.Look.Process(v.p.PPID)
		inherited := parent != nil && parent.ExePath != v.p.ExePath && parent.Sockets[s.Inode].Listening
		if !inherited && !slices.ContainsFunc(v.sockets(), func(c observe.Socket) bool { return c.Accepted }) &&
			!v.p.Has(func(w *Wait) bool { return w.Loop && w.Wants == Work || w.Wants < Time || w.Wants > WakeUp }) {
			w := v.ofProcess(v.wait(WakeUp, Listener{name, s.Inode})).bySiblings().cite(observe.Sockets)
			return w.one()
		}
	}
	return nil
}
