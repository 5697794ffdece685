package surfaces

import (
	"context"
	"os"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/observe"
)

type countersRequest struct {
	PID  int
	TIDs []int
}

var procCountersJob = helper.Job[countersRequest, observe.ThreadCounters]{Name: "proc_counters", Run: func(req countersRequest, out *helper.Stream[observe.ThreadCounters]) error {
	reader := newThreadReader(1, out.Begin)
	for _, tid := range req.TIDs {
		out.Send(reader.counters(out.Dir(0), req.PID, tid))
	}
	return nil
}}

// counters reads the switch counters of threads again, with the engine that suits their number.
func (r *Reader) counters(ctx context.Context, t *Target, surface string, tids []int) (map[int]observe.ThreadCounters, observe.Outcome) {
	counted := make(map[int]observe.ThreadCounters, len(tids))
	if t.state.viaEBPF && len(tids) > len(t.Threads)/8 {
		if !r.packedTasks(ctx, t, tasksRequest{Query: bpf.Query{Brief: true}}, func(task *packedTask) {
			counted[task.TID] = observe.ThreadCounters{TID: task.TID, Running: task.State == 'R' || task.OnCPU, State: task.State, Switches: task.Switches}
		}).IsOK() {
			clear(counted)
		}
	}
	var rest []int
	for _, tid := range tids {
		if _, seen := counted[tid]; !seen {
			rest = append(rest, tid)
		}
	}
	if len(rest) == 0 {
		return counted, observe.OK
	}
	return counted, ask(ctx, r, t, 0, procCountersJob, helper.Call[countersRequest, observe.ThreadCounters]{
		Surface: surface, Files: []*os.File{t.pin.Dir}, Request: countersRequest{t.PID, rest},
		Each: func(g observe.ThreadCounters) { counted[g.TID] = g },
	}).Outcome
}
