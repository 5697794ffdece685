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

// read fills buf from a span, as far as that is harmless. A page of a file that is not resident is
// never touched: the fault could wait on a dead mount while it holds the target's mmap_lock.
func (m *memory) read(s span, buf []byte) []byte {
	buf = buf[:min(len(buf), s.Len)]
	if s.FileBacked {
		buf = buf[:m.resident(s.Addr, len(buf))]
	}
	n, _ := unix.Pread(m.mem, buf, int64(s.Addr)) // unmapped meanwhile: the caller sees that nothing came
	return buf[:max(n, 0)]
}

// resident returns how many bytes from addr on are in memory, or in swap as private copies are.
func (m *memory) resident(addr uint64, length int) int {
	const presentOrSwapped, entryBytes = 3 << 62, 8
	if m.pagemap < 0 {
		m.pagemap, _ = m.dir.OpenFD("pagemap", unix.O_RDONLY) // without it nothing counts as resident
	}
	page := uint64(os.Getpagesize())
	first := addr / page
	entries := make([]byte, ((addr+uint64(length)+page-1)/page-first)*entryBytes)
	n, _ := unix.Pread(m.pagemap, entries, int64(first*entryBytes))
	end := first * page
	for i := 0; i+entryBytes <= n && binary.NativeEndian.Uint64(entries[i:])&presentOrSwapped != 0; i += entryBytes {
		end += page
	}
	return int(min(uint64(length), max(end, addr)-addr))
}

// mapsOutcome is the outcome of the memory map as it bears on a read that cannot do without it.
func (t *Target) mapsOutcome() observe.Outcome {
	outcome := t.Readings.Outcome(observe.Maps)
	if outcome.Stalled() {
		return observe.Behind(observe.Maps)
	}
	return outcome
}
