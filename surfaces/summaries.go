package surfaces

import (
	"context"
	"encoding/binary"
	"hash/fnv"
	"maps"
	"slices"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/kernel/syscalls"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

// Summaries makes the one cheap pass over the threads of the host, and returns its processes in order of PID. The
// threads are summed up in the helper, so that ten thousand of them cost the collector nothing.
func (r *Reader) Summaries(ctx context.Context, useEBPF bool) (summaries []observe.ProcessSummary, reading observe.Reading) {
	end := stopwatch(observe.HostSummary, ebpfSource)
	keep := func(p observe.ProcessSummary) { summaries = append(summaries, p) }
	outcome := observe.Outcome{}
	if useEBPF {
		outcome = iterate(ctx, r, nil, summaryJob, tasksRequest{Query: bpf.Query{Registers: true, Brief: true}}, keep)
	}
	if !outcome.IsOK() {
		summaries, end = nil, stopwatch(observe.HostSummary, "/proc/*/task/*/{status,syscall}")
		outcome = sweep(ctx, r, procSummaryJob, observe.HostSummary, sweepRequest[bool]{}, func() func(observe.ProcessSummary) { return keep },
			func(pid int) { keep(observe.ProcessSummary{PID: pid, Stalled: true}) })
	}
	reading = end(outcome)
	observe.SetFacts(&reading, count{len(summaries)})
	return summaries, reading
}

// addThread adds a thread to the summary of its process.
func addThread(p *observe.ProcessSummary, t *observe.Thread, frozen bool) {
	group := observe.ThreadGroupOf(t.State, t.Call)
	group.Frozen = frozen
	i := slices.IndexFunc(p.Groups, func(s observe.ThreadGroup) bool {
		return s.State == group.State && s.Call == group.Call && s.Locks == group.Locks && s.Timed == group.Timed && s.Frozen == frozen
	})
	if i < 0 {
		if fd, ok := t.Call.FD(); ok {
			group.FD = fd
		}
		i, p.Groups = len(p.Groups), append(p.Groups, group)
	}
	p.Groups[i].Threads++
	p.Groups[i].Switches += t.Switches
	place := [...]uint64{uint64(t.TID), uint64(t.State), uint64(t.Call.Number), t.Call.SP, 0}
	if group.Call == "futex" && !group.Timed {
		place[4] = t.Call.Args[0]
	}
	p.Places += mix(place[:]...) // a sum, as the threads come in any order
}

func mix(words ...uint64) uint64 {
	var word [8]byte
	hash := fnv.New64a()
	for _, w := range words {
		binary.NativeEndian.PutUint64(word[:], w)
		_, _ = hash.Write(word[:]) // a hash takes whatever it is given
	}
	return hash.Sum64()
}

var summaryJob = helper.Job[tasksRequest, observe.ProcessSummary]{Name: "summary", Heavy: true, Run: func(req tasksRequest, out *helper.Stream[observe.ProcessSummary]) error {
	program, err := openProgram(out.Files, out.Give)
	if err != nil {
		return err
	}
	summaries, described := map[int]*observe.ProcessSummary{}, map[int]bool{}
	err = program.Tasks(req.Query, func(task *bpf.Task) error {
		p := summaries[task.PID]
		if p == nil {
			out.Begin(helper.Step{PID: task.PID})
			p = &observe.ProcessSummary{PID: task.PID}
			summaries[task.PID] = p
		}
		if task.TID == task.PID {
			p.PPID, p.StartTicks, p.Name, p.Kernel = task.PPID, task.ProcessStartTicks, redact.Name(task.LeaderComm), task.KernelThread()
			described[task.PID] = true
		}
		t := observe.Thread{TID: task.TID, State: task.State, Switches: task.Voluntary + task.Involuntary}
		if !task.Running() && task.HasRegs {
			t.Call = observe.Call{Number: task.Syscall, Name: syscalls.Name(task.Syscall, false), Args: task.Args, SP: task.Regs.SP(unwind.Native())}
		}
		addThread(p, &t, task.Frozen)
		return nil
	})
	for _, pid := range slices.Sorted(maps.Keys(described)) { // any other process was starting or ending
		out.Send(*summaries[pid])
	}
	return err
}}

var procSummaryJob = helper.Job[sweepRequest[bool], observe.ProcessSummary]{Name: "proc_summary", Run: func(req sweepRequest[bool], out *helper.Stream[observe.ProcessSummary]) error {
	reader := newThreadReader(threadFileIndex("syscall")+1, out.Begin)
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) error {
		tids, err := dir.Numbers("task", MaxThreads)
		process := reader.process(dir, pid)
		p := observe.ProcessSummary{PID: pid, PPID: process.PPID, StartTicks: process.StartTicks, Name: process.Name}
		for _, tid := range tids {
			if record, _ := reader.read(dir, pid, tid, nil); record.Thread.State != 0 {
				p.Kernel = p.Kernel || record.Thread.Kernel && tid == pid
				addThread(&p, &record.Thread, record.Thread.Wchan == "do_freezer_trap")
			}
		}
		if len(p.Groups) > 0 {
			out.Send(p)
		}
		return err
	})
}}

type waitedFile struct {
	PID  int
	File observe.Descriptor
}

// WaitedFiles reads the descriptor that the first group of threads waits on, in each of some processes.
// One that cannot be read stays without.
func (r *Reader) WaitedFiles(ctx context.Context, summaries []*observe.ProcessSummary) {
	if len(summaries) == 0 {
		return
	}
	request, byPID := sweepRequest[map[int]int]{Options: map[int]int{}}, map[int]*observe.ProcessSummary{}
	for _, p := range summaries {
		request.Only, request.Options[p.PID], byPID[p.PID] = append(request.Only, p.PID), p.Groups[0].FD, p
	}
	slices.Sort(request.Only)
	_ = sweep(ctx, r, waitedFilesJob, observe.HostSummary, request, func() func(waitedFile) {
		return func(f waitedFile) {
			if p := byPID[f.PID]; p != nil {
				p.Groups[0].File = f.File
			}
		}
	}, func(pid int) { byPID[pid].Stalled = true })
}

var waitedFilesJob = helper.Job[sweepRequest[map[int]int], waitedFile]{Name: "waited_files", Run: func(req sweepRequest[map[int]int], out *helper.Stream[waitedFile]) error {
	reader := descriptorReader{wantInfo: observe.Descriptor.IsPath}
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) (err error) {
		found := waitedFile{PID: pid}
		if req.Options[pid] >= 0 {
			found.File, err = reader.read(dir, req.Options[pid])
		}
		out.Send(found)
		return err
	})
}}
