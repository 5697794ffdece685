package kinds

import (
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// From linux/futex.h.
const (
	futexWait, futexLockPI, futexWaitBitset, futexLockPI2 = 0, 6, 9, 13
	futexCommandMask, futexPrivate, futexRealtime         = 0x7f, 0x80, 0x100
	futexWaiters                                          = 1 << 31
	// contended is the word of a plain lock that has waiters, in glibc and most others.
	contended = 2
)

// The situations of a futex.
const (
	Mutex             Situation = "mutex"
	MutexOrphaned     Situation = "mutex_orphaned" // its owner is not in the process
	SharedMutexOrphan Situation = "shared_mutex_orphaned"
	OwnerlessLock     Situation = "ownerless_lock"
	Joins             Situation = "joins"
	AwaitsWakeUp      Situation = "awaits_wake_up"
	UnknownFutex      Situation = "unknown_futex"
	AllParked         Situation = "all_parked"
)

func futex(v view) *Wait {
	if !v.calls("futex", "futex_time64") {
		return nil
	}
	args := v.call.Args
	command, value, private := args[1]&futexCommandMask, uint32(args[2]), args[1]&futexPrivate != 0
	timed := args[3] != 0
	w := v.wait(evidence.KindMutex, Mutex, graph.Locked).on(fmt.Sprintf("%#x", args[0]), args[0]).timed(timed)
	// Whatever its owner waits for, it does so with the mutex held.
	w.cite(observe.WaitMemory).Follow = graph.Watches
	waiting := command == futexWait || command == futexWaitBitset
	// glibc takes a mutex with the plain command, and with the other only if there is a deadline.
	asGlibc := command == futexWait || command == futexWaitBitset && timed
	switch {
	case command == futexLockPI || command == futexLockPI2: // the kernel itself takes the word for the owner's TID
		if word := v.peek(observe.ShapeFutexOwner, args[0], 0); word.Known {
			return v.ownedBy(w, word.Owner, private)
		}
		return ownerless(w, private)
	case asGlibc && (value == contended || value&futexWaiters != 0 && !private):
		if mutex := v.peek(observe.ShapeMutex, args[0], 0); mutex.Known {
			return v.ownedBy(w.infer(graph.Inferred, ""), mutex.Owner, private)
		}
		if command == futexWait && value == contended && v.meaning() == nothingKnown && v.program().hides != hidesThreads && !v.onOwnStack() {
			return ownerless(w, private)
		}
	}
	if command == futexWaitBitset && (value == contended || value == rwlockWaited) && v.rwlock(w, private) != nil ||
		command == futexWait && value&futexWaiters != 0 && v.muslMutex(w, private) != nil {
		return w
	}
	if waiting && v.meaning() == takesLock {
		return ownerless(w, private)
	}
	// pthread_join sleeps on the word that holds the other thread's TID.
	if joined := v.threadByNSTID(int(value)); waiting && !private && joined != nil && joined != v.t {
		w.Kind, w.Count, w.Holders = evidence.KindFutex, joined.TID, []graph.Holder{{Actor: ActorOf(v.p, joined.TID)}}
		w.Agency, w.Aim = agencyOf(timed, true), graph.Outlive
		return w.as(Joins, graph.Watches).infer(graph.Inferred, "")
	}
	return v.awaitsWakeUp(timed, private)
}

// awaitsWakeUp is a wait on a futex that is not known to be a lock.
func (v view) awaitsWakeUp(timed, private bool) *Wait {
	w := v.wait(evidence.KindIdle, AwaitsWakeUp, graph.Rests).timed(timed).cite(observe.UserStack)
	switch w.Agency = agencyOf(timed, private); v.meaning() {
	case awaitsCondition:
	case awaitsWork:
		w.Role = Receiver
	case doesChores:
		w.Role, w.Agency = Chore, max(w.Agency, graph.Housekeeping)
	default:
		w.as(UnknownFutex, graph.Unsure).Kind = evidence.KindUnclassified
	}
	return v.inRuntime(w)
}

func agencyOf(timed, private bool) graph.Agency {
	if timed || !private {
		return graph.Free
	}
	return graph.Parked
}

// plainSleep reports whether a futex call is one that only its user stack can show to be a lock.
func (v view) plainSleep() bool {
	op, value := v.call.Args[1], uint32(v.call.Args[2])
	command := op & futexCommandMask
	return op&futexPrivate != 0 && (command == futexWait || command == futexWaitBitset) &&
		value != contended && value != rwlockWaited && value&futexWaiters == 0
}

func ownerless(w *Wait, private bool) *Wait {
	if w.Kind, w.Fault = evidence.KindFutex, graph.OfNobody; private {
		w.Fault = graph.OfWaiter
	}
	return w.as(OwnerlessLock, graph.Locked).infer(graph.Inferred, "")
}

// ownedBy names the owner of a mutex, which records it as its own PID namespace numbers threads.
func (v view) ownedBy(w *Wait, owner int, private bool) *Wait {
	w.Owners, w.Count = []int{owner}, owner
	if t := v.threadByNSTID(owner); t != nil {
		w.Holders = []graph.Holder{{Actor: ActorOf(v.p, t.TID)}}
		return w
	}
	if private {
		return w.as(MutexOrphaned, graph.Locked).ownFault()
	}
	tid := v.hostID(owner)
	if v.addPID(w, tid); w.Search != Pending {
		w.Search = NoSearch
	}
	if len(w.Holders) == 1 {
		// The ID outlives an owner that died, so whoever has it now must at least map the same memory.
		shared, _ := observe.MappingAt(v.p.Maps, v.call.Args[0])
		p := v.World.Process(w.Holders[0].Process.PID)
		v.view(p, nil).lacks(observe.Maps)
		same := func(m observe.Mapping) bool {
			return m.Inode != 0 && m.Inode == shared.Inode && m.Device == shared.Device
		}
		if !p.Readings.Outcome(observe.Maps).IsOK() || slices.ContainsFunc(p.Maps, same) {
			w.Holders[0].TID = tid
			return w
		}
	}
	w.Holders = nil
	return w.as(SharedMutexOrphan, graph.Locked)
}

// allParked finds the process in which every thread waits, without a timeout, for another to wake it.
// That is what a deadlock looks like when the locks have no owners.
func allParked(v view, n *Node) []*Wait {
	if len(n.ByThread) == 0 || slices.ContainsFunc(n.Waits, func(w *Wait) bool {
		return w.Agency != graph.Parked && !w.IsTask() || w.Posture.Stuck() || w.Task != nil && w.IsTask()
	}) {
		return nil
	}
	w := v.task(evidence.KindFutex, AllParked, graph.Awaits, 0).cite(observe.UserStack).ownFault()
	for i := range v.p.Threads {
		if t := &v.p.Threads[i]; n.ByThread[t.TID] != nil {
			w.Threads = append(w.Threads, t)
		}
	}
	isChore := func(t *observe.Thread) bool { return n.ByThread[t.TID].Role == Chore }
	if own := slices.DeleteFunc(slices.Clone(w.Threads), isChore); len(own) > 0 {
		w.Threads = own
	}
	return []*Wait{w.infer(graph.Guessed, "")}
}
