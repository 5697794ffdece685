package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// teller words the verdict on one seed.
type teller struct {
	*diagnose.Analysis
	diagnose.Verdict
	subject *observe.Process
	who     string
}

func newTeller(a *diagnose.Analysis, seed observe.Seed) *teller {
	t := &teller{Analysis: a, Verdict: a.Verdict(seed), subject: a.World.Processes[seed.PID], who: label(nameOf(a.World, seed.PID), seed.PID)}
	if seed.TID != 0 {
		t.who = fmt.Sprintf("thread %d of %s", seed.TID, t.who)
	}
	return t
}

// summary returns the kind of the verdict, and the verdict as one sentence of raw text.
func (t *teller) summary(partial bool) (evidence.WaitKind, string) {
	switch {
	case t.Last == nil:
		kind, text := t.healthy(partial)
		return kind, text + t.lingering()
	case t.Unsure():
		return evidence.KindUnclassified, t.cannotTell() + t.lingering()
	case t.Deadlock:
		return t.kind(), t.deadlock() + t.killed()
	case t.Last.Situation == kinds.AllParked:
		return t.kind(), t.who + " " + t.state() + t.cause() + t.lingering()
	}
	return t.kind(), t.who + " " + t.state() + t.cause() + t.killed()
}

func (t *teller) kind() evidence.WaitKind {
	if t.Last.Kind == evidence.KindIdle {
		return evidence.KindUnclassified
	}
	return t.Last.Kind
}

func (t *teller) state() string {
	switch first := t.Chain[0]; {
	case first.Aim == graph.Queue:
		return "is not serving: " + phraseOf(first).cause
	case first.Posture == graph.Dead:
		return "is a zombie"
	case first.Kind == evidence.KindPIDNamespaceExit:
		return "cannot finish its exit"
	case first.Posture == graph.Halted:
		return "is " + words[first.Situation](first).action
	case first.Waking == kinds.Recurs:
		return "is held back"
	case first.Posture == graph.Retries:
		return "is stuck in a loop"
	case t.Last.Posture < graph.Retries && first.Posture < graph.Retries:
		return "is waiting"
	}
	return "is blocked"
}

// others returns the culprits but the seed's own process.
func (t *teller) others() []graph.Actor {
	return slices.DeleteFunc(slices.Clone(t.Culprits), func(a graph.Actor) bool { return a == kinds.ActorOf(t.subject, 0) })
}

func (t *teller) deadlock() string {
	others, inCycle := t.others(), slices.ContainsFunc(t.Cycle, func(w *kinds.Wait) bool { return w.Of == t.subject })
	behind := t.who + " " + t.state() + "; root cause: "
	switch {
	case len(others) == 0 && (t.Seed.TID != 0 && !slices.Contains(t.Cycle, t.Chain[0]) || t.Chain[0].Aim == graph.Queue):
		return behind + label(t.subject.Name, t.subject.PID) + " is deadlocked: " + describeCycle(t.Cycle)
	case len(others) == 0:
		return t.who + " is deadlocked: " + describeCycle(t.Cycle)
	case inCycle:
		return t.who + " is deadlocked with " + t.list(others, 0, "and")
	case len(others) == 1:
		return behind + t.actor(others[0]) + " is deadlocked: " + describeCycle(t.Cycle)
	}
	return behind + t.list(others, 0, "and") + " are deadlocked with each other"
}

func describeCycle(cycle []*kinds.Wait) string {
	if w := cycle[0]; len(cycle) == 1 && w.Situation == kinds.TaskAwaits {
		return taskSubject(w, "waits", "wait") + calledFrom(w) + " for " + w.Object + ", and all who could give it are waiting too"
	}
	if len(cycle) == 1 {
		return "it waits for " + phraseOf(cycle[0]).resource + ", which only it can release"
	}
	if len(cycle) > kinds.MaxWidth {
		return fmt.Sprintf("%d of its threads wait for each other", len(cycle))
	}
	var names []string
	for _, w := range cycle {
		if w.Task != nil && w.Task.Name != "" {
			names = append(names, w.Task.Name)
		} else {
			names = append(names, strconv.Itoa(waiterTID(w)))
		}
	}
	if cycle[0].IsTask() {
		return "its tasks " + enumerate(names, "and") + " wait for each other"
	}
	return "its threads " + enumerate(names, "and") + " wait for each other"
}

// cause words the end of the chain, to follow the seed's state.
func (t *teller) cause() string {
	last, p := t.Last, phraseOf(t.Last)
	switch {
	case t.Cycle != nil || t.Circular:
		circle := " in a circle of waits through " + t.inCircle()
		if slices.ContainsFunc(t.Chain, func(w *kinds.Wait) bool { return w.Escape == graph.ByTimer }) {
			return circle + ", which a timer will break, so it is not proved to be a deadlock"
		}
		return circle + ", which is not proved to be a deadlock"
	case t.cutAt() != 0:
		return fmt.Sprintf("; the chain was followed as far as PID %d, and its root cause may lie beyond", t.cutAt())
	case len(last.Holders) == 0 && last.Search == kinds.Changed:
		return ", but the process that it waited for exited or ran exec during the collection"
	case t.Fleeting:
		return "; " + t.atTheEnd(p) + "; there was no time to see whether that lasts"
	case len(last.Holders) == 0 || last.Fault == graph.OfWaiter || last.Fault == graph.OfProcess:
		return t.causeWithoutHolder(p)
	case len(t.Culprits) > 0:
		return "; root cause: " + t.holdersDo(t.Culprits, p)
	case last.Basis == graph.Guessed && len(t.Awaited) > 1:
		return "; cannot tell which of " + t.list(t.Awaited, last.Missing, "and") + " " + p.one
	case last.Basis == graph.Guessed:
		return "; possible cause: " + t.holdersDo(t.Awaited, p)
	}
	return "; " + t.holdersDo(t.Awaited, p) + "; no fault was found there"
}

// inCircle names the processes in a circle of waits, or the tasks if they are all of the subject.
func (t *teller) inCircle() string {
	var names []string
	for _, w := range t.Chain {
		if w.Of != t.subject || w.Task == nil || w.Task.Name == "" || len(t.Chain) > kinds.MaxWidth {
			return t.list(t.Ends(), 0, "and")
		}
		names = append(names, w.Task.Name+calledFrom(w))
	}
	return enumerate(names, "and")
}

func (t *teller) atTheEnd(p phrase) string {
	if len(t.Last.Holders) == 0 || t.Last.Fault == graph.OfWaiter {
		return p.cause
	}
	return t.holdersDo(t.Ends(), p)
}

func (t *teller) causeWithoutHolder(p phrase) string {
	last := t.Last
	lead := "; root cause: "
	switch {
	case last.Basis == graph.Guessed:
		lead = "; possible cause: "
	case last.Fault != graph.OfWaiter && (last.Search != kinds.NoSearch || last.Fault == graph.OfNobody || last.Kind == evidence.KindSocket):
		lead = ": "
	}
	cause := p.cause
	if last.Kind == evidence.KindTerminal && len(last.Holders) > 0 {
		cause += "; " + t.list(last.Responsible(), last.Missing, "and") + " has its master side"
	}
	if last.Of == t.subject {
		return lead + cause
	}
	if lead == ": " {
		return "; the chain ends at " + label(last.Of.Name, last.Of.PID) + ": " + cause
	}
	rest := slices.DeleteFunc(t.others(), func(a graph.Actor) bool { return a.Process.PID == last.Of.PID })
	return lead + label(last.Of.Name, last.Of.PID) + " cannot go on: " + cause + around("; nor can ", t.list(rest, 0, "or"), "")
}

// holdersDo says what those at the end of the chain do, in the words of its last wait.
func (t *teller) holdersDo(holders []graph.Actor, p phrase) string {
	switch {
	case len(holders)+t.Last.Missing != 1 || len(holders) == 0:
		return t.list(holders, t.Last.Missing, "and") + " " + cmp.Or(p.many, p.one)
	case t.Last.Aim == graph.Queue && holders[0].Process.PID == t.subject.PID:
		return "it " + p.one + around("; it ", t.instead(holders[0]), "")
	}
	return t.actor(holders[0]) + " " + p.one + around("; it ", t.instead(holders[0]), "") + t.clientOf(holders[0])
}

// clientOf names the client for which a process of a server holds what the chain ends at.
func (t *teller) clientOf(holder graph.Actor) string {
	for _, s := range t.Last.Sessions {
		if s.Server != holder.Process.PID {
			continue
		}
		var names []string
		for _, pid := range s.PIDs {
			names = append(names, label(nameOf(t.World, pid), pid))
		}
		return around(", and its client is ", cmp.Or(enumerate(names, "or"), around("at ", s.Address, "")), "")
	}
	return ""
}

// instead says what a holder does instead of letting go, where a few words tell.
func (t *teller) instead(holder graph.Actor) string {
	n := t.Nodes[holder.Process.PID]
	if n == nil {
		return ""
	}
	own := n.ByThread[holder.TID]
	if holder.Whole() {
		own = telling(n)
	} else if i := slices.IndexFunc(n.Waits, func(w *kinds.Wait) bool { return w.Waiters[0] == holder }); i >= 0 {
		own = n.Waits[i]
	}
	switch {
	case own == nil:
		return ""
	case own.Task != nil && own.Task.HasClient && own.Task.Remark != "" && own.Situation != kinds.Busy:
		return "is " + own.Task.Remark
	case own.Situation == kinds.Busy:
		return busyWords(own)
	case own.Posture == graph.Works || t.Graph.Conduct(holder) >= graph.Toils:
		return "is working"
	case own.Situation == kinds.Polls:
		return strings.TrimPrefix(phraseOf(own).cause, "it ")
	case own.Posture == graph.Listens:
		return "waits for input on " + phraseOf(own).resource
	case own.Situation == kinds.AwaitsClients:
		return "is waiting for other clients"
	case own.Situation == kinds.AwaitsCommand:
		return "is at its prompt on " + own.Object
	case own.Task != nil && own.Task.Remark != "":
		return "is " + own.Task.Remark
	case own.Posture == graph.Stalled:
		return "is stuck in " + doing(own) + " on " + phraseOf(own).resource
	case own.Posture == graph.Halted:
		return "is " + phraseOf(own).action
	case own.Posture > graph.Unsure:
		return ""
	case own.Task != nil && len(own.Task.Frames) > 0:
		return "is asleep in " + where(own)
	case own.Call == "":
		return ""
	}
	return "is asleep in " + own.Call + around(", called from ", where(own), "")
}

// telling returns the wait that says most about what a process is doing: that of a thread which works, else of one
// that sleeps, else of its first thread.
func telling(n *kinds.Node) *kinds.Wait {
	for _, fits := range []func(*kinds.Wait) bool{
		func(w *kinds.Wait) bool { return w.Posture == graph.Works },
		func(w *kinds.Wait) bool { return w.Role == kinds.Sleeper },
	} {
		if i := slices.IndexFunc(n.Waits, func(w *kinds.Wait) bool { return fits(w) && !w.IsTask() }); i >= 0 {
			return n.Waits[i]
		}
	}
	return n.ByThread[n.PID]
}

// cutAt returns the process at which a cap ended the chain, or 0.
func (t *teller) cutAt() int {
	if len(t.Last.Holders) == 0 && len(t.Last.Unread) > 0 {
		return t.Last.Unread[0]
	}
	for _, end := range t.Ends() {
		if !t.Tried(end.Process.PID) {
			return end.Process.PID
		}
	}
	return 0
}

func waiterTID(w *kinds.Wait) int {
	if len(w.Threads) > 0 {
		return w.Threads[0].TID
	}
	return w.Waiters[0].TID
}
