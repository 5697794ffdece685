package diagnose

import (
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	"github.com/procwitness/procwitness/internal/observe"
)

// The caps on what is read of the processes that a verdict rests on.
const (
	maxUnwound = 12  // processes whose user stacks are read, for one seed
	maxAges    = 256 // threads of one process
)

// Wants returns what to read next. Each stage is asked only when those before it lack nothing, so what takes
// time is done only for a verdict that still needs it.
func Wants(w *observe.World) observe.Needs {
	a := Analyse(w)
	if needs := a.Needs; !needs.None() {
		// What the cheap reads show can make the pass over the host needless.
		if needs.Has(observe.FDs, observe.Sockets, observe.WaitMemory) {
			needs.Drop(observe.Holders)
		}
		return *needs
	}
	var verdicts []Verdict
	for _, seed := range w.Seeds {
		if v := a.trace(seed); v.Node != nil {
			verdicts = append(verdicts, v)
		}
	}
	for _, stage := range []func([]Verdict){a.wantEvidence, a.wantTimers, a.wantFirstLook, a.wantWatch, a.wantLaterLook} {
		if stage(verdicts); !a.Needs.None() {
			break
		}
	}
	return *a.Needs
}

func (a *Analysis) want(surface string, p *observe.Process) {
	if p.Readings.Find(surface) == nil {
		a.Needs.Read(surface, p.PID)
	}
}

// wantEvidence asks for the command line and the user stacks of each process on a chain, which may be gone by the
// time that someone reads the report, and for how long its waiters have not run.
func (a *Analysis) wantEvidence(verdicts []Verdict) {
	for _, v := range verdicts {
		if a.passesOver(v) {
			continue
		}
		nodes := a.involved(v)
		for _, n := range nodes[:min(len(nodes), 1+maxUnwound)] {
			a.want(observe.Cmdline, n.Process)
			a.want(observe.UserStack, n.Process)
		}
		for _, n := range nodes {
			if n.Readings.Find(observe.Ages) == nil && v.Last != nil {
				a.wantAges(n)
			}
		}
	}
}

func (a *Analysis) wantAges(n *kinds.Node) {
	const ofOneWait = 16
	asked := 0
	for _, w := range n.Waits {
		for _, t := range w.Threads[:min(len(w.Threads), ofOneWait)] {
			if asked < maxAges && t.State != 'R' && (n.Zombie || !t.Dead()) {
				a.Needs.ReadID(observe.Ages, n.PID, uint64(t.TID))
				asked++
			}
		}
	}
}

// wantTimers asks whether a timer is due to end a cycle.
func (a *Analysis) wantTimers(verdicts []Verdict) {
	for _, v := range verdicts {
		for _, w := range v.Cycle {
			if !w.Interruptible() || w.Of.Readings.Find(observe.TimersID) != nil {
				continue
			}
			a.Needs.Read(observe.TimersID, w.Of.PID)
			for _, other := range a.Nodes[w.Of.PID].Waits {
				if other.Kind == evidence.KindSocket && other.FD >= 0 {
					a.Needs.ReadID(observe.TimersID, w.Of.PID, uint64(other.FD))
				}
			}
		}
	}
}

// passesOver reports whether a verdict is on a mere suspect, and already of no interest.
func (a *Analysis) passesOver(v Verdict) bool { return a.World.Sifting && !v.hangs() }
