package waits

import (
	"slices"

	"github.com/procwitness/procwitness/internal/observe"
)

// stackSize is the least that a kernel stack has, and all sizes are multiples of it.
const stackSize = 16 << 10

func (k *Kernel) upid(pid uint64) uint64 {
	const upidSize = 16
	if numbers := k.at(pid, "pid.numbers"); numbers != 0 {
		return numbers + k.level*upidSize
	}
	return 0
}

// id returns a task's ID in the caller's PID namespace, or 0 if it is outside or has been reaped.
func (k *Kernel) id(task uint64) int {
	pid := k.follow(task, "task_struct.thread_pid")
	if uint64(k.half(pid, "pid.level")) < k.level || k.word(k.upid(pid), "upid.ns") != k.namespace {
		return 0
	}
	return int(k.half(k.upid(pid), "upid.nr"))
}

func (k *Kernel) thread(task uint64) observe.Seed {
	return observe.Seed{PID: k.id(k.follow(task, "task_struct.group_leader")), TID: k.id(task)}
}

func (k *Kernel) isTask(address uint64) bool {
	leader := k.follow(address, "task_struct.group_leader")
	return leader != 0 && k.follow(leader, "task_struct.group_leader") == leader && isKernel(k.word(address, "task_struct.stack"))
}

// task returns the address of a thread, or 0.
func (k *Kernel) task(tid int) uint64 {
	if k.byTID == nil {
		_, tasks := k.memory.Tasks(tid)
		if len(tasks) <= 1 {
			return append(tasks, 0)[0]
		}
		k.byTID = make(map[int]uint64, len(tasks))
		for _, task := range tasks {
			k.byTID[k.id(task)] = task
			k.progress()
		}
	}
	return k.byTID[tid]
}

func (k *Kernel) state(task uint64) uint32 {
	return k.half(task, "task_struct.__state", "task_struct.state")
}

// sleep is a thread that is off its CPU, with a copy of the part of its stack that is in use.
type sleep struct {
	task     uint64
	switches uint64
	sp       uint64
	stack    []uint64 // innermost first
	saved    []uint64 // the registers that arm64 keeps apart from the stack
}

func (k *Kernel) switches(task uint64) uint64 {
	return k.word(task, "task_struct.nvcsw") + k.word(task, "task_struct.nivcsw")
}

func (k *Kernel) sleepOf(task uint64) (s sleep, asleep bool) {
	const calleeSaved = 10
	s = sleep{task: task, switches: k.switches(task)}
	s.sp = k.word(task, "task_struct.thread.sp", "task_struct.thread.cpu_context.sp")
	base := k.word(task, "task_struct.stack")
	if k.state(task) == 0 || !isKernel(base) || s.sp < base || s.sp-base >= 4*stackSize {
		return s, false
	}
	s.stack = k.words(s.sp, int(stackSize-(s.sp-base)%stackSize)/8)
	if first := k.at(task, "task_struct.thread.cpu_context.x19"); first != 0 {
		s.saved = k.words(first, calleeSaved)
	}
	return s, true
}

// lasted reports whether the thread has not run since its stack was copied.
func (k *Kernel) lasted(s sleep) bool {
	return k.state(s.task) != 0 && k.switches(s.task) == s.switches
}

// member returns a word of a struct that starts at a word of the stack.
func (k *Kernel) member(s sleep, start int, members ...string) uint64 {
	offset, exists := k.offset(members...)
	if i := start + int(offset/8); exists && start >= 0 && i < len(s.stack) {
		return s.stack[i]
	}
	return 0
}

// records returns where on the stack there are structs of which a member points to the thread itself.
func (k *Kernel) records(s sleep, member string) (starts []int) {
	offset, exists := k.offset(member)
	for i, word := range s.stack {
		if start := i - int(offset/8); exists && word == s.task && start >= 0 {
			starts = append(starts, start)
		}
	}
	return starts
}

func (s sleep) address(word int) uint64 { return s.sp + 8*uint64(word) }

func (s sleep) mentions(address uint64) bool {
	return address != 0 && (slices.Contains(s.stack, address) || slices.Contains(s.saved, address))
}

// top returns the words among which are the return addresses of the scheduler and of its caller.
func (s sleep) top() []uint64 {
	const enough = 64
	return s.stack[:min(len(s.stack), enough)]
}

func (k *Kernel) sleepsIn(s sleep, functions ...string) bool {
	return slices.ContainsFunc(s.top(), func(word uint64) bool { return slices.Contains(functions, k.function(word)) })
}

// innermost returns the words of the frames that put the thread to sleep.
func (s sleep) innermost() []uint64 {
	const enough = 128
	return slices.Concat(s.saved, s.stack[:min(len(s.stack), enough)])
}

// maxScans caps the threads whose stacks one look searches. Those in the queue of a lock that was found need no search.
const maxScans = 1024

// Wait returns what a thread sleeps on. It is empty if that was not found, or the thread ran meanwhile.
func (k *Kernel) Wait(tid int) (w observe.KernelWait) {
	task := k.task(tid)
	if w.Lock = k.queued[task]; w.Lock != nil || task == 0 || k.scans == maxScans {
		return w
	}
	k.scans++
	s, asleep := k.sleepOf(task)
	if !asleep {
		return w
	}
	if w.Lock = k.lock(s); w.Lock == nil {
		w.Request, w.Page = k.fuseRequest(s), k.page(s)
		w.Faults = k.faults(s)
		w.Path, w.PathOn = k.lookup(task)
	}
	if !k.lasted(s) {
		return observe.KernelWait{}
	}
	return w
}
