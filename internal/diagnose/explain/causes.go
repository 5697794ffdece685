package explain

import (
	"cmp"
	"fmt"
	"hash/fnv"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/describe"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// The caps on a list of causes. What is left out is counted.
const (
	maxCauses   = 256
	maxWaiters  = 4096
	maxUnjudged = 256
)

// Causes gathers the root causes of any number of analyses, each once. The zero value is ready.
type Causes struct {
	byRoot   map[diagnose.Root]*cause
	byWaiter map[int]*cause
	all      []*cause
	waiting  []waiting
	unjudged []evidence.Unjudged

	whyUnjudged map[int]string
}

type cause struct {
	evidence.Cause
	roots []diagnose.Root
	// waiting counts the threads, tasks and clients of each process that waits.
	waiting map[int]int
	start   start
}

// start is how a chain begins. The later ones tell more.
type start uint8

const (
	fromInput start = iota // or from a wait for a child
	fromRequest
	fromQueue
	fromBlock
)

func startOf(v *diagnose.Verdict) start {
	switch {
	case len(v.Chain) > 0 && v.Chain[0].Clients:
		return fromQueue
	case len(v.Chain) == 0 || v.Chain[0].Wants >= waits.Room || slices.Contains(v.Cycle, v.Chain[0]):
		return fromBlock
	case v.Chain[0].Wants >= waits.Answer:
		return fromRequest
	}
	return fromInput
}

// tellsMore orders the accounts of one cause. The longest chain tells most, of those that begin with a stuck wait.
func (c *cause) tellsMore(other *cause) bool {
	longer := len(c.Chain) - len(other.Chain)
	if c.start == fromInput || other.start == fromInput {
		longer = cmp.Or(int(c.start)-int(other.start), -longer)
	}
	return cmp.Or(longer, int(c.start)-int(other.start), c.waiting[c.Waiters[0].PID]-other.waiting[other.Waiters[0].PID]) >= 0
}

// Add takes in the verdict on a seed, and returns the processes that have a part in its cause, if it has one.
// watched is for how long that is known to have lasted, apart from what the verdict says.
func (cs *Causes) Add(a *diagnose.Analysis, seed observe.Seed, watched time.Duration) (pids []int) {
	if a.World.Process(seed.PID) == nil {
		return nil
	}
	t := newExplainer(a.ForCause(seed), seed)
	kind, summary := t.summary(false)
	switch gap := t.subject.Readings.Gap(); {
	case t.Holds || len(t.Chain) > 0 && t.Chain[0].Role == waits.Optional: // the waiter or the child has a verdict of its own
		return nil
	case t.Outcome >= diagnose.Stuck:
	case t.Outcome == diagnose.Waiting:
		cs.waiting = append(cs.waiting, t.waiting(kind, summary))
		return nil
	case t.Outcome == diagnose.CannotTell:
		cs.Unjudged(partyOf(a.World, seed.PID), summary)
		return nil
	case gap != nil:
		cs.Unjudged(partyOf(a.World, seed.PID), "could not read "+inWords(gap.ID)+": "+gap.Detail)
		return nil
	default:
		return nil
	}
	found := &cause{roots: t.Roots(), start: startOf(t.Verdict), waiting: map[int]int{}, Cause: evidence.Cause{
		Kind: kind, Summary: text.Escape(summary), Cycle: t.Outcome == diagnose.Deadlocked, ForMS: max(t.Age(t.Verdict), watched).Milliseconds(),
	}}
	if c := awaited(t.Verdict); c != nil {
		found.Next = PeerCommand(*c)
	}
	found.addWaiter(partyOf(a.World, seed.PID), 1)
	threads := map[int]int{}
	for _, step := range t.chain() {
		count := max(1, t.wait(step).count())
		if owed, isOwed := step.Resource.(waits.Owed); isOwed {
			count = owed.Count
		} else if len(step.Threads) > 0 {
			threads[step.Of.PID] += count
			count = threads[step.Of.PID]
		}
		if step.Wants > waits.Work && !t.isBehindHolder(step) {
			found.addWaiter(partyOf(a.World, step.Of.PID), count)
		}
		found.Chain = append(found.Chain, (&conclusion{bundle: &evidence.Bundle{}}).waitOf(t, step))
	}
	culprits := t.Culprits
	if t.Cycle != nil && len(culprits) > 0 { // the seed's own process too
		culprits = t.Ends
	}
	for _, culprit := range culprits {
		found.Culprits = add(found.Culprits, partyOf(a.World, culprit.PID))
	}
	for _, party := range slices.Concat(found.Waiters, found.Culprits) {
		pids = add(pids, party.PID)
	}
	cs.file(found)
	return pids
}

// isBehindHolder reports whether a step only says why a holder rests, and so is held up by nobody.
func (t *explainer) isBehindHolder(step diagnose.Step) bool {
	last := slices.Index(t.Chain, t.Last)
	return t.Cycle == nil && t.Fault == waits.HolderRests && last >= 0 && slices.Index(t.Chain, step) > last && step.Wants <= waits.Answer
}

func partyOf(w *observe.World, pid int) evidence.Party {
	party := evidence.Party{PID: pid, Name: text.Escape(nameOf(w, pid))}
	if p := w.Processes[pid]; p != nil {
		party.StartTicks, party.Unit, party.ContainerID = p.StartTicks, text.Escape(p.Cgroups.Unit()), text.Escape(p.Cgroups.ContainerID())
	}
	return party
}

func (c *cause) addWaiter(party evidence.Party, count int) {
	if c.waiting[party.PID] == 0 {
		c.Waiters = append(c.Waiters, party)
	}
	c.waiting[party.PID] = max(c.waiting[party.PID], count)
}

// file adds a cause, and merges it with those that share a root with it.
func (cs *Causes) file(found *cause) {
	if cs.byRoot == nil {
		cs.byRoot, cs.byWaiter = map[diagnose.Root]*cause{}, map[int]*cause{}
	}
	for _, root := range slices.Clone(found.roots) {
		known := cs.byRoot[root]
		if known == nil || !slices.Contains(cs.all, known) {
			continue
		}
		cs.all = slices.DeleteFunc(cs.all, func(c *cause) bool { return c == known })
		if known.tellsMore(found) {
			known, found = found, known
		}
		found.absorb(known)
	}
	cs.all = append(cs.all, found)
	for _, root := range found.roots {
		cs.byRoot[root] = found
	}
	for pid := range found.waiting {
		cs.byWaiter[pid] = found
	}
}

func (c *cause) absorb(other *cause) {
	for _, party := range other.Waiters {
		c.addWaiter(party, other.waiting[party.PID])
	}
	for _, party := range other.Culprits {
		c.Culprits = add(c.Culprits, party)
	}
	for _, root := range other.roots {
		c.roots = add(c.roots, root)
	}
	c.ForMS = max(c.ForMS, other.ForMS)
}

// Join adds a process that was not read to the cause of some that were, and reports whether they all have one
// and the same.
func (cs *Causes) Join(party evidence.Party, like ...int) bool {
	shared := cs.byWaiter[like[0]]
	if shared == nil || slices.ContainsFunc(like, func(pid int) bool { return cs.byWaiter[pid] != shared }) {
		return false
	}
	if party.Inferred = true; cs.byWaiter[party.PID] == nil {
		shared.addWaiter(party, 1)
		cs.byWaiter[party.PID] = shared
	}
	return true
}

// Waits reports whether a process waits for any cause.
func (cs *Causes) Waits(pid int) bool { return cs.byWaiter[pid] != nil }

// Unjudged notes a process of which it cannot be told whether it is stuck. why is raw text.
func (cs *Causes) Unjudged(party evidence.Party, why string) {
	if cs.whyUnjudged == nil {
		cs.whyUnjudged = map[int]string{}
	}
	if cs.whyUnjudged[party.PID] == "" {
		cs.whyUnjudged[party.PID] = text.Escape(why)
		cs.unjudged = append(cs.unjudged, evidence.Unjudged{Party: party, Why: cs.whyUnjudged[party.PID]})
	}
}

// WhyUnjudged returns the reason that Unjudged was given for a process, escaped, or nothing.
func (cs *Causes) WhyUnjudged(pid int) string { return cs.whyUnjudged[pid] }

// Facts ranks the causes.
func (cs *Causes) Facts(processes, suspects int) evidence.CausesFacts {
	facts := evidence.CausesFacts{Processes: processes, Suspects: suspects}
	blamed := map[int]bool{}
	for _, c := range cs.all {
		c.WaiterCount, c.Waiting = len(c.Waiters), 0
		for _, count := range c.waiting {
			c.Waiting += count
		}
		for _, party := range c.Culprits {
			blamed[party.PID] = true
		}
		one := c.Cause
		one.ID, one.Waiters = c.id(), one.Waiters[:min(len(one.Waiters), maxWaiters)]
		facts.Causes = append(facts.Causes, one)
	}
	slices.SortStableFunc(facts.Causes, func(x, y evidence.Cause) int { return cmp.Or(y.Waiting-x.Waiting, cmp.Compare(y.ForMS, x.ForMS)) })
	unjudged := slices.DeleteFunc(slices.Clone(cs.unjudged), func(u evidence.Unjudged) bool { return cs.Waits(u.PID) || blamed[u.PID] })
	facts.Causes, facts.Unjudged = facts.Causes[:min(len(facts.Causes), maxCauses)], unjudged[:min(len(unjudged), maxUnjudged)]
	waiting := rankWaiting(slices.DeleteFunc(slices.Clone(cs.waiting), func(w waiting) bool { return cs.Waits(w.PID) || blamed[w.PID] }))
	facts.Waiting, facts.WaitingCount, facts.UnjudgedCount = waiting[:min(len(waiting), maxUnjudged)], len(waiting), len(unjudged)
	return facts
}

// id goes by the oldest root, which stays as waiters come and go.
func (c *cause) id() string {
	oldest := slices.MinFunc(c.roots, func(x, y diagnose.Root) int {
		return cmp.Or(cmp.Compare(x.Process.Start, y.Process.Start), x.Process.PID-y.Process.PID, cmp.Compare(x.Name, y.Name))
	})
	hash := fnv.New64a()
	// The ID names an episode in the history, so what is hashed must stay as it is.
	_, _ = fmt.Fprintf(hash, "{{%d %d} %s %s}", oldest.Process.PID, oldest.Process.Start, oldest.Kind, oldest.Name) // a hash takes whatever it is given
	return fmt.Sprintf("%016x", hash.Sum64())
}

// ConcludeCauses gives the bundle of a host or a selection its verdict. lead is raw text that says what was
// selected, if not the whole host.
func ConcludeCauses(facts evidence.CausesFacts, lead, again string, b *evidence.Bundle) {
	c := newConclusion(b, again)
	d := &evidence.Diagnosis{Kind: evidence.KindUnclassified}
	summary := "Nothing is stuck among " + plural(facts.Processes, "process")
	switch {
	case len(facts.Causes) > 0:
		first, stuck := facts.Causes[0], 0
		for _, cause := range facts.Causes {
			stuck += cause.WaiterCount
		}
		d.Kind, d.Cycle, summary = first.Kind, first.Cycle, fmt.Sprintf("%s, with %s waiting", plural(len(facts.Causes), "root cause"), plural(stuck, "process"))
		for _, party := range first.Culprits {
			d.Culprits = append(d.Culprits, evidence.Holder{PID: party.PID, StartTicks: party.StartTicks, Name: party.Name})
		}
		if first.Kind == evidence.KindRunning { // a host on which something spins is not called healthy
			d.Kind = evidence.KindUnclassified
		}
	case facts.UnjudgedCount+facts.WaitingCount > 0 || c.partial:
		summary = "Nothing was found stuck among " + plural(facts.Processes, "process")
	default:
		d.Kind = evidence.KindIdle
	}
	summary = text.Escape(around("", lead, ". ")) + summary
	if unanswered := len(describe.Unanswered(facts.Waiting)); unanswered > 0 {
		summary += "; " + plural(unanswered, "wait") + " for an answer, with no fault seen"
	}
	if facts.UnjudgedCount > 0 {
		const named = 3
		var names []string
		for _, u := range facts.Unjudged[:min(len(facts.Unjudged), named)] {
			names = append(names, label(u.Name, u.PID))
		}
		if facts.UnjudgedCount > named {
			names = append(names, fmt.Sprint(facts.UnjudgedCount-named, " more"))
		}
		summary += "; cannot tell for " + enumerate(names, "and")
	}
	d.Summary, b.Diagnosis = c.opening()+summary, d
	c.askAboutGaps(nil)
}
