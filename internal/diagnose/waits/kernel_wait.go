package waits

import (
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// kernelWait returns what the kernel's own structs say the thread sleeps on. It asks for all the threads that have its
// stack at once, as only one of them is classified before that is known.
func (v view) kernelWait() observe.KernelWait {
	wait, tried := v.p.KernelWaits[v.t.TID]
	if like := (stackOf{v.p.PID, v.t.State, v.t.Wchan, v.t.KernelStack}); !tried && !v.blind {
		remember(&v.index.askedKernel, like, func() bool {
			for i := range v.p.Current {
				if t := &v.p.Current[i]; like == (stackOf{v.p.PID, t.State, t.Wchan, t.KernelStack}) {
					v.Needs.ReadID(observe.KernelWaits, v.p.PID, uint64(t.TID))
				}
			}
			return true
		})
	}
	return wait
}

// stackOf is equal for the threads of a process that sleep in the same place.
type stackOf struct {
	pid   int
	state byte
	wchan string
	stack *evidence.Stack
}

// kernelKey is equal for threads that the kernel says sleep on the same thing.
type kernelKey struct {
	next, waiters int // a thread is in one queue only
	path, device  string
	request       uint64
	page, fault   observe.KernelFile
}

func (v view) kernelKey() (l kernelKey) {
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
