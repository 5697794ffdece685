package waits

import (
	"cmp"
	"syscall"

	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Round is what a thread was seen to do while it was watched.
type Round struct {
	// Work is a call that got something done.
	Work *observe.Try

	check, empty, reap, accept, failed, probe *observe.Try
	// onlySleeps says that it slept several times, and made no other call.
	onlySleeps bool
}

// WorkBytes is how much must be written, or be read and written unwatched, to be more than a few lines of log.
const WorkBytes = 4096

// Round sums up the calls of a thread.
func (n *Node) Round(tid int) (r Round) {
	written, sleeps, others := uint64(0), 0, 0
	for _, try := range n.tries[tid] {
		if known.Match(try.Call, sleepCalls...) || known.Match(try.Call, pollCalls...) || try.Call == "futex" && try.Returned == 0 { // else it woke another
			sleeps += try.Count
		} else {
			others += try.Count
		}
	}
	for _, try := range n.tries[tid] {
		ok, is := try.Err == 0, func(calls ...string) bool { return known.Match(try.Call, calls...) }
		repeated := try.Count > 1 && sleeps > 1 || !ok && try.Path != "" && others <= 2*len(n.tries[tid]) && len(n.tries[tid]) <= 4
		switch {
		case known.IsProbe(try):
		case try.Probed != 0 && try.Err != syscall.ESRCH:
			r.probe = try
		case is("accept*") && try.Err == syscall.EAGAIN:
			r.accept = try
		case is("wait4", "waitid", "waitpid") && ok && try.Status != 0:
			r.failed = try
		case is("wait4", "waitid", "waitpid") && ok && try.Returned == 0:
			r.reap = try
		case isWork(try):
			r.Work = cmp.Or(r.Work, try)
		case bytesWritten(try) > 0:
			if written += try.Returned; written >= WorkBytes {
				r.Work = cmp.Or(r.Work, try)
			}
		case is("read", "readv", "recv*") && try.Err == syscall.EAGAIN:
			r.empty = try
		case repeated && try.Path != "" && (!ok || is("*stat*", "*access*")):
			r.check = cmp.Or(r.check, try)
		}
	}
	r.onlySleeps = sleeps > 1 && others == 0
	return r
}

// isWork reports whether a call got something done. Whether a write did depends on how much was written.
func isWork(try *observe.Try) bool {
	const wakeUpBytes = 8 // of an eventfd or a timerfd
	is := func(calls ...string) bool { return known.Match(try.Call, calls...) }
	return try.Err == 0 && (try.Lock != nil || is("accept*", "connect", "send*", "fsync", "fdatasync", "rename*", "unlink*") ||
		is("recv*", "getdents*") && try.Returned > 0 || is("read", "readv", "pread*") && try.Returned > wakeUpBytes*uint64(try.Count))
}

func bytesWritten(try *observe.Try) uint64 {
	if known.Match(try.Call, "write", "writev", "pwrite*") {
		return try.Returned
	}
	return 0
}

// Tries returns the calls of a thread.
func (n *Node) Tries(tid int) []*observe.Try { return n.tries[tid] }

// ObjectOf names what a call works on.
func (n *Node) ObjectOf(try *observe.Try) string {
	return cmp.Or(try.Address, try.Path, n.Descriptors[try.FD].Target)
}
