package waits

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// addTimers adds the timers that can end a wait whose call has no timeout. They are read only for a wait that seems
// to have no way out, or whose thread keeps waking.
func (v view) addTimers(w *Wait) {
	reading := v.p.Readings.Find(observe.TimersID)
	if reading == nil || !w.Interruptible() {
		return
	}
	timeouts, isKnown := v.p.Timers.Sockets[w.FD]
	direct := w.onOneSocket()
	sending := w.Wants == Room || v.calls("connect")
	switch {
	case v.p.Timers.Alarm && !v.p.Runtime.NoDeadline, direct && (timeouts.Send && sending || timeouts.Receive && !sending):
		w.timed(true).cite(observe.TimersID)
	case v.p.Runtime.NoDeadline:
	case v.p.Timers.Hidden, direct && !isKnown, !reading.IsOK() && v.p.CatchesAlarm: // there may be one
		w.Wakers.Unknown = true
	}
}

// onOneSocket reports whether a thread is in a call on a socket, which that socket's own timeouts can end.
func (w *Wait) onOneSocket() bool {
	return w.ID().Kind == evidence.KindSocket && w.FD >= 0 && w.Call != "" && !slices.Contains(pollCalls, w.Call)
}

// MayHaveSocketTimeout reports whether the wait may end by a timeout of its socket, which has not been read.
func (w *Wait) MayHaveSocketTimeout() bool {
	_, isKnown := w.Of.Timers.Sockets[w.FD]
	return w.onOneSocket() && w.Wants != Work && !w.Wakers.Timer && !isKnown
}

// Interruptible reports whether a signal ends the wait. The C library takes up its own locks again.
func (w *Wait) Interruptible() bool {
	return w.Resource == Signal{} ||
		slices.Contains([]evidence.WaitKind{evidence.KindFileLock, evidence.KindPipe, evidence.KindSocket, evidence.KindChild}, w.ID().Kind)
}

// Due returns the latest time at which the timeout of a thread's call ends, on the monotonic clock.
func (s *Survey) Due(n *Node, t *observe.Thread) (at time.Duration, isKnown bool) {
	const absolute, realtime = 1, 0 // TIMER_ABSTIME and CLOCK_REALTIME
	v := s.view(n, t)
	args, shape, addr := v.call.Args, observe.ShapeTimespec, uint64(0)
	var clock time.Duration // what the timeout counts from, if it is a time and not a length
	now := func(wall bool) time.Duration {
		if wall {
			return s.Look.Clock.Wall
		}
		return s.Look.Clock.Monotonic
	}
	switch v.call.Name {
	case "poll":
		return v.after(time.Duration(int32(args[2])) * time.Millisecond), int32(args[2]) >= 0
	case "epoll_wait", "epoll_pwait":
		return v.after(time.Duration(int32(args[3])) * time.Millisecond), int32(args[3]) >= 0
	case "nanosleep":
		addr = args[0]
	case "clock_nanosleep":
		if addr = args[2]; args[1]&absolute != 0 {
			clock = now(args[0] == realtime)
		}
	case "futex":
		if addr = args[3]; args[1]&futexCommandMask != futexWait {
			clock = now(args[1]&futexRealtime != 0)
		}
	case "ppoll":
		addr = args[2]
	case "epoll_pwait2":
		addr = args[3]
	case "pselect6":
		addr = args[4]
	case "select":
		addr, shape = args[4], observe.ShapeTimeval
	}
	if addr == 0 || v.call.Compat {
		return 0, false
	}
	timeout := v.peek(shape, addr, 0)
	if clock != 0 {
		return s.Look.Clock.Monotonic + min(timeout.Time-clock, observe.ForEver), timeout.Known
	}
	return v.after(timeout.Time), timeout.Known
}

// after returns the latest time at which a timeout ends that began with the thread's call.
func (v view) after(timeout time.Duration) time.Duration {
	began, isKnown := v.p.Since(v.t)
	if !isKnown {
		began = v.p.LookedAt
	}
	return began + min(timeout, observe.ForEver)
}
