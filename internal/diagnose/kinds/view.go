package kinds

import (
	"fmt"
	"hash/fnv"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// view is one thread, with access to the rest of what was read. For a duty, t is nil.
type view struct {
	*Survey
	p *observe.Process
	t *observe.Thread
	// call is the thread's system call. One that the kernel has restarted has its first name back.
	call observe.Call
}

func (s *Survey) view(p *observe.Process, t *observe.Thread) view {
	v := view{Survey: s, p: p, t: t}
	if t == nil {
		return v
	}
	// After a stop or a freeze a timed wait goes on in restart_syscall, with the registers of the first call.
	const lowestAddress = 4096
	switch v.call = t.Call; {
	case v.call.Name != "restart_syscall":
	case v.in("futex_wait*", "__futex_wait", "futex_do_wait"):
		v.call.Name = "futex"
	case v.in("do_restart_poll", "do_sys_poll", "poll_schedule_timeout"):
		v.call.Name = "poll"
	case !v.in("*nanosleep*"):
	case v.call.Args[0] < lowestAddress: // a clock's number
		v.call.Name = "clock_nanosleep"
	default:
		v.call.Name = "nanosleep"
	}
	return v
}

// wait starts a wait of the thread.
func (v view) wait(kind evidence.WaitKind, situation Situation, posture graph.Posture) *Wait {
	w := &Wait{Kind: kind, Situation: situation, Of: v.p, Details: Details{Call: v.call.Name, FD: -1}}
	w.Posture, w.Conduct, w.Follow, w.Excuse = posture, graph.Still, graph.Listens, graph.Toils
	if v.t == nil {
		return w
	}
	if frames := v.frames(); len(frames) > 0 {
		w.Frame = frames[0].Function
	}
	w.PageFault = w.Call == "" && v.call.Known && v.in("handle_mm_fault", "do_user_addr_fault", "do_page_fault")
	return w
}

// task starts a wait that is no thread's. id tells it from the other tasks of its situation.
func (v view) task(kind evidence.WaitKind, situation Situation, posture graph.Posture, id uint64) *Wait {
	return v.asTask(v.wait(kind, situation, posture), id)
}

func (v view) asTask(w *Wait, id uint64) *Wait {
	waiter, hash := ActorOf(v.p, 0), fnv.New64a()
	_, _ = fmt.Fprint(hash, w.Kind, id) // a hash takes whatever it is given
	waiter.Task = hash.Sum64() | 1
	w.Waiters, w.Escape, w.Agency = []graph.Actor{waiter}, graph.ByEvent, graph.Parked
	return w
}

// frames returns the kernel stack, or without one the little that wchan gives.
func (v view) frames() []evidence.Frame {
	switch {
	case v.t.KernelStack != nil:
		frames := v.t.KernelStack.Frames
		// Older arm64 kernels start every stack in the scheduler.
		for len(frames) > 1 && matches(frames[0].Function, "__switch_to", "__schedule", "schedule") {
			frames = frames[1:]
		}
		return frames
	case v.t.Wchan != "":
		return []evidence.Frame{{Function: v.t.Wchan, Module: "kernel"}}
	}
	return nil
}

// matches compares a kernel function with patterns, which may end, or begin and end, in "*". The suffixes that a
// compiler adds, such as ".isra.0", are ignored.
func matches(function string, patterns ...string) bool {
	function, _, _ = strings.Cut(function, ".")
	return slices.ContainsFunc(patterns, func(pattern string) bool { return fits(function, pattern) })
}

func fits(name, pattern string) bool {
	switch last := len(pattern) - 1; {
	case pattern[last] != '*':
		return name == pattern
	case pattern[0] == '*':
		return strings.Contains(name, pattern[1:last])
	default:
		return strings.HasPrefix(name, pattern[:last])
	}
}

// in reports whether any kernel frame matches.
func (v view) in(patterns ...string) bool {
	return slices.ContainsFunc(v.frames(), func(f evidence.Frame) bool { return matches(f.Function, patterns...) })
}

func (v view) calls(names ...string) bool { return slices.Contains(names, v.call.Name) }

// isFirst reports whether the thread is the one that the program started in.
func (v view) isFirst() bool { return v.t.TID == v.p.PID }
