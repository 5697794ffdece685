package surfaces

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// MaxThreads caps the threads of one bundle.
const MaxThreads = 100_000

// threadState is what a target remembers about how its threads were read.
type threadState struct {
	list     observe.Outcome
	viaEBPF  bool
	ran      bool // a thread ran between the last two looks
	took     time.Duration
	fullRegs map[int]registers // by TID, where more is known than SP and PC
	// parents are the threads that had child processes at the last pass of the iterator in this look, if there was one.
	parents      []int
	knowsParents bool
	// A process that is refreshed has the last stack at each place, and the threads to which that was lent.
	stackAt  map[uint64]*evidence.Stack
	borrowed map[int]bool
}

// ListThreads fixes the threads to read: all that exist now.
func (r *Reader) ListThreads(ctx context.Context, t *Target) {
	var tids []int
	t.state.list = ask(ctx, r, t, 0, threadListJob, helper.Call[bool, []int]{
		Surface: observe.ThreadState, Files: []*os.File{t.pin.Dir}, Each: func(got []int) { tids = got },
	}).Outcome
	if t.Zombie && len(tids) == 0 && t.state.list.Status == evidence.StatusNotFound { // reaped since it was pinned
		tids, t.state.list = []int{t.PID}, observe.OK
	}
	t.Threads = make([]observe.Thread, len(tids))
	for i, tid := range tids {
		t.Threads[i] = observe.Thread{PID: t.PID, TID: tid, NSTID: tid}
	}
}

// Listed says whether the list of its threads is whole.
func (t *Target) Listed() observe.Outcome { return t.state.list }

var threadListJob = helper.Job[bool, []int]{Name: "thread_list", Run: func(_ bool, out *helper.Stream[[]int]) error {
	most := headroom.Threads(MaxThreads)
	tids, err := out.Dir(0).Numbers("task", most)
	out.Send(tids)
	if errors.Is(err, procfile.ErrTooLong) {
		cut := truncated(fmt.Sprintf("only the first %d threads were read", most))
		if most < MaxThreads {
			cut.Reason, cut.Detail = helper.ReasonMemoryLimit, cut.Detail+", as little memory is left in procwitness's cgroup"
		}
		return cut
	}
	return err
}}

type threadsRequest struct {
	PID   int
	TIDs  []int
	Depth int
}

var threadsJob = helper.Job[threadsRequest, threadRecord]{Name: "threads", Run: func(req threadsRequest, out *helper.Stream[threadRecord]) error {
	reader := newThreadReader(req.Depth, out.Begin)
	for _, tid := range req.TIDs {
		record, _ := reader.read(out.Dir(0), req.PID, tid, nil)
		out.Send(record)
	}
	return nil
}}

// Threads reads, from /proc, the listed threads that have not been read yet.
func (r *Reader) Threads(ctx context.Context, t *Target) {
	var tids []int
	for i := range t.Threads {
		if thread := &t.Threads[i]; thread.State == 0 && !thread.Dead() {
			tids = append(tids, thread.TID)
		}
	}
	r.readThreads(ctx, t, tids)
}

// readThreads pays one timeout for each file that stalls, however many threads there are: it goes on
// in a new helper with the files that come before that one.
func (r *Reader) readThreads(ctx context.Context, t *Target, tids []int) {
	started := time.Now()
	defer func() { t.state.took += time.Since(started) }()
	depth, cutOff := len(threadFiles), [len(threadFiles)]observe.Outcome{}
	cut := func(from int, outcome observe.Outcome) {
		for ; depth > from; depth-- {
			cutOff[depth-1] = outcome
		}
	}
	if outcome, blocked := t.behind(execLock); blocked {
		cut(threadFileIndex("syscall"), outcome) // stat answered when the process was pinned
	}
	store := func(thread observe.Thread) {
		for i := depth; i < len(threadFiles); i++ {
			if surface := threadFiles[i].surface; surface != "" {
				thread.SetGap(surface, cutOff[i])
				if reason, skip := doesNotApply(&thread, surface); skip {
					thread.SetGap(surface, observe.Empty(reason))
				}
			}
		}
		*t.Thread(thread.TID) = thread
		delete(t.state.fullRegs, thread.TID)
	}
	var stalls []stalledFile
	for len(tids) > 0 && depth > 0 {
		resolve := r.stackReceiver()
		result := ask(ctx, r, t, 0, threadsJob, helper.Call[threadsRequest, threadRecord]{
			Surface: threadFiles[depth-1].surfaceOrState(), Files: []*os.File{t.pin.Dir}, Request: threadsRequest{t.PID, tids, depth},
			Each: func(record threadRecord) {
				if len(tids) > 0 && record.Thread.TID == tids[0] {
					record.Thread.KernelStack = resolve(record.Stack)
					store(record.Thread)
					tids = tids[1:]
				}
			},
		})
		switch file := threadFileIndex(result.Step.Path); {
		case len(tids) == 0:
		case result.Lost && file >= 0 && file < depth:
			stall := stalledFile{tids[0], threadFiles[file].surface, result.Outcome}
			stalls = append(stalls, stall)
			name := fmt.Sprintf("task/%d/%s", stall.tid, threadFiles[file].name)
			if result.Stalled() {
				cut(file, observe.Behind(name))
			} else {
				cut(file, result.Outcome)
			}
			if file >= threadFileIndex("stat") {
				t.noteStall(execLock, name, result.Outcome)
			}
		case result.Reason == observe.ReasonQuarantined:
			cut(depth-1, result.Outcome)
		default:
			cut(0, result.Outcome)
		}
	}
	for _, tid := range tids {
		if t.Thread(tid).State == 0 { // a thread that was read before keeps what it has
			store(observe.Thread{PID: t.PID, TID: tid, NSTID: tid})
		}
	}
	for _, stall := range stalls {
		if stall.surface != "" {
			t.Thread(stall.tid).SetGap(stall.surface, stall.outcome)
		}
	}
}

type stalledFile struct {
	tid     int
	surface string
	outcome observe.Outcome
}

func threadFileIndex(name string) int {
	return slices.IndexFunc(threadFiles[:], func(f threadFile) bool { return f.name == name })
}

func (f threadFile) surfaceOrState() string {
	if f.surface == "" {
		return observe.ThreadState
	}
	return f.surface
}
