package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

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
	// ReadsFromRunner says that the cycle is of a job that reads from its runner, while that waits for its end.
	ReadsFromRunner bool

	// Left is how much longer the waits must be seen to stand still, before the outcome holds.
	Left time.Duration
	// blameless says that the ends get no blame, whatever waits behind them.
	blameless bool
	// noWayOut says that the outcome rests on there being nothing that could end the waits.
	noWayOut bool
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

// resting is the finding of a wait for nobody, which is no part of a chain.
func resting(outcome Outcome, step Step) Finding {
	return Finding{Outcome: outcome, Doing: step, Ends: []waits.Actor{step.Waiter.Process()}}
}

// ending is the finding of a wait at which a chain ends.
func ending(outcome Outcome, step Step) Finding {
	return Finding{Outcome: outcome, Chain: []Step{step}, Last: step, Ends: []waits.Actor{step.Waiter.Process()}}
}

func blame(f Finding, fault waits.Fault, culprits ...waits.Actor) Finding {
	f.Outcome, f.Fault, f.Culprits = max(f.Outcome, Stuck), fault, culprits
	return f
}

// behind puts a wait before the finding that it leads to.
func behind(step Step, f Finding) Finding {
	if !f.Has(func(s Step) bool { return s.Wait == step.Wait }) || f.Cycle == nil {
		f.Chain = append([]Step{step}, f.Chain...)
	}
	f.Last = cmp.Or(f.Last, step)
	return f
}
