package waits

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Debt says what a server owes on a socket.
type Debt uint8

// The debts.
const (
	ToAccept Debt = iota
	ToRead
	ToAnswer
	NoDebt // the connection was asked about, and its peer spoke last
)

// Owed is the connections or requests that wait for a server at one address.
type Owed struct {
	Debt   Debt
	Name   string
	Socket observe.Socket // the first of them, or the listener
	Count  int
	// Asked says that it is the one connection by which the process was found.
	Asked bool
}

// ID implements Resource.
func (o Owed) ID() ID {
	return ID{Kind: evidence.KindUnserved, Number: o.Socket.Inode, Name: fmt.Sprint(o.Debt, o.Asked)}
}

// owes starts the wait of a server's clients for the server.
func (v view) owes(owed Owed) *Wait {
	s, wants := owed.Socket, Service
	if owed.Debt >= ToAnswer {
		wants = map[Debt]Want{ToAnswer: Answer, NoDebt: Data}[owed.Debt]
	}
	w := v.ofProcess(v.wait(wants, owed)).cite(observe.FDs, observe.Sockets).fromOutside()
	w.Clients, w.Peer, w.Age = true, observe.FileKey{Inode: s.Inode}, max(s.OldestFor, s.Silence())
	w.Wakers.Actors, w.Stamp.Exact = []Actor{ActorOf(v.p.Process, 0)}, true
	switch {
	case s.Listening && s.Oldest != 0:
		w.Stamp.Count = v.headOf(s)
	case s.Protocol == "tcp" && !s.Listening:
		if w.Stamp.Count = s.TCP.BytesRecv - uint64(s.RecvQ) + s.TCP.BytesAcked; s.RecvQ == 0 || owed.Debt == ToAnswer {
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
func (v view) byAddress(debt Debt, fits func(observe.Socket) bool) (found []*Wait) {
	first := map[string]*Wait{}
	for _, s := range v.sockets() {
		switch w := first[s.Local]; {
		case !fits(s):
		case w == nil:
			first[s.Local] = v.owes(Owed{Debt: debt, Name: s.Protocol + " " + s.Local, Socket: s, Count: 1})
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
			w := v.owes(Owed{Debt: ToAccept, Name: s.Protocol + " " + s.Local, Socket: s, Count: int(s.RecvQ)})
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
		reader := v.p.Attends(s.Inode)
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
	owed := Owed{Debt: NoDebt, Name: SocketName("", s), Socket: s, Count: 1, Asked: true}
	if s.RecvQ > 0 && v.request(s) == observe.RequestUnknown {
		owed.Debt = ToRead
	} else if s.OwesAnswer() || v.request(s) == observe.RequestTaken {
		owed.Debt = ToAnswer
	}
	return v.owes(owed).as(Optional).one()
}

// unattendedListener covers a process that has a listener, and no thread that waits on it. Its children may, and
// otherwise nobody does.
func unattendedListener(v view) []*Wait {
	for _, s := range v.sockets() {
		if !isService(s) || s.Datagram || v.p.Attends(s.Inode) != nil {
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

// upstreams finds what an event loop has asked others for. A connection that is only kept for later, or a stream that
// needs no answer, looks like a request too. So one that its peer has read counts only for a request that the process
// itself has been sent.
func upstreams(v view) (found []*Wait) {
	if !v.p.Has(func(w *Wait) bool { return w.Loop && w.IsSource() || w.Wants == Nothing }) {
		return nil
	}
	for _, s := range v.sockets() {
		reader := v.p.Attends(s.Inode)
		if s.Listening || s.Accepted || s.Datagram || v.talksToItself(s) || reader != nil && reader.ID().Number == s.Inode {
			continue
		}
		full := s.SendQ > 0 && s.TCP.ZeroWindow
		w := v.socketWait(observe.Descriptor{FD: -1, Inode: s.Inode, Target: fmt.Sprintf("socket:[%d]", s.Inode)}, s, full)
		if w.Loop = true; w.Wants == Answer || w.Wants == Output {
			found = append(found, v.ofProcess(w).as(Optional))
		} else if w.Wants.Needs() {
			found = append(found, v.ofProcess(w).as(Foreground))
		}
	}
	for fd := range v.p.Descriptors {
		// It also reads what its children write.
		if d := v.p.Descriptors[fd]; fd != 0 && d.IsPipe() && v.p.Attends(d.Inode) != nil && v.p.Attends(d.Inode).ID().Number != d.Inode &&
			!v.p.opens(d.Inode, otherEnd(d, false)) {
			found = append(found, v.ofProcess(v.pipeWait(d, false)).as(Optional))
		}
	}
	for _, w := range found {
		// A session ends with its command's output. A server may collect the output of orphans for as long as it runs.
		if w.Fault == Outlived && (!v.IsSession(v.p) || len(v.children()) > 0) {
			w.Fault = NoFault
		}
	}
	slices.SortStableFunc(found, func(x, y *Wait) int { return cmp.Compare(x.ID().Number, y.ID().Number) })
	return foldConnections(found)
}

// DoubtRelayed is for the clients of a relay that have something unread.
const DoubtRelayed Doubt = "relayed"

// relayed finds the clients to which a bus or a broker may have passed a request on. Any client may leave messages
// unread, so these are only candidates.
func relayed(v view) []*Wait {
	var w *Wait
	for _, s := range v.sockets() {
		if reader := v.p.Attends(s.Inode); !s.Accepted || s.PeerRecvQ == 0 || reader == nil || !reader.Loop || v.talksToItself(s) {
			continue
		}
		if w == nil {
			w = v.ofProcess(v.wait(Answer, Connection{Name: SocketName("", s), Socket: s, State: NotRead})).cite(observe.Sockets)
			w.as(Optional).guess(DoubtRelayed).Loop = true
		}
		w.Stamp.Count += uint64(s.PeerRecvQ)
		v.search(w, observe.FileKey{Inode: s.Peer}, observe.Descriptor.IsSocket)
	}
	if w == nil {
		return nil
	}
	return w.one()
}
