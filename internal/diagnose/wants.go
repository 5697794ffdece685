package diagnose

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// Budget is how long a collection can still afford to wait. It decides what is read, and never what that means.
type Budget struct {
	Pause time.Duration // to see whether a wait lasts
	Sleep time.Duration // for a sleeper to wake
}

// The caps on what is read for the verdicts of one analysis.
const (
	MaxLooks = 7
	maxInAll = 256 // processes besides the seeds
	maxAges  = 256 // threads of one process
	fewSeeds = 16  // of a selection in which each counts as asked about, as those of a job
	// agesOfOneWait is how many threads of one wait have their age read, unless the verdict may turn on all.
	agesOfOneWait = 16
)

// Wants returns what to read next. Each stage is asked only when those before it lack nothing, so what takes time is
// done only for a verdict that still needs it.
func Wants(w *observe.World, budget Budget) observe.Needs {
	a := Analyse(w)
	var verdicts []*Verdict
	for _, seed := range w.Seeds {
		if v := a.Verdict(seed); v.Node != nil {
			verdicts = append(verdicts, v)
		}
	}
	for _, stage := range []func(*Verdict){a.wantWakers, a.wantStacks, a.wantScan, a.wantEvidence, a.wantTimers} {
		for _, v := range verdicts {
			stage(v)
		}
		if !a.Needs.None() {
			// What the cheap reads show can make the pass over the host needless.
			if a.Needs.Has(observe.FDs, observe.Sockets, observe.WaitMemory) {
				a.Needs.Drop(observe.Holders)
			}
			return *a.Needs
		}
	}
	if len(w.Earlier)+1 < MaxLooks {
		a.wantLook(verdicts, budget)
	}
	return *a.Needs
}

func (a *Analysis) want(surface string, n *waits.Node) {
	if n.Readings.Find(surface) == nil {
		a.Needs.Read(surface, n.PID)
	}
}

func (a *Analysis) wantWakers(v *Verdict) {
	for _, pid := range v.unpinned {
		if len(a.World.Processes)-len(a.World.Seeds)+len(a.Needs.Processes) < min(maxInAll, MaxRelated*len(a.World.Seeds)) {
			a.Needs.Processes = add(a.Needs.Processes, pid)
		}
	}
	searches := func(w *waits.Wait) bool { return w != nil && w.Cites(observe.Holders) }
	// The one client of a server is named, though its waits do not matter.
	if a.World.Readings.Find(observe.Holders) == nil && (slices.ContainsFunc(v.Followed, searches) || searches(v.Doing.Wait) && !a.World.WholeHost) {
		a.Needs.Read(observe.Holders, 0)
	}
}

// wantStacks asks for the user stacks, and with them the tasks, of every process that a verdict reaches. Without them a
// thread that waits for a lock, or an event loop whose tasks are deadlocked, would look like one at rest.
func (a *Analysis) wantStacks(v *Verdict) {
	for _, n := range v.Reach {
		plain := len(n.Current) == 1 && !n.Has(func(w *waits.Wait) bool { return w.Wants != waits.End || w.Loop })
		if !plain || v.involves(n) && v.Outcome >= Waiting {
			a.want(observe.UserStack, n)
		}
	}
}

// wantScan asks for a scan of the heap where a runtime says that it would tell more, but only of a process that is
// suspect: it or its job was asked about, or it has a part in a verdict that is not plain health.
func (a *Analysis) wantScan(v *Verdict) {
	doubtful := v.Outcome >= CannotTell && !v.Unconfirmed || len(v.MaybeIdle) > 0
	for _, n := range v.Reach {
		alone := (n == v.Node || v.Doing.Wait != nil && n == v.Doing.Of) && len(a.World.Seeds) <= fewSeeds && !a.World.WholeHost
		aside := slices.ContainsFunc(v.MaybeIdle, func(s Step) bool { return s.Of == n })
		if n.Runtime.Scan == observe.ScanWanted && (alone || aside || doubtful && v.involves(n)) {
			a.Needs.Read(observe.RuntimeTasks, n.PID).Scan = true
		}
	}
}

// involves reports whether a process is in the chain of a verdict, or at its end.
func (v *Verdict) involves(n *waits.Node) bool {
	return n == v.Node || v.Has(func(s Step) bool { return s.Of == n || s.Wakers.Has(n.PID) }) ||
		slices.ContainsFunc(v.Ends, func(a waits.Actor) bool { return a.PID == n.PID })
}

// wantEvidence asks for the command line of each process on a chain, which may be gone by the time that someone reads
// the report, and for how long the threads have not run.
func (a *Analysis) wantEvidence(v *Verdict) {
	for _, n := range v.Reach {
		if v.involves(n) && (v.Outcome >= CannotTell || !a.World.WholeHost) {
			a.want(observe.Cmdline, n)
		}
		sleeps := slices.ContainsFunc(v.sleepers, func(s Step) bool { return s.Of == n })
		if n.Readings.Find(observe.Ages) != nil || v.Outcome < CannotTell && !v.Unconfirmed && !sleeps && len(v.MaybeIdle) == 0 && (a.World.WholeHost || v.Doing.Wait == nil || v.Doing.Of != n) {
			continue
		}
		ofOneWait, asked := agesOfOneWait, 0
		if len(n.Current) <= maxAges && v.Outcome >= CannotTell {
			ofOneWait = maxAges
		}
		for _, w := range n.Waits {
			for _, t := range w.Threads[:min(len(w.Threads), ofOneWait)] {
				if asked++; asked <= maxAges && t.State != 'R' {
					a.Needs.ReadID(observe.Ages, n.PID, uint64(t.TID))
				}
			}
		}
	}
}

// wantTimers asks whether a timer is due to end waits that seem to have no way out, or is what wakes a thread on a socket.
func (a *Analysis) wantTimers(v *Verdict) {
	for _, n := range v.Reach {
		wakes := n.Has(func(w *waits.Wait) bool {
			return !w.Stamp.Exact && w.MayHaveSocketTimeout() && (a.Progress(w).Moved || a.Progress(w).Unsure)
		})
		if !v.noWayOut && !wakes || !v.involves(n) || n.Readings.Find(observe.TimersID) != nil || !n.Has((*waits.Wait).Interruptible) {
			continue
		}
		a.Needs.Read(observe.TimersID, n.PID)
		for _, w := range n.Waits {
			if w.ID().Kind == evidence.KindSocket && w.FD >= 0 {
				a.Needs.ReadID(observe.TimersID, n.PID, uint64(w.FD))
			}
		}
	}
}

// wantLook asks for the one look that all the seeds share, and for a watch of system calls in the pause before it.
func (a *Analysis) wantLook(verdicts []*Verdict, budget Budget) {
	look, watch := &observe.LookOrder{}, &observe.WatchOrder{}
	for _, v := range verdicts {
		pause, watched := a.pauseFor(v), len(watch.PIDs)
		if pause > budget.Pause {
			pause = 0
		}
		if a.planWatch(watch, v, pause, budget); pause == 0 && len(watch.PIDs) == watched {
			continue
		}
		look.Pause = max(look.Pause, pause)
		for _, n := range v.Reach {
			look.PIDs = add(look.PIDs, n.PID)
		}
	}
	if len(look.PIDs) == 0 || !a.Needs.None() { // the timeouts come first
		return
	}
	if a.Needs.Look = look; len(watch.PIDs) > 0 {
		watch.AtLeast = max(watch.AtLeast, look.Pause)
		watch.AtMost = max(watch.AtLeast, min(watch.AtMost, budget.Sleep+lateBy/2))
		a.Needs.Read(observe.Calls, watch.PIDs[0]).Watch = watch
	}
}

// pauseFor returns how long to wait for the next look at a verdict, or 0 if it needs none.
func (a *Analysis) pauseFor(v *Verdict) time.Duration {
	if len(a.World.Earlier) > 0 && v.Node.Readings.Find(observe.SecondLook) != nil {
		return v.Left
	}
	pause := v.Left
	for _, n := range v.Reach {
		for _, w := range n.Waits {
			cpu, runs := w.Resource.(waits.CPU)
			switch {
			case (runs || w.Wants == waits.Resume) && n.AtMemoryLimit():
				return max(pause, progress.ThrashSpan)
			case runs && waits.HeapIsFull(n.Process):
				return max(pause, progress.GarbageSpan)
			case runs && n.QuotaPeriod() > 0:
				return max(pause, min(2*n.QuotaPeriod(), progress.Lasting))
			case runs && !cpu.Computes() && v.Outcome == Moving: // it may only have been caught awake
				pause = progress.MinGap
			}
		}
	}
	// A wait that has only just begun is likely to be over as soon.
	if last := v.Last; pause > 0 && last.Wait != nil && len(last.Threads) > 0 && a.AgeOf(last) < progress.Proof {
		return progress.MinGap
	}
	return pause
}
