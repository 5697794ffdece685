package waits

import (
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// EventFD is the counter of an eventfd.
type EventFD struct{ FD int }

// ID implements Resource.
func (e EventFD) ID() ID { return ID{Kind: evidence.KindEventFD, Name: fmt.Sprint("eventfd ", e.FD)} }

// Besides those who have it open, the kernel can signal an eventfd: for AIO, a guest or a cgroup.
func eventFD(v view) []*Wait {
	d, writing, isKnown := v.transfer()
	if !isKnown || writing || !d.IsAnonymous("[eventfd]") {
		return nil
	}
	w := v.wait(Output, EventFD{d.FD}).cite(observe.FDs).fromOutside()
	if w.FD = d.FD; d.EventID != 0 {
		v.search(w, d.Key(), observe.Descriptor.Writable)
	}
	if w.dropWaker(v.p.PID); len(w.Wakers.Actors)+w.Wakers.Missing == 0 && (v.Look.Holdings != nil || d.EventID == 0) {
		w = v.wakeUp(w.Resource, false)
		w.Wakers.Unknown = true
	}
	v.readsFrom(w)
	return w.one()
}
