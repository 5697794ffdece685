package surfaces

import (
	"context"
	"slices"
	"unsafe"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/kernel/syscalls"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
)

// flat is records without pointers, which travel between two copies of this program as they lie in memory.
type flat[T observe.PassProcess | observe.PassThread] []T

func (f flat[T]) bytes() []byte {
	var one T
	return unsafe.Slice((*byte)(unsafe.Pointer(unsafe.SliceData(f))), len(f)*int(unsafe.Sizeof(one)))
}

// GobEncode implements gob.GobEncoder.
func (f flat[T]) GobEncode() ([]byte, error) { return f.bytes(), nil }

// GobDecode implements gob.GobDecoder.
func (f *flat[T]) GobDecode(data []byte) error {
	var one T
	*f = make(flat[T], len(data)/int(unsafe.Sizeof(one)))
	copy(f.bytes(), data)
	return nil
}

// passPart is some of a pass.
type passPart struct {
	Processes flat[observe.PassProcess]
	Threads   flat[observe.PassThread]
}

// Pass makes the one cheap pass over the threads of the host. It reuses the memory of the pass before.
func (r *Reader) Pass(ctx context.Context, useEBPF bool, pass *observe.Pass) {
	*pass = observe.Pass{Processes: pass.Processes[:0], Threads: pass.Threads[:0]}
	keep := func(part passPart) {
		pass.Processes, pass.Threads = append(pass.Processes, part.Processes...), append(pass.Threads, part.Threads...)
	}
	end, outcome := stopwatch(observe.HostSummary, ebpfSource), observe.Outcome{Detail: "the engine is procfs"}
	if useEBPF {
		outcome = iterate(ctx, r, nil, summaryJob, helper.Call[tasksRequest, passPart]{
			Request: tasksRequest{Query: bpf.Query{Registers: true, Brief: true}}, Each: keep,
		})
	}
	if !outcome.IsOK() {
		pass.Processes, pass.Threads, pass.Slow = pass.Processes[:0], pass.Threads[:0], outcome.Detail
		end = stopwatch(observe.HostSummary, "/proc/*/task/*/{status,syscall}")
		outcome = sweep(ctx, r, procSummaryJob, observe.HostSummary, sweepRequest[bool]{}, func() func(passPart) { return keep },
			func(pid int) { pass.Stalled = append(pass.Stalled, pid) })
	}
	pass.Reading = end(outcome)
	observe.SetFacts(&pass.Reading, count{len(pass.Processes) + len(pass.Stalled)})
}

func passProcess(pid, ppid int, startTicks uint64, name string, kernel bool) observe.PassProcess {
	p := observe.PassProcess{StartTicks: startTicks, PID: int32(pid), PPID: int32(ppid), Kernel: kernel}
	copy(p.Name[:], name)
	return p
}

// lastPass is the memory that a helper's next pass uses again.
var lastPass passPart

var summaryJob = helper.Job[tasksRequest, passPart]{Name: "summary", Heavy: true, Run: func(req tasksRequest, out *helper.Stream[passPart]) error {
	const progressEvery = 1 << 14
	program, err := openProgram(out.Files, out.Give)
	if err != nil {
		return err
	}
	part := passPart{lastPass.Processes[:0], lastPass.Threads[:0]}
	err = program.Tasks(req.Query, func(task *bpf.Task) error {
		if task.TID == task.PID {
			part.Processes = append(part.Processes, passProcess(task.PID, task.PPID, task.ProcessStartTicks, task.LeaderComm, task.KernelThread()))
		}
		t := observe.Thread{PID: task.PID, TID: task.TID, State: task.State, Switches: task.Voluntary + task.Involuntary}
		if !task.Running() && task.HasRegs {
			t.Call = observe.Call{
				Number: task.Syscall, Name: syscalls.Name(task.Syscall, false), Args: task.Args, SP: task.Regs.SP(unwind.Native()), PC: task.Regs.PC,
			}
		}
		if part.Threads = append(part.Threads, observe.PassThreadOf(&t, task.Frozen)); len(part.Threads)%progressEvery == 0 {
			out.Begin(helper.Step{PID: task.PID})
		}
		return nil
	})
	lastPass = part
	out.Send(part)
	return err
}}

var procSummaryJob = helper.Job[sweepRequest[bool], passPart]{Name: "proc_summary", Run: func(req sweepRequest[bool], out *helper.Stream[passPart]) error {
	reader := newThreadReader(threadFileIndex("syscall")+1, out.Begin)
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) error {
		tids, err := dir.Numbers("task", MaxThreads)
		process, kernel, part := reader.process(dir, pid), false, passPart{}
		for _, tid := range tids {
			if record, _ := reader.read(dir, pid, tid, nil); record.Thread.State != 0 {
				kernel = kernel || record.Thread.Kernel && tid == pid
				part.Threads = append(part.Threads, observe.PassThreadOf(&record.Thread, record.Thread.Wchan == "do_freezer_trap"))
			}
		}
		if len(part.Threads) > 0 {
			part.Processes = append(part.Processes, passProcess(pid, process.PPID, process.StartTicks, process.Name, kernel))
			out.Send(part)
		}
		return err
	})
}}

type waitedFile struct {
	PID  int
	File observe.Descriptor
}

// WaitedFiles reads the descriptor that the first group of threads waits on, in each of some processes. One that cannot
// be read is left out.
func (r *Reader) WaitedFiles(ctx context.Context, summaries []*observe.ProcessSummary) map[int]observe.Descriptor {
	request, files := sweepRequest[map[int]int]{Options: map[int]int{}}, map[int]observe.Descriptor{}
	for _, p := range summaries {
		request.Only, request.Options[p.PID] = append(request.Only, p.PID), p.Groups[0].FD
	}
	if slices.Sort(request.Only); len(summaries) > 0 {
		_ = sweep(ctx, r, waitedFilesJob, observe.HostSummary, request, func() func(waitedFile) {
			return func(f waitedFile) { files[f.PID] = f.File }
		}, func(int) {})
	}
	return files
}

var waitedFilesJob = helper.Job[sweepRequest[map[int]int], waitedFile]{Name: "waited_files", Run: func(req sweepRequest[map[int]int], out *helper.Stream[waitedFile]) error {
	reader := descriptorReader{wantInfo: observe.Descriptor.IsPath}
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) (err error) {
		found := waitedFile{PID: pid}
		if req.Options[pid] >= 0 {
			found.File, err = reader.read(dir, req.Options[pid])
		}
		if err == nil {
			out.Send(found)
		}
		return err
	})
}}
