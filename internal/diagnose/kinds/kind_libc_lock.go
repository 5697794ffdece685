package kinds

import (
	"fmt"

	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes/libc"
)

// ReadLocked is the wait for a rwlock that readers hold, of whom it records none.
const ReadLocked Situation = "read_locked"

// RWLock is the name of a wait for one.
const RWLock = "rwlock"

// rwlockWaited is the word of a glibc rwlock that a writer holds and others wait for.
const rwlockWaited = 3

// rwlock returns w as the wait for a glibc rwlock, or nil if it is none.
func (v view) rwlock(w *Wait, private bool) *Wait {
	addr := libc.RWLockAt(v.call.Args[0])
	lock := v.peek(observe.ShapeRWLock, addr, 0)
	// Without frames that say so, it takes a thread's ID in the right place to tell it from any other futex.
	if !lock.Known || v.meaning() != takesLock && v.threadByNSTID(lock.Owner) == nil {
		return nil
	}
	w.on(fmt.Sprintf("%#x", addr), addr).infer(graph.Inferred, "").Name = RWLock
	if lock.Owner == 0 {
		return ownerless(w, private).as(ReadLocked, graph.Locked)
	}
	return v.ownedBy(w, lock.Owner, private)
}

// muslMutex returns w as the wait for a mutex of musl, or nil if it is none.
func (v view) muslMutex(w *Wait, private bool) *Wait {
	addr := libc.MuslMutexAt(v.call.Args[0])
	mutex := v.peek(observe.ShapeMuslMutex, addr, 0)
	if !mutex.Known {
		return nil
	}
	if w.on(fmt.Sprintf("%#x", addr), addr); mutex.Owner == 0 {
		return ownerless(w, private)
	}
	return v.ownedBy(w.infer(graph.Inferred, ""), mutex.Owner, private)
}

// onOwnStack reports whether a futex lies in the thread's innermost frames. musl's condition variables sleep on such a
// word, with the value of a contended lock.
func (v view) onOwnStack() bool {
	const innermostBytes = 256
	return v.call.Args[0]-v.call.SP < innermostBytes && v.call.Args[0]%8 == 4
}
