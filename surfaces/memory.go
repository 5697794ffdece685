package surfaces

import (
	"encoding/binary"
	"os"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// span is memory to read, within one mapping.
type span struct {
	Addr       uint64
	Len        int
	FileBacked bool
}

// spanAt cuts a range down to the readable mapping that it starts in.
func spanAt(maps []observe.Mapping, addr uint64, length int) (span, bool) {
	m, ok := observe.MappingAt(maps, addr)
	// Of the kernel's own mappings, such as [vvar], none holds a stack or a lock.
	if !ok || !m.Read || m.Path == "[vvar]" || m.Path == "[vsyscall]" {
		return span{}, false
	}
	return span{addr, int(min(uint64(length), m.End-addr)), m.Inode != 0}, true
}

// memory reads a process's memory inside a helper.
type memory struct {
	dir          procfile.Dir
	mem, pagemap int
}

func openMemory(dir procfile.Dir) (*memory, error) {
	mem, err := dir.OpenFD("mem", unix.O_RDONLY)
	return &memory{dir, mem, -1}, err
}

func (m *memory) close() {
	_ = unix.Close(m.mem)
	if m.pagemap >= 0 {
		_ = unix.Close(m.pagemap)
	}
}

// read fills buf from a span, as far as that takes no page fault. A fault would charge the target's cgroup
// for the page, and could wait on a dead mount or swap device while it holds the target's mmap_lock.
func (m *memory) read(s span, buf []byte) []byte {
	const present, swapped, entryBytes = 1 << 63, 1 << 62, 8
	buf = buf[:min(len(buf), s.Len)]
	if m.pagemap < 0 {
		m.pagemap, _ = m.dir.OpenFD("pagemap", unix.O_RDONLY) // without it nothing counts as resident
	}
	page := uint64(os.Getpagesize())
	first := s.Addr / page
	entries := make([]byte, ((s.Addr+uint64(len(buf))+page-1)/page-first)*entryBytes)
	n, _ := unix.Pread(m.pagemap, entries, int64(first*entryBytes))
	pages := max(n, 0) / entryBytes
	state := func(i int) uint64 { return binary.NativeEndian.Uint64(entries[i*entryBytes:]) & (present | swapped) }
	done := 0
	for i := 0; i < pages; {
		run := state(i)
		for i < pages && state(i) == run {
			i++
		}
		piece := buf[done:min(len(buf), int((first+uint64(i))*page-s.Addr))]
		switch {
		case run == present:
			if n, _ := unix.Pread(m.mem, piece, int64(s.Addr)+int64(done)); n < len(piece) {
				return buf[:done+max(n, 0)] // unmapped meanwhile
			}
		case run == 0 && !s.FileBacked: // never written, as most of a large buffer on a stack
			clear(piece)
		default:
			return buf[:done]
		}
		done += len(piece)
	}
	return buf[:done]
}

// mapsOutcome is the outcome of the memory map as it bears on a read that cannot do without it.
func (t *Target) mapsOutcome() observe.Outcome {
	outcome := t.Readings.Outcome(observe.Maps)
	if outcome.Stalled() {
		return observe.Behind(observe.Maps)
	}
	return outcome
}
