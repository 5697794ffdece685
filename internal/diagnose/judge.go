package diagnose

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// judge works out the verdict on one seed. It looks only at what that seed leads to, so that a process has the same
// verdict alone, in a selection and in a triage.
type judge struct {
	*Verdict
	a *Analysis

	roles    map[*waits.Node]role
	counted  map[int]bool // against MaxRelated
	followed map[*waits.Wait]bool
	// wakeable is what anything can still wake, and byInput what more than a timeout can.
	wakeable, byInput map[vertex]bool

	found map[*waits.Wait]Finding
	noted map[Step]bool // as MaybeIdle
	// mayHold has a nil entry while that is being worked out.
	mayHold         map[locker]*possibleHolders
	comparisonsLeft int
	path            []Step // the waits that are being judged, from the seed outwards
}

func (a *Analysis) judge(seed observe.Seed) *Verdict {
	v := &Verdict{Seed: seed, Node: a.Node(seed.PID), Finding: Finding{Outcome: CannotTell}}
	if v.Node == nil {
		return v
	}
	j := &judge{
		Verdict: v, a: a, comparisonsLeft: maxComparisons, roles: map[*waits.Node]role{}, counted: map[int]bool{seed.PID: true},
		followed: map[*waits.Wait]bool{}, found: map[*waits.Wait]Finding{}, noted: map[Step]bool{}, mayHold: map[locker]*possibleHolders{},
	}
	self, how := waits.ActorOf(v.Node.Process, seed.TID), inJob
	if a.World.Asked != 0 {
		how |= asked
	}
	j.explore(v.Node, how)
	var contenders []*waits.Node
	for _, pid := range a.Contenders(v.Node) {
		if len(contenders) < waits.MaxHolders && seed.TID == 0 && !a.World.WholeHost {
			contenders = append(contenders, j.reach(pid, 0))
		}
	}
	contenders = slices.DeleteFunc(contenders, func(n *waits.Node) bool { return n == nil })
	for _, n := range contenders {
		j.explore(n, holding)
	}
	j.findWakeable()

	v.Finding = j.ofSeed(self)
	for _, n := range contenders {
		for _, w := range n.Waits {
			if !w.Wants.Needs() || !w.Wakers.Has(seed.PID) || v.Outcome > Waiting {
				continue
			}
			if f := j.ofWait(j.stepOf(w, waits.Actor{})); f.Outcome >= Waiting && f.Outcome > v.Outcome {
				v.Finding, v.Holds = f, true
			}
		}
	}
	j.finish()
	return v
}

func (j *judge) ofSeed(self waits.Actor) Finding {
	for _, w := range j.Node.Waits {
		if owed, _ := w.Resource.(waits.Owed); w.Clients && j.a.World.Asked == owed.Socket.Inode && (owed.Asked || owed.Socket.Listening) {
			j.Asked = true
			return j.ofWait(j.stepOf(w, self))
		}
	}
	return j.ofActor(self, func(*waits.Wait) bool { return true })
}

// finish withdraws what the looks do not bear out, and the blame that would only repeat the verdict.
func (j *judge) finish() {
	v := j.Verdict
	if v.Unconfirmed = v.Outcome >= Waiting && v.Left > 0; v.Unconfirmed {
		v.Outcome, v.Culprits = CannotTell, nil
	}
	v.MaybeIdle = slices.DeleteFunc(v.MaybeIdle, func(s Step) bool { return s.Wait == v.Doing.Wait })
	if j.blameAddsNothing() {
		v.Culprits = nil
	}
	// Whoever asks about a process that waits for a lock wants to know who has that lock.
	wantsLock := slices.ContainsFunc(v.Cycle, func(s Step) bool { return s.Of == v.Node && s.Wants == waits.Share })
	if others := slices.DeleteFunc(slices.Clone(v.Culprits), func(a waits.Actor) bool { return a.PID == v.Seed.PID }); wantsLock && len(others) > 0 {
		v.Culprits = others
	}
}

// blameAddsNothing reports whether the seed is the only culprit of a fault that holds up nobody else.
func (j *judge) blameAddsNothing() bool {
	end := cmp.Or(j.Last, j.Doing)
	return j.Fault >= waits.Spins && !end.OwnFault && slices.Equal(j.Culprits, []waits.Actor{waits.ActorOf(j.Node.Process, 0)}) &&
		!j.Has(func(s Step) bool { return s.Of != j.Node || s.Wants.Needs() || s.Clients })
}

// stepOf returns a wait as that of an actor, or if that is none of its waiters, of the one that has waited longest.
func (j *judge) stepOf(w *waits.Wait, a waits.Actor) Step {
	if a.Whole() || len(w.Waiters) == 1 {
		a = j.a.Progress(w).Waiter
	}
	return Step{w, a}
}

// ofWait judges one wait.
func (j *judge) ofWait(step Step) Finding {
	if len(j.path) == 0 {
		j.comparisonsLeft = max(j.comparisonsLeft, leastComparisons)
	}
	if !j.afford(1) {
		return ending(CannotTell, step)
	}
	if i := slices.IndexFunc(j.path, func(s Step) bool { return s.Wait == step.Wait }); i >= 0 {
		j.afford(len(j.path) - i)
		return j.ofCycle(slices.Clone(j.path[i:]))
	}
	f, judged := j.found[step.Wait]
	if judged {
		return f
	}
	j.path = append(j.path, step)
	if f = j.ofNewWait(step); j.gaveUp() {
		f, j.TooManyWaits = ending(CannotTell, step), true
	} else {
		j.found[step.Wait] = f
	}
	j.path = j.path[:len(j.path)-1]
	return f
}

// ofNewWait judges a wait that has no finding yet.
func (j *judge) ofNewWait(step Step) Finding {
	r := j.a.Progress(step.Wait)
	switch {
	case step.Fault == waits.Spins:
		return blame(resting(Stuck, step), waits.Spins, step.Waiter.Process())
	case r.Moved:
		return resting(Moving, step)
	case step.Role == waits.Housekeeping:
		if timesTasks(step.Wait) && sleepsUnseen(step.Of) {
			j.sleepers = append(j.sleepers, step)
		}
		return resting(AtRest, step)
	case step.Wants == waits.Unknown:
		return ending(CannotTell, step)
	case step.Wants == waits.Time:
		return j.ofSleep(step)
	case step.Wants == waits.Work:
		return j.ofWork(step)
	}
	f := ending(Waiting, step)
	if j.followed[step.Wait] {
		f = j.follow(step)
	}
	if f.Outcome < Waiting {
		return f
	}
	if f.Last == step && !f.noWayOut {
		f.Left = max(f.Left, r.Left(progress.Lasting))
	}
	if f.Left = max(f.Left, r.Left(0)); r.Unsure {
		f.Left = max(f.Left, progress.Lasting/2)
	}
	if step.Wakers.Timer && !step.Stamp.Exact && f.Outcome == Waiting {
		j.sleepers = append(j.sleepers, step)
	}
	return f
}
