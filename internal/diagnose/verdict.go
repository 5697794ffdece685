package diagnose

import (
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// Outcome is the class of a verdict. Of the waits of one process, that with the latest outcome leads.
type Outcome uint8

// The outcomes.
const (
	AtRest     Outcome = iota // nothing is owed, and it waits for work or a time
	Moving                    // something changed along the chain
	CannotTell                // a read failed or was capped, or tasks cannot be read
	Waiting                   // nothing moved, and no fault is seen
	Stuck                     // nothing moved, and a fault is seen
	Deadlocked                // a closed set of recorded owners, which no armed timer will end
)

func (o Outcome) String() string {
	return [...]string{"at rest", "moving", "cannot tell", "waiting", "stuck", "deadlocked"}[o]
}

// Verdict is the finding on a seed.
type Verdict struct {
	Finding
	Seed observe.Seed
	Node *waits.Node // nil if the seed's identity changed
	// Reach is the seed's process and those that its waits lead to, nearest first.
	Reach []*waits.Node
	// Followed is the waits that the verdict considered, and MaybeIdle those of the seed that may be rest or may not.
	Followed  []*waits.Wait
	MaybeIdle []Step
	// branches says that a wait on the way is for the end or the output of processes with different root causes.
	branches bool

	// Asked says that the chain starts from the connection by which the seed was found.
	Asked bool
	// Holds says that the chain starts in another process, which waits for the seed.
	Holds bool
	// Unconfirmed says that the waits may be the brief ones of a healthy program: there was no time to find out.
	Unconfirmed bool
	// TooManyWaits says that some waits were not followed to their end, as they lead to too many others.
	TooManyWaits bool

	// What the judge lacked.
	unpinned []int
	sleepers []Step
}

// Verdict judges a seed.
func (a *Analysis) Verdict(seed observe.Seed) *Verdict {
	if a.verdicts[seed] == nil {
		a.verdicts[seed] = a.judge(seed)
	}
	return a.verdicts[seed]
}

// Kind returns the kind of the verdict, as a bundle has it.
func (v *Verdict) Kind() evidence.WaitKind {
	switch {
	case v.Node == nil:
		return evidence.KindUnclassified
	case v.Outcome == AtRest:
		return evidence.KindIdle
	case v.Outcome == Moving, v.Last.Wait == nil && v.Fault == waits.Spins:
		return evidence.KindRunning
	case v.Last.Wait == nil:
		return evidence.KindUnclassified
	}
	return v.Last.ID().Kind
}

// Age returns a lower bound on how long the waits of a verdict have lasted.
func (a *Analysis) Age(v *Verdict) (age time.Duration) {
	for i, step := range v.Cycle { // a cycle is as old as its last wait
		if own := a.AgeOf(step); i == 0 || own < age {
			age = own
		}
	}
	for _, step := range v.Chain {
		// A wait for output or for a child may be far older than the trouble.
		if v.Cycle == nil && (step.Wants >= waits.Answer || step == v.Last && len(v.Chain) == 1) {
			age = max(age, a.AgeOf(step))
		}
	}
	return age
}

// AgeOf returns a lower bound on how long one waiter has waited.
func (a *Analysis) AgeOf(step Step) time.Duration {
	age := step.Age
	if t := step.Of.Thread(step.Waiter.TID); t != nil {
		age = max(age, t.Still)
	}
	if r := a.Progress(step.Wait); r.Compared > 0 && !step.Stamp.Limit {
		age = max(age, r.For)
	}
	return age
}
