package waits

import (
	"time"

	"github.com/procwitness/procwitness/internal/observe"
)

// Garbage is what a process does that has nearly filled its heap, and collects it again and again.
type Garbage struct {
	Collections uint64
	Span        time.Duration
	// CPUPercent is the collector's part of the CPU time that the process used.
	CPUPercent, FullPercent int
}

// HeapIsFull reports whether a runtime has little room left for objects that last.
func HeapIsFull(p *observe.Process) bool {
	const nearlyFull = 85
	return p.Runtime.GC.FullPercent >= nearlyFull
}

// A program that allocates fast is collected often too, but gets most of the time. One that builds a large structure
// gives most of it to the collector, but has room. And a collector may run beside a program that it does not hold up.
func collectsGarbage(v view) []*Wait {
	const several, mostPercent = 3, 90
	if !HeapIsFull(v.p.Process) {
		return nil
	}
	var then *observe.Process
	for s := v.Before; s != nil && then == nil; s = s.Before {
		if p := s.Look.Process(v.p.PID); p != nil && v.p.LookedAt-p.LookedAt >= v.spans.Garbage*9/10 {
			then = p
		}
	}
	if then == nil || !HeapIsFull(then) {
		return nil
	}
	now, before := v.p.Runtime.GC, then.Runtime.GC
	g := Garbage{now.Collections - before.Collections, v.p.LookedAt - then.LookedAt, collectorPercent(then, v.p), now.FullPercent}
	repeats, holdsUp := g.Collections >= several, 2*(now.Paused-before.Paused) > g.Span || now.Stalls && before.Stalls
	if g.CPUPercent < mostPercent || (!repeats || !holdsUp) && (!now.BackToBack || !before.BackToBack) {
		return nil
	}
	w := v.ofProcess(v.wait(Nothing, CPU{Garbage: &g})).cite(observe.RuntimeTasks)
	w.Fault, w.OwnFault = Spins, true
	return w.one()
}

// collectorPercent returns the part of a process's CPU time between two looks that went to threads of the runtime's own.
func collectorPercent(then *observe.Process, now *Node) int {
	before := map[int]time.Duration{}
	for _, t := range then.Current() {
		before[t.TID] = t.CPU
	}
	var own, all time.Duration
	for i := range now.Current {
		t := &now.Current[i]
		used := max(t.CPU-before[t.TID], 0)
		if task := now.taskByTID[t.TID]; task == nil || task.Wait.State == observe.TaskChore {
			own += used
		}
		all += used
	}
	return int(100 * own / max(all, 1))
}
