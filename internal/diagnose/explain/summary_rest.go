package explain

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// own returns the waits of the seed: all of its process's, or that of its one thread.
func (t *teller) own() []*kinds.Wait {
	if t.Seed.TID == 0 {
		return t.Node.Waits
	}
	if w := t.Node.ByThread[t.Seed.TID]; w != nil {
		return []*kinds.Wait{w}
	}
	return nil
}

func (t *teller) find(fits func(*kinds.Wait) bool) *kinds.Wait {
	own := t.own()
	if i := slices.IndexFunc(own, fits); i >= 0 {
		return own[i]
	}
	return nil
}

func (t *teller) in(situation kinds.Situation) *kinds.Wait {
	return t.find(func(w *kinds.Wait) bool { return w.Situation == situation })
}

// healthy words the verdict for a process in which nothing is stuck.
func (t *teller) healthy(partial bool) (evidence.WaitKind, string) {
	switch work := t.work(); {
	case len(t.own()) == 0:
		return evidence.KindUnclassified, "No thread of " + t.who + " could be read"
	case partial:
		return evidence.KindUnclassified, t.who + " shows no blocked thread in what was read, which does not prove it healthy"
	case work != "":
		return evidence.KindRunning, t.who + " " + work
	}
	return evidence.KindIdle, t.who + " is idle: " + t.rest()
}

// work words what the seed's active threads do, or gives nothing if it has none.
func (t *teller) work() string {
	active := 0
	for _, w := range t.own() {
		if w.Posture == graph.Works {
			active += max(len(w.Threads), 1)
		}
	}
	among := ""
	if t.Seed.TID == 0 && len(t.Node.ByThread) > 1 {
		among = fmt.Sprintf("%d of its %d threads are active", min(active, len(t.Node.ByThread)), len(t.Node.ByThread))
	}
	busy := cmp.Or(t.find(func(w *kinds.Wait) bool { return w.Conduct == graph.Spins }), t.in(kinds.Busy))
	switch queues, toils := t.in(kinds.Queues), t.in(kinds.Toils); {
	case active == 0:
		return ""
	case queues != nil && queues.Guards != "":
		return "is queueing, not stuck: " + kernelLockName(queues) + " keeps changing hands"
	case queues != nil:
		return "is queueing, not stuck: the lock that it wants" + around(", ", queues.Object, ",") + " keeps changing hands"
	case busy != nil:
		return busyWords(busy) + around("; ", among, "")
	case toils != nil:
		return "is running, not blocked: between its sleeps it calls " + toils.Call + around(" on ", toils.Object, "")
	case t.in(kinds.RunsCommands) != nil:
		return "is running, not blocked: its children come and go"
	}
	return "is running, not blocked" + around(": ", among, "")
}

// busyWords says where a running thread spends its time.
func busyWords(w *kinds.Wait) string {
	run := w.Threads[0].Run
	if run == nil || run.Window == 0 {
		return "is running, not blocked"
	}
	share := fmt.Sprintf("%d%% of a CPU", min(100, 100*run.CPU/run.Window))
	if len(run.Spots) == 0 {
		return "is running, not blocked: it uses " + share
	}
	spot := run.Spots[0].Stack
	place := kinds.ProgramFunction(spot)
	if top := spot.Frames[:min(1, len(spot.Frames))]; len(top) > 0 && top[0].Function != "" && top[0].Function != place {
		place = top[0].Function + around(", called from ", place, "")
	} else if len(top) > 0 && top[0].Function == "" {
		place = path.Base(top[0].Module) + "+" + top[0].Offset
	}
	if w.Task != nil && len(w.Task.Frames) > 0 {
		place = sourcePlace(w.Task.OwnFrame())
	}
	switch w.Conduct {
	case graph.Spins:
		return "is spinning in " + place + ": it uses " + share + " in one small loop, and computes nothing"
	case graph.Loops:
		return "is busy in " + place + ": it uses " + share + " in one small loop, with no I/O"
	default:
		return fmt.Sprintf("is busy: it uses %s, and %d of %d samples fell in %s", share, run.Spots[0].Samples, run.Samples, place)
	}
}

// rest words why a process is idle.
func (t *teller) rest() string {
	if w := cmp.Or(t.in(kinds.AwaitsClients), t.in(kinds.ServesMany)); w != nil {
		return "it is waiting for clients" + around(" on ", w.Object, "")
	}
	if w := t.in(kinds.Supervises); w != nil {
		children := t.list(w.Responsible(), w.Missing, "and")
		if len(w.Responsible()) > 1 {
			return children + ", its children, are waiting for clients"
		}
		return children + ", its child, is waiting for clients"
	}
	if w := t.in(kinds.AwaitsCommand); w != nil {
		return "it is at its prompt on " + w.Object
	}
	if w := t.find(func(w *kinds.Wait) bool {
		return w.Posture == graph.Watches && len(w.Holders) > 0 && !w.HeldBy(t.subject.PID)
	}); w != nil {
		return "no thread is stuck; it would wake for " + t.list(w.Responsible(), w.Missing, "or")
	}
	switch first := cmp.Or(t.Node.ByThread[cmp.Or(t.Seed.TID, t.Seed.PID)], t.own()[0]); {
	case t.in(kinds.AwaitsEvents) != nil:
		return "it is waiting for events" + around(" on ", t.in(kinds.AwaitsEvents).Object, "")
	case first.Situation == kinds.AwaitsOrders:
		return "it is a worker that waits for its parent's orders"
	case first.Situation == kinds.Ticks:
		return "it wakes, makes no call that fails, and sleeps again"
	case t.Seed.TID != 0 || len(t.Node.ByThread) == 1:
		return "it is asleep in " + cmp.Or(first.Call, "the kernel")
	}
	return "every thread waits for work or for a signal"
}

// cannotTell words the verdict for a process that may be at rest, and may be stuck.
func (t *teller) cannotTell() string {
	seen := phraseOf(t.Last).cause
	switch w := t.Last; {
	case w.Situation == kinds.Asleep:
		seen += t.whyUnwatched(w)
	case w.Posture > graph.Unsure:
		p := phraseOf(w)
		seen = threads(w, "waits", "wait") + " in " + doing(w) + " for " + p.resource + ", while the rest of the process goes on"
	}
	if work := t.work(); t.in(kinds.Busy) != nil {
		seen = "it " + work + "; " + seen
	}
	return "Cannot tell whether " + t.who + " is stuck: " + seen
}

// whyUnwatched says why what follows a sleep was not seen.
func (t *teller) whyUnwatched(w *kinds.Wait) string {
	if outcome := w.Of.Readings.Outcome(observe.Calls); outcome.Status != "" && !outcome.IsOK() {
		return "; its calls could not be watched: " + outcome.Detail
	}
	if left, known := t.Due(w.Of, w.Threads[0]); known && left > time.Second {
		return "; it wakes in " + lasted(left)
	}
	return ""
}
