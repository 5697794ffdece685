package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// ofCycle judges waits that lead back to the first of them. The finding's chain is filled in on the way back.
//
// A deadlock is proved by two looks. Each read a process's threads before what it holds, and no waiter ran between them
// but to ask again. So all these waits stood at one and the same moment.
func (j *judge) ofCycle(cycle []Step) Finding {
	f := Finding{Outcome: Waiting, Cycle: cycle, Last: cycle[len(cycle)-1], blameless: true}
	for _, step := range cycle {
		// A wait for another's end says nothing about what they contend for.
		if step.Wants != waits.End && step.Wants != waits.Work && !step.Clients {
			f.Last = step
		}
	}
	every := func(fits func(Step) bool) bool {
		return !slices.ContainsFunc(cycle, func(s Step) bool { return !fits(s) })
	}
	lasts := progress.Lasting
	for i, entry := range cycle {
		at := func(k int) Step { return cycle[(i+k)%len(cycle)] }
		// The cycle leaves a process by the last of its waits.
		k := 1
		for k < len(cycle) && at(k).Wants == waits.End && at(k+1).Of == at(k).Of {
			k++
		}
		if (entry.Wants != waits.End || entry.Of != at(1).Of || len(cycle) == 1) && !relays(entry, at(k)) {
			f.Ends = add(f.Ends, at(k).Waiter.Process())
		}
	}
	if chosen := slices.DeleteFunc(slices.Clone(f.Ends), func(a waits.Actor) bool {
		return every(func(s Step) bool { return s.Of.PID != a.PID || isDatabaseSession(s) })
	}); len(chosen) > 0 {
		f.Ends = chosen
	}
	if len(f.Ends) == 0 {
		f.Ends = []waits.Actor{cycle[0].Waiter.Process()}
	}
	input := slices.IndexFunc(cycle, func(s Step) bool {
		return s.Wants == waits.Output && slices.ContainsFunc(s.Wakers.Actors, func(a waits.Actor) bool { return j.a.Descends(s.Of.PID, a.PID) })
	})
	switch {
	case every(func(s Step) bool {
		return !j.canWake(s) && s.Basis != waits.Guessed && s.Doubt != waits.DoubtCandidates
	}):
		f = blame(f, waits.NothingLeft, f.Ends...)
		f.Outcome, f.noWayOut, lasts = Deadlocked, true, progress.Proof
	case !every(func(s Step) bool { return !s.Wants.Needs() }):
		f = blame(f, waits.HolderRests, f.Ends...)
	case every(func(s Step) bool { return !j.canGetInput(s) }) && input >= 0:
		// A job reads from its runner, which only asks now and then whether the job has ended.
		f.Last, f.Ends = cycle[input], j.a.Responsible(cycle[input].Wait)
		f = blame(f, waits.NothingLeft, f.Ends...)
		f.ReadsFromRunner = true
	case every(func(s Step) bool { return !j.canGetInput(s) && !j.canWake(s) }):
		f = blame(f, waits.NothingLeft, f.Ends...)
	}
	for _, step := range cycle {
		r := j.a.Progress(step.Wait)
		if r.Woke || len(step.Threads) == 0 {
			f.Left = max(f.Left, r.Left(progress.Lasting))
		}
		f.Left = max(f.Left, r.Left(lasts))
	}
	return f
}

// isDatabaseSession reports whether a waiter does only what its client tells it to. A worker that runs a program for its
// client takes locks of its own accord.
func isDatabaseSession(step Step) bool {
	task := step.Of.TaskOf(step.Waiter)
	return task != nil && task.HasClient && task.Session.ID != 0
}

// relays reports whether a process only passes on the request that the wait before its own stands for. One that has left
// it in a queue does not.
func relays(before, own Step) bool {
	request := func(s Step) bool {
		_, connection := s.Resource.(waits.Connection)
		return connection && (s.Wants == waits.Answer || s.Wants == waits.Service)
	}
	return request(before) && before.Wants == waits.Answer && (request(own) || own.Clients) && before.Of != own.Of
}
