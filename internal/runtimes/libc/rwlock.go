package libc

import "encoding/binary"

// RWLockBytes is how much of a pthread_rwlock_t RWLockWriter needs.
const RWLockBytes = 32

// RWLockAt returns where a glibc rwlock would begin, given a futex in it: that of the phase, or that of the writers.
func RWLockAt(futex uint64) uint64 { return futex&^7 - 8 }

// RWLockWriter returns the thread that holds a rwlock of glibc 2.25 or later for writing, or 0 if readers hold it.
// It reports false for memory that does not look like one that is held and waited for. The lock begins: readers,
// writers, the futexes of the phase and of the writers, two spare words, the writer, and whether it is shared.
func RWLockWriter(data []byte) (writer int, ok bool) {
	const writePhase, writeLocked, readerShift, futexBits = 1, 2, 3, 3
	if len(data) < RWLockBytes {
		return 0, false
	}
	field := func(i int) uint32 { return binary.NativeEndian.Uint32(data[4*i:]) }
	readers, phase, writers := field(0), field(2), field(3)
	if readers&writeLocked == 0 || phase > futexBits || writers > futexBits || writers&1 == 0 || field(4)|field(5) != 0 ||
		field(7) > 1 || readers&writePhase != phase&1 {
		return 0, false
	}
	if writer = int(field(6)); readers&writePhase == 0 {
		return 0, writer == 0 && readers>>readerShift > 0
	}
	return writer, writer > 0 && writer <= maxTID
}
