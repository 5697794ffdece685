package diagnose

import (
	"cmp"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
)

// Root stands for a root cause. Verdicts that share one have the same cause.
type Root struct {
	Process graph.Process
	// Kind and Name are set instead for a cause that lies in no process: a frozen filesystem, a disk, a server.
	Kind evidence.WaitKind
	Name string
}

// Spinner returns the wait of a thread of the seed that spins, or nil.
func (v Verdict) Spinner() *kinds.Wait {
	if i := slices.IndexFunc(v.Node.Waits, func(w *kinds.Wait) bool { return w.Conduct == graph.Spins }); i >= 0 {
		return v.Node.Waits[i]
	}
	return nil
}

// hangs reports whether a verdict has a wait in it that a healthy host has none of. A wait for input or for a child
// is one only in a deadlock: nobody has said that this process should be getting on.
func (v Verdict) hangs() bool {
	return v.Last != nil && !v.Unsure() && (v.Cycle != nil || v.Starved || slices.ContainsFunc(v.Chain, func(w *kinds.Wait) bool {
		return w.Posture >= graph.Expects || w.Situation == kinds.Prompt || w.Situation == kinds.TerminalOrphaned
	}))
}

// Patient reports whether a verdict is of waits for input or for a child alone, with nobody at fault.
func (v Verdict) Patient() bool {
	return v.Last != nil && !v.Unsure() && !v.hangs() && !v.Circular && len(v.Culprits) == 0
}

// Roots returns what stands for the root cause of a verdict, or nothing if it has none that is worth telling of
// unasked.
func (a *Analysis) Roots(v Verdict) (roots []Root) {
	// What is not seen to be at fault must at least have kept others waiting for a while.
	const lasting = 2 * time.Second
	last := v.Last
	switch {
	case v.Node == nil:
		return nil
	case (last == nil || v.Unsure()) && v.Spinner() != nil:
		return []Root{{Process: kinds.ActorOf(v.Node.Process, 0).Process}}
	// Someone has asked about the members of a selection, as about one PID.
	case !v.hangs() && (a.World.Sifting || len(v.Culprits) == 0) || v.Fleeting || last.Search == kinds.Changed && len(last.Holders) == 0:
		return nil
	case v.Cycle != nil || v.Circular:
		for _, w := range v.Chain {
			if v.Circular || slices.Contains(v.Cycle, w) {
				roots = append(roots, Root{Process: w.Process()})
			}
		}
		return roots
	case a.World.Sifting && last.Posture == graph.Dead && v.Age() > 0 && v.Age() < lasting: // a busy parent reaps late
		return nil
	case len(v.Culprits) > 0 || last.Fault == graph.OfWaiter:
	// A request that is not answered yet may be a long poll.
	case !slices.ContainsFunc(v.Chain, func(w *kinds.Wait) bool { return w.Posture > graph.Expects || w.Situation == kinds.SocketUnaccepted }):
		return nil
	case len(last.Holders) > 0 && last.Basis != graph.Guessed && v.Age() < lasting:
		return nil
	}
	if place := sharedPlace(last); place != "" && (len(last.Holders) == 0 || last.Basis == graph.Guessed) {
		return []Root{{Kind: last.Kind, Name: place}}
	}
	if len(last.Holders) == 0 || last.Fault == graph.OfWaiter || last.Fault == graph.OfProcess {
		roots = append(roots, Root{Process: last.Process()})
	}
	for _, end := range v.Ends() {
		roots = append(roots, Root{Process: end.Process})
	}
	return roots
}

// sharedPlace names what a wait is on, if other processes can wait on the same.
func sharedPlace(w *kinds.Wait) string {
	switch w.Kind {
	case evidence.KindFrozenCgroup, evidence.KindMemoryThrottle, evidence.KindCPUThrottle, evidence.KindFileLock, evidence.KindKernelLock, evidence.KindRetry:
		return w.Object
	case evidence.KindFrozenFilesystem, evidence.KindBlockIO, evidence.KindNFS, evidence.KindFUSE, evidence.KindSocket:
		return cmp.Or(w.Place, w.Source)
	case evidence.KindWriteback:
		return "dirty pages"
	default:
		return ""
	}
}

// Age returns a lower bound on how long the waits of a verdict have lasted.
func (v Verdict) Age() (age time.Duration) {
	for _, w := range v.Chain {
		// A wait for input or for a child may be far older than the trouble.
		if w.Posture >= graph.Expects || v.Cycle != nil && slices.Contains(v.Cycle, w) || w == v.Last && len(v.Chain) == 1 {
			own := w.For
			if len(w.Threads) > 0 {
				own = max(own, w.Threads[0].Still)
			}
			if age == 0 || v.Cycle == nil && own > age || v.Cycle != nil && own < age { // a cycle is as old as its last wait
				age = own
			}
		}
	}
	return age
}
