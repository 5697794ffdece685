package kinds

import (
	"slices"
	"syscall"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// A thread that waits on a descriptor also wakes for a timeout or a signal, so a wake-up alone shows no progress.
// TCP counts the bytes of each connection. For other descriptors only the results of the thread's calls can tell.

func (w *Wait) onTCP() bool { return w.Kind == evidence.KindSocket && w.Name == "tcp" }

// wokeForNothing reports whether a thread that has run is known to have got nothing that it was waiting for.
func (v view) wokeForNothing(w *Wait) bool {
	if w.onTCP() {
		return len(w.attends) <= 1 && v.sameAsBefore(v.p.Sockets[w.Resource.ID])
	}
	timedOut := false
	for _, try := range v.p.Watched.Tries {
		switch own := try.TID == v.t.TID && try.Call == v.call.Name; {
		case try.Child != "":
		case try.Returned > 0 && (own || try.FD == w.FD && w.endedBy(try.Call)):
			return false
		case own && slices.Contains([]syscall.Errno{0, syscall.EAGAIN, syscall.EINTR}, try.Err):
			timedOut = true
		}
	}
	return timedOut && w.FD >= 0 && w.Escape == graph.ByTimer && v.p.Watched.Lost == 0
}

// endedBy reports whether bytes that a call moved are those that the wait is for. A request sent again is no answer.
func (w *Wait) endedBy(call string) bool {
	if w.Posture >= graph.Blocked {
		return !matchesAny(call, "read*", "recv*")
	}
	return !matchesAny(call, "write*", "send*")
}

// wokeForUnknown settles a thread that has run, where nothing so far shows that its wait lasts.
func (v view) wokeForUnknown(w *Wait) *Wait {
	if w.onTCP() && v.p.FirstSockets == nil && (w.Escape == graph.ByTimer || w.Waking == Silent && len(w.attends) <= 1) {
		w.Escape = max(w.Escape, graph.ByEvent)
		return v.awaitReread(w, silentAfter)
	}
	moves := v.works(Moves)
	if !w.onTCP() && w.FD >= 0 && w.Escape == graph.ByTimer && v.p.Readings.Find(observe.Calls) == nil {
		moves.Waking = Unwatched
	}
	return moves
}
