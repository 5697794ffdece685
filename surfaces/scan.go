package surfaces

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// scannedProcess is what a scan learns of a process along with its threads.
type scannedProcess struct {
	StartTicks uint64
	Name       string
	UID        uint32
	PPID       int
}

// Scan is the threads of the host that are in some states.
type Scan struct {
	Threads   []observe.Thread         // in order of PID and TID
	Processes map[int]observe.Identity // those that own them
	Frozen    map[int]bool             // by TID: known to be held by the cgroup v2 freezer
	// Outcome is that of the enumeration: if it is ok, no thread is missing.
	Outcome  observe.Outcome
	Readings observe.Readings

	viaEBPF bool
	started time.Time
}

func newScan() *Scan {
	return &Scan{Processes: map[int]observe.Identity{}, Frozen: map[int]bool{}, started: time.Now()}
}

func (s *Scan) add(record *taskRecord) {
	thread, process := &record.Thread, record.Process
	if len(s.Threads) == MaxThreads {
		s.Outcome = worse(s.Outcome, truncated(fmt.Sprintf("only the first %d threads were kept", MaxThreads)))
		return
	}
	if len(s.Threads) == cap(s.Threads) { // append would copy a large list five times over
		s.Threads = slices.Grow(s.Threads, max(2*len(s.Threads), 64))
	}
	s.Threads = append(s.Threads, *thread)
	if record.Frozen {
		s.Frozen[thread.TID] = true
	}
	if _, known := s.Processes[thread.PID]; !known {
		s.Processes[thread.PID] = observe.Identity{
			PID: thread.PID, PPID: process.PPID, StartTicks: process.StartTicks, UID: process.UID, Name: process.Name,
			Kernel: thread.Kernel && thread.TID == thread.PID,
		}
	}
}

// ScanWithEBPF finds the threads in the given states, or with "" all, in one pass of the iterator. It
// returns nil if the iterator could not do that.
func (r *Reader) ScanWithEBPF(ctx context.Context, states string) (*Scan, observe.Outcome) {
	scan := newScan()
	outcome := r.tasks(ctx, nil, bpf.Query{States: states, Stacks: true}, func(record *taskRecord) {
		if thread := &record.Thread; thread.State == 0 { // it woke as its stack was taken
			thread.State, thread.Activity = 'R', evidence.ActivityRan
			for _, surface := range []string{observe.Wchan, observe.KernelStack} {
				thread.SetGap(surface, observe.Empty(observe.ReasonRunning))
			}
		}
		scan.add(record)
	})
	if !outcome.IsOK() {
		return nil, outcome
	}
	scan.viaEBPF, scan.Outcome = true, worse(outcome, scan.Outcome)
	return scan, outcome
}

type scanOptions struct {
	States string
	Depth  int
}

// ScanWithProc is ScanWithEBPF on the /proc engine. A process that stalls the pass is read again
// without the files that need its locks, since it is likely the one that the scan is looking for.
func (r *Reader) ScanWithProc(ctx context.Context, states string) *Scan {
	scan := newScan()
	var stalled []int
	pass := func(request sweepRequest[scanOptions], amend func(*observe.Thread)) observe.Outcome {
		return sweep(ctx, r, scanJob, observe.ThreadState, request, func() func(taskRecord) {
			resolve := r.stackReceiver()
			return func(record taskRecord) {
				record.Thread.KernelStack = resolve(record.Stack)
				amend(&record.Thread)
				scan.add(&record)
			}
		}, func(pid int) { stalled = append(stalled, pid) })
	}
	outcome := pass(sweepRequest[scanOptions]{Options: scanOptions{states, len(threadFiles)}}, func(*observe.Thread) {})
	if len(stalled) > 0 {
		scan.Threads = slices.DeleteFunc(scan.Threads, func(t observe.Thread) bool { return slices.Contains(stalled, t.PID) })
		request := sweepRequest[scanOptions]{Only: slices.Clone(stalled), Options: scanOptions{states, threadFileIndex("stat")}}
		// It fails only where the first pass did.
		_ = pass(request, func(t *observe.Thread) {
			for _, surface := range []string{observe.Syscall, observe.KernelStack} {
				t.SetGap(surface, observe.Behind(fmt.Sprint("an earlier read of PID ", t.PID)))
			}
		})
	}
	scan.Outcome = worse(outcome, scan.Outcome)
	return scan
}

// FinishScan adds the cgroups of the processes that were found, and the scan's readings. It calls afterReads once it
// needs no helper any more.
func (r *Reader) FinishScan(ctx context.Context, scan *Scan, afterReads func()) {
	took := time.Since(scan.started)
	r.addCgroups(ctx, scan)
	afterReads()
	scan.Threads = inOrder(scan.Threads)
	scan.Readings = append(sumUp(scan.Threads, "/proc/*/task/*/", scan.viaEBPF, took, scan.Outcome), scan.Readings...)
}

func (r *Reader) addCgroups(ctx context.Context, scan *Scan) {
	var pids []int
	for pid, process := range scan.Processes {
		if !process.Kernel {
			pids = append(pids, pid)
		}
	}
	if len(pids) == 0 {
		return
	}
	slices.Sort(pids)
	end := stopwatch(observe.Processes, "/proc/*/cgroup")
	list, outcome := r.Processes(ctx, pids)
	for _, listed := range list {
		process := scan.Processes[listed.PID]
		process.Cgroups, process.NSPIDs = listed.Cgroups, listed.NSPIDs
		scan.Processes[listed.PID] = process
	}
	reading := end(outcome)
	observe.SetFacts(&reading, count{len(list)})
	scan.Readings.Put(reading)
}

var scanJob = helper.Job[sweepRequest[scanOptions], taskRecord]{Name: "scan", Run: func(req sweepRequest[scanOptions], out *helper.Stream[taskRecord]) error {
	reader := newThreadReader(req.Options.Depth, out.Begin)
	want := func(state byte) bool {
		return req.Options.States == "" || strings.IndexByte(req.Options.States, state) >= 0
	}
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) error {
		tids, err := dir.Numbers("task", MaxThreads)
		var process *scannedProcess
		for _, tid := range tids {
			record, wanted := reader.read(dir, pid, tid, want)
			if !wanted {
				continue
			}
			if process == nil {
				process = reader.process(dir, pid)
			}
			out.Send(taskRecord{Thread: record.Thread, Stack: record.Stack, Process: *process})
		}
		return err
	})
}}

// process describes a process by its first thread. What cannot be read stays zero.
func (tr *threadReader) process(dir procfile.Dir, pid int) *scannedProcess {
	status, _ := tr.status(dir, pid, pid)
	process := &scannedProcess{Name: status.Name, UID: status.UID, PPID: status.PPID}
	if tr.depth > threadFileIndex("stat") {
		data, _ := tr.file(dir, pid, pid, "stat")
		stat, _ := procfile.ParseStat(data)
		process.StartTicks = stat.StartTicks
	}
	return process
}
