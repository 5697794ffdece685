package diagnose

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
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

// Conclude fills in the waits, diagnosis, claims, unknowns and transition of the bundle of a process
// or a thread.
func Conclude(analysis Analysis, seed observe.Seed, b *evidence.Bundle) {
	w := analysis.world
	subject := w.Processes[seed.PID]
	c := newConclusion(b, fmt.Sprintf("procwitness collect %d --expect-start-ticks %d", subject.PID, subject.StartTicks))
	if seed.TID != 0 {
		c.again += fmt.Sprint(" --tid ", seed.TID)
	}
	if subject.Raced {
		c.raced(w, subject)
		return
	}
	a := analyse(w, seed)
	v := a.verdict()
	deadlock := v.cycle != nil && a.confirmed(v.cycle)

	waits := slices.Clone(v.chain)
	for _, p := range a.order {
		for _, other := range a.nodes[p.PID].waits {
			if len(waits) < maxWaits && !slices.Contains(v.chain, other) && (p == subject || other.rank >= rankBlocked) {
				waits = append(waits, other)
			}
		}
	}
	d := &evidence.Diagnosis{Cycle: deadlock, Culprits: holdersOf(v.culprits)}
	for i, one := range waits {
		if b.Waits = append(b.Waits, c.waitOf(seed, one)); i < len(v.chain) {
			d.Chain = append(d.Chain, i)
		}
	}
	var summary string
	d.Kind, summary = a.summary(v, deadlock, c.partial)
	d.Summary = c.opening() + evidence.EscapeText(summary)
	for _, step := range a.steps(v, deadlock) {
		d.NextSteps = append(d.NextSteps, evidence.EscapeText(step))
	}
	b.Diagnosis = d

	c.claimIdentity(subject)
	for i, one := range v.chain {
		c.claimWait(one, b.Waits[i])
	}
	c.claimVerdict(v, summary)
	c.claimKernelLog(w.KernelLog)
	c.askAboutGaps(w)
	c.askAboutVerdict(a, v, deadlock)
}

func (c *conclusion) raced(w *observe.World, subject *observe.Process) {
	why := subject.Readings.Outcome(observe.Recheck).Detail
	c.bundle.Diagnosis = &evidence.Diagnosis{
		Kind:    evidence.KindUnclassified,
		Summary: evidence.EscapeText(fmt.Sprintf("Identity changed, so nothing that was read of %s can be relied on: %s", label(subject.Name, subject.PID), why)),
	}
	c.claimKernelLog(w.KernelLog)
	c.ask("identity", fmt.Sprintf("Which process, if any, has PID %d now?", subject.PID), fmt.Sprint("procwitness collect ", subject.PID),
		"Exit 1 means that it is gone. A bundle gives the new subject, which must not be compared with this one.")
}

// opening is what the verdict of a partial bundle starts with.
func (c *conclusion) opening() string {
	const named = 3
	if !c.partial {
		return ""
	}
	// What a complete bundle must cover is named first.
	gaps, covers := slices.Clone(c.gaps), c.bundle.Universe.CoverageSurfaces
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

func (c *conclusion) waitOf(seed observe.Seed, w *wait) evidence.Wait {
	out := evidence.Wait{
		Waiter: evidence.Waiter{PID: w.process.PID, TID: w.threads[0].TID}, Kind: w.kind,
		Action: evidence.EscapeText(w.action), Resource: evidence.EscapeText(w.resource), Holders: holdersOf(w.holders), Inferred: w.falsifier != "",
		Evidence: c.cite(w.process.PID, slices.Concat([]string{observe.Status, observe.ThreadState, observe.Syscall}, w.evidence, []string{observe.SecondLook})...),
	}
	if w.process.PID == seed.PID && slices.ContainsFunc(w.threads, func(t *observe.Thread) bool { return t.TID == seed.TID }) {
		out.Waiter.TID = seed.TID
	}
	if len(w.holders) > 0 {
		out.Relation = w.relation
	}
	if len(w.threads) > 1 {
		out.Threads = len(w.threads)
	}
	return out
}

func holdersOf(holders []holder) (out []evidence.Holder) {
	for _, h := range holders {
		out = append(out, evidence.Holder{PID: h.pid, StartTicks: h.startTicks, TID: h.tid, Name: evidence.EscapeText(h.name)})
	}
	return out
}
