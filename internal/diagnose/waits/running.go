package waits

import (
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// CPU is what a running thread or task wants.
type CPU struct {
	Run *observe.Run // nil if it was not sampled
	// Loops says that it stays in one small loop, with no I/O.
	Loops bool
}

// ID implements Resource.
func (CPU) ID() ID { return ID{Kind: evidence.KindRunning} }

// Computes reports whether the samples show a thread that neither sleeps nor moves data.
func (c CPU) Computes() bool {
	const enoughSamples, fewSleeps = 4, 2 // an interpreter hands its lock to a thread that wakes
	return c.Run != nil && c.Run.Samples >= enoughSamples && c.Run.IOBytes == 0 && c.Run.Sleeps <= fewSleeps
}

// CallsInLoop reports whether the thread spends its time in system calls that move no data, as one does that tries
// again without a pause.
func (c CPU) CallsInLoop() bool {
	return c.Run != nil && c.Run.IOBytes == 0 && c.Run.InKernel > 0 && c.Run.InKernel*4 >= c.Run.Samples
}

func running(v view) []*Wait {
	task := v.p.taskByTID[v.t.TID]
	if rechecks := task != nil && task.Wait.Rechecks && task.Wait.State == observe.TaskLocked; rechecks ||
		v.t.State != 'R' && (v.call.Known || v.t.Activity != evidence.ActivityRan) {
		return nil
	}
	cpu := CPU{Run: v.t.Run}
	cpu.Loops = cpu.Computes() && cpu.Run.OneLoop
	w := v.wait(Nothing, cpu).cite(observe.Samples)
	// A spin may call out of its loop, as to yield. That it keeps coming back to the same state is what tells.
	if cpu.Computes() && cpu.Run.SameRegisters && (cpu.Loops || len(cpu.Run.Spots) <= 2) {
		w.Fault = Spins
	}
	return w.one()
}
