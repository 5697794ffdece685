// Package explain words a verdict: its summary, its chain, its claims and what is still unknown. All the English
// of the diagnosis is here.
package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// maxWaits caps the waits in a bundle. Those behind the verdict are always there.
const maxWaits = 256

// conclusion writes the findings into a bundle that has its surfaces and its universe.
type conclusion struct {
	bundle  *evidence.Bundle
	gaps    []evidence.Surface // those that make it partial
	partial bool
	usable  map[string]bool // the surfaces that a claim may rest on
	again   string          // the command that collects the subject anew
}

// unknownsDue is how long an open question about a hang stays worth asking.
const unknownsDue = 15 * time.Minute

func newConclusion(b *evidence.Bundle, again string) *conclusion {
	c := &conclusion{bundle: b, again: again, usable: map[string]bool{}}
	c.partial = evidence.BuiltinContract().Completeness(b) == evidence.Partial
	for _, s := range b.Surfaces {
		c.usable[s.ID] = s.Status == evidence.StatusOK || s.Status == evidence.StatusTruncated
		covers := slices.Contains(b.Universe.CoverageSurfaces, s.ID)
		switch s.Status {
		case evidence.StatusOK:
		case evidence.StatusTimeout, evidence.StatusUnreapedHelper, evidence.StatusPermissionDenied, evidence.StatusSelfError:
			c.gaps = append(c.gaps, s)
		default:
			if covers {
				c.gaps = append(c.gaps, s)
			}
		}
	}
	b.Transition = evidence.Transition{Name: "DISCRIMINATE", SuccessReceipt: "follow_up_bundle"}
	return c
}

// Conclude fills in the waits, diagnosis, claims, unknowns and transition of the bundle of a seed.
func Conclude(a *diagnose.Analysis, seed observe.Seed, b *evidence.Bundle) {
	subject := a.World.Processes[seed.PID]
	c := newConclusion(b, fmt.Sprintf("procwitness collect %d --expect-start-ticks %d", subject.PID, subject.StartTicks))
	if seed.TID != 0 {
		c.again += fmt.Sprint(" --tid ", seed.TID)
	}
	if subject.Raced {
		c.raced(a.World, subject)
		return
	}
	t := newExplainer(a, seed)
	d := &evidence.Diagnosis{Cycle: t.Outcome == diagnose.Deadlocked, Culprits: t.holders(t.Culprits)}
	chain := t.chain()
	for i, w := range t.waits(chain) {
		if b.Waits = append(b.Waits, c.waitOf(t, w)); i < len(chain) {
			d.Chain = append(d.Chain, i)
		}
	}
	var summary string
	d.Kind, summary = t.summary(c.partial)
	if kind, seen := t.summary(false); kind != d.Kind && c.lacksOnlyRoot() && t.Fault != waits.Spins {
		summary = "As far as it shows without root, " + seen
	}
	summary += t.leaked()
	d.Summary = c.opening() + text.Escape(summary)
	for _, step := range t.steps() {
		d.NextSteps = append(d.NextSteps, text.Escape(step))
	}
	b.Diagnosis = d

	c.claimIdentity(subject)
	for i, w := range chain {
		c.claimWait(t, w, b.Waits[i])
	}
	c.claimVerdict(t, summary)
	c.claimKernelLog(a.World.KernelLog)
	c.askAboutGaps(subject)
	c.askAboutVerdict(t)
}

// chain returns the waits behind a verdict, as a bundle has them: none if it is healthy, and one for each kernel lock,
// which counts all who are queued.
func (t *explainer) chain() (kept []diagnose.Step) {
	for _, step := range t.Chain {
		needed := step == t.Last || slices.Contains(t.Cycle, step) || !slices.ContainsFunc(kept, inQueueOf(step))
		if needed && t.Outcome >= diagnose.CannotTell {
			kept = append(kept, step)
		}
	}
	return kept
}

func inQueueOf(step diagnose.Step) func(diagnose.Step) bool {
	lock, isLock := step.Resource.(waits.KernelLock)
	return func(other diagnose.Step) bool {
		return isLock && lock.Taker == nil && other.ID() == step.ID() && slices.Equal(other.Stamp.Owners, step.Stamp.Owners)
	}
}

// waits returns the chain, and then the other waits that are worth keeping: any of the seed's that may not be rest, and
// those of the other processes that lack something.
func (t *explainer) waits(chain []diagnose.Step) []diagnose.Step {
	all := slices.Clone(chain)
	for _, n := range t.Reach {
		for _, w := range n.Waits {
			step := diagnose.Step{Wait: w, Waiter: w.Waiters[0]}
			worth := w.Role < waits.Optional && (w.Wants > waits.Answer || n == t.Node && w.Wants >= waits.WakeUp) && !n.Zombie
			if worth && len(all) < maxWaits && !t.Progress(w).Moved && !slices.ContainsFunc(all, inQueueOf(step)) &&
				!slices.ContainsFunc(chain, func(s diagnose.Step) bool { return s.Wait == w }) {
				all = append(all, step)
			}
		}
	}
	return all
}

func (c *conclusion) raced(w *observe.World, subject *observe.Process) {
	why := subject.Readings.Outcome(observe.Recheck).Detail
	c.bundle.Diagnosis = &evidence.Diagnosis{
		Kind:    evidence.KindUnclassified,
		Summary: text.Escape(fmt.Sprintf("Identity changed, so nothing that was read of %s can be relied on: %s", labelOf(subject), why)),
	}
	c.claimKernelLog(w.KernelLog)
	c.ask("identity", fmt.Sprintf("Which process, if any, has PID %d now?", subject.PID), fmt.Sprint("procwitness collect ", subject.PID),
		"Exit 1 means that it is gone. A bundle gives the new subject, which must not be compared with this one.")
}

// lacksOnlyRoot reports whether all that keeps a bundle from being complete is what only root can read.
func (c *conclusion) lacksOnlyRoot() bool {
	b := *c.bundle
	b.Surfaces = slices.Clone(b.Surfaces)
	for i, s := range b.Surfaces {
		if observe.NeedsRoot(s) {
			b.Surfaces[i].Status = evidence.StatusOK
		}
	}
	return evidence.BuiltinContract().Completeness(&b) == evidence.Complete
}

// opening is what the verdict of a partial bundle starts with.
func (c *conclusion) opening() string {
	const named = 3
	if !c.partial || c.lacksOnlyRoot() {
		return ""
	}
	// What a complete bundle must cover is named first.
	gaps, covers := slices.DeleteFunc(slices.Clone(c.gaps), observe.NeedsRoot), c.bundle.Universe.CoverageSurfaces
	slices.SortStableFunc(gaps, func(x, y evidence.Surface) int { return slices.Index(covers, y.ID) - slices.Index(covers, x.ID) })
	var ids []string
	for _, s := range gaps {
		ids = add(ids, inWords(s.ID))
	}
	switch {
	case len(ids) == 0:
		return "Partial: not everything that was selected could be read. "
	case len(ids) > named:
		ids = append(ids[:named], fmt.Sprint(len(ids)-named, " more"))
	}
	return "Partial: could not read " + enumerate(ids, "and") + ". "
}

// inWords names a surface for a sentence.
func inWords(id string) string {
	if strings.Contains(id, "@") {
		return "parts of other processes"
	}
	switch id {
	case observe.ThreadState:
		return "thread states"
	case observe.Wchan:
		return "wait channels"
	case observe.Syscall:
		return "system calls"
	case observe.KernelStack:
		return "kernel stacks"
	case observe.KernelWaits:
		return "kernel locks"
	case observe.UserStack:
		return "user stacks"
	case observe.Cmdline:
		return "the command line"
	case observe.Maps:
		return "the memory map"
	case observe.AddressSpace, observe.WaitMemory:
		return "memory"
	case observe.FDs:
		return "open files"
	case observe.Exe:
		return "the executable"
	case observe.KernelLog:
		return "the kernel log"
	case observe.Headroom:
		return "all that it should, for lack of room in its cgroup"
	}
	return id
}

// cite returns those of the surfaces of a process that a claim may rest on.
func (c *conclusion) cite(pid int, ids ...string) (cited []string) {
	for _, id := range ids {
		if pid != c.bundle.Subject.PID && !strings.HasPrefix(id, "host.") {
			id = observe.RelatedID(id, pid)
		}
		if c.usable[id] {
			cited = add(cited, id)
		}
	}
	return cited
}

func (c *conclusion) waitOf(t *explainer, step diagnose.Step) evidence.Wait {
	w, p := t.wait(step), t.phraseOf(step)
	rests := slices.Concat([]string{observe.Status, observe.ThreadState, observe.Syscall}, w.Surfaces, []string{observe.SecondLook})
	out := evidence.Wait{
		Waiter: evidence.Waiter{PID: w.Of.PID}, Kind: w.ID().Kind,
		Action: text.Escape(p.action), Resource: text.Escape(p.resource), Inferred: t.basisOf(step) != waits.Stated,
		Evidence: c.cite(w.Of.PID, rests...),
	}
	if thread := w.thread(); thread != nil {
		out.Waiter.TID = thread.TID
	}
	if out.Holders = t.holders(t.Responsible(w.Wait)); len(out.Holders) > 0 {
		out.Relation = p.relation
	}
	if w.count() > 1 {
		out.Threads = w.count()
	}
	return out
}

func (t *explainer) holders(actors []waits.Actor) (out []evidence.Holder) {
	for _, a := range actors {
		name := text.Escape(nameOf(t.World, a.PID))
		out = append(out, evidence.Holder{PID: a.PID, StartTicks: a.Start, TID: a.TID, Name: name})
	}
	return out
}
