package libc

import (
	"encoding/binary"
	"testing"
)

const base = 0x7f0000001000

func descriptor(words map[uint64]uint64) []byte {
	data := make([]byte, 2400)
	for offset, word := range words {
		binary.LittleEndian.PutUint64(data[offset:], word)
	}
	return data
}

// These are the libraries that test/readers has no program for. glibc's offsets are from Debian's libc6-dbg 2.43.
func TestJoinedThread(t *testing.T) {
	const other = base + 1<<20
	for name, c := range map[string]struct {
		futex uint64
		words map[uint64]uint64
		want  int
	}{
		"glibc 2.43 amd64":     {1576, map[uint64]uint64{720: 77, 1296: base + 784, 1576: 2}, 77},
		"glibc 2.43 arm64":     {1064, map[uint64]uint64{208: 77, 784: base + 272, 1064: 2}, 77},
		"glibc 2.43, detached": {1576, map[uint64]uint64{720: 77, 1296: base + 784, 1576: 3}, 0},
		"glibc 2.42, exited":   {720, map[uint64]uint64{1296: base + 784}, 0},
		"musl arm64":           {40, map[uint64]uint64{0: base, 8: other, 16: other, 32: 77, 40: 2, 112: other}, 77},
		"musl 1.1.24":          {64, map[uint64]uint64{0: base, 16: other, 24: other, 56: 77, 64: 1, 136: other}, 77},
		"an empty list":        {40, map[uint64]uint64{0: base, 8: base, 16: other, 32: 77, 40: 2, 112: other}, 0},
	} {
		if tid, ok := JoinedThread(base+c.futex, base, descriptor(c.words)); tid != c.want || ok != (c.want != 0) {
			t.Errorf("%s: got %d, %t", name, tid, ok)
		}
	}
}

func FuzzJoinedThread(f *testing.F) {
	f.Add(uint64(base+720), uint64(base), descriptor(map[uint64]uint64{720: 77, 1296: base + 784}))
	f.Add(uint64(0), ^uint64(3), []byte{2, 0, 0, 0, 2})
	f.Fuzz(func(t *testing.T, futex, start uint64, data []byte) {
		if tid, ok := JoinedThread(futex, start, data); ok && (tid < 1 || tid > maxTID) {
			t.Errorf("thread %d", tid)
		}
	})
}
