package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
)

// verdict is the part of the graph that explains the subject.
type verdict struct {
	chain    []*wait // from the subject outwards; empty for a healthy process
	last     *wait   // the wait that gives the verdict its kind
	culprits []holder
	cycle    []*wait // the deadlocked loop, confirmed or not
	// circular says that the chain leads back into itself, and something could still end it.
	circular bool
}

// root is an end of the chain: a holder that waits for nothing, or a wait that no process holds up.
type root struct {
	wait    *wait
	culprit *holder
}

func (a *analysis) verdict() verdict {
	subject := a.subject
	first := a.principal(holder{pid: subject.PID, tid: a.tid}, rankUnknown)
	if first == nil {
		return verdict{}
	}
	v, roots := verdict{chain: []*wait{first}}, []root(nil)
	for i := 0; i < len(v.chain); i++ {
		w := v.chain[i]
		if a.deadlocked[w] {
			chain, cycle := a.walkToCycle(w)
			before := slices.DeleteFunc(v.chain[:i], func(earlier *wait) bool { return slices.Contains(chain, earlier) })
			return verdict{chain: slices.Concat(before, chain), last: closing(cycle), cycle: cycle, culprits: a.cycleCulprits(cycle)}
		}
		if len(w.holders) == 0 {
			roots = append(roots, root{w, a.waiterAsCulprit(w)})
		}
		for _, h := range w.holders {
			switch next := a.next(w, h); {
			case next == nil, wraps(w, next) && !a.goesOn(w, next, 0):
				roots = append(roots, root{w, &h})
			case wraps(w, next):
			case !slices.Contains(v.chain, next):
				v.chain = append(v.chain, next)
			}
		}
	}
	if len(roots) == 0 {
		v.last, v.culprits, v.circular = v.chain[len(v.chain)-1], a.cycleCulprits(v.chain), true
		return v
	}
	// A root that is stuck outweighs one that merely keeps quiet. Among equals the nearest counts.
	v.last = roots[0].wait
	for _, r := range roots {
		if r.wait.rank >= rankBlocked && r.wait.rank > v.last.rank {
			v.last = r.wait
		}
	}
	for _, r := range roots {
		if r.culprit != nil && r.wait.kind == v.last.kind && r.wait.blame == v.last.blame && (len(r.wait.holders) == 0) == (len(v.last.holders) == 0) {
			v.culprits = add(v.culprits, *r.culprit)
		}
	}
	return v
}

// closing returns the wait that gives a cycle its kind: the last one, unless that is only a parent's
// wait for its child, which says nothing about what they contend for.
func closing(cycle []*wait) *wait {
	for _, w := range slices.Backward(cycle) {
		if w.kind != evidence.KindChild {
			return w
		}
	}
	return cycle[len(cycle)-1]
}

// next returns the wait through which a chain goes on from a holder, or nil if it ends there.
func (a *analysis) next(w *wait, h holder) *wait {
	floor := rankPassive
	if w.shallow {
		floor = rankBlocked
	} else if w.kind == evidence.KindMutex { // whatever its owner waits for, it does so with the mutex held
		floor = rankBackground
	}
	next := a.principal(h, floor)
	if next == nil || next.kind == evidence.KindZombie || next.kind == evidence.KindUnclassified && next.rank == rankUnknown {
		return nil
	}
	// A child that cannot be named is no better an answer than its parent.
	if next.kind == evidence.KindChild && len(next.holders)+next.more == 0 {
		return nil
	}
	return next
}

// wraps reports whether a holder only waits for children that are holders too, as flock(1) does for its
// command. That wait adds nothing to a chain.
func wraps(w, next *wait) bool {
	return next != nil && next.kind == evidence.KindChild && len(next.holders) > 0 &&
		!slices.ContainsFunc(next.holders, func(child holder) bool { return !w.holds(child.pid) })
}

// goesOn reports whether the chain goes on from any of the children that a wrapper waits for.
func (a *analysis) goesOn(w, wrapper *wait, depth int) bool {
	return slices.ContainsFunc(wrapper.holders, func(child holder) bool {
		next := a.next(w, child)
		return next != nil && (!wraps(w, next) || depth < maxWidth && a.goesOn(w, next, depth+1))
	})
}

// waiterAsCulprit names the process at the end of a chain when what holds it up is no process: a
// holder that is stopped, or stuck on a disk, is as far as blame can be followed.
func (a *analysis) waiterAsCulprit(w *wait) *holder {
	if w.process == a.subject {
		return nil
	}
	return &holder{pid: w.process.PID, startTicks: w.process.StartTicks, name: w.process.Name}
}

// cycleCulprits names the other processes in a cycle, or the subject if it is alone in it.
func (a *analysis) cycleCulprits(cycle []*wait) (culprits []holder) {
	for _, w := range cycle {
		if h := a.waiterAsCulprit(w); h != nil {
			culprits = add(culprits, *h)
		}
	}
	if subject := a.subject; len(culprits) == 0 {
		return []holder{{pid: subject.PID, startTicks: subject.StartTicks, name: subject.Name}}
	}
	return culprits
}
