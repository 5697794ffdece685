package diagnose

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// How long after the threads were read each kind of later look comes.
const (
	waitGap     = 20 * time.Millisecond
	cycleGap    = 100 * time.Millisecond
	longGap     = 400 * time.Millisecond
	maxQuotaGap = time.Second
)

// maxRereads allows for a cycle that shows only after the long look.
const maxRereads = 2

// A thread that only wakes to repeat a request switches at most retrySwitches times, and once more for
// each retryPeriod. One whose requests are answered switches once for each answer.
const (
	retrySwitches = 2
	retryPeriod   = 200 * time.Millisecond
)

// moved reports whether a thread is known to have run since it was read.
func moved(p *observe.Process, t *observe.Thread) bool {
	glance, looked := p.Again[t.TID]
	return t.Activity != "" || looked && glance.Moved(t)
}

// seldomWakes reports whether a later look found an uninterruptible thread in that state again, having hardly left it.
func seldomWakes(p *observe.Process, t *observe.Thread) bool {
	glance, looked := p.Again[t.TID]
	return looked && !glance.Gone && !glance.Running && t.State == 'D' && glance.State == 'D' &&
		glance.Switches-t.Switches <= retrySwitches+uint64(p.AgainAfter/retryPeriod)
}

// settle keeps "waits" apart from "is stuck". A thread that has run since it was read is making
// progress, unless it only woke to wait again. So is one in the queue of a lock that changes hands.
func settle(v view, moved bool) *wait {
	if !moved {
		w := classify(v)
		if v.changedHands(w) {
			return &wait{kind: evidence.KindRunning, resource: v.earlier.nodes[v.p.PID].byThread[v.t.TID].resource, queued: true}
		}
		return w
	}
	blind := *v.analysis // nothing needs to be read to explain a wait that is over
	blind.blind, blind.needs = true, &observe.Needs{}
	switch w := classify(view{&blind, v.p, v.t}); {
	case w.recurs:
		return classify(v)
	case w.retries && seldomWakes(v.p, v.t):
		w = classify(v)
		w.woke = true
		return w.infer(likely, "The server answers, though slowly: the thread woke, and is taken to have sent its request again.")
	case w.rank <= rankBackground:
		w.rank, w.parked = rankIdle, false
		return w
	case w.open && w.polled, (w.open || w.queued) && v.standStill(w.holders) && !v.changedHands(w):
		w = classify(v)
		w.woke, w.open = true, true
		return w.infer(likely, "The thread has left this wait: it woke, and is taken to have met a timeout or a signal.")
	}
	return &wait{kind: evidence.KindRunning}
}

// changedHands reports whether none of those who had a lock at the earlier look has it now.
func (v view) changedHands(w *wait) bool {
	if v.earlier == nil || v.earlier.nodes[v.p.PID] == nil {
		return false
	}
	then := v.earlier.nodes[v.p.PID].byThread[v.t.TID]
	// A read that failed, or is still to come, shows no change.
	if then == nil || w.pending || !v.world.Readings.Outcome(observe.Locks).IsOK() && then.kind == evidence.KindFileLock ||
		!v.p.Readings.Outcome(observe.WaitMemory).IsOK() && then.kind == evidence.KindMutex {
		return false
	}
	return len(then.owners)+len(w.owners) > 0 && !slices.ContainsFunc(then.owners, func(owner int) bool { return slices.Contains(w.owners, owner) })
}

// standStill reports whether there are holders, and a later look found that none of them has run.
func (a *analysis) standStill(holders []holder) bool {
	for _, h := range holders {
		p := a.world.Process(h.pid)
		if p == nil {
			return false
		}
		threads := p.Only(h.tid)
		for i := range threads {
			t := &threads[i]
			if _, looked := p.Again[t.TID]; !t.Dead() && (!looked || t.State == 'R' || moved(p, t)) {
				return false
			}
		}
	}
	return len(holders) > 0
}

// mayPass reports whether the waits behind a verdict could be the brief ones of a healthy program: what
// they lead to is at work, or due to wake, or out of sight.
func (a *analysis) mayPass(v verdict) bool {
	last := v.last
	switch {
	case last == nil || v.cycle != nil || last.recurs:
		return false
	case !slices.ContainsFunc(v.chain, func(w *wait) bool { return w.kind != evidence.KindChild && w.kind != evidence.KindZombie }):
		return false // a child may take as long as it likes
	case v.circular || slices.ContainsFunc(v.chain, func(w *wait) bool { return w.woke || w.lost }):
		return true
	case len(last.holders) == 0:
		return last.rank != rankHalted && last.kind != evidence.KindFrozenFilesystem && last.kind != evidence.KindUnclassified && !last.open
	case v.chain[0].open && v.chain[0].rank < rankBlocked: // it would only be seen to meet its timeout
		return false
	}
	return !a.standStill(v.culprits) || slices.ContainsFunc(v.culprits, func(h holder) bool {
		n := a.nodes[h.pid]
		return n != nil && slices.ContainsFunc(n.distinct, func(w *wait) bool { return w.open && (h.tid == 0 || n.byThread[h.tid] == w) })
	})
}

// wantSecondLook asks for the proof that the threads behind a verdict are standing still.
func (a *analysis) wantSecondLook(v verdict) {
	involved := map[int]bool{}
	for _, w := range v.chain {
		involved[w.process.PID] = involved[w.process.PID] || w.kind != evidence.KindZombie
		for _, h := range w.holders {
			involved[h.pid] = true
		}
	}
	var all, unseen []int
	gap := waitGap
	for _, p := range a.order {
		// A deadlock also rests on the holders beside the cycle, any of which might have ended it.
		inDeadlock := v.cycle != nil && slices.ContainsFunc(a.nodes[p.PID].waits, func(w *wait) bool { return a.deadlocked[w] })
		if !involved[p.PID] && !inDeadlock && (p != a.subject || quotaGap(p) == 0) {
			continue
		}
		if all = append(all, p.PID); p.Readings.Find(observe.SecondLook) == nil {
			unseen, gap = append(unseen, p.PID), max(gap, quotaGap(p))
		}
	}
	switch n := a.needs; {
	case v.cycle != nil && a.world.Rereads < maxRereads && !a.confirmed(v.cycle):
		n.Look = &observe.Look{PIDs: all, Gap: max(gap, cycleGap), Confirm: true}
	case len(unseen) > 0:
		n.Look = &observe.Look{PIDs: unseen, Gap: gap}
	case a.world.Rereads == 0 && a.mayPass(v):
		n.Look = &observe.Look{PIDs: all, Gap: longGap, Confirm: true}
	}
}
