package cpython

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/internal/observe"
)

// taskWait says what an asyncio task awaits.
func (h *heap) taskWait(a *actor) observe.TaskWait {
	future := h.U64(a.object + h.taskWaiter)
	if future == 0 || len(a.frames) == 0 || h.I32(future+h.futureState) != 0 { // it runs, or is next to
		return inThread
	}
	wait, borrows := h.borrows(a)
	if !borrows {
		wait = h.awaits(a, future)
	}
	if wait.State >= observe.TaskJoins || wait.State == observe.TaskUnknown {
		wait.Turn, wait.Timed = cmp.Or(wait.Turn, future), h.hasTimeout(a)
	}
	return wait
}

func (h *heap) hasTimeout(a *actor) bool {
	return slices.ContainsFunc(a.frames, func(f *frame) bool {
		if f.id == "asyncio/tasks.py:wait_for" || f.id == "asyncio/tasks.py:_wait" {
			return !h.isNone(h.local(f, "timeout"))
		}
		return slices.ContainsFunc(h.contexts(f), func(context uint64) bool {
			return h.class(context) == "Timeout" && !h.isNone(h.attribute(context, "_when"))
		})
	})
}

func (h *heap) awaits(a *actor, future uint64) observe.TaskWait {
	f := a.frames[0]
	self := h.local(f, "self")
	switch f.id {
	case "asyncio/tasks.py:sleep":
		if when := h.attribute(h.local(f, "h"), "_when"); h.class(when) == "float" {
			return h.sleepsUntil(when + h.header)
		}
		return observe.TaskWait{State: observe.TaskSleeps, Timed: true}
	case "asyncio/base_events.py:serve_forever":
		return observe.TaskWait{State: observe.TaskAwaitsEnd, What: "the end of its server"}
	case "asyncio/locks.py:acquire":
		if h.inherits(self, "Semaphore") {
			return h.semaphore(a, self, "an asyncio Semaphore")
		}
		return h.heldBy(a, self, "an asyncio Lock")
	case "asyncio/locks.py:wait":
		return h.awaitsSignal(a, self, "an asyncio "+h.kindOfSignal(self))
	case "asyncio/queues.py:get":
		return a.awaitsInput("an item of a queue", self)
	case "asyncio/queues.py:put":
		return h.puts(a, self, "an asyncio Queue")
	case "asyncio/streams.py:_wait_for_data":
		return h.onTransport(h.attribute(self, "_transport"), false)
	case "asyncio/streams.py:_drain_helper":
		if drain := a.in(1, "asyncio/streams.py:drain"); drain != nil {
			return h.onTransport(h.self(drain, "_transport"), true)
		}
	case "asyncio/selector_events.py:sock_recv", "asyncio/selector_events.py:sock_recv_into", "asyncio/selector_events.py:sock_accept":
		return onDescriptor(h.I32(h.local(f, "sock")+h.header), false)
	case "asyncio/selector_events.py:sock_sendall", "asyncio/selector_events.py:sock_connect":
		return onDescriptor(h.I32(h.local(f, "sock")+h.header), true)
	case "asyncio/base_subprocess.py:_wait":
		if pid, ok := h.integer(h.attribute(self, "_pid")); ok {
			return awaitsChild(pid)
		}
	case "asyncio/tasks.py:_wait":
		return h.awaitsTasks(a, future, h.items(h.local(f, "fs")))
	case "asyncio/tasks.py:wait_for":
		return h.awaitsTasks(a, future, []uint64{h.local(f, "fut")})
	case "asyncio/taskgroups.py:__aexit__", "asyncio/taskgroups.py:_aexit":
		return h.awaitsTasks(a, future, h.items(h.attribute(self, "_tasks")))
	}
	if children := h.attribute(future, "_children"); children != 0 {
		return h.awaitsTasks(a, future, h.items(children))
	}
	return h.awaitsTasks(a, future, []uint64{future})
}

func (h *heap) kindOfSignal(object uint64) string {
	for _, kind := range []string{"Condition", "Barrier"} {
		if h.inherits(object, kind) {
			return kind
		}
	}
	return "Event"
}

// awaitsSignal is a wait on an Event or the like. In the first task that is how a program waits to be told to end.
func (h *heap) awaitsSignal(a *actor, object uint64, what string) observe.TaskWait {
	if f := a.in(1, "asyncio/queues.py:join"); f != nil {
		return h.lastTaskDone(a, h.local(f, "self"))
	}
	if h.isForEver(a, object) || a.Main && h.endsOnSignal(a, object) {
		return observe.TaskWait{State: observe.TaskAwaitsEnd, What: what, Object: object}
	}
	if h.inherits(object, "Condition") || a.within(restingPlaces...) != nil {
		return a.awaitsInput(what, object)
	}
	return observe.TaskWait{What: what, Object: object}
}

// endsOnSignal reports whether a handler of a signal in the task's loop is a method of an object, as stop.set is.
func (h *heap) endsOnSignal(a *actor, object uint64) (found bool) {
	h.entries(h.attribute(h.U64(a.object+h.futureLoop), "_signal_handlers"), func(_, handle uint64) {
		found = found || h.boundTo(h.attribute(handle, "_callback")) == object
	})
	return found
}

func (h *heap) onTransport(transport uint64, writing bool) observe.TaskWait {
	transport = cmp.Or(h.attribute(transport, "_ssl_protocol", "_transport"), transport)
	if fd, ok := h.integer(cmp.Or(h.attribute(transport, "_sock_fd"), h.attribute(transport, "_fileno"))); ok {
		return onDescriptor(int(int32(fd)), writing)
	}
	return inThread // the loop is not Python's own, and its thread shows the descriptors
}

func awaitsChild(pid uint64) observe.TaskWait {
	return observe.TaskWait{State: observe.TaskJoins, What: "the end of a child", Object: pid, Holders: []observe.TaskRef{{PID: int(int32(pid))}}}
}

func onDescriptor(fd int, writing bool) observe.TaskWait {
	return observe.TaskWait{State: observe.TaskOnDescriptor, What: fmt.Sprint("descriptor ", fd), FD: fd, Writing: writing}
}

// awaitsTasks is a wait for some futures, which are tasks, work in a pool, or anyone's to finish.
func (h *heap) awaitsTasks(a *actor, waiter uint64, futures []uint64) observe.TaskWait {
	var tasks []*actor
	var inPools []uint64
	slices.Sort(futures)
	for _, future := range futures {
		if task := h.byTask[future]; task != nil {
			tasks = append(tasks, task)
		}
	}
	if len(tasks) > 0 {
		return observe.TaskWait{State: observe.TaskJoins, What: "the end of a task", Object: waiter, Holders: refs(tasks...)}
	}
	for _, future := range futures {
		if source := h.sourceOf(future); source != 0 {
			inPools = append(inPools, source)
		}
	}
	switch {
	case len(inPools) > 0:
		wait := h.awaitsFutures(inPools...)
		if wait.State == observe.TaskAwaitsResult && len(wait.Holders) == 1 { // the work may be meant to go on for ever
			wait.State = observe.TaskJoins
		}
		return wait
	case a.within(restingPlaces...) != nil:
		return a.awaitsInput("a future", waiter)
	case a.Main && (h.endsOnSignal(a, waiter) || !slices.Contains(h.mentions(a.frames[0]), waiter) && h.references(waiter) <= 2):
		return observe.TaskWait{State: observe.TaskAwaitsEnd, What: "a future", Object: waiter}
	}
	return observe.TaskWait{What: "a future", Object: waiter}
}

// sourceOf returns the future of a pool that run_in_executor has tied to one of asyncio's, or 0.
func (h *heap) sourceOf(future uint64) uint64 {
	if !h.inherits(future, cFuture) {
		return 0
	}
	callback := h.U64(future + h.futureCallback)
	if h.class(callback) != "function" || h.text(h.U64(callback+h.functionName)) != "_call_check_cancel" {
		return 0
	}
	for _, cell := range h.items(h.U64(callback + h.functionClosure)) {
		if source := h.U64(cell + h.header); h.class(source) == "Future" {
			return source
		}
	}
	return 0
}
