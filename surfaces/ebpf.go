package surfaces

import (
	"context"
	"errors"
	"fmt"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/bpf"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/procfile"
	"github.com/procwitness/procwitness/internal/syscalls"
	"github.com/procwitness/procwitness/internal/unwind"
)

const (
	ebpfSource = "eBPF task iterator"
	// retryLoadAfter keeps a daemon from paying for a hopeless load at every scan.
	retryLoadAfter = 10 * time.Minute
)

// Program keeps the eBPF iterator loaded from one helper to the next. The zero value is ready, and
// it is safe for concurrent use.
type Program struct {
	mu       sync.Mutex
	files    []*os.File
	refusal  observe.Outcome
	refuseTo time.Time
}

// Loaded reports whether using the iterator is now free of the cost of loading it.
func (p *Program) Loaded() bool {
	files, _ := p.get()
	return files != nil
}

// Close unloads the iterator.
func (p *Program) Close() {
	p.mu.Lock()
	defer p.mu.Unlock()
	closeAll(p.files)
	p.files = nil
}

func (p *Program) get() ([]*os.File, observe.Outcome) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if time.Now().Before(p.refuseTo) {
		return nil, p.refusal
	}
	return p.files, observe.OK
}

func (p *Program) learn(result helper.Result) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch {
	case result.Status == evidence.StatusUnsupported:
		p.refusal, p.refuseTo = result.Outcome, time.Now().Add(retryLoadAfter)
	case p.files == nil && len(result.Files) > 0:
		p.files = result.Files
	default:
		closeAll(result.Files)
	}
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}

// taskRecord is a thread as the iterator saw it.
type taskRecord struct {
	Thread  observe.Thread
	Stack   stackRef
	Regs    *unwind.Regs
	Process scannedProcess // in a scan only
	Frozen  bool
}

type tasksRequest struct {
	Query  bpf.Query
	Pinned bool // the first file is the directory of Query.PID
	// LoadOnly asks for nothing but the loaded program.
	LoadOnly bool
}

// tasks runs the iterator over a target, or over the host if t is nil.
func (r *Reader) tasks(ctx context.Context, t *Target, request tasksRequest, each func(*taskRecord)) observe.Outcome {
	files, outcome := r.program.get()
	if !outcome.IsOK() {
		return outcome
	}
	if t != nil {
		request.Query.PID, request.Pinned, files = t.PID, true, append([]*os.File{t.pin.Dir}, files...)
	}
	resolve := r.stackReceiver()
	result := ask(ctx, r, t, 0, tasksJob, helper.Call[tasksRequest, taskRecord]{
		Surface: observe.EBPF, Files: files, Request: request,
		Each: func(record taskRecord) {
			record.Thread.KernelStack = resolve(record.Stack)
			each(&record)
		},
	})
	r.program.learn(result)
	return result.Outcome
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
	t.state.fullRegs = make(map[int]*unwind.Regs, len(t.Threads))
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

func (r *Reader) glanceWithEBPF(ctx context.Context, t *Target, glances map[int]observe.Glance) {
	if !r.tasks(ctx, t, tasksRequest{}, func(record *taskRecord) {
		thread := &record.Thread
		glances[thread.TID] = observe.Glance{TID: thread.TID, Running: thread.State == 'R' || thread.Activity != "", Switches: thread.Switches}
	}).IsOK() {
		clear(glances)
	}
}

var tasksJob = helper.Job[tasksRequest, taskRecord]{Name: "tasks", Run: func(req tasksRequest, out *helper.Stream[taskRecord]) error {
	files := out.Files
	if req.Pinned {
		files = files[1:]
	}
	program, err := openProgram(files, out)
	if err != nil || req.LoadOnly {
		return err
	}
	stacks := stackSender[*bpf.Stack]{}
	if err := program.Tasks(req.Query, func(task *bpf.Task) error {
		out.Send(recordOf(task, req.Query, stacks))
		return nil
	}); err != nil {
		return observe.Fail(evidence.StatusIOError, "iterator_failed", err.Error())
	}
	if req.Pinned && !out.Dir(0).Has("status") {
		return observe.Fail(evidence.StatusNotFound, observe.ReasonExited, "the process exited")
	}
	return nil
}}

func openProgram(files []*os.File, out *helper.Stream[taskRecord]) (*bpf.Program, error) {
	if !procfile.Native() {
		return nil, errForeignProc()
	}
	if len(files) > 0 {
		return bpf.Adopt(files)
	}
	program, err := bpf.Load()
	if unavailable, ok := errors.AsType[*bpf.Unavailable](err); ok {
		return nil, observe.Fail(evidence.StatusUnsupported, string(unavailable.Cause), err.Error())
	}
	if err == nil {
		out.Give(program.Files()...)
	}
	return program, err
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
	if !query.Stacks && !query.Registers {
		return record
	}
	t.PID, t.NSTID, t.StartTicks, t.Name, t.TracerPID = task.PID, task.InnerTID, task.StartTicks, task.Comm, task.TracerPID
	t.Kernel, record.Frozen = procfile.NoUserSide(uint64(task.Flags)), task.Frozen
	if query.PID == 0 {
		record.Process = scannedProcess{task.ProcessStartTicks, task.LeaderComm, task.UID, task.PPID}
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
			t.Call.SP, t.Call.PC, record.Regs = task.Regs.SP(unwind.Native()), task.Regs.PC, new(task.Regs)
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
