package surfaces

import (
	"context"
	"fmt"
	"os"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/observe"
)

type glanceRequest struct {
	PID  int
	TIDs []int
}

var glanceJob = helper.Job[glanceRequest, observe.Glance]{Name: "glance", Run: func(req glanceRequest, out *helper.Stream[observe.Glance]) error {
	reader := newThreadReader(1, out.Begin)
	for _, tid := range req.TIDs {
		out.Send(reader.glance(out.Dir(0), req.PID, tid))
	}
	return nil
}}

var countersJob = helper.Job[tasksRequest, observe.Glance]{Name: "counters", Run: func(req tasksRequest, out *helper.Stream[observe.Glance]) error {
	return sendTasks(req, out, func(task *bpf.Task) observe.Glance {
		return observe.Glance{TID: task.TID, Running: task.State == 'R' || task.OnCPU, State: task.State, Switches: task.Voluntary + task.Involuntary}
	})
}}

// glance reads the switch counters of threads again, with the engine that suits their number.
func (r *Reader) glance(ctx context.Context, t *Target, surface string, tids []int) (map[int]observe.Glance, observe.Outcome) {
	glances := make(map[int]observe.Glance, len(tids))
	if t.state.viaEBPF && len(tids) > len(t.Threads)/8 {
		if !iterate(ctx, r, t, countersJob, tasksRequest{}, func(g observe.Glance) { glances[g.TID] = g }).IsOK() {
			clear(glances)
		}
	}
	var rest []int
	for _, tid := range tids {
		if _, seen := glances[tid]; !seen {
			rest = append(rest, tid)
		}
	}
	if len(rest) == 0 {
		return glances, observe.OK
	}
	return glances, ask(ctx, r, t, 0, glanceJob, helper.Call[glanceRequest, observe.Glance]{
		Surface: surface, Files: []*os.File{t.pin.Dir}, Request: glanceRequest{t.PID, rest},
		Each: func(g observe.Glance) { glances[g.TID] = g },
	}).Outcome
}

type glanceFacts struct {
	Still int `json:"still"`
	Moved int `json:"moved"`
}

// LookAgain tells whether threads have run since they were read, and for a process under a CPU quota
// whether it has been throttled since.
func (r *Reader) LookAgain(ctx context.Context, t *Target) {
	end := stopwatch(observe.SecondLook, t.path("task/*/status"))
	var tids []int
	for i := range t.Threads {
		if thread := &t.Threads[i]; thread.State != 0 && !thread.Dead() {
			tids = append(tids, thread.TID)
		}
	}
	var (
		outcome observe.Outcome
		facts   glanceFacts
		text    []byte
	)
	t.Again, outcome = r.glance(ctx, t, observe.SecondLook, tids)
	for _, tid := range tids {
		glance, seen := t.Again[tid]
		switch thread := t.Thread(tid); {
		case !seen:
		case glance.Moved(thread):
			facts.Moved++
			text = fmt.Appendf(text, "thread %d ran: switches %d, then %d\n", tid, thread.Switches, glance.Switches)
		default:
			facts.Still++
		}
	}
	if len(t.Control.Quotas) > 0 {
		state, _, _ := r.readCgroups(ctx, t)
		t.Control.QuotasAgain = state.Quotas
		for _, quota := range state.Quotas {
			text = fmt.Appendf(text, "cgroup %s nr_throttled %d\n", cell(quota.Cgroup), quota.Throttled)
		}
	}
	reading := end(outcome)
	attach(&reading, text, "no_thread_ran")
	observe.SetFacts(&reading, facts)
	t.Readings.Put(reading)
}
