package surfaces

import (
	"github.com/procwitness/procwitness/internal/native/memory"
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

// read fills buf from the span, as far as that takes no page fault.
func (s span) read(from *memory.Process, buf []byte) []byte {
	var absent memory.Absent
	if !s.FileBacked { // as most of a large buffer on a stack
		absent = memory.Zeros
	}
	return from.Read(s.Addr, buf[:min(len(buf), s.Len)], absent)
}

// mapsOutcome is the outcome of the memory map as it bears on a read that cannot do without it.
func (t *Target) mapsOutcome() observe.Outcome {
	outcome := t.Readings.Outcome(observe.Maps)
	if outcome.Stalled() {
		return observe.Behind(observe.Maps)
	}
	return outcome
}
