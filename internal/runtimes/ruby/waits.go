package ruby

import (
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

const threadKind = "VM/thread"

var inThread = observe.TaskWait{State: observe.TaskInThread}

func (h *heap) findWaits(threads []*thread) {
	// Each thread has a list of the mutexes that it holds.
	next := uint64(8)
	if !strings.HasPrefix(h.version, "3.") {
		next = 16
	}
	owners, byAddress := map[uint64]*thread{}, map[uint64]*thread{}
	for _, t := range threads {
		byAddress[t.at] = t
		for mutex := h.U64(t.at + h.threadKeeping); mutex != 0 && owners[mutex] == nil && h.steps > 0; mutex = h.U64(mutex + next) {
			owners[mutex] = t
			h.steps--
		}
	}
	for _, t := range threads {
		t.Wait = inThread
		if kind, mutex := h.data(h.U64(t.at + h.threadLocking)); kind == "mutex" {
			t.Wait = h.awaitsMutex(t, mutex, owners[mutex])
		} else if len(t.frames) > 0 && t.frames[0].origin == ofRuby && (t.call.Name == "futex" || t.call.Name == "ppoll") {
			t.Wait = h.blockedIn(t, threads, byAddress)
		}
	}
}

// hasTimeout looks at the call in which the thread sleeps. One thread at a time does so in ppoll, to get signals.
func (t *thread) hasTimeout() bool {
	return t.call.Name == "futex" && t.call.Args[3] != 0 || t.call.Name == "ppoll" && t.call.Args[2] != 0
}

func (h *heap) awaitsMutex(t *thread, mutex uint64, owner *thread) observe.TaskWait {
	if owner == nil || owner == t { // Ruby frees the mutexes of a thread that ends, so it is changing hands
		return inThread
	}
	wait := observe.TaskWait{State: observe.TaskLocked, What: "a Mutex", Object: mutex, Holders: []observe.TaskRef{{Task: owner.ID}}}
	if len(t.frames) > 0 {
		if kind, _ := h.data(t.frames[0].self); kind == "monitor" {
			wait.What = "a Monitor"
		}
	}
	if t.hasTimeout() { // it only wakes to look for a deadlock
		wait.Turn = 1
	}
	return wait
}

// blockedIn explains a thread by the method of Ruby's own that it is in.
func (h *heap) blockedIn(t *thread, all []*thread, threads map[uint64]*thread) observe.TaskWait {
	top := t.frames[0]
	kind, object := h.data(top.self)
	isQueue := strings.HasSuffix(strings.ToLower(kind), "queue")
	wait := observe.TaskWait{Object: object, Timed: t.hasTimeout()}
	onCondition := kind == "mutex" && top.Function == "sleep" || kind == "condvar"
	if onCondition || isQueue {
		if pool, borrows := h.borrowing(t, all); borrows {
			return pool
		}
	}
	switch {
	case kind == threadKind && (top.Function == "join" || top.Function == "value") && threads[object] != nil:
		wait.State, wait.What, wait.Holders = observe.TaskJoins, "the end of a thread", []observe.TaskRef{{Task: threads[object].ID}}
	case isQueue && top.Function == "push":
		const items = 24 // after the list of those who wait, and a count of forks (thread_sync.c)
		_, count := h.array(h.U64(object + items))
		wait.State, wait.What, wait.Size = observe.TaskPuts, "a SizedQueue", int(int32(count))
	case isQueue && top.Function == "pop":
		wait.State, wait.What = t.stateOnInput(), "an item of a queue"
	case onCondition:
		if wait.State, wait.What = t.stateOnInput(), "a ConditionVariable"; wait.Timed && t.isWorker() {
			wait.State = observe.TaskSleeps
		}
	case top.Function == "sleep" && wait.Timed:
		wait.State, wait.Object = observe.TaskSleeps, 0
	case top.Function == "sleep" && t.Main:
		wait.State, wait.Object = observe.TaskAwaitsEnd, 0
	case top.Function == "sleep", top.Function == "stop":
		wait.What, wait.Object = "another thread to wake it", 0
	default:
		return inThread
	}
	return wait
}

func (t *thread) stateOnInput() observe.TaskState {
	if t.isWorker() {
		return observe.TaskAwaitsWork
	}
	return observe.TaskUnknown
}

// isWorker reports whether a wait for input is all that a thread is for. One in the middle of something else, such
// as the wait for a connection from a pool, is further from where it began.
func (t *thread) isWorker() bool {
	const nearStart = 2
	methods := map[string]bool{}
	for _, f := range t.frames {
		if f.origin != ofRuby {
			words := strings.Split(f.Function, " in ") // a block counts as its method
			methods[words[len(words)-1]] = true
		}
	}
	return !t.Main && len(methods) <= nearStart
}
