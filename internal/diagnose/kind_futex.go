package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// From linux/futex.h.
const (
	futexWait, futexLockPI, futexWaitBitset, futexLockPI2 = 0, 6, 9, 13
	futexCommandMask, futexPrivate                        = 0x7f, 0x80
	futexWaiters, futexTIDMask                            = 1 << 31, 1<<30 - 1
	// contended is the word of a plain lock that has waiters, in glibc and most others.
	contended = 2
)

func futex(v view) *wait {
	if !v.calls("futex", "futex_time64") {
		return nil
	}
	args := v.t.Call.Args
	command, value, private := args[1]&futexCommandMask, uint32(args[2]), args[1]&futexPrivate != 0
	name := fmt.Sprintf("mutex %#x", args[0])
	w := &wait{
		kind: evidence.KindMutex, rank: rankLock, action: "lock", resource: name, relation: "held by",
		open: args[3] != 0, evidence: []string{observe.WaitMemory},
		blame: "holds|hold " + name,
	}
	waiting := command == futexWait || command == futexWaitBitset
	// glibc takes a mutex with the plain command, and with the other only if there is a deadline.
	asGlibc := command == futexWait || command == futexWaitBitset && w.open
	switch {
	case command == futexLockPI || command == futexLockPI2: // the kernel itself takes the word for the owner's TID
		if word := v.peek(observe.ShapeFutexOwner, args[0], 0); word.Known {
			return v.ownedBy(w, word.Owner, private)
		}
		return ownerless(w)
	case asGlibc && (value == contended || value&futexWaiters != 0 && !private):
		if mutex := v.peek(observe.ShapeMutex, args[0], 0); mutex.Known {
			owner := mutex.Owner
			w.infer(likely, "The futex is not the start of a glibc pthread_mutex_t, or the owner's stack shows no sign of holding it.")
			return v.ownedBy(w, owner, private)
		}
		if command == futexWait && value == contended && sleepOf(v.t) != onCondition {
			return ownerless(w)
		}
	}
	if waiting && sleepOf(v.t) == onLock {
		return ownerless(w)
	}
	// pthread_join sleeps on the word that holds the other thread's TID.
	if joined := v.threadByNSTID(int(value)); waiting && !private && joined != nil && joined != v.t {
		w.kind, w.rank, w.action, w.resource, w.relation = evidence.KindFutex, rankBackground, "join", fmt.Sprint("thread ", joined.TID), "waits for"
		w.blame, w.parked, w.housekeeping = "has not ended", !w.open, true
		w.holders = []holder{threadOf(v.p, joined)}
		return w.infer(likely, "The thread's user stack is not in pthread_join.")
	}
	return &wait{kind: evidence.KindIdle, action: "futex", open: w.open, parked: !w.open && private, housekeeping: true}
}

// plainSleep reports whether a futex call is one that only its user stack can show to be a lock.
func plainSleep(t *observe.Thread) bool {
	op, value := t.Call.Args[1], uint32(t.Call.Args[2])
	command := op & futexCommandMask
	return op&futexPrivate != 0 && (command == futexWait || command == futexWaitBitset) && value != contended
}

// sleep is what a thread sleeps on in a futex, as far as its user stack tells.
type sleep int

const (
	onUnknown sleep = iota
	onLock
	onCondition // it waits to be given work
)

// sleeps remembers the answer for each stack, which many threads share.
type sleeps map[*evidence.Stack]sleep

func (s sleeps) of(t *observe.Thread) sleep {
	if _, known := s[t.UserStack]; !known {
		s[t.UserStack] = sleepOf(t)
	}
	return s[t.UserStack]
}

// sleepOf goes by the innermost frame that it knows: a thread can wait for a lock on its way out of
// a condition variable, and Rust's locks and channels both park.
func sleepOf(t *observe.Thread) sleep {
	const innermost = 6
	if t.UserStack == nil {
		return onUnknown
	}
	for _, frame := range t.UserStack.Frames[:min(len(t.UserStack.Frames), innermost)] {
		has := func(parts ...string) bool {
			return slices.ContainsFunc(parts, func(part string) bool { return strings.Contains(frame.Function, part) })
		}
		switch {
		case has("lll_lock_wait", "pthread_rwlock_", "pthread_mutex_", "pthread_once", "lock_contended", "read_contended", "write_contended"):
			return onLock
		case has("cond_wait", "cond_timedwait", "cond_clockwait", "Condvar", "runtime.futex", "::park"):
			return onCondition
		}
	}
	return onUnknown
}

func ownerless(w *wait) *wait {
	w.kind, w.resource, w.relation = evidence.KindFutex, "futex"+w.resource[len("mutex"):], ""
	w.cause = "it waits for a lock in user space that does not record its owner"
	w.steps = []string{"Compare the user stacks of the other threads: one of them took the lock."}
	return w.infer(likely, "The thread's user stack is in no locking function.")
}

func threadOf(p *observe.Process, t *observe.Thread) holder {
	h := holder{pid: p.PID, tid: t.TID, startTicks: p.StartTicks, name: p.Name}
	if t.Name != p.Name {
		h.thread = t.Name
	}
	return h
}

// ownedBy names the owner of a mutex, which records it as its own PID namespace numbers threads.
func (v view) ownedBy(w *wait, owner int, private bool) *wait {
	w.owners = []int{owner}
	if t := v.threadByNSTID(owner); t != nil {
		w.holders = []holder{threadOf(v.p, t)}
		return w
	}
	w.cause = fmt.Sprintf("it waits for a mutex whose owner, thread %d, has exited or was left behind by fork", owner)
	if private {
		return w
	}
	w.cause = fmt.Sprintf("it waits for a mutex whose owner, thread %d, is in no process that shares it: it has exited, or is in another PID namespace", owner)
	tid := v.hostID(owner)
	v.addPID(w, tid)
	w.seeksHolder, w.lost = false, false
	if len(w.holders) == 0 {
		return w
	}
	// The ID outlives an owner that died, so whoever has it now must at least map the same memory.
	shared, _ := observe.MappingAt(v.p.Maps, v.t.Call.Args[0])
	p := v.world.Process(w.holders[0].pid)
	maps, _ := v.mappings(p)
	if w.holders[0].tid = tid; p.Readings.Outcome(observe.Maps).IsOK() && !slices.ContainsFunc(maps, func(m observe.Mapping) bool {
		return m.Inode != 0 && m.Inode == shared.Inode && m.Device == shared.Device
	}) {
		w.holders = nil
	}
	return w
}

// allParked finds the process in which every thread waits, without a timeout, for another to wake it.
// That is what a deadlock looks like when the locks have no owners, as in Python.
func allParked(p *observe.Process, n *node, sleeps sleeps) *wait {
	w := &wait{
		process: p, kind: evidence.KindFutex, rank: rankPassive, action: "futex", resource: "locks or semaphores in user space",
		evidence: []string{observe.UserStack},
		cause:    "every thread waits for another to wake it, and none is left to do so",
		steps:    []string{"Compare the user stacks: these locks do not record their owners."},
	}
	for i := range p.Threads {
		t := &p.Threads[i]
		if t.Dead() {
			continue
		}
		if own := n.byThread[t.TID]; own == nil || !own.parked || t.UserStack == nil || sleeps.of(t) == onCondition {
			return nil
		}
		w.threads = append(w.threads, t)
	}
	if len(w.threads) == 0 {
		return nil
	}
	return w.infer(guessed, "A signal handler wakes one of the threads, or a later collection shows that one has run.")
}
