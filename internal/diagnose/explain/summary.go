package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// explainer words the verdict on one seed.
type explainer struct {
	*diagnose.Analysis
	*diagnose.Verdict
	subject *observe.Process
	who     string
}

func newExplainer(a *diagnose.Analysis, seed observe.Seed) *explainer {
	t := &explainer{Analysis: a, Verdict: a.Verdict(seed), subject: a.World.Processes[seed.PID], who: label(nameOf(a.World, seed.PID), seed.PID)}
	if seed.TID != 0 {
		t.who = fmt.Sprintf("thread %d of %s", seed.TID, t.who)
	}
	return t
}

func (t *explainer) wait(step diagnose.Step) wait { return wait{step, lasted(t.AgeOf(step))} }

// summary returns the kind of the verdict, and the verdict as one sentence of raw text.
func (t *explainer) summary(partial bool) (evidence.WaitKind, string) {
	switch {
	case len(t.Node.WaitsOf(waits.ActorOf(t.subject, t.Seed.TID))) == 0:
		return evidence.KindUnclassified, "No thread of " + t.who + " could be read"
	case (t.Kind() == evidence.KindIdle || t.Kind() == evidence.KindRunning) && partial && t.Fault != waits.Spins:
		return evidence.KindUnclassified, t.who + " shows no blocked thread in what was read, which does not prove it healthy"
	case t.Outcome == diagnose.AtRest:
		return t.Kind(), t.who + " is idle: " + t.rest() + t.aside() + t.lingering()
	case t.Outcome == diagnose.Moving:
		return t.Kind(), t.who + " " + t.work() + t.busyWorkers() + t.throttled() + t.aside() + t.lingering()
	case t.Last.Wait == nil && t.Doing.Wait != nil && t.Doing.Fault == waits.Spins:
		return map[bool]evidence.WaitKind{false: t.Kind(), true: evidence.KindUnclassified}[partial], t.who + " " + busyWords(t.wait(t.Doing))
	case t.TooManyWaits && t.Outcome == diagnose.CannotTell:
		return evidence.KindUnclassified, "Cannot tell whether " + t.who + " is stuck: its waits lead to too many others to follow them all"
	case t.Last.Wait == nil:
		return t.Kind(), "Cannot tell whether " + t.who + " is stuck"
	case t.Outcome == diagnose.CannotTell && !t.Unconfirmed && t.Kind() == evidence.KindUnclassified:
		return t.Kind(), t.cannotTell() + t.lingering()
	case t.Holds:
		return t.Kind(), t.holds()
	case t.Outcome == diagnose.Deadlocked:
		return t.Kind(), t.deadlock() + t.mailboxes() + t.busyWorkers() + t.killed()
	}
	return t.Kind(), t.who + " " + t.state() + t.cause() + t.draining() + t.queuedBetween() + t.poolBetween() + t.taskAge() + t.mailboxes() + t.busyWorkers() + t.throttled() + t.discardsTerm() + t.killed() + t.lingering()
}

// draining says that the chain ends in a server that shuts down, or has closed its listener as if to.
func (t *explainer) draining() string {
	i := slices.IndexFunc(t.Last.Of.Waits, func(w *waits.Wait) bool { return w.Draining })
	if i < 0 {
		return ""
	}
	w, server := t.Last.Of.Waits[i], "; "+t.actor(t.Last.Waiter.Process())
	if c, isConnection := w.Resource.(waits.Connection); isConnection {
		return server + " has closed its listener, and still has " + plural(1+c.More, "connection") +
			around(", from ", cmp.Or(t.list(t.Responsible(w), 0, "and"), c.Socket.Remote), "")
	}
	return server + " is shutting down, and turns new clients away"
}

// taskAge says how long a stuck task has waited. The line of a thread in the chain says that itself.
func (t *explainer) taskAge() string {
	if t.Outcome != diagnose.Stuck || t.Last.Waiter.TID != 0 || t.Last.Task == nil || len(t.Last.Threads) > 0 {
		return ""
	}
	return around("; the wait has lasted ", t.wait(t.Last).age, " or more")
}

func (t *explainer) state() string {
	first := t.Chain[0]
	switch r := first.Resource.(type) {
	case waits.Owed:
		return "keeps clients waiting: " + t.phraseOf(first).cause
	case waits.Zombie:
		return "is a zombie"
	case waits.PIDNamespace:
		if r.Unreaped && first != t.Last && len(first.Wakers.Actors) == 1 {
			return "cannot finish its exit, as " + t.actor(first.Wakers.Actors[0]) + " " + t.phraseOf(first).one
		}
		return "cannot finish its exit"
	case waits.Stop, waits.Tracer, waits.Freezer:
		return "is " + wordsFor(t.wait(first)).action
	}
	switch {
	case first.Stamp.Limit && len(first.Threads) > 0 || first.ID().Kind == evidence.KindWriteback:
		return "is held back"
	case first.Fault == waits.FailingCall || first.Wants == waits.Share && first.Cites(observe.Calls):
		return "is stuck in a loop"
	case t.Outcome > diagnose.Waiting && t.stillServes():
		return "still takes requests, but " + t.wait(first).subject("is", "are") + " blocked"
	case t.Outcome > diagnose.Waiting || first.Wants > waits.Service:
		return "is blocked"
	}
	return "is waiting"
}

// stillServes reports whether other threads than those of the chain are ready for clients, and no client is kept waiting.
func (t *explainer) stillServes() bool {
	first := t.Chain[0]
	ready := func(w *waits.Wait) bool {
		_, listens := w.Resource.(waits.Listener)
		return listens && w.Wants == waits.Work && !slices.Contains(w.Waiters, first.Waiter)
	}
	return t.Seed.TID == 0 && first.Of == t.Node && first.Role != waits.Optional && len(first.Threads) > 0 && t.Node.Has(ready) &&
		!t.Node.Has(func(w *waits.Wait) bool { return w.Clients })
}

// holds words the verdict on a process for which others wait.
func (t *explainer) holds() string {
	var waiters []waits.Actor
	for _, w := range t.Followed {
		if w.ID() == t.Chain[0].ID() && w.Wakers.Has(t.subject.PID) {
			waiters = add(waiters, w.Waiters[0].Process())
		}
	}
	verb := map[bool]string{true: " waits", false: " wait"}[len(waiters) == 1]
	text := t.who + " " + t.phraseOf(t.Chain[0]).one + ", for which " + t.list(waiters, 0, "and") + verb
	if len(t.Chain) > 1 {
		return text + t.cause()
	}
	return text + around("; it ", t.instead(), "")
}

// others returns the culprits but the seed's own process.
func (t *explainer) others() []waits.Actor {
	return slices.DeleteFunc(slices.Clone(t.Culprits), func(a waits.Actor) bool { return a == waits.ActorOf(t.subject, 0) })
}

func (t *explainer) deadlock() string {
	others, inCycle := t.others(), slices.ContainsFunc(t.Cycle, func(s diagnose.Step) bool { return s.Of.PID == t.subject.PID })
	behind := t.who + " " + t.state() + "; root cause: "
	if elsewhere := t.othersInCycle(); inCycle && len(others) == 0 || !inCycle && len(others) == 1 && len(elsewhere) > 1 {
		others = elsewhere
	}
	switch {
	case len(others) == 0 && (t.Seed.TID != 0 && !slices.Contains(t.Cycle, t.Chain[0]) || t.Chain[0].Clients):
		return behind + t.actor(waits.ActorOf(t.subject, 0)) + " is deadlocked: " + t.describeCycle()
	case len(others) == 0:
		return t.who + " is deadlocked: " + t.describeCycle()
	case inCycle:
		return t.who + " is deadlocked with " + t.list(others, 0, "and")
	case len(others) == 1:
		return behind + t.actor(others[0]) + " is deadlocked: " + t.describeCycle()
	}
	return behind + t.list(others, 0, "and") + " are deadlocked with each other"
}

func (t *explainer) othersInCycle() (others []waits.Actor) {
	for _, step := range t.Cycle {
		if step.Of.PID != t.subject.PID {
			others = add(others, step.Waiter.Process())
		}
	}
	return others
}

func (t *explainer) describeCycle() string {
	switch first := t.Cycle[0]; {
	case len(t.Cycle) == 1 && first.Wants == waits.Answer:
		return t.phraseOf(first).cause + ", and all who could give it are waiting too"
	case len(t.Cycle) == 1:
		return "it waits" + t.wait(first).in() + " for " + t.phraseOf(first).resource + ", which only it can release"
	case len(t.Cycle) > waits.MaxHolders:
		return fmt.Sprintf("%d of its threads wait for each other", len(t.Cycle))
	}
	var names []string
	for _, step := range t.Cycle {
		name := strconv.Itoa(step.Waiter.TID)
		if task := step.Of.TaskOf(step.Waiter); task != nil {
			name = cmp.Or(task.Name, name)
		}
		names = append(names, name)
	}
	if t.Cycle[0].Waiter.TID == 0 {
		return "its tasks " + enumerate(names, "and") + " wait for each other"
	}
	return "its threads " + enumerate(names, "and") + " wait for each other"
}

// cause words the end of the chain, to follow the seed's state.
func (t *explainer) cause() string {
	last, p, holders := t.Last, t.phraseOf(t.Last), t.holdersAtEnd()
	switch {
	case t.selfLocked() != "":
		return t.selfLocked()
	case t.Cycle != nil && !t.ReadsFromRunner && !t.Unconfirmed:
		circle := " in a circle of waits through " + t.inCircle()
		if slices.ContainsFunc(t.Cycle, func(s diagnose.Step) bool { return s.Wakers.Timer }) {
			return circle + ", which a timer may break, so it is not proved to be a deadlock"
		}
		return circle + ", which is not proved to be a deadlock"
	case t.cutAt() != 0:
		return fmt.Sprintf("; the chain was followed as far as PID %d, and its root cause may lie beyond", t.cutAt())
	case len(holders) == 0 && last.Wakers.Changed:
		return ", but the process that it waited for exited or ran exec during the collection"
	case t.Unconfirmed && len(holders) == 0:
		return "; " + p.cause + "; there was no time to see whether that lasts"
	case t.Unconfirmed:
		return "; " + t.holdersDo(holders, p) + "; there was no time to see whether that lasts"
	case len(holders) == 0:
		return t.causeWithoutHolder(p)
	case len(t.Culprits) > 0:
		return "; root cause: " + t.holdersDo(holders, p)
	case t.basisOf(last) == waits.Guessed && len(holders) > 1:
		return "; cannot tell which of " + t.list(holders, last.Wakers.Missing, "and") + " " + p.one
	case t.basisOf(last) == waits.Guessed:
		return "; possible cause: " + t.holdersDo(holders, p)
	}
	return t.lastWaiter(p) + "; " + t.holdersDo(holders, p) + "; no fault was found there"
}

// lastWaiter says where and for what the last waiter of a chain waits, and for how long.
func (t *explainer) lastWaiter(p phrase) string {
	w := t.wait(t.Last)
	if w.Clients {
		return ""
	}
	if t.Chain[0].Clients && w.Of.PID == t.subject.PID {
		return "; " + w.subject("waits", "wait") + w.in() + " for " + p.resource
	}
	who := ": " + w.subject("waits", "wait")
	if w.Of.PID != t.subject.PID {
		who = ": " + t.sessionName(w.Waiter) + " waits"
	}
	return who + w.in() + " for " + p.resource + around(" (for ", w.age, " or more)")
}

// holdersAtEnd returns those whom the last wait is for, if the verdict ends at them.
func (t *explainer) holdersAtEnd() []waits.Actor {
	last := t.Last
	holders := t.Responsible(last.Wait)
	_, ofTasks := last.Resource.(waits.Object)
	switch {
	case last.Wants == waits.Person, last.Wants == waits.Work && !last.IsSource(), last.Doubt == waits.DoubtCandidates,
		ofTasks && t.Fault == waits.NothingLeft && last.Wants == waits.Answer:
		return nil
	}
	// Of several, only some may be the reason.
	named := slices.DeleteFunc(slices.Clone(holders), func(a waits.Actor) bool { return !slices.Contains(t.Ends, a) && !slices.Contains(t.Ends, a.Process()) })
	if len(named) > 0 {
		return named
	}
	return holders
}

// inCircle names the processes in a circle of waits, or the tasks if they are all of the subject.
func (t *explainer) inCircle() string {
	var names []string
	for _, step := range t.Cycle {
		if task := step.Of.TaskOf(step.Waiter); step.Of.PID == t.subject.PID && task != nil && task.Name != "" {
			names = append(names, task.Name+t.wait(step).in())
		}
	}
	if len(names) == len(t.Cycle) && len(names) <= waits.MaxHolders {
		return enumerate(names, "and")
	}
	return cmp.Or(t.list(t.othersInCycle(), 0, "and"), t.actor(waits.ActorOf(t.subject, 0)))
}

func (t *explainer) causeWithoutHolder(p phrase) string {
	last, cause, lead := t.Last, p.cause, "; root cause: "
	switch {
	case t.Outcome == diagnose.Stuck && last.Basis == waits.Guessed:
		lead = "; possible cause: "
	case t.Outcome < diagnose.Stuck || t.Fault == waits.QueueBuilds && len(t.Culprits) == 0:
		lead, cause = ": ", cause+around(" (for ", t.wait(last).age, " or more)")
	}
	switch givers := t.Responsible(last.Wait); {
	case last.Wants == waits.Person && len(givers) > 0:
		cause += "; " + t.list(givers, last.Wakers.Missing, "and") + " has its master side"
	case t.Fault != waits.NothingLeft || last.Wants == waits.Share:
	case last.Wants == waits.Answer && len(givers) > 0 && last.Doubt == "":
		cause += ", and no worker has that work: it was lost, as when a worker dies"
	default:
		cause += ", and nothing is left that could give it"
	}
	if last.Of.PID == t.subject.PID {
		return lead + cause
	}
	name := t.actor(last.Waiter.Process())
	if lead == ": " {
		return "; the chain ends at " + name + ": " + cause
	}
	rest := slices.DeleteFunc(t.others(), func(a waits.Actor) bool { return a.PID == last.Of.PID })
	return lead + name + " cannot go on: " + cause + around("; nor can ", t.list(rest, 0, "or"), "")
}

// holdersDo says what those at the end of the chain do, in the words of its last wait.
func (t *explainer) holdersDo(holders []waits.Actor, p phrase) string {
	switch {
	case len(holders)+t.Last.Wakers.Missing != 1:
		return t.several(holders) + " " + cmp.Or(p.many, p.one) + t.membersDo(holders) + t.oneOfSeveral()
	case t.Last.Clients && holders[0].PID == t.subject.PID:
		return "it " + p.one + around("; it ", t.instead(), "")
	case t.Doing.Wait != nil && t.Doing.Of.PID != holders[0].PID:
		return t.actor(holders[0]) + " " + p.one + around("; "+t.actor(t.Doing.Waiter.Process())+" ", t.instead(), "")
	}
	return t.actor(holders[0]) + " " + p.one + around("; it ", t.instead(), "") + t.client()
}

// client names the client for which a process of a server holds what the verdict is about, and what that waits for.
func (t *explainer) client() string {
	session, isSession := t.Doing.Wait, t.Doing.Wait != nil && t.Doing.Wants == waits.Work && t.Last.Wants == waits.Share
	if !isSession {
		return around(", and its client is ", t.clientOfWorker(), "")
	}
	c, _ := session.Resource.(waits.Connection)
	text := around(", and its client is ", cmp.Or(t.list(t.Responsible(session), 0, "or"), around("at ", c.Socket.Remote, "")), "")
	if i := slices.Index(t.Chain, t.Doing); text != "" && i >= 0 && i+1 < len(t.Chain) && session.Wakers.Has(t.Chain[i+1].Of.PID) {
		end := t.Chain[i+1]
		text += ", which waits" + t.wait(end).in() + " for " + cmp.Or(t.list(t.Responsible(end.Wait), 0, "or"), t.phraseOf(end).resource)
	}
	return text
}

// clientOfWorker names the client of a holder that is at work on a request, as far as that is known.
func (t *explainer) clientOfWorker() string {
	if t.Doing.Wait == nil || t.Last.Wants != waits.Share {
		return ""
	}
	n := t.Doing.Of
	task := n.TaskOf(t.Doing.Waiter)
	if task == nil || !task.HasClient {
		return ""
	}
	s := n.Sockets[n.Descriptors[task.Client].Inode]
	if found := t.Look.Holdings.Of(observe.FileKey{Inode: s.Peer}); s.Peer != 0 && len(found) > 0 {
		return t.actor(waits.Actor{PID: found[0].By.PID, Start: found[0].By.StartTicks})
	}
	return around("at ", s.Remote, "")
}

// cutAt returns the process at which a cap ended the chain, or 0.
func (t *explainer) cutAt() int {
	if last := t.Last; last.Wait != nil && len(last.Wakers.Actors) == 0 && len(last.Wakers.Unread) > 0 {
		return last.Wakers.Unread[0]
	}
	for _, end := range t.Ends {
		if _, tried := t.World.Processes[end.PID]; !tried {
			return end.PID
		}
	}
	return 0
}

// killed says which process of the chain SIGKILL has not ended, as in a pod that stays in Terminating.
func (t *explainer) killed() string {
	for _, step := range t.Chain {
		// A zombie keeps the signal that ended it, and a process in its exit has obeyed it.
		if step.Of.Killed && !step.Of.Zombie && step.ID().Kind != evidence.KindPIDNamespaceExit {
			return "; " + labelOf(step.Of.Process) + " has SIGKILL pending, and cannot end until its wait does"
		}
	}
	return ""
}
