package libc

import "encoding/binary"

// MuslMutexBytes is how much of a pthread_mutex_t MuslMutexOwner needs.
const MuslMutexBytes = 12

// MuslMutexAt returns where a musl mutex would begin, given its futex.
func MuslMutexAt(futex uint64) uint64 { return futex - 4 }

// MuslMutexOwner returns the owner of a contended mutex of musl, or 0 for one of the default type, which records none.
// It reports false for memory that does not look like one. The mutex begins: type, lock and waiters.
func MuslMutexOwner(data []byte) (owner int, ok bool) {
	const typeBits, shared, busy = 0xf, 0x80, 16
	if len(data) < MuslMutexBytes {
		return 0, false
	}
	field := func(i int) uint32 { return binary.NativeEndian.Uint32(data[4*i:]) }
	kind, lock, waiters := field(0)&^shared, field(1), field(2)
	if owner = FutexOwner(lock); kind&^typeBits != 0 || lock&futexWaiters == 0 || waiters == 0 || waiters > maxTID {
		return 0, false
	}
	if kind == 0 {
		return 0, owner == busy
	}
	return owner, owner > 0 && owner <= maxTID
}
