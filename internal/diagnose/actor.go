package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// ofActor returns the finding that leads, among those of an actor's waits that fit.
func (j *judge) ofActor(a waits.Actor, fits func(*waits.Wait) bool) Finding {
	n := j.a.Node(a.PID)
	if j.roles[n] == 0 || len(n.WaitsOf(a)) == 0 || !j.afford(len(n.WaitsOf(a))) {
		return Finding{Outcome: CannotTell, Ends: []waits.Actor{a}, blameless: true}
	}
	return j.ofWaits(a, slices.DeleteFunc(slices.Clone(n.WaitsOf(a)), func(w *waits.Wait) bool { return !fits(w) }))
}

// ofWaits returns the finding that leads, among some waits of an actor.
func (j *judge) ofWaits(a waits.Actor, some []*waits.Wait) Finding {
	n := j.a.Node(a.PID)
	var all, optional []Finding
	for _, w := range some {
		_, ofChildren := w.Resource.(waits.Children)
		switch step := j.stepOf(w, a); {
		case w.Clients && !j.owes(w):
		case w.Role != waits.Optional:
			all = append(all, j.inProcess(step))
		case ofChildren && j.followed[w]:
			optional = append(optional, j.ofWait(step))
		}
	}
	best := Finding{Ends: []waits.Actor{a}}
	for i, f := range all {
		if i == 0 || j.leads(f, best) {
			best = f
		}
	}
	for _, f := range optional {
		// A child's trouble is the job's. One that merely waits says more only than a parent which waits as well.
		if (f.Outcome > Waiting || f.Outcome == Waiting && best.Outcome == Waiting && f.Cycle == nil) && j.leads(f, best) {
			best = f
		} else if f.Outcome == Waiting && best.Outcome < CannotTell && f.Cycle == nil && f.Last.Wants >= waits.Data && !f.Last.Clients {
			j.addMaybeIdle(f.Last)
		}
	}
	if gap := n.Readings.Gap(); gap != nil && best.Outcome < CannotTell && n != j.Node {
		best.Outcome = CannotTell
	}
	return best
}

// inProcess judges a wait by what it means for its process, unless that one thread was asked about.
func (j *judge) inProcess(step Step) Finding {
	f := j.ofWait(step)
	if joined := f.Doing; f.Outcome == AtRest && step.IsMain() && step.Wants == waits.End && joined.Wait != nil && joined.Of == step.Of &&
		joined.Wants == waits.Work && joined.Task != nil && !joined.IsSource() && !joined.Wakers.Outside && !joined.Loop {
		j.noteMaybeIdle(joined) // the main thread waits with it, as on a latch
	}
	if f.Outcome != Waiting || !mayRest(step.Wait) || !j.hasOtherWork(step) || j.isSubject(step.Wait) {
		return f
	}
	j.noteMaybeIdle(step)
	return resting(AtRest, step)
}

// noteMaybeIdle notes a wait that is taken for rest, if it is the seed's, or the main thread's in a job that the seed waits for.
func (j *judge) noteMaybeIdle(step Step) {
	if step.Of == j.Node || step.IsMain() && j.roles[step.Of]&inJob != 0 && !slices.ContainsFunc(j.path, func(s Step) bool { return s.Role == waits.Optional }) {
		j.addMaybeIdle(step)
	}
}

func (j *judge) isSubject(w *waits.Wait) bool {
	return j.Seed.TID != 0 && slices.Contains(w.Waiters, waits.ActorOf(j.Node.Process, j.Seed.TID))
}

// owes reports whether a queue of clients is one that a process has to answer for. It may only have inherited the
// listener, or the chain may have come from that very queue.
func (j *judge) owes(queue *waits.Wait) bool {
	pid := queue.Of.PID
	return slices.ContainsFunc(j.a.Responsible(queue), func(a waits.Actor) bool { return a.PID == pid || j.a.ParentOf(a.PID) == pid }) &&
		!slices.ContainsFunc(j.path, func(s Step) bool { return s.Peer == queue.Peer })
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
		if (step.Wants == waits.End || step.Wants == waits.Output) && best.Outcome > Waiting && !sameRoots(f, best) {
			if j.branches = true; j.a.oneBranch {
				continue
			}
		}
		best.Culprits, best.Ends, best.Left = add(best.Culprits, f.Culprits...), add(best.Ends, f.Ends...), max(best.Left, f.Left)
		if best.Outcome > Waiting && len(best.Chain) < 2*waits.MaxHolders {
			best.Chain = add(best.Chain, f.Chain...)
		}
	}
	return best
}

func (j *judge) addMaybeIdle(step Step) {
	if !j.noted[step] {
		j.noted[step], j.MaybeIdle = true, append(j.MaybeIdle, step)
	}
}
