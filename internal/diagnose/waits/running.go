package waits

import (
	"cmp"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// CPU is what a running thread or task wants.
type CPU struct {
	Run *observe.Run // nil if it was not sampled
	// Loops says that it stays in one small loop, with no I/O.
	Loops bool
	// Garbage is set if it stands for a process that does little but collect garbage.
	Garbage *Garbage
}

// ID implements Resource.
func (CPU) ID() ID { return ID{Kind: evidence.KindRunning} }

// Computes reports whether the samples show a thread that neither sleeps nor moves data.
func (c CPU) Computes() bool {
	// An interpreter hands its lock to a thread that wakes, and Go preempts a goroutine every 10 ms.
	const enoughSamples, fewSleeps, turn = 4, 2, 8 * time.Millisecond
	return c.Run != nil && c.Run.Samples >= enoughSamples && c.Run.IOBytes == 0 && int64(c.Run.Sleeps) <= max(fewSleeps, int64(c.Run.CPU/turn))
}

// CallsInLoop reports whether the thread spends its time in system calls that move no data, as one does that tries
// again without a pause.
func (c CPU) CallsInLoop() bool {
	const manyReads = 100 // an interpreter spends most of such a loop in user space
	return c.Run != nil && c.Run.IOBytes == 0 && (c.Run.InKernel > 0 && c.Run.InKernel*8 >= c.Run.Samples || c.Run.Reads >= manyReads)
}

func running(v view) []*Wait {
	task := v.p.taskByTID[v.t.TID]
	if task != nil && task.Wait.BusyWaits {
		return nil
	}
	if first := v.p.Process.Thread(v.t.TID); first != nil && v.betweenTurns(first) {
		return v.onCPU(first.Run).one()
	}
	if rechecks := task != nil && task.Wait.Rechecks && task.Wait.State == observe.TaskLocked; rechecks ||
		v.t.State != 'R' && (v.call.Known || v.t.Activity != evidence.ActivityRan) {
		return nil
	}
	return v.onCPU(v.t.Run).one()
}

// betweenTurns reports whether a thread that computed was caught while its runtime gave another the turn: it is parked,
// and has gone on using a CPU.
func (v view) betweenTurns(first *observe.Thread) bool {
	busy := v.spans.Busy
	return v.p.Language.Hides != known.HidesNothing && v.calls("futex") && CPU{Run: first.Run}.Computes() && v.t.CPU > first.CPU+busy &&
		v.t.Still < busy
}

// runOfSleeper returns the samples of a thread that computed and is asleep by now, or nil.
func (n *Node) runOfSleeper() *observe.Run {
	for i := range n.Threads {
		if first := &n.Threads[i]; (CPU{Run: first.Run}).Computes() && n.Thread(first.TID).State != 'R' {
			return first.Run
		}
	}
	return nil
}

// onCPU is the wait of a thread or a task that runs.
func (v view) onCPU(run *observe.Run) *Wait {
	// A runtime moves a task from thread to thread, so its samples may be those of one that is asleep by now.
	if v.p.Language.Hides == known.HidesThreads && !(CPU{Run: run}).Computes() {
		run = cmp.Or(remember(&v.index.leftRuns, v.p, v.p.runOfSleeper), run)
	}
	cpu := CPU{Run: run}
	cpu.Loops = cpu.Computes() && cpu.Run.OneLoop
	w := v.wait(Nothing, cpu).cite(observe.Samples)
	// A spin may call out of its loop, as to yield. That it keeps coming back to the same state is what tells.
	if cpu.Computes() && cpu.Run.SameRegisters && (cpu.Loops || len(cpu.Run.Spots) <= 2) {
		w.Fault = Spins
	}
	return w
}
