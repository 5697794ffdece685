package surfaces

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/decode"
	"github.com/procwitness/procwitness/internal/observe"
)

const ebpfSource = "eBPF task iterator"

// taskRecord is a thread as the iterator, or a scan of /proc, saw it.
type taskRecord struct {
	Thread  observe.Thread
	Stack   stackRef       // from /proc only
	Regs    registers      // from the iterator only
	Process scannedProcess // in a scan only
	Frozen  bool
}

type tasksRequest struct {
	Query  bpf.Query
	Pinned bool // the first file is the directory of Query.PID
	// LoadOnly asks for nothing but the loaded program.
	LoadOnly bool
}

// iterate runs a job of the iterator over a target, or over the host if t is nil.
func iterate[Rec any](ctx context.Context, r *Reader, t *Target, job helper.Job[tasksRequest, Rec], call helper.Call[tasksRequest, Rec]) observe.Outcome {
	files, outcome := r.program.get()
	if !outcome.IsOK() {
		return outcome
	}
	if t != nil {
		call.Request.Query.PID, call.Request.Pinned, files = t.PID, true, append([]*os.File{t.pin.Dir}, files...)
	}
	call.Surface, call.Files = observe.EBPF, files
	result := ask(ctx, r, t, 0, job, call)
	r.program.learn(result)
	return result.Outcome
}

// packedTasks calls each for the tasks that a query selects. It uses the task again for the next call.
func (r *Reader) packedTasks(ctx context.Context, t *Target, request tasksRequest, each func(*packedTask)) observe.Outcome {
	var (
		task    packedTask
		parents []int
	)
	stacks := []*evidence.Stack{nil}
	outcome := iterate(ctx, r, t, tasksJob, helper.Call[tasksRequest, evidence.Stack]{
		Request: request,
		Each:    func(stack evidence.Stack) { stacks = append(stacks, r.intern(&stack)) },
		EachBulk: func(bulk []byte) {
			if request.Query.Registers { // they stay in it
				bulk = bytes.Clone(bulk)
			}
			for packed := (decode.Cursor{Data: bulk}); task.unpack(&packed, stacks); {
				if each(&task); task.HasChildren {
					parents = append(parents, task.TID)
				}
			}
		},
	})
	if t != nil && request.Query.TID == 0 {
		t.state.parents, t.state.knowsParents = parents, outcome.IsOK()
	}
	return outcome
}

// tasks is packedTasks, with each task in the shape that the /proc engine gives it.
func (r *Reader) tasks(ctx context.Context, t *Target, query bpf.Query, each func(*taskRecord)) observe.Outcome {
	var record taskRecord
	return r.packedTasks(ctx, t, tasksRequest{Query: query}, func(task *packedTask) {
		record = recordOf(task, query.Stacks)
		each(&record)
	})
}

// LoadEBPF loads the iterator, and says why if it cannot.
func (r *Reader) LoadEBPF(ctx context.Context) observe.Outcome {
	if r.program.Loaded() {
		return observe.OK
	}
	return r.packedTasks(ctx, nil, tasksRequest{LoadOnly: true}, func(*packedTask) {})
}

// ThreadsWithEBPF lists the threads, and reads them in the same pass. Any that it leaves unread are for Threads.
func (r *Reader) ThreadsWithEBPF(ctx context.Context, t *Target) observe.Outcome {
	started, most := time.Now(), headroom.Threads(MaxThreads)
	found := make([]observe.Thread, 0, min(t.ThreadCount, most))
	t.state.fullRegs = make(map[int]registers, cap(found))
	outcome := r.tasks(ctx, t, bpf.Query{Registers: true, Stacks: true}, func(record *taskRecord) {
		if len(found) < most {
			found, t.state.fullRegs[record.Thread.TID] = append(found, record.Thread), record.Regs
		}
	})
	if t.state.viaEBPF = outcome.IsOK(); !t.state.viaEBPF {
		// The iterator goes by PID. Only its last word says that the PID was still the pinned process.
		found, t.state.fullRegs = nil, nil
	}
	t.state.took += time.Since(started)
	if t.Threads = inOrder(found); len(t.Threads) == t.ThreadCount && t.Thread(t.PID) != nil {
		t.state.list = observe.OK
		return outcome
	}
	read := observe.Process{Threads: t.Threads} // threads have come or gone, so /proc says which there are
	r.ListThreads(ctx, t)
	for i, listed := range t.Threads {
		if thread := read.Thread(listed.TID); thread != nil {
			t.Threads[i] = *thread
		}
	}
	return outcome
}

// inOrder sorts threads by PID and TID, and leaves one of each.
func inOrder(threads []observe.Thread) []observe.Thread {
	for i := 1; i < len(threads); i++ { // they mostly are, and are too large to pass to a function one by one
		if a, b := &threads[i-1], &threads[i]; cmp.Or(a.PID-b.PID, a.TID-b.TID) >= 0 {
			slices.SortFunc(threads, func(a, b observe.Thread) int { return cmp.Or(a.PID-b.PID, a.TID-b.TID) })
			return slices.CompactFunc(threads, func(a, b observe.Thread) bool { return a.TID == b.TID })
		}
	}
	return threads
}

// The job's records are the distinct kernel stacks, and its bulk data the tasks.
var tasksJob = helper.Job[tasksRequest, evidence.Stack]{Name: "tasks", Heavy: true, Run: func(req tasksRequest, out *helper.Stream[evidence.Stack]) error {
	const sendAt = 32 << 10
	files := out.Files
	if req.Pinned {
		files = files[1:]
	}
	program, err := openProgram(files, out.Give)
	if err != nil || req.LoadOnly {
		return err
	}
	packer := taskPacker{stacks: map[*bpf.Stack]int{}, send: out.Send}
	err = program.Tasks(req.Query, func(task *bpf.Task) error {
		if packer.add(task); len(packer.packed) >= sendAt {
			out.SendBulk(packer.packed)
			packer.packed = packer.packed[:0]
		}
		return nil
	})
	switch out.SendBulk(packer.packed); {
	case err != nil:
		return observe.Fail(evidence.StatusIOError, "iterator_failed", err.Error())
	case req.Pinned && !out.Dir(0).Has("status"):
		return observe.Fail(evidence.StatusNotFound, observe.ReasonExited, "the process exited")
	}
	return nil
}}

func openProgram(files []*os.File, give func(...*os.File)) (*bpf.Program, error) {
	if !procfile.Native() {
		return nil, errForeignProc()
	}
	if len(files) > 0 {
		return bpf.Adopt(files)
	}
	load := bpf.Load
	if begun := begunLoad.Swap(nil); begun != nil {
		load = *begun
	}
	program, err := load()
	if err != nil {
		return nil, ebpfOutcome(err)
	}
	give(program.Files()...)
	return program, nil
}

// ebpfOutcome gives its status to an error of package bpf.
func ebpfOutcome(err error) observe.Outcome {
	if unavailable, ok := errors.AsType[*bpf.Unavailable](err); ok {
		return observe.Fail(evidence.StatusUnsupported, string(unavailable.Cause), err.Error())
	}
	return observe.OutcomeOf(err)
}

func errForeignProc() error {
	return observe.Fail(evidence.StatusUnsupported, "foreign_proc", "/proc was mounted in another PID namespace, so its PIDs mean nothing to system calls here")
}
