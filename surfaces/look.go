package surfaces

import (
	"context"
	"fmt"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// LookAgain begins a new look at the host and at some processes, and repeats every read whose source can have changed.
// Threads come first, so that whatever a thread which has not run is found to hold, it held when it was last read.
func (r *Reader) LookAgain(ctx context.Context, w *observe.World, targets []*Target) {
	var pids []int
	for _, t := range targets {
		pids = append(pids, t.PID)
	}
	w.BeginLook(pids)
	held := map[int][]observe.Descriptor{}
	r.shared.cgroups = nil
	r.Together(ctx, targets, func(t *Target) {
		r.Read(ctx, w, t, observe.Need{Surface: observe.SecondLook})
		for _, s := range sources {
			switch {
			case t.Readings.Find(s.id) == nil, s.id == observe.Sockets:
			case s.forget != nil:
				s.forget(t)
			case s.changes == always, s.changes == whenItRuns && t.state.ran, s.dependsOnOthers != nil && s.dependsOnOthers(t):
				r.Read(ctx, w, t, observe.Need{Surface: s.id})
			}
		}
		if holding := w.Holdings.Find(t.PID); holding != nil {
			held[t.PID] = r.stillHeld(ctx, t, holding.Descriptors)
		}
	})
	r.readSocketsOf(ctx, w, slices.DeleteFunc(slices.Clone(targets), func(t *Target) bool { return t.Readings.Find(observe.Sockets) == nil }))
	if len(w.Locks) > 0 || slices.ContainsFunc(targets, func(t *Target) bool { return t.state.ran }) {
		r.Locks(ctx, w)
	}
	w.Holdings = w.Holdings.With(held)
}

type lookFacts struct {
	Still int `json:"still"`
	Moved int `json:"moved"`
}

var secondLookSource = source{
	id: observe.SecondLook, from: "/proc/PID/task/*/status", whyEmpty: "no_thread_ran",
	jobs: []helper.Servable{procCountersJob, changedThreadsJob}, read: readChangedThreads,
}

// readChangedThreads reads every thread's count of context switches, and the whole of those that have run or started.
func readChangedThreads(rd *read) observe.Outcome {
	t, before, began := rd.target, rd.target.Current(), Now().Monotonic
	t.state.knowsParents = false
	var tids []int
	for i := range before {
		if before[i].State != 0 && !before[i].Dead() {
			tids = append(tids, before[i].TID)
		}
	}
	counted, outcome := rd.counters(rd.ctx, t, observe.SecondLook, tids)
	if !outcome.IsOK() {
		return outcome
	}
	changed, request := map[int]observe.Thread{}, changedThreadsRequest{PID: t.PID}
	maps.Copy(changed, t.Changed)
	for _, thread := range before {
		if counters, seen := counted[thread.TID]; seen && (counters.Moved(&thread) || thread.Activity != "" || counters.State != thread.State) {
			// This much is known, if the thread cannot be read again.
			if thread.Switches, thread.Still = counters.Switches, 0; counters.Gone {
				thread.Activity = evidence.ActivityExited
			}
			changed[thread.TID], request.Ran = thread, append(request.Ran, thread.TID)
		}
		request.Known = append(request.Known, thread.TID)
	}
	if t.state.ran = len(request.Ran) > 0; t.state.ran {
		resolve := rd.stackReceiver()
		request.Most = max(0, headroom.Threads(MaxThreads)-len(before))
		_ = ask(rd.ctx, rd.Reader, t, execLock, changedThreadsJob, helper.Call[changedThreadsRequest, threadRecord]{
			Surface: observe.SecondLook, Files: []*os.File{t.pin.Dir}, Request: request,
			Each: func(record threadRecord) {
				record.Thread.KernelStack = resolve(record.Stack)
				changed[record.Thread.TID] = record.Thread
			},
		})
	}
	t.Changed, t.LookedAt = changed, began
	for _, tid := range slices.Sorted(maps.Keys(changed)) {
		if first := t.Thread(tid); first != nil {
			rd.out.Artifact = fmt.Appendf(rd.out.Artifact, "thread %d ran: switches %d, then %d\n", tid, first.Switches, changed[tid].Switches)
		}
	}
	observe.SetFacts(&rd.out, lookFacts{Still: max(0, len(tids)-len(changed)), Moved: len(changed)})
	return outcome
}

type changedThreadsRequest struct {
	PID        int
	Ran, Known []int // in order of TID
	Most       int   // of those that are not known
}

// A thread that only wakes for a timeout is often caught awake on a busy host, which says nothing of its wait. So one
// that runs is read again, until it has used CPU time or the pauses are used up.
var changedThreadsJob = helper.Job[changedThreadsRequest, threadRecord]{Name: "changed_threads", Run: func(req changedThreadsRequest, out *helper.Stream[threadRecord]) error {
	const maxPauses, pause = 40, time.Millisecond
	all, _ := out.Dir(0).Numbers("task", len(req.Known)+req.Most) // without the list, those that are known are read
	started := slices.DeleteFunc(all, func(tid int) bool {
		_, known := slices.BinarySearch(req.Known, tid)
		return known
	})
	tids := slices.Concat(req.Ran, started[:min(len(started), req.Most)])
	reader, firstCPU := newThreadReader(len(threadFiles), out.Begin), map[int]time.Duration{}
	for pauses := 0; len(tids) > 0; pauses++ {
		if pauses > 0 {
			time.Sleep(pause)
		}
		tids = slices.DeleteFunc(tids, func(tid int) bool {
			record, _ := reader.read(out.Dir(0), req.PID, tid, nil)
			out.Send(record)
			t := &record.Thread
			if pauses == 0 {
				firstCPU[tid] = t.CPU
			}
			awake := t.State == 'R' || t.Activity == evidence.ActivityRan
			return !awake || t.CPU > firstCPU[tid]+procfile.Tick || pauses == maxPauses
		})
	}
	return nil
}}
