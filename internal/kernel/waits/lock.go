package waits

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/observe"
)

// ownerFlags are the low bits of a lock's owner, which are no part of the address.
const ownerFlags = 7

// found is a lock whose queue leads back to a thread.
type found struct {
	// mutex and rwsem are its address as each type. Under PREEMPT_RT it can be either.
	mutex, rwsem uint64
	queue        []uint64 // tasks, the next to get it first
	owner        uint64   // with readers, one that had it once
	readers      int
}

// lock returns the mutex or rwsem that a thread sleeps on, or nil.
func (k *Kernel) lock(s sleep) *observe.KernelLock {
	const tries = 3 // a queue can change under the walk
	for range tries {
		if f, ok := k.find(s); ok {
			return k.describe(s, f)
		}
	}
	return nil
}

func (k *Kernel) describe(s sleep, f found) *observe.KernelLock {
	lock := &observe.KernelLock{Waiters: len(f.queue), Next: k.id(f.queue[0]), Readers: f.readers}
	if k.isTask(f.owner) {
		lock.Owner = k.thread(f.owner)
	}
	within := k.name(s, f, lock)
	if f.readers > 0 {
		lock.Candidates = k.candidates(f, within)
	}
	for _, task := range f.queue {
		k.queued[task] = lock
	}
	return lock
}

// find goes by the function that the thread sleeps in, as the waiters of all types of lock look alike.
func (k *Kernel) find(s sleep) (found, bool) {
	if waiter := k.word(s.task, "task_struct.pi_blocked_on"); waiter != 0 {
		return k.findRT(s, waiter)
	}
	for _, word := range s.top() {
		var f found
		var ok bool
		switch name := k.function(word); {
		case strings.HasPrefix(name, "__mutex_lock"), strings.HasPrefix(name, "__ww_mutex_lock"):
			f, ok = k.findMutex(s)
		case strings.HasPrefix(name, "rwsem_down_"):
			f, ok = k.findRwsem(s)
		case name == "rwbase_write_lock":
			f, ok = k.findReadersRT(s)
		default:
			continue
		}
		return f, ok
	}
	return found{}, false
}

func (k *Kernel) findMutex(s sleep) (f found, ok bool) {
	const hasWaiters = 1
	if f.mutex, f.queue = k.queueOf(s, "mutex", "mutex_waiter"); f.mutex == 0 {
		return f, false
	}
	owner := k.word(f.mutex, "mutex.owner")
	f.owner = owner &^ ownerFlags
	return f, owner&hasWaiters != 0 && (f.owner == 0 || k.isTask(f.owner))
}

func (k *Kernel) findRwsem(s sleep) (f found, ok bool) {
	const writerHas, hasWaiters, readerShift, readerOwned, tooMany = 1, 2, 8, 1, 1 << 32
	if f.rwsem, f.queue = k.queueOf(s, "rw_semaphore", "rwsem_waiter"); f.rwsem == 0 {
		return f, false
	}
	owner, count := k.word(f.rwsem, "rw_semaphore.owner"), k.word(f.rwsem, "rw_semaphore.count")
	switch written := count&writerHas != 0; {
	case written && owner&readerOwned == 0:
		f.owner = owner &^ ownerFlags
	case !written && count>>readerShift > 0:
		f.owner, f.readers = owner&^ownerFlags, int(count>>readerShift)
	}
	return f, count&hasWaiters != 0 && count < tooMany
}

// queueOf finds the thread's own record on its stack, and from that the lock and all who wait for it.
func (k *Kernel) queueOf(s sleep, lockType, waiterType string) (lock uint64, queue []uint64) {
	for _, start := range k.records(s, waiterType+".task") {
		own := k.at(s.address(start), waiterType+".list")
		next := k.member(s, start, waiterType+".list.next")
		if k.word(next, "list_head.prev") != own {
			continue
		}
		nodes, closed := k.ring(own)
		if !closed {
			continue
		}
		nodes = append(nodes, own)
		tasks := make([]uint64, len(nodes))
		for i, node := range nodes {
			task := k.word(k.around(node, waiterType+".list"), waiterType+".task")
			if k.plain(task) && node-k.word(task, "task_struct.stack") < 4*stackSize {
				tasks[i] = task
			}
			k.progress()
		}
		if lock, first := k.headOf(s, lockType, waiterType, nodes, tasks); lock != 0 {
			return lock, slices.DeleteFunc(slices.Concat(tasks[first:], tasks[:first]), func(task uint64) bool { return task == 0 })
		}
	}
	return 0, nil
}

// headOf returns the lock that a ring of waiters belongs to, and where in the ring its queue starts.
func (k *Kernel) headOf(s sleep, lockType, waiterType string, nodes, tasks []uint64) (lock uint64, first int) {
	if k.has(lockType + ".wait_list") { // the one node that is no waiter is in the lock
		first = slices.Index(tasks, 0)
		if first < 0 || slices.Contains(tasks[first+1:], 0) {
			return 0, 0
		}
		if lock = k.around(nodes[first], lockType+".wait_list"); k.plain(lock) || s.mentions(lock) {
			return lock, first
		}
		return 0, 0
	}
	for _, word := range s.innermost() {
		if !k.plain(word) {
			continue
		}
		if first = slices.Index(nodes, k.at(k.word(word, lockType+".first_waiter"), waiterType+".list")); first >= 0 {
			return word, first
		}
	}
	return 0, 0
}

// candidates returns the threads that may be among the readers of a lock: those that sleep with its address, or that
// of the struct that it is in, on their stacks. An address can be left over, and a reader need not keep it.
func (k *Kernel) candidates(f found, within uint64) []observe.Seed {
	const maxSearched, maxCandidates, uninterruptible, noLoad = 4096, 32, 2, 0x400
	queued := make(map[uint64]bool, len(f.queue))
	for _, task := range f.queue {
		queued[task] = true
	}
	var threads []observe.Seed
	_, tasks := k.memory.Tasks(0)
	tasks = slices.DeleteFunc(tasks, func(task uint64) bool { return queued[task] || task == f.owner })
	if k.isTask(f.owner) && !queued[f.owner] {
		tasks = slices.Insert(tasks, 0, f.owner)
	}
	for _, task := range tasks[:min(len(tasks), maxSearched)] {
		k.progress()
		s, asleep := k.sleepOf(task)
		near := s.mentions(f.rwsem) || s.mentions(within) || task == f.owner || within != 0 && k.word(task, "task_struct.mm") == within
		if !asleep || !near || len(threads) == maxCandidates {
			continue
		}
		// Whoever rests in poll or in a futex holds no lock.
		if k.state(task)&(uninterruptible|noLoad) == uninterruptible || k.sleepsIn(s, "request_wait_answer", "handle_userfault") {
			threads = append(threads, k.thread(task))
		}
	}
	return slices.DeleteFunc(threads, func(t observe.Seed) bool { return t.TID == 0 })
}
