package explain

import (
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/observe"
)

// steps suggests what to do next.
func (t *teller) steps() (steps []string) {
	const maxNamed = 3
	if discardsTerm(t.subject) {
		steps = append(steps, "If it is meant to stop: it "+noHandler+". Run it under an init, such as tini.")
	}
	if t.Outcome < diagnose.Waiting && !t.Fleeting || t.Last.Wait == nil {
		for i := range t.subject.Threads {
			if gap, _ := t.subject.Threads[i].Gap(observe.UserStack); t.subject.Threads[i].State == 'R' && !gap.IsOK() && t.subject.Threads[i].UserStack == nil {
				return append(steps, fmt.Sprintf("To see where it runs, at the cost of a short pause: procwitness collect %d --ptrace", t.subject.PID))
			}
		}
		return steps
	}
	if t.Outcome == diagnose.Deadlocked {
		steps = append(steps, "A deadlock does not clear by itself. Keep this bundle, then end or restart one process in the cycle.")
	}
	for _, p := range t.Ends[:min(len(t.Ends), maxNamed)] {
		if p.PID != t.subject.PID {
			steps = add(steps, fmt.Sprintf("See what %s is doing: procwitness collect %d --expect-start-ticks %d", t.actor(p.Process()), p.PID, p.Start))
		}
	}
	for _, step := range t.Chain {
		if step == t.Last || step.ID().Kind == evidence.KindFileLock {
			for _, next := range t.phraseOf(step).steps {
				steps = add(steps, next)
			}
		}
	}
	return steps
}
