// Package libc knows how C libraries lay out their locks and threads in memory.
package libc

import "encoding/binary"

// MutexBytes is how much of a pthread_mutex_t MutexOwner needs.
const MutexBytes = 20

// From linux/futex.h.
const futexWaiters, futexTIDMask = 1 << 31, 1<<30 - 1

const maxTID = 1 << 22

// FutexOwner returns the thread in a futex word that the kernel takes for its owner's ID.
func FutexOwner(word uint32) int { return int(word & futexTIDMask) }

// MutexOwner returns the owner of a contended mutex, as its own PID namespace numbers threads. It reports false
// for memory that does not look like one. A 64-bit glibc mutex begins: lock, count, owner, users and kind.
func MutexOwner(data []byte) (owner int, ok bool) {
	const contended, maxUsers, kindBits, robustKind = 2, 1 << 20, 0x3ff, 0x10
	if len(data) < MutexBytes {
		return 0, false
	}
	field := func(i int) uint32 { return binary.NativeEndian.Uint32(data[4*i:]) }
	lock, count, users, kind := field(0), field(1), field(3), field(4)
	owner = int(field(2))
	locked := lock == contended
	if kind&robustKind != 0 { // the word of a robust mutex is its owner's ID
		locked = lock&futexWaiters != 0 && FutexOwner(lock) == owner
	}
	sane := count < maxUsers && owner > 0 && owner <= maxTID && users > 0 && users < maxUsers && kind&^kindBits == 0
	return owner, locked && sane
}
