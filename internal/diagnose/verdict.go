package diagnose

import (
	"slices"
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

// Step is a wait, and the one of its waiters through which a chain goes.
type Step struct {
	*waits.Wait
	Waiter waits.Actor
}

// Finding is what a wait comes to.
type Finding struct {
	Outcome Outcome
	Fault   waits.Fault
	Chain   []Step // from the waiter outwards
	// Last is the step that gives the finding its kind, and Doing is what the actor at its end does instead, if that
	// is no wait for anybody. Either may be empty.
	Last, Doing Step
	// Culprits are at fault. Ends are at the end of the chain, at fault or not.
	Culprits, Ends []waits.Actor
	// Cycle is the part of the chain that leads back into itself. It is a deadlock only if the outcome says so.
	Cycle []Step
	// Starved says that the cycle is of a job that reads from its runner, while that waits for its end.
	Starved bool

	// Left is how much longer the waits must be seen to stand still, before the outcome holds.
	Left time.Duration
	// excused says that the ends get no blame, whatever waits behind them.
	excused bool
	// closed says that the outcome rests on there being nothing that could end the waits.
	closed bool
}

// Verdict is the finding on a seed.
type Verdict struct {
	Finding
	Seed observe.Seed
	Node *waits.Node // nil if the seed's identity changed
	// Reach is the seed's process and those that its waits lead to, nearest first.
	Reach []*waits.Node
	// Followed is the waits that the verdict considered, and Aside those of the seed that may be rest or may not.
	Followed []*waits.Wait
	Aside    []Step

	// Asked says that the chain starts from the connection by which the seed was found.
	Asked bool
	// Holds says that the chain starts in another process, which waits for the seed.
	Holds bool
	// Fleeting says that the waits may be the brief ones of a healthy program: there was no time to find out.
	Fleeting bool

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

// Has reports whether any step of the chain fits.
func (f *Finding) Has(fits func(Step) bool) bool { return slices.ContainsFunc(f.Chain, fits) }

// first returns the wait of the actor that a finding is about. It is empty for one that only closes a cycle.
func (f *Finding) first() Step {
	if len(f.Chain) > 0 {
		return f.Chain[0]
	}
	return f.Doing
}
