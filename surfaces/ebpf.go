package surfaces

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/kernel/syscalls"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

const ebpfSource = "eBPF task iterator"

// taskRecord is a thread as the iterator saw it.
type taskRecord struct {
	Thread  observe.Thread
	Stack   stackRef
	Regs    registers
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
func iterate[Rec any](ctx context.Context, r *Reader, t *Target, job helper.Job[tasksRequest, Rec], request tasksRequest, each func(Rec)) observe.Outcome {
	files, outcome := r.program.get()
	if !outcome.IsOK() {
		return outcome
	}
	if t != nil {
		request.Query.PID, request.Pinned, files = t.PID, true, append([]*os.File{t.pin.Dir}, files...)
	}
	result := ask(ctx, r, t, 0, job, helper.Call[tasksRequest, Rec]{Surface: observe.EBPF, Files: files, Request: request, Each: each})
	r.program.learn(result)
	return result.Outcome
}

func (r *Reader) tasks(ctx context.Context, t *Target, request tasksRequest, each func(*taskRecord)) observe.Outcome {
	resolve, current := r.stackReceiver(), new(taskRecord)
	return iterate(ctx, r, t, tasksJob, request, func(record taskRecord) {
		*current = record
		current.Thread.KernelStack = resolve(record.Stack)
		each(current)
	})
}

// LoadEBPF loads the iterator, and says why if it cannot.
func (r *Reader) LoadEBPF(ctx context.Context) observe.Outcome {
	if r.program.Loaded() {
		return observe.OK
	}
	return r.tasks(ctx, nil, tasksRequest{LoadOnly: true}, func(*taskRecord) {})
}

// ThreadsWithEBPF reads the listed threads in one pass. Any that it leaves unread are for Threads.
func (r *Reader) ThreadsWithEBPF(ctx context.Context, t *Target) observe.Outcome {
	started := time.Now()
	query := bpf.Query{Registers: true, Stacks: true}
	if len(t.Threads) == 1 {
		query.TID = t.Threads[0].TID
	}
	t.state.fullRegs = make(map[int]registers, len(t.Threads))
	outcome := r.tasks(ctx, t, tasksRequest{Query: query}, func(record *taskRecord) {
		if thread := t.Thread(record.Thread.TID); thread != nil {
			*thread, t.state.fullRegs[thread.TID] = record.Thread, record.Regs
		}
	})
	if t.state.viaEBPF = outcome.IsOK(); !t.state.viaEBPF {
		// The iterator goes by PID. Only its last word says that the PID was still the pinned process.
		for i, thread := range t.Threads {
			t.Threads[i] = observe.Thread{PID: t.PID, TID: thread.TID, NSTID: thread.TID}
		}
		clear(t.state.fullRegs)
	}
	t.state.took += time.Since(started)
	return outcome
}

var tasksJob = helper.Job[tasksRequest, taskRecord]{Name: "tasks", Heavy: true, Run: func(req tasksRequest, out *helper.Stream[taskRecord]) error {
	stacks := stackSender[*bpf.Stack]{}
	return sendTasks(req, out, func(task *bpf.Task) taskRecord { return recordOf(task, req.Query, stacks) })
}}

func sendTasks[Rec any](req tasksRequest, out *helper.Stream[Rec], convert func(*bpf.Task) Rec) error {
	files := out.Files
	if req.Pinned {
		files = files[1:]
	}
	program, err := openProgram(files, out.Give)
	if err != nil || req.LoadOnly {
		return err
	}
	if err := program.Tasks(req.Query, func(task *bpf.Task) error {
		out.Send(convert(task))
		return nil
	}); err != nil {
		return observe.Fail(evidence.StatusIOError, "iterator_failed", err.Error())
	}
	if req.Pinned && !out.Dir(0).Has("status") {
		return observe.Fail(evidence.StatusNotFound, observe.ReasonExited, "the process exited")
	}
	return nil
}

func openProgram(files []*os.File, give func(...*os.File)) (*bpf.Program, error) {
	if !procfile.Native() {
		return nil, errForeignProc()
	}
	if len(files) > 0 {
		return bpf.Adopt(files)
	}
	program, err := bpf.Load()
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

// recordOf gives a task the shape that the /proc engine gives it.
func recordOf(task *bpf.Task, query bpf.Query, stacks stackSender[*bpf.Stack]) (record taskRecord) {
	t := &record.Thread
	t.TID, t.State, t.Switches = task.TID, task.State, task.Voluntary+task.Involuntary
	if task.OnCPU && task.State != 'R' && !t.Dead() { // on its way to sleep
		t.Activity = evidence.ActivityRan
	}
	t.PID, t.NSTID, t.StartTicks, t.Name, t.TracerPID = task.PID, task.InnerTID, task.StartTicks, redact.Name(task.Comm), task.TracerPID
	if task.Comm != task.LeaderComm {
		t.Name = redact.TaskName(t.Name)
	}
	t.Kernel, record.Frozen = procfile.NoUserSide(uint64(task.Flags), task.Comm), task.Frozen
	if query.PID == 0 {
		record.Process = scannedProcess{task.ProcessStartTicks, redact.Name(task.LeaderComm), task.UID, task.PPID}
	}
	applies := func(surface string) bool {
		reason, skip := doesNotApply(t, surface)
		if !skip && t.Activity != "" {
			reason, skip = observe.ReasonRunning, true
		}
		if skip {
			t.SetGap(surface, observe.Empty(reason))
		}
		return !skip
	}
	if applies(observe.Syscall) {
		t.Call = observe.Call{Known: true, Number: task.Syscall, Name: syscalls.Name(task.Syscall, task.Is32Bit), Compat: task.Is32Bit, Args: task.Args}
		if task.HasRegs {
			t.Call.SP, t.Call.PC, record.Regs = task.Regs.SP(unwind.Native()), task.Regs.PC, pack(&task.Regs)
		}
	}
	switch hasWchan := applies(observe.Wchan); {
	case !applies(observe.KernelStack) || !hasWchan || !query.Stacks:
	case task.Stack == nil || len(*task.Stack) == 0:
		// The kernel gives none for a thread that woke just now. The /proc engine settles which it was.
		t.State = 0
	default:
		record.Stack = stacks.ref(task.Stack, func() *evidence.Stack { return stackOf(*task.Stack) })
		t.Wchan = (*task.Stack)[0].Function // both skip the scheduler's own frames
	}
	return record
}

func stackOf(stack bpf.Stack) *evidence.Stack {
	frames := make([]evidence.Frame, len(stack))
	for i, f := range stack {
		frames[i] = evidence.Frame{Module: "kernel", Offset: fmt.Sprintf("%#x", f.Offset)}
		if !strings.HasPrefix(f.Function, "0x") { // a bundle must not give kernel addresses away
			frames[i].Function = evidence.EscapeText(f.Function)
		}
		if f.Module != "" {
			frames[i].Module = evidence.EscapeText(f.Module)
		}
	}
	return kernelStack(frames)
}
