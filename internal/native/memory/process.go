// Package memory is the one reader of a target's memory. It never faults a page in or swaps one in: a fault would
// charge the target's cgroup for the page, and could wait on a dead mount or swap device while it holds the
// target's mmap_lock.
package memory

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
)

// Process is the open memory of a process. Opening it takes privilege, and reading it does not.
type Process struct{ mem, pagemap int }

// Open opens the memory of the process with a directory in /proc.
func Open(dir procfile.Dir) (*Process, error) {
	mem, err := dir.OpenFD("mem", unix.O_RDONLY)
	if err != nil {
		return nil, err
	}
	pagemap, err := dir.OpenFD("pagemap", unix.O_RDONLY)
	if err != nil {
		pagemap = -1 // without it nothing counts as resident
	}
	return &Process{mem, pagemap}, nil
}

// Close lets go of the memory.
func (p *Process) Close() {
	_ = unix.Close(p.mem)
	if p.pagemap >= 0 {
		_ = unix.Close(p.pagemap)
	}
}

// Absent fills in for pages that are neither in memory nor in swap, and reports whether it could.
type Absent func(addr uint64, buf []byte) bool

// Zeros serves for private memory without a file, where such a page was never written.
func Zeros(_ uint64, buf []byte) bool {
	clear(buf)
	return true
}

// Read fills buf as far as that takes no page fault, and returns what it filled. absent may be nil.
func (p *Process) Read(addr uint64, buf []byte, absent Absent) []byte {
	const present, swapped, entryBytes = 1 << 63, 1 << 62, 8
	page := uint64(os.Getpagesize())
	first := addr / page
	entries := make([]byte, ((addr%page+uint64(len(buf))+page-1)/page)*entryBytes)
	n, _ := unix.Pread(p.pagemap, entries, int64(first*entryBytes))
	pages := max(n, 0) / entryBytes
	state := func(i int) uint64 { return binary.NativeEndian.Uint64(entries[i*entryBytes:]) & (present | swapped) }
	done := 0
	for i := 0; i < pages; {
		run := state(i)
		for i < pages && state(i) == run {
			i++
		}
		piece := buf[done:min(len(buf), int((first+uint64(i))*page-addr))]
		if run == present {
			if n, _ := unix.Pread(p.mem, piece, int64(addr)+int64(done)); n < len(piece) {
				return buf[:done+max(n, 0)] // unmapped meanwhile
			}
		} else if run != 0 || absent == nil || !absent(addr+uint64(done), piece) {
			return buf[:done]
		}
		done += len(piece)
	}
	return buf[:done]
}
