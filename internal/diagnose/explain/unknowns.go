package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/origin"
	"github.com/procwitness/procwitness/internal/text"
)

// ask adds an unknown, from raw text, unless there is one with its ID.
func (c *conclusion) ask(id, question, probe, discriminator string) {
	b := c.bundle
	if slices.ContainsFunc(b.Unknowns, func(u evidence.Unknown) bool { return u.ID == id }) {
		return
	}
	b.Unknowns = append(b.Unknowns, evidence.Unknown{
		ID: id, Question: text.Escape(question), Probe: text.Escape(probe), Discriminator: text.Escape(discriminator),
		BlockedTransitions: []string{"SOURCE_FIXED", "REALIZED", "VERIFIED", "CLOSED"},
		Owner:              origin.Operator(b.Subject.Host),
		Deadline:           b.FinishedAt.Add(unknownsDue),
		AbortConditions:    []string{"The probe does not return within a minute.", "The subject's identity has changed."},
	})
}

// askAboutGaps adds one unknown for each cause of a partial bundle. subject is nil for a host bundle.
func (c *conclusion) askAboutGaps(subject *observe.Process) {
	for _, s := range c.gaps {
		leaked := s.Status == evidence.StatusUnreapedHelper || s.Reason == observe.ReasonQuarantined || s.Reason == "leak_budget_exhausted"
		switch {
		case s.Reason == observe.ReasonBlockedBehind: // the read that it waited behind asks the question
		case leaked:
			c.askAboutLeaks(subject, s)
		case s.Status == evidence.StatusPermissionDenied && c.bundle.Collector.UID != 0:
			c.ask("gap.permission", "What do the surfaces show that this user may not read?", "sudo "+c.again, "As root they are ok.")
		case s.Status == evidence.StatusTimeout:
			c.ask("gap.timeout", "Is the read of "+s.ID+" slow, or blocked for good?", c.again+" --surface-timeout 10s --timeout 40s",
				"If it is ok the host was slow. If it times out again, a lock that it needs is held.")
		default:
			c.ask("gap."+string(s.Status), "Why did the read of "+s.ID+" end as "+string(s.Status)+"?", "procwitness doctor",
				"It names what this host lacks, or shows that the failure was passing.")
		}
	}
	if c.partial && len(c.bundle.Unknowns) == 0 {
		c.ask("gap.universe", "What is in the part that was not read?", c.again+" --timeout 40s", "A complete bundle.")
	}
}

func (c *conclusion) askAboutLeaks(subject *observe.Process, s evidence.Surface) {
	for _, leak := range c.bundle.LeakedHelpers {
		if subject == nil || len(leak.Devices) == 0 {
			continue
		}
		if mount, ok := subject.MountByDevice(leak.Devices[0]); ok {
			probe, sign := "procwitness scan", "Other threads are blocked on the same filesystem."
			if mount.IsFUSE() {
				probe, sign = "find /proc/[0-9]*/fd -lname /dev/fuse", "It lists the FUSE servers; the one for this mount is stuck, stopped or not reading."
			}
			c.ask("gap.mount."+mount.Device, fmt.Sprintf("Why does the %s mount %s (%s), which holds code of the process, not answer?", mount.Type, mount.Point, mount.Source), probe, sign)
			return
		}
	}
	c.ask("gap.leak", "What holds the helpers that keep "+s.ID+" from being read?", "procwitness leaks", "It names each leaked helper and its read. Once they are gone the read is tried again.")
}

func (c *conclusion) askAboutVerdict(t *explainer) {
	last := t.Last
	if last.Wait == nil || t.Outcome < diagnose.CannotTell {
		return
	}
	collect := func(pid int) string { return fmt.Sprint("procwitness collect ", pid) }
	p, isRoot, holders, guessed := t.phraseOf(last), c.bundle.Collector.UID == 0, t.Responsible(last.Wait), t.basisOf(last) == waits.Guessed
	switch peer := awaited(t.Verdict); {
	case last.ID().Kind == evidence.KindUnclassified:
		c.askWhatItWaitsFor(t, p)
	case t.Outcome != diagnose.Deadlocked && t.Cycle != nil && !t.ReadsFromRunner:
		c.ask("cycle", "Does the circle of waits last?", c.again, "In a deadlock the same threads have the same switch counts.")
	case t.cutAt() != 0:
		c.ask("beyond_cap", fmt.Sprintf("What does PID %d wait for?", t.cutAt()), collect(t.cutAt()), "Its verdict continues the chain, which was cut at the cap on related processes.")
	case len(holders) == 0 && last.Wakers.Changed:
		c.ask("holder", "Does the wait last, now that the process behind it has changed?", c.again, "It names the new holder, or shows the subject running.")
	case t.Unconfirmed:
		c.ask("lasts", "Does the wait last?", c.again+" --timeout 10s", "It has the time to look again, and names the culprit if there is one.")
	case last.Fault != waits.NoFault, last.Wants == waits.Person:
	case peer != nil:
		c.ask("other_end", "Which process is at the other end of "+p.resource+"?", PeerCommand(*peer),
			"On the host of "+peer.Remote+", its verdict continues the chain.")
	case len(holders) == 0 && last.Wakers.Searched:
		probe := "procwitness doctor"
		if !isRoot {
			probe = "sudo " + c.again
		}
		c.ask("holder", "Which process is behind "+p.resource+"?", probe, "The search sees every process only as root, in the host's own PID namespace.")
	case guessed && len(holders) == 1 && !isRoot:
		c.ask("holder", "Is "+t.actor(holders[0])+" really behind "+p.resource+"?", "sudo "+c.again, "As root the descriptors of every process can be read.")
	case guessed && len(holders) > 0:
		c.ask("holder", "Which process is behind "+p.resource+": "+t.list(holders, last.Wakers.Missing, "or")+", or another?", collect(holders[0].PID),
			"Its command line, unit or stacks tie it to that resource, or rule it out.")
	case t.Outcome == diagnose.Waiting && p.probe != "":
		c.askWhatItWaitsFor(t, p)
	}
	for _, followed := range t.Followed {
		step := diagnose.Step{Wait: followed, Waiter: followed.Waiters[0]}
		if w := step.Wakers; len(w.Actors) > 0 && len(w.Unread) > 0 && step.Role != waits.Optional {
			question := fmt.Sprintf("Is one of the %s that were not followed for %s stuck?", plural(w.Missing, "other process"), t.phraseOf(step).resource)
			c.ask("beyond_width", question, collect(w.Unread[0]), "It is the first of them. If it is blocked, its verdict is another root cause.")
		}
	}
}

// askWhatItWaitsFor gives the one probe that would tell rest from a hang.
func (c *conclusion) askWhatItWaitsFor(t *explainer, p phrase) {
	w := t.wait(t.Last)
	question, thread := "Is "+labelOf(w.Of.Process)+" waiting for work, or stuck?", w.thread()
	if thread != nil {
		question = fmt.Sprintf("What does thread %d wait for?", thread.TID)
	}
	calls := w.Of.Readings.Outcome(observe.Calls)
	switch unwatched := calls.Status != "" && !calls.IsOK(); {
	case c.bundle.Collector.UID != 0 && (unwatched || thread != nil && thread.KernelStack == nil):
		p.probe, p.shows = "sudo "+c.again, "As root its system calls and its kernel stack can be read."
	case w.Wants == waits.Time && unwatched:
		p.probe = fmt.Sprintf("timeout 60 strace -f -p %d", w.Of.PID)
	case w.Wants == waits.Time:
		p.probe = c.again + " --timeout 30s"
	}
	c.ask("wait", question, cmp.Or(p.probe, c.again), cmp.Or(p.shows, "It shows whether the wait lasts."))
}
