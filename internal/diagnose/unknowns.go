package diagnose

import (
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// ask adds an unknown, from raw text, unless there is one with its ID.
func (c *conclusion) ask(id, question, probe, discriminator string) {
	b := c.bundle
	if slices.ContainsFunc(b.Unknowns, func(u evidence.Unknown) bool { return u.ID == id }) {
		return
	}
	b.Unknowns = append(b.Unknowns, evidence.Unknown{
		ID: id, Question: evidence.EscapeText(question), Probe: evidence.EscapeText(probe), Discriminator: evidence.EscapeText(discriminator),
		BlockedTransitions: []string{"SOURCE_FIXED", "REALIZED", "VERIFIED", "CLOSED"},
		Owner:              "the operator of " + b.Subject.Host,
		Deadline:           b.FinishedAt.Add(unknownsDue),
		AbortConditions:    []string{"The probe does not return within a minute.", "The subject's identity has changed."},
	})
}

// askAboutGaps adds one unknown for each cause of a partial bundle. w is nil for a host bundle.
func (c *conclusion) askAboutGaps(w *observe.World) {
	for _, s := range c.gaps {
		leaked := s.Status == evidence.StatusUnreapedHelper || s.Reason == observe.ReasonQuarantined || s.Reason == "leak_budget_exhausted"
		switch {
		case s.Reason == observe.ReasonBlockedBehind: // the read that it waited behind asks the question
		case leaked:
			c.askAboutLeaks(w, s)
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

func (c *conclusion) askAboutLeaks(w *observe.World, s evidence.Surface) {
	for _, leak := range c.bundle.LeakedHelpers {
		if w == nil || len(leak.Devices) == 0 {
			continue
		}
		if mount, ok := w.Processes[c.bundle.Subject.PID].MountByDevice(leak.Devices[0]); ok {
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

func (c *conclusion) askAboutVerdict(a *analysis, v verdict, deadlock bool) {
	if v.last == nil {
		return
	}
	last := v.last
	collect := func(pid int) string { return fmt.Sprint("procwitness collect ", pid) }
	switch {
	case !deadlock && (v.cycle != nil || v.circular):
		c.ask("cycle", "Does the circle of waits last?", c.again, "In a deadlock the same threads have the same switch counts.")
	case a.cutAt(v) != 0:
		c.ask("beyond_cap", fmt.Sprintf("What does PID %d wait for?", a.cutAt(v)), collect(a.cutAt(v)), "Its verdict continues the chain, which was cut at the cap on related processes.")
	case len(last.holders) == 0 && last.lost:
		c.ask("holder", "Does the wait last, now that the process behind it has changed?", c.again, "It names the new holder, or shows the subject running.")
	case last.kind == evidence.KindUnclassified && last.threads[0].KernelStack == nil && c.bundle.Collector.UID != 0:
		c.ask("wait", fmt.Sprintf("What does thread %d wait for?", last.threads[0].TID), "sudo "+c.again, "As root its system call and its kernel stack can be read.")
	case last.kind == evidence.KindUnclassified:
		c.ask("wait", fmt.Sprintf("What does thread %d wait for?", last.threads[0].TID), "procwitness scan --state all",
			"Threads with the same kernel stack share the cause, and one further along the same code may be the holder.")
	case len(last.holders) == 0 && last.seeksHolder:
		probe := "procwitness doctor"
		if c.bundle.Collector.UID != 0 {
			probe = "sudo " + c.again
		}
		c.ask("holder", "Which process is behind "+last.resource+"?", probe, "The search sees every process only as root, in the host's own PID namespace.")
	case last.confidence == guessed && len(last.holders) == 1 && c.bundle.Collector.UID != 0:
		c.ask("holder", "Is "+last.holders[0].String()+" really behind "+last.resource+"?", "sudo "+c.again, "As root the descriptors of every process can be read.")
	case last.confidence == guessed && len(last.holders) > 0:
		c.ask("holder", "Which process is behind "+last.resource+": "+list(last.holders, last.more, "or")+", or another?", collect(last.holders[0].pid),
			"Its command line, unit or stacks tie it to that resource, or rule it out.")
	}
	for _, w := range v.chain {
		if len(w.holders) > 0 && len(w.unread) > 0 {
			c.ask("beyond_width", fmt.Sprintf("Is one of the %s that were not followed for %s stuck?", plural(w.more, "other process"), w.resource), collect(w.unread[0]),
				"It is the first of them. If it is blocked, its verdict is another root cause.")
		}
	}
}
