package waits

import (
	"cmp"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Timer is a time.
type Timer struct{}

// ID implements Resource.
func (Timer) ID() ID { return ID{Kind: evidence.KindUnclassified, Name: "timer"} }

// Polled is what a thread checks between its sleeps. Without a call it is a flag or a lock in memory.
type Polled struct {
	Try  *observe.Try
	Name string
}

// ID implements Resource.
func (p Polled) ID() ID { return ID{Kind: evidence.KindRetry, Name: p.Name} }

func sleep(v view) []*Wait {
	if !v.calls(sleepCalls...) && (v.call.Known || !v.in("*nanosleep*")) {
		return nil
	}
	return v.asleep()
}

var sleepCalls = []string{"nanosleep", "clock_nanosleep", "clock_nanosleep_time64"}

// asleep is a sleep. What the thread was seen to do between two of them says what it is really waiting for.
func (v view) asleep() []*Wait {
	w := v.wait(Time, Timer{})
	switch r := v.p.Round(v.t.TID); {
	case v.meaning() == known.Housekeeping, v.isRuntimeThread():
		w.Role = Housekeeping
	case r.Work != nil:
	case r.accept != nil:
		d := v.p.Descriptors[r.accept.FD]
		w = v.listens(d, v.socketInfo(d.Inode))
	case r.reap != nil && len(v.children()) > 0:
		w = v.childWait(Children{}, 0)
	case r.probe != nil:
		w = v.probes(r.probe)
	case r.empty != nil:
		w = cmp.Or(v.descriptorWait(v.p.Descriptors[r.empty.FD], observe.Watch{FD: r.empty.FD, Events: eventIn}), w)
	case r.check != nil:
		w = v.wait(Data, Polled{r.check, v.p.ObjectOf(r.check)}).fromOutside()
	case r.onlySleeps && !v.p.Runtime.Covers:
		w = v.wait(WakeUp, Polled{}).bySiblings()
	}
	if v.p.Watched.Times > 0 {
		w.cite(observe.Calls)
	}
	return w.timed(true).one()
}

// probes is the wait of a loop that asks whether a process is still there.
func (v view) probes(try *observe.Try) *Wait {
	return v.processWait(Children{Probed: true}, v.hostID(try.Probed)).infer(Inferred, "")
}
