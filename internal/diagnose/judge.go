package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// judge works out the verdict on one seed. It looks only at what that seed leads to, so that a process has the same
// verdict alone, in a selection and in a triage.
type judge struct {
	*Verdict
	a *Analysis

	roles     map[*waits.Node]role
	counted   map[int]bool // against MaxRelated
	followed  map[*waits.Wait]bool
	live, fed map[vertex]bool

	found map[*waits.Wait]Finding
	path  []Step // the waits that are being judged, from the seed outwards
}

func (a *Analysis) judge(seed observe.Seed) *Verdict {
	v := &Verdict{Seed: seed, Node: a.Node(seed.PID), Finding: Finding{Outcome: CannotTell}}
	if v.Node == nil {
		return v
	}
	j := &judge{
		Verdict: v, a: a, roles: map[*waits.Node]role{}, counted: map[int]bool{seed.PID: true},
		followed: map[*waits.Wait]bool{}, found: map[*waits.Wait]Finding{},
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
	if v.Fleeting = v.Outcome >= Waiting && v.Left > 0; v.Fleeting {
		v.Outcome, v.Culprits = CannotTell, nil
	}
	v.Aside = slices.DeleteFunc(v.Aside, func(s Step) bool { return s.Wait == v.Doing.Wait })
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

// ofActor returns the finding that leads, among those of an actor's waits that fit.
func (j *judge) ofActor(a waits.Actor, fits func(*waits.Wait) bool) Finding {
	n := j.a.Node(a.PID)
	if j.roles[n] == 0 || len(n.WaitsOf(a)) == 0 {
		return Finding{Outcome: CannotTell, Ends: []waits.Actor{a}, excused: true}
	}
	var all, optional []Finding
	for _, w := range n.WaitsOf(a) {
		_, ofChildren := w.Resource.(waits.Children)
		switch step := j.stepOf(w, a); {
		case !fits(w), w.Clients && !j.owes(w):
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
			j.Aside = add(j.Aside, f.Last)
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
		j.setAside(joined) // the main thread waits with it, as on a latch
	}
	if f.Outcome != Waiting || !mayRest(step.Wait) || !j.hasOtherWork(step) || j.isSubject(step.Wait) {
		return f
	}
	j.setAside(step)
	return resting(AtRest, step)
}

// setAside notes a wait that is taken for rest, if it is the seed's, or the main thread's in a job that the seed waits for.
func (j *judge) setAside(step Step) {
	if step.Of == j.Node || step.IsMain() && j.roles[step.Of]&inJob != 0 && !slices.ContainsFunc(j.path, func(s Step) bool { return s.Role == waits.Optional }) {
		j.Aside = add(j.Aside, step)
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

// leads reports whether one finding says more than another.
func (j *judge) leads(f, other Finding) bool { return slices.Compare(j.rank(f), j.rank(other)) > 0 }

func (j *judge) rank(f Finding) []int {
	rank := []int{int(f.Outcome)}
	put := func(yes bool) {
		if rank = append(rank, 0); yes {
			rank[len(rank)-1] = 1
		}
	}
	last := cmp.Or(f.Last, f.Doing)
	if f.Outcome <= Moving {
		last = f.Doing
	}
	first := cmp.Or(f.first(), last)
	if last.Wait == nil {
		return rank
	}
	if f.Outcome == AtRest { // what it is there for
		put(last.Role == waits.Foreground && (last.Wants == waits.Work || last.Wants == waits.Time))
		put(last.IsSource() && last.Resource != waits.Signal{})
		_, listens := last.Resource.(waits.Listener)
		put(listens)
	}
	put(f.Outcome == Moving && last.Wants == waits.Nothing && last.Resource.(waits.CPU).Run != nil)
	put(first.Clients && f.Outcome >= Waiting) // the chain goes on from there to the reason
	put(f.Cycle == nil || f.Outcome > Waiting)
	put(f.Fault == waits.Halted)
	put(f.Fault == waits.Halted && len(last.Threads) > 0 && last.Threads[0].State == 'D')
	put(f.Outcome < Stuck || last.Wants != waits.WakeUp) // an idle pool is stuck only because the others are
	put(len(f.Culprits) > 0)
	rank = append(rank, int(max(last.Wants, waits.Output)))
	own := false
	if task := last.Of.TaskOf(last.Waiter); task != nil {
		_, own = known.ApplicationFrame(task)
	}
	put(own)
	put(first.IsMain())
	return rank
}

// ofWait judges one wait.
func (j *judge) ofWait(step Step) Finding {
	if i := slices.IndexFunc(j.path, func(s Step) bool { return s.Wait == step.Wait }); i >= 0 {
		return j.ofCycle(slices.Clone(j.path[i:]))
	}
	f, judged := j.found[step.Wait]
	if !judged {
		j.path = append(j.path, step)
		f = j.weigh(step)
		j.path = j.path[:len(j.path)-1]
		j.found[step.Wait] = f
	}
	return f
}

func (j *judge) weigh(step Step) Finding {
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
	if f.Last == step && !f.closed {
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

// ofSleep judges a wait for a time. One that ends soon may be the pause between two tries, which only a watch shows.
func (j *judge) ofSleep(step Step) Finding {
	j.sleepers = append(j.sleepers, step)
	unseen := len(step.Threads) > 0 && j.wakesUnseen(step, progress.Soon)
	if len(step.Threads) == 0 { // a thread of its runtime wakes for it
		soon := progress.Soon
		if inServersBackground(step) {
			soon = progress.Lasting
		}
		unseen = step.Of.Has(func(w *waits.Wait) bool {
			return len(w.Threads) > 0 && timesTasks(w) && j.wakesUnseen(Step{w, w.Waiters[0]}, soon)
		})
	}
	if unseen {
		return ending(CannotTell, step)
	}
	return resting(AtRest, step)
}

// wakesUnseen reports whether a thread's sleep ends soon, and no watch saw it wake. There may have been no time for a
// watch, or no CPU for the thread during one.
func (j *judge) wakesUnseen(step Step, soon time.Duration) bool {
	n := step.Of
	if len(n.Watched.Woke)+len(n.Watched.Tries) > 0 {
		return false
	}
	due, isKnown := j.a.firstDue(step)
	if !isKnown { // one that has run since the first look is likely to run again as soon
		_, ran := n.Changed[step.Waiter.TID]
		return ran
	}
	length, hasLength := j.a.sleepLength(step)
	return due <= soon || hasLength && length <= soon
}

// inServersBackground reports whether a sleeper is a server's, and not its main thread. Every server has such a thread
// that is about to wake, so a triage waits less for it.
func inServersBackground(sleeper Step) bool { return !sleeper.IsMain() && takesWork(sleeper.Of) }

// timesTasks reports whether a thread's timeout may be the next of those that its runtime keeps for tasks.
func timesTasks(w *waits.Wait) bool {
	return w.Wakers.Timer && (w.Role == waits.Housekeeping && !w.Chore || w.Role != waits.Housekeeping && w.Wants == waits.Work && w.Loop)
}

// sleepsUnseen reports whether a process has sleepers for which a thread of its runtime wakes.
func sleepsUnseen(n *waits.Node) bool {
	return n.Language.Callbacks || n.Has(func(w *waits.Wait) bool { return hidesTasks(w) || w.Wants == waits.Time && len(w.Threads) == 0 })
}

func hidesTasks(w *waits.Wait) bool {
	_, hidden := w.Resource.(waits.HiddenTasks)
	return hidden
}

// ofWork judges a wait for work, which is rest only if there is somewhere for work to come from.
func (j *judge) ofWork(step Step) Finding {
	if timesTasks(step.Wait) && sleepsUnseen(step.Of) {
		j.sleepers = append(j.sleepers, step)
	}
	if step.IsSource() || j.isFed(step) {
		if step.IsMain() && step.Task != nil && !step.Wakers.Outside && !step.Loop { // as on a latch
			j.setAside(step)
		}
		return resting(AtRest, step)
	}
	f := ending(Waiting, step)
	if givers := j.a.Responsible(step.Wait); len(givers) > 0 && j.followed[step.Wait] && !j.canWake(step) {
		if through := j.ofWakers(step, givers, j.ofWhole); through.Outcome == Deadlocked { // as when its parent waits for its end
			return behind(step, through)
		}
	}
	f.Left = j.a.Progress(step.Wait).Left(progress.Lasting)
	if !j.canWake(step) && step.IsMain() && step.Wakers.Siblings {
		f.closed = true
		return blame(f, waits.NothingLeft, step.Waiter.Process())
	}
	return f
}

// hasOtherWork reports whether a process has a source of work, or a main thread that rests or gets on. Its runtime knows
// most waits for work, so one whose purpose it does not know takes a source, and a signal is none for that.
func (j *judge) hasOtherWork(step Step) bool {
	n := step.Of
	if step.Wants == waits.WakeUp && n.Has(hidesTasks) { // it is one of those tasks that waits, for what cannot be told
		return true
	}
	if _, inRuntime := step.Resource.(waits.Object); inRuntime {
		return takesWork(n)
	} else if hasSource(n) || step.IsMain() {
		return hasSource(n)
	}
	return slices.ContainsFunc(n.WaitsOf(n.Main), func(w *waits.Wait) bool {
		// A thread that waits to be woken says nothing of a process whose main thread waits for something in particular.
		return w.Wants == waits.Time || w.Wants == waits.Work && j.isFed(Step{w, n.Main}) || j.a.Progress(w).Moved ||
			step.Wants == waits.WakeUp && w.Wants >= waits.End && !slices.Contains(w.Wakers.Actors, step.Waiter)
	})
}
