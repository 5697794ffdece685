package explain

import (
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// steps suggests what to do next.
func (t *teller) steps() (steps []string) {
	const maxNamed = 3
	if t.Unsure() && awaited(t.Verdict) != nil {
		return phraseOf(t.Last).steps
	}
	if t.Last == nil || t.Unsure() {
		for i := range t.subject.Threads {
			if gap, _ := t.subject.Threads[i].Gap(observe.UserStack); t.subject.Threads[i].State == 'R' && !gap.IsOK() && t.subject.Threads[i].UserStack == nil {
				return []string{fmt.Sprintf("To see where it runs, at the cost of a short pause: procwitness collect %d --ptrace", t.subject.PID)}
			}
		}
		return nil
	}
	if t.Deadlock {
		steps = append(steps, "A deadlock does not clear by itself. Keep this bundle, then end or restart one process in the cycle.")
	}
	ends := t.Ends()
	for _, end := range ends[:min(len(ends), maxNamed)] {
		if p := end.Process; p.PID != t.subject.PID {
			steps = append(steps, fmt.Sprintf("See what %s is doing: procwitness collect %d --expect-start-ticks %d", label(nameOf(t.World, p.PID), p.PID), p.PID, p.Start))
		}
	}
	for _, w := range t.Chain {
		if w == t.Last || w.Kind == evidence.KindFileLock {
			for _, step := range phraseOf(w).steps {
				steps = add(steps, step)
			}
		}
	}
	return steps
}
