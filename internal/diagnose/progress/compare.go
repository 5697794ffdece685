package progress

import (
	"fmt"
	"slices"
	"syscall"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// change is the answer of one comparison.
type change uint8

const (
	same change = iota
	woke        // the same, though the waiter has run
	unsure
	moved
	noEvidence
)

// pair is one waiter in two looks.
type pair struct {
	now, earlier *waits.Survey
	w            *waits.Wait
	waiter       waits.Actor
	then         *waits.Node
}

func compare(p pair) (change, string) {
	w, t, was := p.w, p.w.Of.Thread(p.waiter.TID), p.then.Thread(p.waiter.TID)
	var before *waits.Wait
	if i := slices.IndexFunc(p.then.WaitsOf(p.waiter), func(x *waits.Wait) bool { return x.ID() == w.ID() }); i >= 0 {
		before = p.then.WaitsOf(p.waiter)[i]
	}
	ran := t != nil && hasRun(was, t)
	// Whoever waits for work, a time or what may never come, gets on by doing anything of use.
	if w.Wants <= waits.WakeUp || w.Wants == waits.Data || w.Wants == waits.Person {
		if why := p.work(t, was); ran && why != "" {
			return moved, why
		}
	}
	switch {
	case w.Stamp.Limit:
		return same, "the limit bites"
	case p.hadRequest():
		return moved, "its client has sent another request"
	case w.Wants == waits.Time, w.Role == waits.Housekeeping:
		return same, "it did no work"
	case before != nil && differ(before.Stamp, w.Stamp, w.Wakers.All || len(w.Wakers.Actors) < 2 && w.Wants != waits.End):
		if w.Wants != waits.Share && t != nil && !ran && w.Of.LookedAt-p.then.LookedAt < Proof { // what it has just sent is on its way
			return noEvidence, ""
		}
		return moved, fmt.Sprintf("the stamp was %s, and is %s", before.Stamp, w.Stamp)
	case before == nil && !ran && p.changedHands():
		return moved, "what it waits for has changed hands"
	case before == nil && ran && w.OnPoolOrQueue() && w.Wants == waits.Share: // it has come to the pool since, so what others saw of that decides
		if p.then.Has(func(x *waits.Wait) bool { return x.ID() == w.ID() && differ(x.Stamp, w.Stamp, false) }) {
			return moved, "the pool has moved"
		}
		return noEvidence, ""
	case p.carried():
		return moved, "data went through it while it was watched"
	case t == nil && before == nil && (w.Cites(observe.Calls) || p.then.Runtime.Scan != w.Of.Runtime.Scan):
		return noEvidence, ""
	case t == nil && before == nil:
		return moved, "the wait is new"
	case t == nil && !w.Stamp.Exact && w.Clients && (queued(w) < queued(before) || p.serves()):
		return moved, "its queue has shrunk, or is being served"
	case t == nil:
		return same, fmt.Sprint("the stamp is still ", w.Stamp)
	case !ran:
		return same, fmt.Sprintf("thread %d has not run, and the stamp is %s", t.TID, w.Stamp)
	case was == nil || was.State == 'R' || !was.Call.Known:
		return p.afterRunning(t, was)
	}
	return p.afterWaking(before, t, was)
}

// hadRequest reports whether the waiter is a session that is new, or has gone on to another request.
func (p pair) hadRequest() bool {
	now, then := p.w.Of.TaskOf(p.waiter), p.then.TaskOf(p.waiter)
	return now != nil && now.Session.Request != 0 && p.then.Runtime.Covers && (then == nil || then.Session.Request != now.Session.Request)
}

// changedHands reports whether a runtime showed, in the earlier look, the same wait of a thread with another holder, or
// caught it passing from one to the next. A waiter far down the line does not run for that.
func (p pair) changedHands() bool {
	o, inRuntime := p.w.Resource.(waits.Object)
	then := p.then.TaskOf(p.waiter)
	return inRuntime && p.w.Wants.Needs() && then != nil && then.OwnsThread && p.then.Runtime.Scan == p.w.Of.Runtime.Scan &&
		(then.Wait.Moving || then.Wait.What == o.What && then.Wait.Object != o.Object)
}

func queued(w *waits.Wait) uint32 { return w.Resource.(waits.Owed).Socket.RecvQ }

func hasRun(was, t *observe.Thread) bool {
	return was == nil || was.Switches != t.Switches || was.State == 'R' || t.State == 'R' || was.Activity != ""
}

// differ compares two stamps. If every owner must let go, a lock has changed hands only once none of them is left.
func differ(then, now waits.Stamp, everyOwner bool) bool {
	kept := func(owner int) bool { return slices.Contains(now.Owners, owner) }
	switch {
	case then.Count != now.Count:
		return true
	case len(then.Owners) == 0 || len(now.Owners) == 0: // a read that failed shows no change
		return false
	case everyOwner:
		return !slices.ContainsFunc(then.Owners, kept)
	}
	return slices.ContainsFunc(then.Owners, func(owner int) bool { return !kept(owner) })
}

// afterRunning settles a waiter that was awake in the earlier look.
func (p pair) afterRunning(t, was *observe.Thread) (change, string) {
	if was != nil && was.Run != nil && was.Run.CPU*workingShare > was.Run.Window || p.work(t, was) != "" {
		return moved, "it was at work before"
	}
	return noEvidence, ""
}

// afterWaking settles a waiter that has run between two waits.
func (p pair) afterWaking(before *waits.Wait, t, was *observe.Thread) (change, string) {
	w, switches := p.w, fmt.Sprintf("thread %d switched %d times", t.TID, t.Switches-was.Switches)
	span := w.Of.LookedAt - p.then.LookedAt
	switch {
	case w.Stamp.Rechecks && (before == nil || t.Switches-was.Switches > fewSwitches(span)):
		return moved, switches + ", which is more than to ask again"
	case before != nil && (w.Stamp.Exact || w.Stamp.Rechecks):
		return woke, fmt.Sprintf("%s, and the stamp is still %s", switches, w.Stamp)
	case before != nil && !w.Wakers.Outside && len(w.Wakers.Actors) > 0 && !p.wakersRan():
		return woke, switches + ", and none of its wakers has run"
	case before != nil && w.MayHaveSocketTimeout():
		return p.afterSocketCall(t, was, switches)
	case !w.Wakers.Timer && (before == nil || w.ID().Kind != evidence.KindFileLock): // a signal only makes flock start again
		return moved, switches + " in a wait that has no timeout"
	}
	// A timeout that starts again is no progress. Only its calls tell that from the real thing.
	why := p.work(t, was)
	_, onPipe := w.Resource.(waits.Pipe)
	switch {
	case why != "" && (w.FD < 0 || before == nil || w.Wants == waits.Share):
		return moved, why
	case w.Call == "futex" && p.wokenByOthers(t):
		return moved, switches + ", and was woken more often than it timed out"
	case p.watched(), onPipe && p.then.IO.Read == w.Of.IO.Read && p.then.IO.Written == w.Of.IO.Written && w.Of.Readings.Outcome(observe.IO).IsOK():
		return woke, switches + ", and got nothing"
	case w.Wants == waits.Work:
		return woke, switches
	}
	return unsure, switches + ", and its calls were not watched"
}

// afterSocketCall settles a waiter that has run, on a socket whose SO_RCVTIMEO and SO_SNDTIMEO are not known. A timeout
// does not expire many times a second, as a rule, and it moves no data.
func (p pair) afterSocketCall(t, was *observe.Thread, switches string) (change, string) {
	now := p.w.Of
	if t.Switches-was.Switches > fewSwitches(now.LookedAt-p.then.LookedAt) || now.IO.Read != p.then.IO.Read {
		return moved, switches + " in a wait that is not known to have a timeout"
	}
	return unsure, switches + ", and the timeouts of its socket are not known"
}

// fewSwitches returns how often a waiter switches over a span, if it is only woken to ask again.
func fewSwitches(span time.Duration) uint64 { return recheckSwitches + 2*uint64(span/recheckPeriod) }

func (p pair) watched() bool { return p.w.Of.Watched.Times > 0 && p.w.Of.Watched.Lost == 0 }

// wokenByOthers reports whether the futex calls of a thread succeeded too often to be a runtime's own around each timeout.
func (p pair) wokenByOthers(t *observe.Thread) bool {
	const aroundTimeout = 8
	balance := 0
	for _, try := range p.w.Of.Tries(t.TID) {
		if try.Call == "futex" && try.Err == syscall.ETIMEDOUT {
			balance -= aroundTimeout * try.Count
		} else if try.Call == "futex" && try.Err == 0 {
			balance += try.Count
		}
	}
	return balance > 0
}

func (p pair) wakersRan() bool {
	return slices.ContainsFunc(p.w.Wakers.Actors, func(a waits.Actor) bool {
		now, then := p.now.Node(a.PID), p.earlier.Node(a.PID)
		return now == nil || then == nil || now.LookedAt == then.LookedAt ||
			slices.ContainsFunc(threadsOf(now, a), func(t observe.Thread) bool { return hasRun(then.Thread(t.TID), &t) })
	})
}

// serves reports whether a server has run, and has a thread that is ready for the clients on a socket or is at work.
func (p pair) serves() bool {
	n := p.w.Of
	return p.wakersRan() && (n.ReaderOf(p.w.Peer.Inode) != nil || n.Has(func(w *waits.Wait) bool { return w.Wants == waits.Nothing })) &&
		n.FilesOpen != n.FileLimit
}

// work says what a thread got done since the earlier look, or gives nothing if it only woke.
func (p pair) work(t, was *observe.Thread) string {
	n := p.w.Of
	if t == nil {
		return ""
	}
	span, moved := n.LookedAt-p.then.LookedAt, n.IO.Read+n.IO.Written-p.then.IO.Read-p.then.IO.Written
	switch work := n.Round(t.TID).Work; {
	case work != nil && !p.w.Chore:
		return "between its waits it calls " + work.Call
	case n.Watched.Lost > 0 && len(n.Tries(t.TID)) > 0:
		return "it makes too many calls to record"
	case was != nil && was.CPU > 0 && span >= cpuSpan && (t.CPU-was.CPU)*workingShare > span:
		return fmt.Sprintf("it used %s of CPU time", t.CPU-was.CPU)
	case n.Watched.Times == 0 && n.Readings.Outcome(observe.IO).IsOK() && moved >= waits.WorkBytes && !p.w.Chore:
		return fmt.Sprintf("its process read and wrote %d bytes", moved)
	}
	return ""
}

// carried reports whether a watch saw data go through a pipe or a socket the way that its waiter wants. A request that
// is sent again is no answer.
func (p pair) carried() bool {
	w := p.w
	moves := func(n *waits.Node, key observe.FileKey, calls ...string) bool {
		return n != nil && slices.ContainsFunc(n.Watched.Tries, func(try observe.Try) bool {
			d, open := n.Descriptors[try.FD]
			return try.Returned > 0 && try.Child == "" && open && d.Key() == key && slices.Contains(calls, try.Call)
		})
	}
	reads := []string{"read", "readv", "recvfrom", "recvmsg", "recvmmsg", "splice"}
	own, open := w.Of.Descriptors[w.FD]
	switch {
	case w.Clients:
		return !w.Stamp.Exact && moves(w.Of, w.Peer, append(reads, "accept", "accept4")...)
	case !open:
		return false
	case w.Wants != waits.Room:
		return moves(w.Of, own.Key(), reads...)
	}
	return moves(w.Of, own.Key(), "write", "writev", "sendto", "sendmsg", "sendmmsg", "sendfile", "splice") ||
		slices.ContainsFunc(w.Wakers.Actors, func(a waits.Actor) bool { return moves(p.now.Node(a.PID), w.Peer, reads...) })
}
