package report

import (
	"fmt"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// writeExplanation writes which rule gave each wait, and what the looks showed of it.
func (r *textReport) writeExplanation() {
	facts, ok := evidence.FactsOf[evidence.VerdictFacts](r.bundle, observe.Verdict)
	if !ok {
		return
	}
	r.heading(bold, fmt.Sprintf("Judged as %s%s, from %s", name(facts.Outcome), around(" (", name(facts.Fault), ")"), plural(facts.Looks, "look")))
	for _, w := range facts.Waits {
		progress := "still for " + text.Duration(time.Duration(w.StillMS)*time.Millisecond)
		if w.Moved {
			progress = "moved"
		}
		r.line(2, fmt.Sprintf("%s  rule %s: wants %s (%s), from %s",
			r.paint(bold, taskID(w.Waiter.PID, w.Waiter.TID)), name(w.Rule), name(w.Wants), name(w.Resource), sentence(w.Wakers)))
		r.line(6, r.paint(dim, progress+": "+sentence(w.Compared)))
	}
	r.more(2, facts.WaitCount-len(facts.Waits), "wait")
}
