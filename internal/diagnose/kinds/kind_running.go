package kinds

import (
	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// Busy is the situation of a thread that is on a CPU, or wants to be.
const Busy Situation = "busy"

func running(v view) *Wait {
	if v.t.State != 'R' || v.rechecks() {
		return nil
	}
	w := v.wait(evidence.KindRunning, Busy, graph.Works).cite(observe.Samples)
	w.Conduct = conductOf(v.t.Run)
	return w
}

// conductOf tells work from spinning. A thread that was not sampled is taken to work.
func conductOf(run *observe.Run) graph.Conduct {
	const enoughSamples = 4
	switch {
	case run == nil || run.Samples < enoughSamples || run.IOBytes > 0 || run.Sleeps > 0:
		return graph.Runs
	// A spin may call out of its loop, as to yield. That it keeps coming back to the same state is what tells.
	case run.SameRegisters && (run.OneLoop || len(run.Spots) <= 2):
		return graph.Spins
	case run.OneLoop:
		return graph.Loops
	}
	return graph.Runs
}

// CallsInLoop reports whether a thread spends its time in system calls that move no data, as one does that
// tries again without a pause.
func CallsInLoop(t *observe.Thread) bool {
	return t.State == 'R' && t.Run != nil && t.Run.IOBytes == 0 && t.Run.InKernel > 0 && t.Run.InKernel*4 >= t.Run.Samples
}
