package diagnose

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// Root stands for a root cause. Verdicts that share one have the same cause.
type Root struct {
	Process waits.Actor
	// Kind and Name are set instead for a cause that lies in no process: a frozen filesystem, a disk, a server.
	Kind evidence.WaitKind
	Name string
}

// Roots returns what stands for the root cause of a finding, or nothing if it is not stuck.
func (f *Finding) Roots() (roots []Root) {
	if f.Outcome < Stuck {
		return nil
	}
	actors := f.Ends
	if len(f.Culprits) > 0 && f.Cycle == nil {
		actors = f.Culprits
	}
	if last := f.Last; last.Wait != nil && f.Cycle == nil && (len(last.Wakers.Actors) == 0 || last.Basis == waits.Guessed) {
		if place := sharedPlace(last.Wait); place != "" {
			return []Root{{Kind: last.ID().Kind, Name: place}}
		}
		actors = add(actors, last.Waiter)
	}
	for _, step := range f.Cycle {
		actors = add(actors, step.Waiter)
	}
	for _, a := range actors {
		roots = add(roots, Root{Process: a.Process()})
	}
	return roots
}

// sharedPlace names what a wait is on, if other processes can wait on the same.
func sharedPlace(w *waits.Wait) string {
	switch r := w.Resource.(type) {
	case waits.Freezer, waits.MemoryHigh, waits.MemoryMax, waits.CPUQuota, waits.KernelLock, waits.Retry:
		return r.ID().Name
	case waits.FileLock:
		return r.Path
	case waits.Connection:
		return r.Socket.Remote
	case waits.Storage:
		if r.Kind == evidence.KindWriteback {
			return "dirty pages"
		}
		return cmp.Or(r.Mount.Point, r.Mount.Source)
	}
	return ""
}

// sameRoots reports whether two findings share a root cause.
func sameRoots(f, other Finding) bool {
	theirs := other.Roots()
	return slices.ContainsFunc(f.Roots(), func(root Root) bool { return slices.Contains(theirs, root) })
}
