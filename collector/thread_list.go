package collector

import (
	"context"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/monitor"
	"github.com/procwitness/procwitness/internal/text"
)

// listThreads samples the threads in the requested states, without making a bundle.
func (c *Collector) listThreads(ctx context.Context, request ScanRequest) (monitor.ThreadList, error) {
	j, err := c.beginScan(ctx, request)
	if err != nil {
		return monitor.ThreadList{}, err
	}
	defer j.cancel()
	s := j.scan(request.States)
	listed := monitor.ThreadList{Status: s.Outcome.Status, Reason: text.Escape(s.Outcome.Detail)}
	var (
		names   = map[*evidence.Stack][]string{}
		guesses = waits.Guesses{}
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
		listed.Samples = append(listed.Samples, monitor.Sample{
			PID: t.PID, TID: t.TID, StartTicks: process.StartTicks, ThreadStartTicks: t.StartTicks, UID: process.UID,
			Name: text.Escape(t.Name), Process: process.Name, State: string(rune(t.State)), Wchan: text.Escape(t.Wchan),
			Syscall: t.Call.Name, KernelStack: names[t.KernelStack], Switches: t.Switches, Kernel: process.Kernel,
			Frozen: kind == evidence.KindFrozenCgroup, Cgroup: process.Cgroup, Unit: process.Unit, Kind: kind,
			ContainerID: container.ID, Pod: container.Pod, Container: container.Name, Image: container.Image,
		})
	}
	return listed, nil
}
