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

// Pulses makes the one cheap pass over the threads of the host, and returns its processes in order of PID. The
// threads are summed up in the helper, so that ten thousand of them cost the collector nothing.
func (r *Reader) Pulses(ctx context.Context, useEBPF bool) (pulses []observe.Pulse, reading observe.Reading) {
	end := stopwatch(observe.Pulses, ebpfSource)
	keep := func(p observe.Pulse) { pulses = append(pulses, p) }
	outcome := observe.Outcome{}
	if useEBPF {
		outcome = iterate(ctx, r, nil, pulseJob, tasksRequest{Query: bpf.Query{Registers: true, Brief: true}}, keep)
	}
	if !outcome.IsOK() {
		pulses, end = nil, stopwatch(observe.Pulses, "/proc/*/task/*/{status,syscall}")
		outcome = sweep(ctx, r, procPulseJob, observe.Pulses, sweepRequest[bool]{}, func() func(observe.Pulse) { return keep },
			func(pid int) { keep(observe.Pulse{PID: pid, Stalled: true}) })
	}
	reading = end(outcome)
	observe.SetFacts(&reading, count{len(pulses)})
	return pulses, reading
}

// addThread adds a thread to the pulse of its process.
func addThread(p *observe.Pulse, t *observe.Thread, frozen bool) {
	stance := observe.StanceOf(t.State, t.Call)
	stance.Frozen = frozen
	i := slices.IndexFunc(p.Stances, func(s observe.Stance) bool {
		return s.State == stance.State && s.Call == stance.Call && s.Locks == stance.Locks && s.Timed == stance.Timed && s.Frozen == frozen
	})
	if i < 0 {
		if fd, ok := t.Call.FD(); ok {
			stance.FD = fd
		}
		i, p.Stances = len(p.Stances), append(p.Stances, stance)
	}
	p.Stances[i].Threads++
	p.Stances[i].Switches += t.Switches
	place := [...]uint64{uint64(t.TID), uint64(t.State), uint64(t.Call.Number), t.Call.SP, 0}
	if stance.Call == "futex" && !stance.Timed {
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

var pulseJob = helper.Job[tasksRequest, observe.Pulse]{Name: "pulse", Heavy: true, Run: func(req tasksRequest, out *helper.Stream[observe.Pulse]) error {
	program, err := openProgram(out.Files, out.Give)
	if err != nil {
		return err
	}
	pulses, described := map[int]*observe.Pulse{}, map[int]bool{}
	err = program.Tasks(req.Query, func(task *bpf.Task) error {
		p := pulses[task.PID]
		if p == nil {
			out.Begin(helper.Step{PID: task.PID})
			p = &observe.Pulse{PID: task.PID}
			pulses[task.PID] = p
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
		out.Send(*pulses[pid])
	}
	return err
}}

var procPulseJob = helper.Job[sweepRequest[bool], observe.Pulse]{Name: "proc_pulse", Run: func(req sweepRequest[bool], out *helper.Stream[observe.Pulse]) error {
	reader := newThreadReader(threadFileIndex("syscall")+1, out.Begin)
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) error {
		tids, err := dir.Numbers("task", MaxThreads)
		process := reader.process(dir, pid)
		p := observe.Pulse{PID: pid, PPID: process.PPID, StartTicks: process.StartTicks, Name: process.Name}
		for _, tid := range tids {
			if record, _ := reader.read(dir, pid, tid, nil); record.Thread.State != 0 {
				p.Kernel = p.Kernel || record.Thread.Kernel && tid == pid
				addThread(&p, &record.Thread, record.Thread.Wchan == "do_freezer_trap")
			}
		}
		if len(p.Stances) > 0 {
			out.Send(p)
		}
		return err
	})
}}

type pulseFile struct {
	PID  int
	Exe  string
	File observe.Descriptor
}

// PulseFiles reads the executable of some processes, and the descriptor that the first stance of each waits on.
// One that cannot be read stays without.
func (r *Reader) PulseFiles(ctx context.Context, pulses []*observe.Pulse) {
	if len(pulses) == 0 {
		return
	}
	request, byPID := sweepRequest[map[int]int]{Options: map[int]int{}}, map[int]*observe.Pulse{}
	for _, p := range pulses {
		request.Only, request.Options[p.PID], byPID[p.PID] = append(request.Only, p.PID), p.Stances[0].FD, p
	}
	slices.Sort(request.Only)
	_ = sweep(ctx, r, pulseFilesJob, observe.Pulses, request, func() func(pulseFile) {
		return func(f pulseFile) {
			if p := byPID[f.PID]; p != nil {
				p.Exe, p.Stances[0].File = f.Exe, f.File
			}
		}
	}, func(pid int) { byPID[pid].Stalled = true })
}

var pulseFilesJob = helper.Job[sweepRequest[map[int]int], pulseFile]{Name: "pulse_files", Run: func(req sweepRequest[map[int]int], out *helper.Stream[pulseFile]) error {
	reader := descriptorReader{wantInfo: observe.Descriptor.IsPath}
	return eachProcess(req, out.Begin, func(dir procfile.Dir, pid int) (err error) {
		found := pulseFile{PID: pid}
		if found.Exe, err = dir.Link("exe"); err == nil && req.Options[pid] >= 0 {
			found.File, err = reader.read(dir, req.Options[pid])
		}
		out.Send(found)
		return err
	})
}}
