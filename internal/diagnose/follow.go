package diagnose

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// follow judges a wait that has not moved by what its wakers do.
func (j *judge) follow(step Step) Finding {
	wakers, own := j.a.Responsible(step.Wait), step.Waiter.Process()
	f := ending(Waiting, step)
	listens := func(a waits.Actor) bool { // a daemon that reads its end of a socket pair was meant to keep that
		return j.a.Node(a.PID) != nil && j.a.Node(a.PID).Attends(step.Peer.Inode) != nil && step.ID().Kind == evidence.KindSocket
	}
	switch {
	case step.Fault == waits.Outlived && !slices.ContainsFunc(wakers, listens):
		f.Ends = wakers
		return blame(f, waits.Outlived, wakers...)
	case step.Fault != waits.NoFault && len(wakers) == 0:
		if step.Fault == waits.NothingLeft && !step.Wakers.Siblings { // its owner was another process
			return blame(f, step.Fault)
		}
		return blame(f, step.Fault, own)
	case step.Basis == waits.Guessed && step.Wakers.Unknown, len(wakers) == 0:
		return j.withoutWakers(step, wakers)
	case step.Wants == waits.Person: // what has the master side only passes on what is typed, or fails to
		if through := j.ofWakers(step, wakers, j.ofWhole); through.Outcome > Waiting && through.Cycle == nil {
			return behind(step, through)
		}
		return f
	case step.Wants.Needs():
		f = j.ofNeed(step, wakers)
	case step.Wants == waits.End, step.Wants == waits.Output:
		f = j.ofOutput(step, wakers)
	default:
		f = j.ofRequest(step, wakers)
	}
	// Whoever could end the wait will never run again.
	signalHelps := step.Of.PID == wakers[0].PID || slices.ContainsFunc(wakers, func(a waits.Actor) bool { return j.actsOnSignals(a, step.Wants) })
	if f.Outcome <= Waiting && f.Cycle == nil && !j.canWake(step) && step.Wakers.Missing == 0 && (!signalHelps || !j.isFed(step)) {
		f.closed, f.Left = true, max(f.Left, j.a.Progress(step.Wait).Left(progress.Lasting))
		return blame(f, waits.NothingLeft, f.Ends...)
	}
	return f
}

// actsOnSignals reports whether a signal can make a process give what is wanted of it. To wait for one is how many
// programs run. But without a handler it only ends them, and only an event loop goes on from there to answer.
func (j *judge) actsOnSignals(a waits.Actor, wanted waits.Want) bool {
	n := j.a.Node(a.PID)
	return n == nil || n.Has(func(w *waits.Wait) bool {
		hears := !n.NoHandlers || w.Wants == waits.End || w.Call != "pause" && w.Resource == waits.Signal{}
		return w.Wakers.Signal && w.Wants == waits.Work || hears && wanted < waits.Answer
	})
}

// withoutWakers judges a wait whose wakers are not known, or are only candidates.
func (j *judge) withoutWakers(step Step, candidates []waits.Actor) Finding {
	f, own := ending(Waiting, step), step.Waiter.Process()
	r := j.a.Progress(step.Wait)
	if len(candidates) > 0 || step.Wants >= waits.Answer && !step.Wakers.Siblings {
		f.Ends, f.excused = candidates, true
	}
	switch _, remote := step.Resource.(waits.Connection); {
	case step.Wakers.Changed && len(candidates) == 0, step.Wakers.Missing > 0 && !step.Wants.Needs(), step.Wants == waits.End:
		f.Outcome, f.excused = CannotTell, true
		if step.Wakers.Changed && r.Compared == 0 {
			f.Left = progress.MinGap
		}
	case step.Wants.Needs() && step.Wakers.Siblings && !step.Wakers.Unknown && (step.Wants == waits.Share || step.OnPoolOrQueue()):
		return j.ofOwnerless(step)
	case step.Wants.Needs() && (!remote || step.Wants != waits.Room || r.For >= progress.Slow):
		return blame(f, waits.QueueBuilds)
	case !j.canWake(step) && !j.isFed(step):
		f.closed = true
		return blame(f, waits.NothingLeft, own)
	}
	return f
}

// ofOwnerless judges a lock, a pool or a full queue of a process that does not record which of its threads has it.
func (j *judge) ofOwnerless(step Step) Finding {
	f := ending(Waiting, step)
	var asking []*waits.Wait // those who may have it, and wait for another process
	for _, w := range step.Of.Waits {
		other := j.stepOf(w, waits.Actor{})
		if cpu, runs := w.Resource.(waits.CPU); runs && cpu.Computes() && w.Fault == waits.NoFault {
			f.Doing = other
			return f
		}
		if step.Wants == waits.Room && (j.takesItsTime(other) || j.a.Progress(w).Moved && w.Role <= waits.Background && !w.IsSource()) {
			f.Doing = other // it may be the taker, and only slow
			return f
		}
		if w != step.Wait && !step.OnPoolOrQueue() && j.takesTurns(step, other) {
			return resting(AtRest, step)
		}
		if j.leavesProcess(w) {
			asking = append(asking, w)
		}
	}
	if len(asking) == 0 {
		return blame(f, waits.HolderRests, step.Waiter.Process())
	}
	inner := j.ofActor(step.Waiter.Process(), func(w *waits.Wait) bool { return slices.Contains(asking, w) })
	switch {
	case step.OnPoolOrQueue() && inner.Outcome <= Waiting && (inner.Outcome == Moving || inner.excused || step.Wants == waits.Room):
		inner.Outcome = Waiting // what is in flight may only be slow
	case step.OnPoolOrQueue() && inner.Outcome <= Waiting:
		inner = blame(inner, waits.QueueBuilds)
	case inner.Outcome <= Waiting:
		return blame(f, waits.HolderRests)
	}
	return behind(step, inner)
}

// leavesProcess reports whether a wait is for what another process, or the kernel, owes its waiter.
func (j *judge) leavesProcess(w *waits.Wait) bool {
	owed := w.Wants >= waits.Answer || w.Wants == waits.End || w.Fault == waits.Outlived ||
		w.Wants == waits.Output && slices.ContainsFunc(w.Wakers.Actors, func(a waits.Actor) bool { return j.a.Descends(a.PID, w.Of.PID) })
	return j.followed[w] && w.Role <= waits.Background && !w.Clients && !j.a.Progress(w).Moved && owed &&
		(slices.ContainsFunc(w.Wakers.Actors, func(a waits.Actor) bool { return a.PID != w.Of.PID }) || w.Wakers.Outside)
}

func (j *judge) ofWhole(a waits.Actor) Finding {
	return j.ofActor(a, func(w *waits.Wait) bool { return !w.Clients })
}

// ofWakers returns the finding that leads among those of several wakers, with the culprits of all that are like it.
// Of workers that are otherwise equal, the one that waits in a place of its own leads.
func (j *judge) ofWakers(step Step, wakers []waits.Actor, of func(waits.Actor) Finding) Finding {
	all, places := make([]Finding, len(wakers)), map[string]int{}
	for i, a := range wakers {
		all[i] = of(a)
		places[placeOf(all[i])]++
	}
	best := slices.MaxFunc(all, func(x, y Finding) int {
		return slices.Compare(append(j.rank(x), -places[placeOf(x)]), append(j.rank(y), -places[placeOf(y)]))
	})
	for _, f := range all {
		alike := f.Last == best.Last || f.Last.Wait != nil && best.Last.Wait != nil && f.Last.ID().Kind == best.Last.ID().Kind &&
			f.Last.Wants == best.Last.Wants && f.Fault == best.Fault
		if f.Outcome != best.Outcome || !alike || best.Cycle != nil || best.Outcome == Waiting && !step.Wants.Needs() && placeOf(f) != placeOf(best) {
			continue
		}
		best.Culprits, best.Ends, best.Left = add(best.Culprits, f.Culprits...), add(best.Ends, f.Ends...), max(best.Left, f.Left)
		if best.Outcome > Waiting && len(best.Chain) < 2*waits.MaxHolders {
			best.Chain = add(best.Chain, f.Chain...)
		}
	}
	return best
}

// ofOutput judges a wait for the end or the output of others, which has their verdict.
func (j *judge) ofOutput(step Step, wakers []waits.Actor) Finding {
	inner := j.ofWakers(step, wakers, func(a waits.Actor) Finding {
		if step.Wants == waits.End {
			return j.ofActor(a, func(*waits.Wait) bool { return true })
		}
		// That one of its threads reads a helper's output does not keep a process from writing to that helper.
		return j.ofActor(a, func(w *waits.Wait) bool {
			return !w.Clients && (w.Wants != waits.Output || !mayRest(w) || !w.Wakers.Has(step.Of.PID) || !j.isAmong(j.fed, a))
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
		f.Doing, f.Ends, f.excused = inner.first(), wakers, true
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

// ofNeed judges a wait for what others keep: a lock, room in a pipe, or their attention.
func (j *judge) ofNeed(step Step, holders []waits.Actor) Finding {
	// Only a server that is doing something else is told from one that has nothing to do by its clients' waits.
	inner := j.ofWakers(step, holders, func(a waits.Actor) Finding { return j.ofHolder(step, a, holders) })
	if inner.Outcome == AtRest {
		return resting(AtRest, step)
	}
	f := behind(step, inner)
	switch {
	case f.Last != step, f.Outcome != Stuck:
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
		itself.Doing, itself.excused = j.atWork(holder, f.Doing), true
		return itself
	case step.Wants == waits.Share && j.mayLetGo(step, f.Doing):
		itself.Doing, itself.excused = f.Doing, true
		return itself
	case step.Wants == waits.Room && (f.Last.Wait != nil && f.Last.Wants == waits.Person || j.takesItsTime(f.Doing)):
		f.Outcome, f.excused = Waiting, true // as a pager does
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
	if f.Outcome = Waiting; f.excused && (step.Wants == waits.Room || f.Doing.Wait != nil && j.a.Progress(f.Doing.Wait).Moved) {
		return f
	} else if f.excused {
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

func hasClient(n *waits.Node) bool {
	return n.Has(func(w *waits.Wait) bool { return w.Task != nil && w.Task.HasClient })
}

// takesItsTime reports whether a holder is in a short sleep, and was not seen to wake from one and keep what it has.
func (j *judge) takesItsTime(doing Step) bool {
	if doing.Wait == nil || doing.Wants != waits.Time || len(doing.Of.Tries(doing.Waiter.TID)) > 0 {
		return false
	}
	length, isKnown := j.a.sleepLength(doing)
	return isKnown && length < progress.Slow
}

// mayLetGo reports whether the holder of a lock may release it after its short sleep. One that has kept the waiter for
// longer than that sleep takes has already woken without doing so.
func (j *judge) mayLetGo(waiter, holder Step) bool {
	if !j.takesItsTime(holder) {
		return false
	}
	length, _ := j.a.sleepLength(holder)
	return j.a.AgeOf(waiter) < length
}
