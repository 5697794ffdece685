package explain

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// maxJudged caps the waits whose judging a bundle records.
const maxJudged = 32

// Trace says which rule gave each wait behind a seed's verdict, and what was compared to see whether it moved.
func Trace(a *diagnose.Analysis, seed observe.Seed) evidence.VerdictFacts {
	t := newExplainer(a, seed)
	facts := evidence.VerdictFacts{Outcome: t.Outcome.String(), Looks: 1 + len(a.World.Earlier)}
	if t.Outcome >= diagnose.Stuck {
		facts.Fault = t.Fault.String()
	}
	steps, listed := slices.Clone(t.Chain), map[*waits.Wait]bool{nil: true}
	steps = append(steps, t.Doing)
	for _, n := range t.Reach {
		for _, w := range n.Waits {
			if w.Role != waits.Housekeeping {
				steps = append(steps, diagnose.Step{Wait: w, Waiter: w.Waiters[0]})
			}
		}
	}
	for _, step := range steps {
		if listed[step.Wait] {
			continue
		}
		if listed[step.Wait], facts.WaitCount = true, facts.WaitCount+1; len(facts.Waits) == maxJudged {
			continue
		}
		r := a.Progress(step.Wait)
		facts.Waits = append(facts.Waits, evidence.JudgedWait{
			Waiter: evidence.Waiter{PID: step.Of.PID, TID: step.Waiter.TID}, Rule: step.Rule, Wants: step.Wants.String(),
			Resource: text.Escape(t.phraseOf(step).resource), Wakers: text.Escape(t.wakers(step.Wakers)),
			Moved: r.Moved, StillMS: r.For.Milliseconds(), Compared: r.Why,
		})
	}
	return facts
}

func (t *explainer) wakers(w waits.Wakers) string {
	const named = 3
	var all []string
	if listed := w.Actors[:min(len(w.Actors), named)]; len(listed)+w.Missing > 0 {
		all = append(all, t.list(listed, len(w.Actors)-len(listed)+w.Missing, map[bool]string{true: "and", false: "or"}[w.All]))
	}
	for _, other := range []struct {
		can  bool
		name string
	}{{w.Siblings, "another thread"}, {w.Outside, "the outside"}, {w.Signal, "a signal"}, {w.Timer, "a timer"}, {w.Unknown, "something unseen"}} {
		if other.can {
			all = append(all, other.name)
		}
	}
	return cmp.Or(enumerate(all, "or"), "nothing")
}
