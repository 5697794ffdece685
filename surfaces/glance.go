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

var countersJob = helper.Job[tasksRequest, observe.Glance]{Name: "counters", Heavy: true, Run: func(req tasksRequest, out *helper.Stream[observe.Glance]) error {
	return sendTasks(req, out, func(task *bpf.Task) observe.Glance {
		return observe.Glance{TID: task.TID, Running: task.State == 'R' || task.OnCPU, State: task.State, Switches: task.Voluntary + task.Involuntary}
	})
}}

// glance reads the switch counters of threads again, with the engine that suits their number.
func (r *Reader) glance(ctx context.Context, t *Target, surface string, tids []int) (map[int]observe.Glance, observe.Outcome) {
	glances := make(map[int]observe.Glance, len(tids))
	if t.state.viaEBPF && len(tids) > len(t.Threads)/8 {
		if !iterate(ctx, r, t, countersJob, tasksRequest{Query: bpf.Query{Brief: true}}, func(g observe.Glance) { glances[g.TID] = g }).IsOK() {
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

var secondLookSource = source{
	id: observe.SecondLook, from: "/proc/PID/task/*/status", whyEmpty: "no_thread_ran",
	jobs: []helper.Servable{glanceJob, countersJob}, read: lookAgain,
}

// lookAgain tells whether threads have run since they were read. If so it also tells whether the process has
// moved any data, and under a CPU quota whether it has been throttled.
func lookAgain(rd *read) (outcome observe.Outcome) {
	t, text := rd.target, &rd.out.Artifact
	var tids []int
	for i := range t.Threads {
		if thread := &t.Threads[i]; thread.State != 0 && !thread.Dead() {
			tids = append(tids, thread.TID)
		}
	}
	var facts glanceFacts
	t.Again, outcome = rd.glance(rd.ctx, t, observe.SecondLook, tids)
	for _, tid := range tids {
		glance, seen := t.Again[tid]
		switch thread := t.Thread(tid); {
		case !seen:
		case glance.Moved(thread):
			facts.Moved++
			*text = fmt.Appendf(*text, "thread %d ran: switches %d, then %d\n", tid, thread.Switches, glance.Switches)
		default:
			facts.Still++
		}
	}
	if t.IOAgain = t.IO; facts.Moved > 0 && t.Readings.Outcome(observe.IO).IsOK() {
		if now, err := parseIO(rd.fetch(rd.ctx, t, ioFile.needs, observe.SecondLook, ioFile.limit, ioFile.name)[0].Data); err == nil {
			t.IOAgain = observe.IOBytes{Read: now.ReadChars, Written: now.WriteChars}
			*text = fmt.Appendf(*text, "rchar %d wchar %d\n", now.ReadChars, now.WriteChars)
		}
	}
	if len(t.Control.Quotas) > 0 {
		state, _, _ := rd.readCgroups(rd.ctx, t)
		t.Control.QuotasAgain = state.Quotas
		for _, quota := range state.Quotas {
			*text = fmt.Appendf(*text, "cgroup %s nr_throttled %d\n", cell(quota.Cgroup), quota.Throttled)
		}
	}
	observe.SetFacts(&rd.out, facts)
	return outcome
}
