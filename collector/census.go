package collector

import (
	"context"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/kinds"
)

// Sample is one thread in a Census. Its text is escaped as by evidence.EscapeText.
type Sample struct {
	PID, TID         int
	StartTicks       uint64 // of the process
	ThreadStartTicks uint64
	UID              uint32
	Name, Process    string // of the thread, and of its process
	State            string
	Wchan, Syscall   string
	KernelStack      []string // function names, innermost first; shared between samples
	Switches         uint64   // unchanged between two samples: the thread made no progress
	Kernel           bool
	Frozen           bool // its cgroup is frozen
	Cgroup, Unit     string
	ContainerID      string
	// Pod is "NAMESPACE/NAME". These are as in evidence.Container.
	Pod, Container, Image string
	// Kind classifies the wait from the thread alone, without following it to a holder.
	Kind evidence.WaitKind
}

// Census is a cheap look at the host's threads, without a bundle. It leaves out helpers.
type Census struct {
	Samples []Sample
	// Status is ok only if every thread was seen; otherwise Reason says what went wrong.
	Status evidence.Status
	Reason string
}

// Census samples the threads in the requested states.
func (c *Collector) Census(ctx context.Context, request ScanRequest) (Census, error) {
	j, err := c.beginScan(ctx, request)
	if err != nil {
		return Census{}, err
	}
	defer j.cancel()
	s := j.scan(request.States)
	census := Census{Status: s.Outcome.Status, Reason: evidence.EscapeText(s.Outcome.Detail)}
	var (
		names   = map[*evidence.Stack][]string{}
		guesses = kinds.Guesses{}
		process evidence.Process
	)
	for i := range s.Threads {
		t := &s.Threads[i]
		if s.helpers[t.PID] || t.State == 0 {
			continue
		}
		if process.PID != t.PID {
			process = processOf(s.Processes[t.PID])
		}
		if t.KernelStack != nil && names[t.KernelStack] == nil {
			for _, frame := range t.KernelStack.Frames {
				names[t.KernelStack] = append(names[t.KernelStack], frame.Function)
			}
		}
		kind := guesses.KindOf(t)
		if s.Frozen[t.TID] {
			kind = evidence.KindFrozenCgroup
		}
		container := j.names.of(t.PID)
		census.Samples = append(census.Samples, Sample{
			PID: t.PID, TID: t.TID, StartTicks: process.StartTicks, ThreadStartTicks: t.StartTicks, UID: process.UID,
			Name: evidence.EscapeText(t.Name), Process: process.Name, State: string(rune(t.State)), Wchan: evidence.EscapeText(t.Wchan),
			Syscall: t.Call.Name, KernelStack: names[t.KernelStack], Switches: t.Switches, Kernel: process.Kernel,
			Frozen: kind == evidence.KindFrozenCgroup, Cgroup: process.Cgroup, Unit: process.Unit, Kind: kind,
			ContainerID: container.ID, Pod: container.Pod, Container: container.Name, Image: container.Image,
		})
	}
	return census, nil
}
