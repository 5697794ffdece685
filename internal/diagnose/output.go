package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// ofOutput judges a wait for the end or the output of others, which has their verdict.
func (j *judge) ofOutput(step Step, wakers []waits.Actor) Finding {
	inner := j.ofWakers(step, wakers, func(a waits.Actor) Finding {
		if step.Wants == waits.End {
			return j.ofActor(a, func(*waits.Wait) bool { return true })
		}
		// That one of its threads reads a helper's output does not keep a process from writing to that helper.
		return j.ofActor(a, func(w *waits.Wait) bool {
			return !w.Clients && (w.Wants != waits.Output || !mayRest(w) || !w.Wakers.Has(step.Of.PID) || !j.isAmong(j.byInput, a))
		})
	})
	f, other := behind(step, inner), wakers[0].PID != step.Of.PID
	child := slices.ContainsFunc(wakers, func(a waits.Actor) bool { return j.a.Descends(a.PID, step.Of.PID) })
	ancestor := slices.ContainsFunc(wakers, func(a waits.Actor) bool { return j.a.Descends(step.Of.PID, a.PID) })
	_, terminal := step.Resource.(waits.Terminal)
	switch {
	case inner.Outcome == AtRest && exits(step) && !hasSource(step.Of) && len(inner.Chain) > 0:
		f.Outcome = Waiting
	case inner.Outcome <= Moving && step.Draining:
		f = behind(step, j.ofWakers(step, j.withClients(wakers), j.ofWhole))
		f.Outcome, f.Last = max(f.Outcome, Waiting), step
	case inner.Outcome > Waiting || !other:
	// What its parent does says nothing of a job that waits for input, unless the parent has asked another for that.
	case ancestor && inner.Cycle == nil && (inner.Outcome != Waiting || inner.first().Wants < waits.Answer):
		f = ending(Waiting, step)
		f.Doing, f.Ends, f.blameless = inner.first(), wakers, true
	case inner.Outcome < CannotTell && step.Wakers.Missing > 0 && step.Role != waits.Optional:
		f = ending(CannotTell, step)
	case terminal && inner.Last.Wait != nil && inner.Last.Wants == waits.Person: // it only passes on what is typed
		return resting(AtRest, step)
	case inner.Outcome > Moving:
	// Nobody waits for a stranger to end in the belief that it will go on for ever.
	case inner.Outcome == AtRest && (step.Wants == waits.End && !child || !serves(inner.Doing, step.Wants)):
		f.Outcome, f.Last = Waiting, step
	}
	return f
}

// withClients returns those of some workers that serve a client, or all if none does.
func (j *judge) withClients(workers []waits.Actor) []waits.Actor {
	serving := slices.DeleteFunc(slices.Clone(workers), func(a waits.Actor) bool { return j.a.Node(a.PID) == nil || !hasClient(j.a.Node(a.PID)) })
	if len(serving) == 0 {
		return workers
	}
	return serving
}

func hasClient(n *waits.Node) bool {
	return n.Any(withClients)
}

// exits reports whether a wait is the main thread's for the others, after the program's own code has returned.
func exits(step Step) bool {
	task := step.Of.TaskOf(step.Waiter)
	return step.Wants == waits.End && step.IsMain() && task != nil && (len(task.Frames) == 0 || task.OwnFrame().Library)
}

// serves reports whether the rest of a process is a reason for those who wait for it to rest too: work can come to it.
// For its parent it is enough that it wakes now and then.
func serves(doing Step, wanted waits.Want) bool {
	switch {
	case doing.Wait == nil:
		return false
	case wanted == waits.End:
		return doing.Wants != waits.Time || hasSource(doing.Of) || len(doing.Of.Watched.Tries) > 0
	}
	return takesWork(doing.Of)
}
