package kinds

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// kernelWait returns what the kernel's own structs say the thread sleeps on. It asks for all the threads that have its
// stack at once, as only one of them is classified before that is known.
func (v view) kernelWait() (wait observe.KernelWait, pending bool) {
	wait, tried := v.p.KernelWaits[v.t.TID]
	if tried || v.blind {
		return wait, false
	}
	if like := (stackOf{v.p.PID, v.t.State, v.t.Wchan, v.t.KernelStack}); !v.index.askedKernel[like] {
		v.index.askedKernel[like] = true
		for i := range v.p.Threads {
			if t := &v.p.Threads[i]; like == (stackOf{v.p.PID, t.State, t.Wchan, t.KernelStack}) {
				v.Needs.ReadID(observe.KernelWaits, v.p.PID, uint64(t.TID))
			}
		}
	}
	return wait, true
}

// stackOf is equal for the threads of a process that sleep in the same place.
type stackOf struct {
	pid   int
	state byte
	wchan string
	stack *evidence.Stack
}

// kernelLikeness is equal for threads that the kernel says sleep on the same thing.
type kernelLikeness struct {
	next, waiters int // a thread is in one queue only
	path, device  string
	request       uint64
	page, fault   observe.KernelFile
}

func (v view) kernelLikeness() (l kernelLikeness) {
	wait := v.p.KernelWaits[v.t.TID]
	l.path, l.device = wait.Path, wait.PathOn
	if wait.Lock != nil {
		l.next, l.waiters = wait.Lock.Next, wait.Lock.Waiters
	}
	if wait.Request != nil {
		l.request, l.device = wait.Request.ID, wait.Request.Device
	}
	if wait.Page != nil {
		l.page = *wait.Page
	}
	if len(wait.Faults) > 0 {
		l.fault = wait.Faults[0]
	}
	return l
}

// kernelBlindness says why the kernel's structs could not be read, if so.
func (v view) kernelBlindness() string {
	if outcome := v.p.Readings.Outcome(observe.KernelWaits); !outcome.IsOK() {
		return outcome.Detail
	}
	return ""
}

// suspendedUnder returns the name of a suspended device-mapper device that holds back the I/O to a place.
func (v view) suspendedUnder(at place) string {
	if v.World.Readings.Find(observe.Suspended) == nil && !v.blind {
		v.Needs.Read(observe.Suspended, 0)
	}
	names := []string{at.path, at.device}
	if len(at.mounts) == 1 && at.sure {
		names = append(names, at.mounts[0].Device, at.mounts[0].Source)
	}
	for _, device := range v.World.Suspended {
		if slices.ContainsFunc(names, func(name string) bool { return name != "" && slices.Contains(device.Stalls, name) }) {
			return device.Name
		}
	}
	return ""
}
