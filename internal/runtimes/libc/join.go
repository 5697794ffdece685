package libc

import "encoding/binary"

// How much memory before and after a futex JoinedThread needs.
const (
	JoinBytesBefore = glibcJoinState
	JoinBytesAfter  = glibcKeyTable + 8
)

// Offsets from the tid in glibc's struct pthread (nptl/descr.h). They are the same on amd64 and arm64.
const (
	glibcFirstKeys = 64  // specific_1stblock
	glibcKeyTable  = 576 // specific, whose first entry always points to specific_1stblock
	glibcJoinState = 856 // joinstate, since 2.43
)

// Offsets from the tid in musl's struct pthread (src/internal/pthread_impl.h).
const muslDetachState, muslKeys = 8, 80

// muslHeads are the offsets of prev and tid in the same struct, which begins with a pointer to itself.
var muslHeads = []struct{ prev, tid uint64 }{
	{0x10, 0x30}, // amd64
	{0x08, 0x20}, // arm64
	{0x10, 0x38}, // both, from 1.1.22 to 1.2.1
}

// JoinedThread returns the thread that pthread_join waits for when it sleeps on a futex, as its own PID namespace
// numbers threads. It reports false unless the futex is in a thread descriptor. data is the memory from start on.
func JoinedThread(futex, start uint64, data []byte) (tid int, ok bool) {
	m := window{start, data}
	state := m.u32(futex)
	joinable := state == 1 || state == 2 // or exiting, in both libraries
	var at uint64
	switch {
	case m.isGlibcTID(futex):
		at = futex
	case joinable && m.isGlibcTID(futex-glibcJoinState):
		at = futex - glibcJoinState
	case joinable && m.isMuslTID(futex-muslDetachState):
		at = futex - muslDetachState
	default:
		return 0, false
	}
	tid = int(m.u32(at))
	return tid, tid > 0 && tid <= maxTID
}

func (m window) isGlibcTID(at uint64) bool {
	return isPointer(at) && m.u64(at+glibcKeyTable) == at+glibcFirstKeys
}

// isMuslTID also checks the ring of threads, as the head of any empty list points to itself too.
func (m window) isMuslTID(at uint64) bool {
	for _, head := range muslHeads {
		self := at - head.tid
		prev, next := m.u64(self+head.prev), m.u64(self+head.prev+8)
		inRing := isPointer(prev) && isPointer(next) && prev != self && next != self
		if inRing && m.u64(self) == self && isPointer(m.u64(at+muslKeys)) {
			return true
		}
	}
	return false
}

func isPointer(word uint64) bool { return word >= 4096 && word < 1<<56 && word%8 == 0 }

// window is a copy of some memory. What lies outside it reads as zero.
type window struct {
	start uint64
	data  []byte
}

func (m window) u64(addr uint64) uint64 {
	var word [8]byte
	if offset := addr - m.start; offset < uint64(len(m.data)) {
		copy(word[:], m.data[offset:])
	}
	return binary.LittleEndian.Uint64(word[:])
}

func (m window) u32(addr uint64) uint32 { return uint32(m.u64(addr)) }
