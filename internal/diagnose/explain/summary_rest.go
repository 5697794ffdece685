package explain

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// instead says what the actor at the end of the chain does, to follow its name.
func (t *explainer) instead() string {
	if t.Doing.Wait == nil {
		return ""
	}
	w, p := t.wait(t.Doing), t.phraseOf(t.Doing)
	task := w.Of.TaskOf(w.Waiter)
	_, listens := w.Resource.(waits.Listener)
	_, connection := w.Resource.(waits.Connection)
	tty, terminal := w.Resource.(waits.Terminal)
	switch {
	case w.Wants == waits.Nothing:
		return busyWords(w) + transactionAge(task)
	case task != nil && task.Remark != "" && !task.Lingers:
		return "is " + task.Remark + transactionAge(task)
	case t.Progress(w.Wait).Moved && w.Role == waits.Housekeeping:
		return "is working"
	case t.Progress(w.Wait).Moved:
		return "is working" + w.in()
	case t.Last.Wait != nil && t.Last.Wants == waits.Answer && w.Wants == waits.Work && w.Of.ReaderOf(t.Last.Peer.Inode) != nil:
		if w.Of.Language.Callbacks && w.Of.Runtime.Scan >= observe.ScanWhole {
			return "has an idle event loop, " + suspended(w.Of)
		}
		if w.Of.Language.Callbacks || w.Of.Has(func(own *waits.Wait) bool { return own.Wants == waits.Unknown }) {
			return "has an idle event loop, whose suspended tasks were not read"
		}
		return "is idle, which is normal for a long poll"
	case connection && w.Wants == waits.Work:
		return "waits for a request" + around(" from ", t.list(t.Responsible(w.Wait), 0, "or"), "") + " on " + p.resource
	case listens && w.Wants == waits.Work:
		return "is waiting for " + p.resource
	case terminal && w.Wants == waits.Work:
		return "is at its prompt on " + w.ID().Name
	case w.Wants == waits.Time, w.Resource == waits.Signal{}:
		text := "is asleep in " + cmp.Or(w.Call, "its runtime") + around(", called from ", w.where(), "")
		if w.task() != nil {
			text = "is asleep in " + w.where()
		}
		return text + t.wakes(w)
	case tty.Full:
		return "waits" + w.in() + " to write to " + p.resource
	case w.Wants == waits.Output, w.Wants == waits.Person:
		return "waits" + w.in() + " for input on " + p.resource
	case w.Wants == waits.Unknown || w.Cites(observe.Calls):
		return strings.TrimPrefix(p.cause, "it ")
	}
	return "waits" + w.in() + " for " + p.resource
}

// wakes says when a sleeper will wake, if that is known and is not soon.
func (t *explainer) wakes(w wait) string {
	var at time.Duration
	if task := w.task(); task != nil {
		at = task.Wait.Due
	}
	if thread := w.thread(); thread != nil && w.Wants == waits.Time {
		if due, known := t.Due(w.Of, thread); known {
			at = due
		}
	}
	if left := at - t.Look.Clock.Monotonic; time.Second < left && left < observe.ForEver/2 {
		return "; it wakes in " + lasted(left)
	}
	return ""
}

// through begins to say that the seed waits for another process, whose verdict it has.
func (t *explainer) through() string {
	if len(t.Chain) == 0 || t.Doing.Wait == nil || t.Doing.Of.PID == t.subject.PID {
		return ""
	}
	var others []waits.Actor
	for _, step := range t.Chain {
		if others = t.Responsible(step.Wait); len(others) > 0 && others[0].PID != t.subject.PID {
			break
		}
	}
	const named = 3
	text := "it waits for " + t.list(others[:min(len(others), named)], max(0, len(others)-named), "and")
	if end := t.Doing.Waiter.Process(); len(others) != 1 || others[0] != end {
		return text + "; " + t.actor(end) + " "
	}
	return text + ", which "
}

// rest words why a process is idle.
func (t *explainer) rest() string {
	text := cmp.Or(t.through(), "it ") + cmp.Or(t.instead(), "waits for work")
	if t.Doing.Wait == nil || t.Doing.Wants == waits.Time {
		return text
	}
	return text + around(" (for ", t.wait(t.Doing).age, " or more)")
}

// aside names the waits of a healthy process that may be rest and may not: the main thread's, or else the first.
func (t *explainer) aside() string {
	if len(t.MaybeIdle) == 0 {
		return ""
	}
	step := t.MaybeIdle[0]
	for _, other := range t.MaybeIdle {
		if other.IsMain() && (other.Of.PID == t.subject.PID || !step.IsMain()) || other.Clients && !step.IsMain() {
			step = other
		}
	}
	if step.Clients {
		return "; " + t.phraseOf(step).cause + ", which is normal for a long poll"
	}
	w, where := t.wait(step), ""
	if step.Of.PID != t.subject.PID {
		where = "in " + t.actor(step.Waiter.Process()) + ", "
	}
	return "; " + where + w.subject("waits", "wait") + w.in() + " for " + t.phraseOf(step).resource + ", which may be rest too"
}

// work words what a process does that gets on.
func (t *explainer) work() string {
	w, own := t.wait(t.Doing), t.Node
	if through := t.through(); through != "" {
		return "is running, not blocked: " + through + t.instead()
	}
	active := 0
	for _, other := range own.Waits {
		if t.Progress(other).Moved {
			active += len(other.Threads)
		}
	}
	among := ""
	if t.Seed.TID == 0 && len(own.Current) > 1 && active > 0 {
		among = fmt.Sprintf("; %d of its %d threads are active", min(active, len(own.Current)), len(own.Current))
	}
	switch work := w.Of.Round(w.Waiter.TID).Work; {
	case w.Wants == waits.Nothing:
		return busyWords(w) + among
	case w.Wants == waits.Share && len(w.Stamp.Owners) > 0:
		return "is queueing, not stuck: " + t.phraseOf(t.Doing).resource + " keeps changing hands"
	case w.Wants == waits.End && w.ID().Kind != evidence.KindRuntimeLock:
		return "is running, not blocked: its children come and go"
	case w.Wants == waits.Time && work != nil:
		return "is running, not blocked: between its sleeps it calls " + work.Call + around(" on ", w.Of.ObjectOf(work), "")
	case w.Wants > waits.End && !w.Clients:
		return "is running, not blocked: it gets on" + w.in() + ", and was last seen waiting for " + t.phraseOf(t.Doing).resource + among
	}
	return "is running, not blocked" + among
}

// cannotTell words the verdict for a process of which something could not be read.
func (t *explainer) cannotTell() string {
	last := t.wait(t.Last)
	seen := t.phraseOf(t.Last).cause
	if last.Of.PID != t.subject.PID {
		seen = "it waits for " + t.actor(last.Waiter.Process()) + ", and there " + seen
	}
	if outcome := last.Of.Readings.Outcome(observe.Calls); last.Wants == waits.Time && outcome.Status != "" && !outcome.IsOK() {
		seen += cmp.Or(map[string]string{"no_privilege": "; only root can watch its calls"}[outcome.Reason], "; its calls could not be watched: "+outcome.Detail)
	}
	for _, w := range t.Node.Waits {
		if cpu, _ := w.Resource.(waits.CPU); cpu.Run != nil {
			seen = "it " + busyWords(t.wait(diagnose.Step{Wait: w, Waiter: w.Waiters[0]})) + "; " + seen
			break
		}
	}
	return "Cannot tell whether " + t.who + " is stuck: " + seen
}

// lingering names the threads that keep a process from exiting. That is a batch job's hang, and how a server runs.
func (t *explainer) lingering() string {
	const mostNamed = 3
	var names []string
	count := 0
	for i := range t.subject.Runtime.Tasks {
		task := &t.subject.Runtime.Tasks[i]
		if !task.Lingers || task.InLoop {
			continue
		}
		if count++; count <= mostNamed {
			name := cmp.Or(task.Name, strconv.Itoa(task.TID))
			if frame := task.OwnFrame(); !frame.Library {
				name += around(" in ", sourcePlace(frame), "")
			}
			names = append(names, name)
		}
	}
	if t.Seed.TID != 0 {
		return ""
	} else if count == 0 {
		return t.keptAlive()
	}
	if count > mostNamed {
		names = append(names, plural(count-mostNamed, "other thread"))
	}
	return "; its main function has returned, and it is kept from exiting by " + enumerate(names, "and")
}
