package diagnose

import (
	"encoding/binary"
	"fmt"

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
	w := &wait{
		kind: evidence.KindMutex, rank: rankLock, action: "lock", resource: fmt.Sprintf("mutex %#x", args[0]), relation: "held by",
		open: args[3] != 0, evidence: []string{observe.WaitMemory},
		blame: "holds the mutex and does not release it",
	}
	waiting := command == futexWait || command == futexWaitBitset
	switch {
	case command == futexLockPI || command == futexLockPI2: // the kernel itself takes the word for the owner's TID
		if word, _ := v.memory(args[0], 4); len(word) == 4 {
			return v.ownedBy(w, int(binary.NativeEndian.Uint32(word)&futexTIDMask), private)
		}
		return ownerless(w)
	case !waiting || v.inUser(conditionFrames...):
	case value&futexWaiters != 0 && v.threadByNSTID(int(value&futexTIDMask)) != nil:
		w.infer(likely, "The futex is no robust mutex.")
		return v.ownedBy(w, int(value&futexTIDMask), private)
	case value == contended:
		data, _ := v.memory(args[0], glibcMutexBytes)
		if owner, ok := glibcOwner(data); ok {
			w.infer(likely, "The futex is not the start of a glibc pthread_mutex_t, or the owner's stack shows no sign of holding it.")
			return v.ownedBy(w, owner, private)
		}
		if len(data) == 0 && command == futexWait && private {
			return ownerless(w)
		}
	}
	if waiting && v.inUser("lll_lock_wait", "pthread_rwlock_", "lock_contended", "pthread_mutex_", "pthread_once") && !v.inUser(conditionFrames...) {
		return ownerless(w)
	}
	// pthread_join sleeps on the word that holds the other thread's TID.
	if joined := v.threadByNSTID(int(value)); waiting && !private && joined != nil && joined != v.t {
		w.kind, w.rank, w.action, w.resource, w.relation = evidence.KindFutex, rankBackground, "join", fmt.Sprint("thread ", joined.TID), "waits for"
		w.blame, w.parked, w.housekeeping = "has not ended", !w.open, true
		w.holders = []holder{{pid: v.p.PID, tid: joined.TID, startTicks: v.p.StartTicks, name: joined.Name}}
		return w.infer(likely, "The thread's user stack is not in pthread_join.")
	}
	return &wait{kind: evidence.KindIdle, action: "futex", parked: !w.open && private, housekeeping: true}
}

// conditionFrames are in the stack of a thread that waits to be given work.
var conditionFrames = []string{"cond_wait", "cond_timedwait", "cond_clockwait", "Condvar", "runtime.", "park"}

const glibcMutexBytes = 20

// glibcOwner reads the start of a 64-bit pthread_mutex_t: lock, count, owner, users and kind.
func glibcOwner(data []byte) (owner int, ok bool) {
	const maxTID, maxUsers, kindBits = 1 << 22, 1 << 20, 0x3ff
	if len(data) < glibcMutexBytes {
		return 0, false
	}
	field := func(i int) uint32 { return binary.NativeEndian.Uint32(data[4*i:]) }
	owner = int(field(2))
	return owner, field(0) == contended && field(1) < maxUsers && owner > 0 && owner <= maxTID && field(3) > 0 && field(3) < maxUsers && field(4)&^kindBits == 0
}

func ownerless(w *wait) *wait {
	w.kind, w.resource, w.relation = evidence.KindFutex, "futex"+w.resource[len("mutex"):], ""
	w.cause = "it waits for a lock in user space that does not record its owner"
	w.steps = []string{"Compare the user stacks of the other threads: one of them took the lock."}
	return w.infer(likely, "The thread's user stack is in no locking function.")
}

// ownedBy names the owner of a mutex, which records it as its own PID namespace numbers threads.
func (v view) ownedBy(w *wait, owner int, private bool) *wait {
	if t := v.threadByNSTID(owner); t != nil {
		w.holders = []holder{{pid: v.p.PID, tid: t.TID, startTicks: v.p.StartTicks, name: t.Name}}
		return w
	}
	w.cause = fmt.Sprintf("it waits for a mutex whose owner, thread %d, has exited or was left behind by fork", owner)
	if private {
		return w
	}
	w.cause = fmt.Sprintf("it waits for a shared mutex whose owner, thread %d of its PID namespace, could not be found", owner)
	if w.seeksHolder = true; len(v.p.NSPIDs) <= 1 {
		v.addPID(w, owner)
		for i := range w.holders {
			w.holders[i].tid = owner
		}
	}
	return w
}

func (v view) threadByNSTID(id int) *observe.Thread {
	if len(v.p.NSPIDs) <= 1 {
		if t := v.p.Thread(id); t != nil && !t.Dead() {
			return t
		}
		return nil
	}
	for i := range v.p.Threads {
		if t := &v.p.Threads[i]; id > 0 && t.NSTID == id && !t.Dead() {
			return t
		}
	}
	return nil
}

// allParked finds the process in which every thread waits, without a timeout, for another to wake it.
// That is what a deadlock looks like when the locks have no owners, as in Python.
func allParked(a *analysis, p *observe.Process, n *node) *wait {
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
		if own := n.byThread[t.TID]; own == nil || !own.parked || t.UserStack == nil || (view{a, p, t}).inUser(conditionFrames...) {
			return nil
		}
		w.threads = append(w.threads, t)
	}
	if len(w.threads) == 0 {
		return nil
	}
	return w.infer(guessed, "A signal handler wakes one of the threads, or a later collection shows that one has run.")
}
