package evidence

import (
	"slices"

	"github.com/procwitness/procwitness/internal/origin"
)

const (
	causesSurface    = "host.causes"
	selectionSurface = "host.selection"
	memberRelation   = "member"
	// maxSeen bounds the causes that a chain of follow-ups keeps looking for, and the waiters of each.
	maxSeen = 256
)

// SeenCauses returns the root causes that a later bundle must find gone: those of b, and those that b was itself
// looking for.
func (b *Bundle) SeenCauses() []SeenCause {
	control, _ := FactsOf[ControlFacts](b, origin.Control)
	var all []SeenCause
	for _, cause := range b.causes() {
		// After a hang, a wait for input with nobody at fault is the state that the process has gone back to.
		if !cause.isIdleWait() || len(control.Seen) == 0 {
			all = append(all, b.seen(cause))
		}
	}
	for _, earlier := range control.Seen {
		known := slices.ContainsFunc(all, func(s SeenCause) bool { return s.Cause.ID == earlier.Cause.ID })
		if !known && len(all) < maxSeen {
			all = append(all, earlier)
		}
	}
	return all
}

func (b *Bundle) seen(cause Cause) SeenCause {
	s := SeenCause{Cause: cause, Bundle: valueOf(b.Seal).Digest, At: b.FinishedAt}
	for _, p := range slices.Concat(cause.Waiters, cause.Culprits, b.members()) {
		s.NewestTicks = max(s.NewestTicks, p.StartTicks)
	}
	s.Cause.Waiters = cause.Waiters[:min(len(cause.Waiters), maxSeen)]
	if len(cause.Chain) > 0 {
		s.Switches = valueOf(b.thread(cause.Chain[0].Waiter)).Switches
	}
	return s
}

// causes returns the root causes of a triage or a selection, or the one that the verdict on another subject names.
func (b *Bundle) causes() []Cause {
	d := b.Diagnosis
	if b.Subject.Kind == SubjectHost {
		return b.rankedCauses()
	}
	if d == nil || !d.Kind.isWait() && !b.spins() {
		return nil
	}
	cause := Cause{Kind: d.Kind, Summary: d.Summary, Cycle: d.Cycle, Chain: b.Chain()}
	if b.Subject.PID != 0 {
		cause.Waiters, cause.WaiterCount = []Party{partyOf(&b.Subject)}, 1
	}
	key := string(d.Kind)
	for _, w := range cause.Chain {
		key += " " + w.Resource
	}
	for _, h := range d.Culprits {
		cause.Culprits = append(cause.Culprits, Party{PID: h.PID, StartTicks: h.StartTicks, Name: h.Name})
		key += " " + itoa(h.PID)
	}
	cause.ID = hexSHA256([]byte(key))[:16]
	return []Cause{cause}
}

// Chain returns the waits behind the verdict, from the waiter to the culprit. For a triage or a selection they are
// those of the first root cause.
func (b *Bundle) Chain() (chain []Wait) {
	if ranked := b.rankedCauses(); len(ranked) > 0 {
		return ranked[0].Chain
	}
	for _, i := range valueOf(b.Diagnosis).Chain {
		if i >= 0 && i < len(b.Waits) {
			chain = append(chain, b.Waits[i])
		}
	}
	return chain
}

func (b *Bundle) rankedCauses() []Cause {
	facts, _ := FactsOf[CausesFacts](b, causesSurface)
	return facts.Causes[:min(len(facts.Causes), maxSeen)]
}

// spins reports whether the samples of a thread keep coming back to one state, with no sleep and no I/O.
func (b *Bundle) spins() bool {
	const enoughSamples = 4
	facts, _ := FactsOf[SamplesFacts](b, "thread.samples")
	return slices.ContainsFunc(facts.Threads, func(t ThreadSamples) bool {
		return t.Samples >= enoughSamples && t.SameRegisters && (t.OneLoop || len(t.Top) <= 2) && t.IOBytes+t.Sleeps == 0
	})
}

// members returns the processes of a selection that its host bundle links to.
func (b *Bundle) members() (members []Party) {
	for i := range b.Links {
		if link := &b.Links[i]; link.Relation == memberRelation {
			members = append(members, partyOf(&link.Subject))
		}
	}
	return members
}

func partyOf(s *Subject) Party { return Party{PID: s.PID, StartTicks: valueOf(s.StartTicks)} }

func (p Party) same(other Party) bool { return p.PID == other.PID && p.StartTicks == other.StartTicks }

func (b *Bundle) thread(w Waiter) *Thread {
	if i := slices.IndexFunc(b.Threads, func(t Thread) bool { return t.PID == w.PID && t.TID == w.TID }); i >= 0 {
		return &b.Threads[i]
	}
	return nil
}

func (k WaitKind) isWait() bool {
	return k != "" && k != KindIdle && k != KindRunning && k != KindUnclassified
}

// awaitsInput is true of the waits that a healthy program spends its life in.
func (k WaitKind) awaitsInput() bool {
	return slices.Contains([]WaitKind{KindChild, KindPipe, KindTerminal, KindEventFD, KindIPC, KindIOUring}, k)
}

// alwaysVisible is true of the waits that a thread's state, call and kernel stack always give away. A thread that was
// read, and is not said to be in one, is not in one.
func (k WaitKind) alwaysVisible() bool {
	return slices.Contains([]WaitKind{
		KindFileLock, KindVfork, KindTraced, KindStopped, KindFrozenCgroup, KindFrozenFilesystem, KindFUSE, KindCoredump,
		KindPIDNamespaceExit, KindZombie,
	}, k)
}

// isIdleWait reports whether a cause is only a wait for input or for a child, with nobody at fault.
func (c *Cause) isIdleWait() bool {
	return c.Kind.awaitsInput() && !c.Cycle && len(c.Culprits) == 0 &&
		!slices.ContainsFunc(c.Chain, func(w Wait) bool { return w.Kind.isWait() && !w.Kind.awaitsInput() })
}

// stuck returns the waiters that are in the hang itself. The others wait for those, as a shell or a supervisor does,
// and go on waiting once the hang is over.
func (c *Cause) stuck() []Party {
	stuck := slices.DeleteFunc(slices.Clone(c.Waiters), func(p Party) bool {
		return !slices.ContainsFunc(c.Chain, func(w Wait) bool {
			return w.Waiter.PID == p.PID && (w.Kind == c.Kind || !w.Kind.awaitsInput())
		})
	})
	return pick(len(stuck) > 0, stuck, c.Waiters)
}

// firstKind is the kind of the first wait of a cause that is not one for a child.
func (c *Cause) firstKind() WaitKind {
	for _, w := range c.Chain {
		if w.Kind != KindChild {
			return w.Kind
		}
	}
	return c.Kind
}

// namesAHolder reports whether a cause can outlive its waiters in a process that is known.
func (c *Cause) namesAHolder() bool {
	return len(c.Culprits) > 0 || slices.ContainsFunc(c.Chain, func(w Wait) bool { return len(w.Holders) > 0 && !w.Kind.awaitsInput() })
}
