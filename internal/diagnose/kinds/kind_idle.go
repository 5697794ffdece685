package kinds

import (
	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a thread that waits for nothing in particular, or for what is not known.
const (
	AwaitsSignal Situation = "awaits_signal"
	KernelThread Situation = "kernel_thread"
	Unknown      Situation = "unknown"
)

// idle knows the waits in which a thread has simply nothing to do.
func idle(v view) *Wait {
	w := v.wait(evidence.KindIdle, AwaitsEvents, graph.Serves)
	d, writing, transfers := v.transfer()
	reads := func(patterns ...string) bool { return transfers && !writing && matchesAny(d.Target, patterns...) }
	switch {
	case v.t.Kernel:
		w.as(KernelThread, graph.Sleeps).Agency = graph.Housekeeping
	case v.calls("accept", "accept4"), d.IsFUSEServer():
		w.on(d.Target, 0).Situation = AwaitsClients
	case v.calls("pause"), v.calls("rt_sigtimedwait") && v.isFirst(), reads("anon_inode:[signalfd]") && v.isFirst(),
		!v.call.Known && v.in("sigsuspend", "*_sys_pause*"):
		w.as(AwaitsSignal, graph.Sleeps)
	case v.calls("rt_sigtimedwait"), reads("anon_inode:[signalfd]", "anon_inode:[eventfd]", "anon_inode:[timerfd]"):
		w.as(AwaitsWakeUp, graph.Rests).Agency = graph.Housekeeping
	case v.calls("msgrcv", "mq_timedreceive"):
	case reads("anon_inode:inotify", "anon_inode:[fanotify]", "/proc/kmsg", "/dev/kmsg", "/dev/input/*", "/dev/net/tun", "/dev/rfkill"):
		w.on(d.Target, 0)
	default:
		return nil
	}
	return w
}

func uninterruptible(v view) *Wait {
	if v.t.State != 'D' {
		return nil
	}
	return unknown(v).as(Unknown, graph.Behind)
}

func unknown(v view) *Wait {
	w := v.wait(evidence.KindUnclassified, Unknown, graph.Unsure).cite(observe.KernelStack)
	d, _ := v.file()
	w.Fault = graph.OfNobody
	return w.on(d.Target, 0)
}
