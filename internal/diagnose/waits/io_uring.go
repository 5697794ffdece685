package waits

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Completion is that of a request to an io_uring.
type Completion struct {
	observe.Ring
	FD int
}

// ID implements Resource.
func (c Completion) ID() ID { return ID{Kind: evidence.KindIOUring, Number: uint64(c.FD)} }

// InFlight returns a lower bound on the requests that have not completed. One request can complete many times.
func (c Completion) InFlight() int { return max(int(int32(c.Submitted-c.Completed)), len(c.Polling)) }

// From linux/io_uring.h.
const (
	uringPoll, uringAccept                 = 6, 13
	uringExtendedArgument, uringRegistered = 1 << 3, 1 << 4
)

func ioUring(v view) []*Wait {
	if v.t.State != 'D' && v.in("io_wq_worker", "io_wqe_worker", "io_sq_thread") { // the kernel's threads in the process
		return v.wait(Work, Events{}).as(Housekeeping).one()
	}
	if !v.calls("io_uring_enter") {
		return nil
	}
	d, flags := v.ring(), v.call.Args[3]
	if d.Ring == nil {
		return nil
	}
	c := Completion{*d.Ring, d.FD}
	// With nothing in flight it waits for another thread to submit something.
	w := v.wait(WakeUp, c).bySiblings().cite(observe.FDs)
	if c.InFlight() > 0 || c.Completed > c.Submitted {
		w.fromOutside().Wants = Data
	}
	// The kernel does not say on which descriptor a request waits.
	if slices.Contains(c.Polling, uringAccept) || slices.Contains(c.Polling, uringPoll) {
		for _, s := range v.sockets() {
			if isService(s) && w.Wants != Work {
				w = v.listens(observe.Descriptor{Inode: s.Inode}, s).infer(Inferred, "")
			}
			w.reads, w.Loop = append(w.reads, s.Inode), true
		}
	}
	w.Stamp.Count = uint64(c.Completed)
	return w.timed(flags&uringExtendedArgument != 0).one()
}

// ring returns the io_uring of the thread's call. One that is registered goes by an index, and is known only if the
// process has no other.
func (v view) ring() (d observe.Descriptor) {
	if v.call.Args[3]&uringRegistered == 0 {
		d, _ = v.file()
		return d
	}
	for _, other := range v.p.Descriptors {
		if other.Ring != nil && d.Ring != nil {
			return observe.Descriptor{}
		} else if other.Ring != nil {
			d = other
		}
	}
	return d
}
