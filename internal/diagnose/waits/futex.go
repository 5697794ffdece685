package waits

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes/libc"
)

// From linux/futex.h.
const (
	futexWait, futexLockPI, futexWaitBitset, futexLockPI2 = 0, 6, 9, 13
	futexCommandMask, futexPrivate, futexRealtime         = 0x7f, 0x80, 0x100
	futexWaiters                                          = 1 << 31
	// contended is the word of a plain lock that has waiters, in glibc and most others.
	contended = 2
	// rwlockWaited is the word of a glibc rwlock that a writer holds and others wait for.
	rwlockWaited = 3
)

// futexCall is the arguments of a call of futex.
type futexCall struct {
	addr, command  uint64
	value          uint32
	private, timed bool
}

func (v view) futexCall() (c futexCall, isCall bool) {
	args := v.call.Args
	return futexCall{args[0], args[1] & futexCommandMask, uint32(args[2]), args[1]&futexPrivate != 0, args[3] != 0}, v.calls("futex", "futex_time64")
}

func (c futexCall) waits() bool { return c.command == futexWait || c.command == futexWaitBitset }

// isPrivate reports whether only the process's own threads can reach a futex. Some libraries leave out the flag.
func (v view) isPrivate(c futexCall) bool {
	m, mapped := observe.MappingAt(v.p.Maps, c.addr)
	return c.private || !m.Shared && (mapped || v.p.Readings.Outcome(observe.Maps).IsOK())
}

// isPlainFutex reports whether nothing about a futex call, or its stack, suggests a lock or a join.
func (v view) isPlainFutex() bool {
	c, _ := v.futexCall()
	return c.private && c.waits() && c.value != contended && c.value != rwlockWaited && c.value&futexWaiters == 0 && v.meaning() != known.TakesLock
}

// Thread is the end of a thread.
type Thread struct{ TID int }

// ID implements Resource.
func (t Thread) ID() ID { return ID{Kind: evidence.KindFutex, Number: uint64(t.TID)} }

func join(v view) []*Wait {
	c, isCall := v.futexCall()
	if !isCall || !c.waits() || c.value != contended && (c.private || v.p.threadKnownAs(int(c.value)) == nil) {
		return nil
	}
	descriptor := v.peek(observe.ShapeJoin, c.addr, 0)
	joined := v.p.threadKnownAs(descriptor.Owner)
	if !descriptor.Known && c.value != contended { // older glibc sleeps on the word that holds the thread's ID
		joined = v.p.threadKnownAs(int(c.value))
	}
	if joined == nil || joined == v.t {
		return nil
	}
	w := v.wait(End, Thread{joined.TID}).timed(c.timed).cite(observe.WaitMemory).infer(Inferred, "")
	w.Wakers.Actors, w.Stamp.Exact = []Actor{ActorOf(v.p.Process, joined.TID)}, true
	return w.one()
}

// LockType is the type of a lock in user space.
type LockType string

// The types.
const (
	Mutex       LockType = "mutex"
	RWLock      LockType = "rwlock"
	StaticGuard LockType = "guard of a static variable"
	OtherLock   LockType = "futex"
)

// Lock is a lock in user space.
type Lock struct {
	Type  LockType
	Addr  uint64
	Owner int // as the lock records it; 0 if it records none
	// File is the shared memory in which it lies.
	File string
}

// ID implements Resource.
func (l Lock) ID() ID {
	if l.Owner == 0 {
		return ID{Kind: evidence.KindFutex, Number: l.Addr}
	}
	return ID{Kind: evidence.KindMutex, Number: l.Addr}
}

func libcLock(v view) []*Wait {
	c, isCall := v.futexCall()
	if !isCall {
		return nil
	}
	lock, isLock := v.lockAt(c)
	if !isLock {
		return nil
	}
	if m, _ := observe.MappingAt(v.p.Maps, c.addr); m.Shared && m.Path != "/dev/zero (deleted)" { // which is memory with no file
		lock.File = m.Path
	}
	w := v.wait(Share, lock).timed(c.timed).cite(observe.WaitMemory)
	if c.waits() {
		w.infer(Inferred, "")
	}
	switch owner := v.p.threadKnownAs(lock.Owner); {
	case lock.Owner == 0:
		w.Wakers.Siblings, w.Wakers.Unknown = true, !v.isPrivate(c)
		return w.one()
	case owner != nil:
		w.Wakers.Actors = []Actor{ActorOf(v.p.Process, owner.TID)}
	case v.isPrivate(c) || !v.addSharer(w, c.addr, v.hostID(lock.Owner)):
		w.Fault, w.Wakers = NothingLeft, Wakers{Timer: c.timed, Siblings: v.isPrivate(c)}
	}
	w.Stamp.Owners = []int{lock.Owner}
	return w.one()
}

// lockAt finds the lock that a futex is part of.
func (v view) lockAt(c futexCall) (Lock, bool) {
	read := func(kind LockType, shape observe.Shape, addr uint64) (Lock, bool) {
		got := v.peek(shape, addr, 0)
		return Lock{Type: kind, Addr: addr, Owner: got.Owner}, got.Known
	}
	if c.command == futexLockPI || c.command == futexLockPI2 { // the kernel itself takes the word for the owner's TID
		lock, _ := read(Mutex, observe.ShapeFutexOwner, c.addr)
		return lock, true
	}
	byFrames := c.waits() && v.meaning() == known.TakesLock
	// glibc takes a mutex with the plain command, and with the other only if there is a deadline.
	if (c.command == futexWait || c.command == futexWaitBitset && c.timed) && (c.value == contended || c.value&futexWaiters != 0 && !c.private) {
		if lock, found := read(Mutex, observe.ShapeMutex, c.addr); found {
			return lock, true
		}
	}
	if c.command == futexWaitBitset && (c.value == contended || c.value == rwlockWaited) {
		// Without frames that say so, it takes a thread's ID in the right place to tell it from any other futex.
		if lock, found := read(RWLock, observe.ShapeRWLock, libc.RWLockAt(c.addr)); found && (byFrames || v.p.threadKnownAs(lock.Owner) != nil) {
			return lock, true
		}
	}
	if c.command == futexWait && c.value&futexWaiters != 0 {
		if lock, found := read(Mutex, observe.ShapeMuslMutex, libc.MuslMutexAt(c.addr)); found {
			return lock, true
		}
	}
	lock := Lock{Type: OtherLock, Addr: c.addr}
	if byFrames && slices.ContainsFunc(v.t.UserStack.Frames, func(f evidence.Frame) bool { return f.Function == known.StaticGuard }) {
		lock.Type = StaticGuard
	}
	// musl's condition variables sleep on a word in their own frame, with the value of a contended lock.
	const innermostBytes = 256
	ownFrame := c.addr-v.call.SP < innermostBytes && c.addr%8 == 4
	return lock, byFrames ||
		c.command == futexWait && c.value == contended && v.meaning() == known.Nothing && v.p.Language.Hides != known.HidesThreads && !ownFrame
}

// addSharer adds the owner of a lock in shared memory, and reports whether there may be one. The ID outlives an owner
// that died, so whoever has it now must at least map the same memory.
func (v view) addSharer(w *Wait, addr uint64, tid int) bool {
	if v.addPID(w, tid); len(w.Wakers.Actors) == 0 {
		return w.Wakers.Missing > 0 || w.Wakers.Unknown
	}
	shared, _ := observe.MappingAt(v.p.Maps, addr)
	p := v.Look.Process(w.Wakers.Actors[0].PID)
	w.Wakers.Actors[0].TID = tid
	return v.lacksOf(p, observe.Maps) || !p.Readings.Outcome(observe.Maps).IsOK() || slices.ContainsFunc(p.Maps, func(m observe.Mapping) bool {
		return m.Inode != 0 && m.Inode == shared.Inode && m.Device == shared.Device
	})
}

// Futex is a condition variable, a semaphore or any other way to be woken that says nothing of its purpose.
type Futex struct {
	// File is the shared memory in which it lies.
	File string
}

// ID implements Resource.
func (f Futex) ID() ID { return ID{Kind: evidence.KindFutex, Name: f.File} }

func futex(v view) []*Wait {
	c, isCall := v.futexCall()
	if !isCall {
		return nil
	}
	if v.isPrivate(c) {
		return v.wakeUp(Futex{}, c.timed).one()
	}
	m, _ := observe.MappingAt(v.p.Maps, c.addr)
	w := v.wakeUp(Futex{m.Path}, c.timed)
	w.Wakers.Unknown = w.Role != Housekeeping
	return w.one()
}

// wakeUp is a wait that another thread can end, and whose purpose only its frames or its runtime can tell.
func (v view) wakeUp(resource Resource, timed bool) *Wait {
	w := v.wait(WakeUp, resource).bySiblings().timed(timed).cite(observe.UserStack)
	switch {
	case v.meaning() == known.Housekeeping, v.isRuntimeThread():
		w.Wants, w.Role = Work, Housekeeping
	case v.meaning() == known.AwaitsWork:
		w.Wants = Work
	}
	return w
}
