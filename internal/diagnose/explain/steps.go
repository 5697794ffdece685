package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// steps suggests what to do next.
func (t *explainer) steps() (steps []string) {
	const maxNamed = 3
	if discardsTerm(t.subject) {
		steps = append(steps, "If it is meant to stop: it "+noHandler+". Run it under an init, such as tini.")
	}
	if t.Outcome < diagnose.Waiting && !t.Unconfirmed || t.Last.Wait == nil {
		for i := range t.subject.Threads {
			if gap, _ := t.subject.Threads[i].Gap(observe.UserStack); t.subject.Threads[i].State == 'R' && !gap.IsOK() && t.subject.Threads[i].UserStack == nil {
				return append(steps, fmt.Sprintf("To see where it runs, at the cost of a short pause: procwitness collect %d --ptrace", t.subject.PID))
			}
		}
		return steps
	}
	// The action comes first, and what to look at last.
	var advice []string
	for _, step := range t.Chain {
		switch own := t.phraseOf(step).steps; {
		case step.ID().Kind == evidence.KindFileLock:
			advice = append(advice, own...)
		case step == t.Last:
			steps = append(steps, own...)
		}
	}
	steps = slices.Concat(steps, t.raising(), t.ending(), advice)
	for _, p := range t.Ends[:min(len(t.Ends), maxNamed)] {
		if p.PID != t.subject.PID && !t.Has(func(s diagnose.Step) bool { return s.Of.PID == p.PID }) { // the chain says what a waiter does
			steps = append(steps, fmt.Sprintf("See what %s is doing: procwitness collect %d --expect-start-ticks %d", t.actor(p.Process()), p.PID, p.Start))
		}
	}
	var distinct []string
	for _, step := range steps {
		distinct = add(distinct, step)
	}
	return distinct
}

// ending suggests to end a culprit, where that is the usual way out and nothing gentler is known.
func (t *explainer) ending() []string {
	if t.Outcome == diagnose.Deadlocked {
		// The youngest has done the least work.
		victim := slices.MaxFunc(t.Cycle, func(x, y diagnose.Step) int {
			return cmp.Or(cmp.Compare(x.Of.StartTicks, y.Of.StartTicks), x.Of.PID-y.Of.PID)
		}).Of
		// A database has its own way to end a session, and no signal ends some waits in the kernel.
		if t.Has(t.waitsForLock) || slices.ContainsFunc(t.Cycle, func(s diagnose.Step) bool { return len(s.Threads) > 0 && s.Threads[0].State == 'D' }) {
			return []string{"A deadlock does not clear by itself. Keep this bundle, then end or restart one process in the cycle."}
		}
		return []string{fmt.Sprintf("A deadlock does not clear by itself. End %s, which loses its unfinished work: kill %d", labelOf(victim.Process), victim.PID)}
	}
	if len(t.Culprits) != 1 || t.Culprits[0].PID == t.subject.PID && !t.Holds || t.basisOf(t.Last) == waits.Guessed || !t.Last.Wakers.Has(t.Culprits[0].PID) {
		return nil
	}
	gain, culprit := "", t.Culprits[0].Process()
	switch kind := t.Last.ID().Kind; {
	case t.Fault == waits.Outlived:
		gain = "To let the reader finish"
	case kind == evidence.KindFileLock:
		gain = "To free the lock"
	case kind == evidence.KindTraced:
		gain = "If nobody is debugging it"
	default:
		return nil
	}
	return []string{fmt.Sprintf("%s, end %s, which loses its unfinished work: kill %d", gain, t.actor(culprit), culprit.PID)}
}
