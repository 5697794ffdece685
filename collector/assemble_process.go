package collector

import (
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/surfaces"
)

// addProcess adds a seed, the host's surfaces, and the processes that the seed's waits lead to.
func (a *assembly) addProcess(w *observe.World, seed observe.Seed, related []int, list observe.Outcome) {
	b, subject, selector := a.bundle, w.Processes[seed.PID], fmt.Sprint("pid=", seed.PID)
	if seed.TID != 0 {
		selector += fmt.Sprint(" tid=", seed.TID)
	}
	threads := subject.Only(seed.TID)
	b.Processes, b.Threads = []evidence.Process{describe(subject)}, a.threadsOf(subject, threads)
	a.addReadings(subject, "")
	a.addUniverse(selector, list, threads, subject.Readings.Outcome(observe.ThreadState))
	for _, reading := range w.Readings {
		if reading.ID == observe.Holders {
			reading = surfaces.HoldersAmong(reading, w.Holdings, slices.Concat([]int{seed.PID}, related))
		}
		// What failed to be pinned is filed with the host, and concerns only the seeds that lead to it.
		_, of, isRelated := strings.Cut(reading.ID, "@")
		if pid, _ := strconv.Atoi(of); !isRelated || slices.Contains(related, pid) {
			a.addSurface(reading)
		}
	}
	for _, pid := range related {
		if p := w.Processes[pid]; p != nil {
			a.addRelated(p)
		}
	}
}

func (a *assembly) addRelated(p *observe.Process) {
	a.bundle.Related = append(a.bundle.Related, evidence.Related{
		Process: describe(p), BootID: a.bundle.Subject.BootID, Recheck: p.Readings.Outcome(observe.Recheck).Status,
		Threads: a.threadsOf(p, p.Threads),
	})
	a.addReadings(p, "@"+strconv.Itoa(p.PID))
}

// addReadings adds the surfaces of a process. After a race none of them is ok any more.
func (a *assembly) addReadings(p *observe.Process, suffix string) {
	race := p.Readings.Outcome(observe.Recheck)
	for _, reading := range p.Readings {
		if p.Raced && reading.IsOK() {
			reading.Outcome = race
		}
		if suffix != "" && reading.ID == observe.Maps && reading.Facts != nil { // its frames name their own files
			reading.Artifact = nil
		}
		reading.ID += suffix
		a.addSurface(reading)
	}
}

// describe gives a process with its command line, if that was read.
func describe(p *observe.Process) evidence.Process {
	out := processOf(p.Identity)
	out.Redacted = p.Redacted
	for _, arg := range p.Cmdline {
		out.Cmdline = append(out.Cmdline, text.Escape(arg))
	}
	return out
}

// addUniverse counts the threads. One that ran or exited while it was read was observed doing so.
func (a *assembly) addUniverse(selector string, list observe.Outcome, threads []observe.Thread, states observe.Outcome, covers ...string) {
	observed, u := 0, &a.bundle.Universe
	for i := range threads {
		switch t := &threads[i]; {
		case t.Activity == evidence.ActivityExited:
			u.ExitedCount++
		case t.State == 0:
			continue
		case t.Activity == evidence.ActivityRan || t.State == 'R':
			u.RanCount++
		}
		observed++
	}
	ended := list
	if list.IsOK() && observed < len(threads) {
		ended = states
	}
	a.setUniverse(selector, countIf(list, len(threads)), observed, ended, covers...)
}

func processOf(id observe.Identity) evidence.Process {
	return evidence.Process{
		PID: id.PID, StartTicks: id.StartTicks, UID: id.UID, PPID: id.PPID, Name: text.Escape(id.Name), Kernel: id.Kernel,
		Cgroup: text.Escape(id.Cgroups.Path()), Unit: text.Escape(id.Cgroups.Unit()), ContainerID: text.Escape(id.Cgroups.ContainerID()),
	}
}

// threadsOf converts threads. p may be nil, and then descriptors are not resolved to paths.
func (a *assembly) threadsOf(p *observe.Process, threads []observe.Thread) []evidence.Thread {
	out := make([]evidence.Thread, len(threads))
	for i := range threads {
		t, o := &threads[i], &out[i]
		*o = evidence.Thread{
			PID: t.PID, TID: t.TID, StartTicks: t.StartTicks, Name: text.Escape(t.Name), Wchan: text.Escape(t.Wchan),
			Syscall: a.syscallOf(p, t), Switches: t.Switches, Activity: t.Activity, PauseUS: t.PauseUS,
			KernelStack: a.stackIndex(t.KernelStack), UserStack: a.stackIndex(t.UserStack),
		}
		if t.State != 0 {
			o.State = string(rune(t.State))
		}
		if len(t.Gaps) > 0 {
			o.Status, o.Reasons = map[string]evidence.Status{}, map[string]string{}
		}
		for _, gap := range t.Gaps {
			if o.Reasons[gap.Surface] = gap.Outcome.Reason; !gap.Outcome.IsOK() {
				o.Status[gap.Surface] = gap.Outcome.Status
			}
		}
	}
	return out
}

// syscallKey lets ten thousand threads in the same call share one value.
type syscallKey struct {
	name, path string
	args       [6]uint64
}

func (a *assembly) syscallOf(p *observe.Process, t *observe.Thread) *evidence.Syscall {
	call := t.Call
	if call.Name == "" {
		return nil
	}
	key, args := syscallKey{name: call.Name}, call.Args[:len(call.Signature())]
	copy(key.args[:], args)
	fd, hasFD := call.FD()
	switch {
	case p == nil:
	case hasFD:
		key.path = p.Descriptors[fd].Target
	default:
		key.path = p.CallPath(t)
	}
	if known := a.syscalls[key]; known != nil {
		return known
	}
	out := &evidence.Syscall{Name: call.Name, Number: call.Number, Path: text.Escape(key.path)}
	for _, arg := range args {
		out.Args = append(out.Args, "0x"+strconv.FormatUint(arg, 16))
	}
	if hasFD {
		out.FD = &fd
	}
	a.syscalls[key] = out
	return out
}

func (a *assembly) stackIndex(stack *evidence.Stack) *int {
	if stack != nil && a.stacks[stack] == nil {
		a.stacks[stack] = new(len(a.bundle.Stacks))
		a.bundle.Stacks = append(a.bundle.Stacks, *stack)
	}
	return a.stacks[stack]
}
