package helper

import (
	"os"
	"runtime"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/budget"
)

// serveInProcess stands in for a helper where the cgroup has no room for one: a goroutine serves the same socket. It
// cannot be killed, so it gets no risky or heavy job. If a read stalls, it is abandoned and keeps its slot until it returns.
func serveInProcess(slot *budget.Slot, why error) (*process, error) {
	ours, theirs, err := socketPair()
	if err != nil {
		slot.Release()
		return nil, err
	}
	p := &process{slot: slot, wire: newWire(ours), inProcess: why, served: make(chan struct{})}
	go func() {
		_ = unix.SetNonblock(theirs, true) // or waiting for a job would take a thread
		w := newWire(os.NewFile(uintptr(theirs), "parent"))
		defer close(p.served)
		defer w.socket.Close()
		serve(w, &memoryGuard{giveWay: func() {
			p.gaveWay.Store(true)
			runtime.Goexit()
		}})
	}()
	return p, nil
}

// stopInProcess waits a little for the goroutine to find its socket closed.
func (p *process) stopInProcess() ending {
	select {
	case <-p.served:
		p.slot.Release()
	case <-time.After(grace):
		go func() {
			<-p.served
			p.slot.Release()
		}()
	}
	return ending{gaveWay: p.gaveWay.Load()}
}
