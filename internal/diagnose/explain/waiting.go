package explain

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/text"
)

// waiting is a process that waits with no fault seen.
type waiting struct {
	evidence.Waiting
	steps int // of its chain, besides those that stand for its clients
}

func (t *explainer) waiting(kind evidence.WaitKind, summary string) waiting {
	w := waiting{Waiting: evidence.Waiting{
		Party: partyOf(t.World, t.Seed.PID), Kind: kind, Summary: text.Escape(summary), ForMS: t.Age(t.Verdict).Milliseconds(), EndsAt: t.Seed.PID,
		Answer: t.Has(func(s diagnose.Step) bool { return s.Wants >= waits.Answer }) && t.Last.Wants != waits.Person &&
			(t.Doing.Wait == nil || t.Doing.Wants != waits.Person),
	}}
	if len(t.Ends) > 0 {
		w.EndsAt = t.Ends[0].PID
	}
	for _, step := range t.Chain {
		if !step.Clients {
			w.steps++
		}
	}
	return w
}

// rankWaiting puts the waits for an answer first, the oldest first. Of those that end at one process, the client leads.
func rankWaiting(all []waiting) (ranked []evidence.Waiting) {
	type group struct {
		answer bool
		endsAt int
	}
	oldest := map[group]int64{}
	for _, w := range all {
		oldest[group{w.Answer, w.EndsAt}] = max(oldest[group{w.Answer, w.EndsAt}], w.ForMS)
	}
	key := func(w waiting) []int64 {
		answer := map[bool]int64{true: 1}[w.Answer]
		return []int64{answer, oldest[group{w.Answer, w.EndsAt}], int64(-w.EndsAt), int64(w.steps), w.ForMS}
	}
	slices.SortStableFunc(all, func(x, y waiting) int { return cmp.Or(slices.Compare(key(y), key(x)), x.PID-y.PID) })
	for _, w := range all {
		ranked = append(ranked, w.Waiting)
	}
	return ranked
}
