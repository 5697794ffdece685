package waits

import (
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Signal is a signal. It is work for a program that waits for nothing else, and no help to those who wait for that.
type Signal struct{}

// ID implements Resource.
func (Signal) ID() ID { return ID{Kind: evidence.KindUnclassified, Name: "signal"} }

// Events is what comes from the kernel or a device.
type Events struct{ Name string }

// ID implements Resource.
func (e Events) ID() ID { return ID{Kind: evidence.KindUnclassified, Name: "events " + e.Name} }

// eventFiles are the files that a program reads for events, as their descriptors are named.
var eventFiles = []string{"anon_inode:inotify", "anon_inode:[fanotify]", "anon_inode:[userfaultfd]", "/proc/kmsg", "/dev/kmsg", "/dev/input/*", "/dev/net/tun", "/dev/rfkill"}

func events(v view) []*Wait {
	d, writing, transfers := v.transfer()
	reads := func(patterns ...string) bool { return transfers && !writing && known.Match(d.Target, patterns...) }
	switch {
	case v.t.Kernel && v.t.State != 'D':
		return v.wait(Work, Events{}).fromOutside().one()
	case v.calls("pause"), !v.call.Known && v.in("sigsuspend", "*_sys_pause*"), v.calls("rt_sigtimedwait"), reads("anon_inode:[signalfd]"):
		return v.signal().one()
	case reads("anon_inode:[timerfd]"):
		return v.asleep()
	case d.IsFUSEServer(), reads(eventFiles...), v.calls("accept", "accept4"):
		return v.wait(Work, Events{d.Target}).fromOutside().one()
	}
	return nil
}

// signal is a wait for any signal. Only the main thread's says what the program is for.
func (v view) signal() *Wait {
	if v.isMain() || v.blind {
		return v.wait(Work, Signal{})
	}
	return v.wait(Work, Signal{}).as(Housekeeping)
}

// Unread is a resource that could not be read, or that no rule knows.
type Unread struct {
	Name string
	Set  bool // it is the descriptors of a poll
}

// ID implements Resource.
func (u Unread) ID() ID { return ID{Kind: evidence.KindUnclassified, Name: u.Name} }

func unknown(v view) []*Wait {
	d, _ := v.file()
	w := v.wait(Unknown, Unread{Name: d.Target}).cite(observe.KernelStack)
	if w.Wakers.Unknown = true; v.t.State == 'D' { // whatever it is, the kernel holds the thread back for it
		w.Wants = Share
	}
	return w.one()
}
