package surfaces

import (
	"fmt"
	"maps"
	"os"
	"slices"
	"strconv"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/kernel/schedclock"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxAges caps the threads of one read.
const maxAges = 256

type threadAge struct {
	TID   int
	Still time.Duration
}

var agesSource = source{
	id: observe.Ages, from: "/proc/PID/task/*/sched", blocks: execLock, adds: true, whyEmpty: "no_thread_asleep",
	jobs: []helper.Servable{agesJob}, read: readAges,
}

// readAges reads how long some threads have not run.
func readAges(rd *read) observe.Outcome {
	t, tids := rd.target, []int{}
	for _, tid := range rd.need.IDs[:min(len(rd.need.IDs), maxAges)] {
		tids = append(tids, int(tid))
	}
	outcome := run(rd, agesJob, helper.Call[[]int, threadAge]{
		Request: tids, Files: []*os.File{t.pin.Dir},
		Each: func(age threadAge) {
			if thread := t.Thread(age.TID); thread != nil {
				if thread.Still = age.Still; age.Still > 0 {
					rd.out.Artifact = fmt.Appendf(rd.out.Artifact, "%d\thas not run for %d ms\n", age.TID, age.Still.Milliseconds())
				}
			}
		},
	}).Outcome
	if len(rd.need.IDs) > maxAges {
		outcome = worse(outcome, truncated(fmt.Sprintf("the ages of only %d threads were read", maxAges)))
	}
	var facts evidence.AgesFacts
	for i := range t.Threads {
		if thread := &t.Threads[i]; thread.Still > 0 {
			facts.Threads = append(facts.Threads, evidence.ThreadAge{TID: thread.TID, NotRunMS: thread.Still.Milliseconds()})
		}
	}
	observe.SetFacts(&rd.out, facts)
	return outcome
}

// The clocks are read before the threads, so that a thread which runs meanwhile comes out as younger and never older.
var agesJob = helper.Job[[]int, threadAge]{Name: "ages", Run: func(tids []int, out *helper.Stream[threadAge]) error {
	read := func(tid int, name string, limit int) []byte {
		out.Begin(helper.Step{TID: tid, Path: name})
		data, _ := out.Dir(0).Read("task/"+strconv.Itoa(tid)+"/"+name, nil, limit) // a thread that has ended has no age
		return data
	}
	// A thread that waits for a CPU can be moved to one with another clock, so it has no age either.
	sleepsOn := func(tid int) (cpu int, asleep bool) {
		stat, err := procfile.ParseStat(read(tid, "stat", procfile.StatusLimit))
		return stat.CPU, err == nil && stat.State != 'R'
	}
	cpuOf := map[int]int{}
	for _, tid := range tids {
		if cpu, asleep := sleepsOn(tid); asleep {
			cpuOf[tid] = cpu
		}
	}
	clocks, err := schedclock.Now(slices.Compact(slices.Sorted(maps.Values(cpuOf))), func() { out.Begin(helper.Step{Path: "sched"}) })
	if err != nil {
		return observe.Fail(evidence.StatusUnsupported, "not_in_this_kernel", err.Error())
	}
	for _, tid := range tids {
		age, lastRan := threadAge{TID: tid}, schedclock.LastRan(read(tid, "sched", schedclock.SchedLimit))
		if cpu, asleep := sleepsOn(tid); asleep && cpu == cpuOf[tid] && lastRan > 0 {
			age.Still = max(0, clocks[cpu]-lastRan)
		}
		out.Send(age)
	}
	return nil
}}
