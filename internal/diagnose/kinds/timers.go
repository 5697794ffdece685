package kinds

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// applyTimers notes the timers that can end a wait whose call has no timeout.
func (v view) applyTimers(w *Wait) {
	reading := v.p.Readings.Find(observe.TimersID)
	if reading == nil || !w.Interruptible() {
		return
	}
	timeouts, known := v.p.Timers.Sockets[w.FD]
	direct := w.Kind == evidence.KindSocket && w.Role != EventLoop && !v.calls("poll", "ppoll", "select", "pselect6")
	sending := w.Posture >= graph.Blocked
	switch {
	case v.p.Timers.Alarm, direct && (timeouts.Send && sending || timeouts.Receive && !sending):
		w.timed(true).cite(observe.TimersID)
	case direct && !known, !reading.IsOK() && v.p.CatchesAlarm: // there may be one
		w.Escape = max(w.Escape, graph.ByEvent)
	}
}

// Interruptible reports whether a signal ends the wait. The C library takes up its own locks again.
func (w *Wait) Interruptible() bool {
	return slices.Contains([]evidence.WaitKind{evidence.KindFileLock, evidence.KindPipe, evidence.KindSocket, evidence.KindChild}, w.Kind)
}

// Due returns at most how long a thread in a timed wait has left of it, and whether that is known.
func (s *Survey) Due(p *observe.Process, t *observe.Thread) (left time.Duration, known bool) {
	const absolute, realtime = 1, 0 // TIMER_ABSTIME and CLOCK_REALTIME
	v := s.view(p, t)
	args, shape, addr := v.call.Args, observe.ShapeTimespec, uint64(0)
	var clock time.Duration // what the timeout counts from, if it is a time and not a length
	now := func(wall bool) time.Duration {
		if wall {
			return s.World.Clock.Wall
		}
		return s.World.Clock.Monotonic
	}
	switch v.call.Name {
	case "poll":
		return v.less(time.Duration(int32(args[2])) * time.Millisecond), true
	case "epoll_wait", "epoll_pwait":
		return v.less(time.Duration(int32(args[3])) * time.Millisecond), int32(args[3]) >= 0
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
		return max(0, timeout.Time-clock), timeout.Known
	}
	return v.less(timeout.Time), timeout.Known
}

// less takes from a timeout what the thread is known to have slept of it.
func (v view) less(timeout time.Duration) time.Duration {
	if began := v.since(v.t); len(began) > 0 && !v.moved() {
		return max(0, timeout-(v.World.Clock.Monotonic-began[0]))
	}
	return timeout
}

// Naps reports whether the threads of a wait will wake by themselves, and may then do what decides the verdict.
func (s *Survey) Naps(w *Wait) bool {
	if w.Waking == Unwatched {
		return true
	}
	if w.Escape != graph.ByTimer || w.Role == Chore || w.IsTask() || w.Posture > graph.Unsure || w.Posture == graph.Works {
		return false
	}
	// A thread wakes for the tasks that sleep, which may be hidden.
	runtime := &w.Of.Runtime
	sleeps := func(t observe.Task) bool { return !t.OwnsThread && t.Wait.State == observe.TaskSleeps }
	hidden := s.view(w.Of, nil).program().hides >= hidesTasks && (!runtime.Covers || slices.ContainsFunc(runtime.Tasks, sleeps))
	return hidden || w.Role == Sleeper || w.Overall == graph.Unsure
}
