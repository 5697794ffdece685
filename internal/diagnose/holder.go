package diagnose

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// ofNeed judges a wait for what others keep: a lock, room in a pipe, or their attention.
func (j *judge) ofNeed(step Step, holders []waits.Actor) Finding {
	// Only a server that is doing something else is told from one that has nothing to do by its clients' waits.
	var asleep Finding // of a holder that may let go when it wakes
	inner := j.ofWakers(step, holders, func(a waits.Actor) Finding {
		f := j.ofHolder(step, a, holders)
		if step.Wants == waits.Share && f.blameless && j.mayLetGo(step, f.Doing) {
			asleep = f
		}
		return f
	})
	if inner.Outcome == AtRest {
		return resting(AtRest, step)
	}
	f := behind(step, inner)
	switch {
	case f.Last != step, f.Outcome != Stuck:
	case step.Doubt == waits.DoubtCandidates && f.Cycle == nil && asleep.blameless:
		f = behind(step, asleep)
	case step.Doubt == waits.DoubtCandidates && f.Cycle == nil: // none of them need have it
		f = j.ofOwnerless(step)
	case j.a.Shared(step.Wait), !step.Wakers.All && slices.ContainsFunc(holders, func(a waits.Actor) bool {
		return j.works(step, a) && (f.Fault != waits.Spins || !slices.Contains(f.Culprits, a))
	}):
		// Where any one holder will do and one is at work, the others owe nothing.
		f.Outcome, f.Fault, f.Culprits = Waiting, waits.NoFault, nil
	}
	if f.Outcome >= Waiting && (inner.Fault < waits.Outlived && f.Outcome != Deadlocked || f.Last == step && f.Cycle == nil) {
		f.Left = max(f.Left, j.a.Progress(step.Wait).Left(progress.Lasting))
	}
	return f
}

// ofHolder judges one holder of what a wait needs. The finding does not have that wait in its chain yet.
func (j *judge) ofHolder(step Step, holder waits.Actor, holders []waits.Actor) Finding {
	f := j.ofActor(holder, func(w *waits.Wait) bool {
		return !w.Clients && w.Role != waits.Optional && !keepsListener(w) && (w != step.Wait || !j.canWake(step))
	})
	// A thread that joins another is as that other is.
	first, fault := f.first(), waits.HolderRests
	for i, s := range f.Chain {
		if s.Wants != waits.End || !s.Wakers.Has(holder.PID) {
			first = s
			break
		} else if i == len(f.Chain)-1 {
			first = cmp.Or(f.Doing, s)
		}
	}
	if step.Wants != waits.Share {
		fault = waits.QueueBuilds
	}
	itself := Finding{Outcome: Waiting, Doing: first, Ends: []waits.Actor{holder}}
	switch {
	case f.Outcome > Waiting && (len(f.Chain) > 0 || f.Cycle != nil):
		return f
	case f.Outcome > Waiting: // it spins
		return blame(itself, f.Fault, holder)
	case first.Wait == nil && f.Cycle != nil: // it waits only for what led here
		return f
	case first.Wait == nil && f.Outcome == CannotTell: // it was not read
		return blame(itself, fault)
	case first.Wait == nil:
		return blame(itself, fault, holder)
	case step.Wants == waits.Share && !step.OnPoolOrQueue() && j.takesTurns(step, first):
		return Finding{}
	case j.works(step, holder), f.Outcome == Moving && len(f.Chain) > 0:
		itself.Doing, itself.blameless = j.atWork(holder, f.Doing), true
		return itself
	case step.Wants == waits.Share && j.mayLetGo(step, f.Doing):
		itself.Doing, itself.blameless = f.Doing, true
		return itself
	case step.Wants == waits.Room && (f.Last.Wait != nil && f.Last.Wants == waits.Person || j.inShortSleep(f.Doing)):
		f.Outcome, f.blameless = Waiting, true // as a pager does
		return f
	}
	client := j.ofClient(first)
	switch {
	case client.Outcome > Waiting:
		return client
	case len(client.Chain) > 1 && step.Wants == waits.Share:
		itself.Chain = client.Chain // the holder is named, and the chain goes on to the reason
	case len(client.Chain) > 0 && step.Wants == waits.Service:
		return blame(client, fault, client.Ends...)
	}
	if len(client.Chain) > 0 && isDatabaseSession(first) && !first.IsMain() { // its process has other clients too
		return blame(itself, fault, client.Ends...)
	}
	if !j.passesOn(first, holders) {
		return blame(itself, fault, holder)
	}
	// The holder has asked another, or waits for its child. If that one may be waiting on purpose, nobody is blamed.
	if f.Outcome = Waiting; f.blameless && (step.Wants == waits.Room || f.Doing.Wait != nil && j.a.Progress(f.Doing.Wait).Moved) {
		return f
	} else if f.blameless {
		return blame(f, fault)
	}
	return blame(f, fault, f.Ends...)
}

// keepsListener reports whether a wait only stands for a listener on which no thread waits.
func keepsListener(w *waits.Wait) bool {
	children, _ := w.Resource.(waits.Children)
	_, listens := w.Resource.(waits.Listener)
	return children.Listener != "" || listens && w.Wants == waits.WakeUp
}

// passesOn reports whether a holder is only a link to another process. A wrapper whose command holds the same is not.
func (j *judge) passesOn(own Step, holders []waits.Actor) bool {
	wakers := j.a.Responsible(own.Wait)
	switch {
	case !j.followed[own.Wait], own.Role > waits.Background, own.Role == waits.Background && !own.HoldsOthersUp, len(wakers) > 0 && !slices.ContainsFunc(wakers, func(a waits.Actor) bool {
		return a.PID != own.Of.PID && !slices.Contains(holders, a)
	}):
		return false
	case own.Wants == waits.End, own.Wants == waits.Output:
		return slices.ContainsFunc(wakers, func(a waits.Actor) bool { return j.a.Descends(a.PID, own.Of.PID) })
	}
	_, connection := own.Resource.(waits.Connection)
	return connection && own.Wants >= waits.Answer || own.Wants.Needs() && len(wakers) > 0
}

// ofClient follows a server that waits for the next request of its one client.
func (j *judge) ofClient(own Step) Finding {
	clients := j.a.Responsible(own.Wait)
	if own.Wants != waits.Work || !j.followed[own.Wait] || len(clients) == 0 {
		return Finding{}
	}
	j.path = append(j.path, own)
	defer func() { j.path = j.path[:len(j.path)-1] }()
	f := j.ofWakers(own, clients, j.ofWhole)
	if f.Outcome <= Waiting && f.Cycle != nil {
		return Finding{}
	}
	if f.Outcome <= Waiting && len(f.Chain) > 0 && !j.passesOn(f.first(), nil) {
		f = resting(Waiting, f.first())
	}
	if f = behind(own, f); f.Outcome <= Waiting {
		f.Outcome, f.Ends, f.Last = max(f.Outcome, Waiting), clients, own
	}
	return f
}

// works reports whether a holder gets something done. A server that only computes while its clients queue does not.
func (j *judge) works(step Step, holder waits.Actor) bool {
	n := j.a.Node(holder.PID)
	return n != nil && slices.ContainsFunc(n.WaitsOf(holder), func(w *waits.Wait) bool {
		cpu, _ := w.Resource.(waits.CPU)
		return j.a.Progress(w).Moved && w.Fault == waits.NoFault && !w.Clients && w.Role != waits.Optional &&
			(step.Wants != waits.Service || !cpu.Computes())
	})
}

// atWork returns a wait of a holder that has moved.
func (j *judge) atWork(holder waits.Actor, otherwise Step) Step {
	for _, w := range j.a.Node(holder.PID).WaitsOf(holder) {
		if w.Wants == waits.Nothing {
			return j.stepOf(w, holder)
		}
	}
	return otherwise
}
