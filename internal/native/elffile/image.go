package elffile

import (
	"errors"
	"io"
)

// Image is a file as a process has it mapped, read by file offset. It usually lacks the section headers and .symtab.
type Image interface {
	io.ReaderAt
	// Base is the address at which the start of the file is mapped.
	Base() uint64
}

// ErrNotInMemory is wrapped by the error of an Image for a part that it lacks. Other parts can still be read.
var ErrNotInMemory = errors.New("that part of the file is not in memory")

// SegmentDynamic is the segment that the dynamic loader reads.
const SegmentDynamic = 2

// Dynamic returns the last value of each tag in the bytes of a dynamic segment.
func Dynamic(segment []byte) map[uint64]uint64 {
	const entrySize = 16
	values := map[uint64]uint64{}
	for ; len(segment) >= entrySize && le.Uint64(segment) != 0; segment = segment[entrySize:] {
		values[le.Uint64(segment)] = le.Uint64(segment[8:])
	}
	return values
}

// MaxDynamic bounds the bytes of a dynamic segment that are worth reading.
const MaxDynamic = 16 << 10

// sectionsFromDynamic makes up .dynsym and its strings from the dynamic segment. If it cannot, there are no sections.
func (f *File) sectionsFromDynamic(base uint64) {
	const (
		hash, strtab, symtab, relocs, strsz, jmprel = 4, 5, 6, 7, 10, 23
		gnuHash, versym, verdef, verneed            = 0x6ffffef5, 0x6ffffff0, 0x6ffffffc, 0x6ffffffe
	)
	dynamic := f.Segment(SegmentDynamic)
	data, _ := dynamic.Bytes(0, min(dynamic.Size, MaxDynamic))
	values := Dynamic(data)
	table := func(tag uint64) Region {
		addr := values[tag]
		if r := f.At(addr); r.Size != 0 || addr < base {
			return r
		}
		return f.At(addr - base) // glibc relocates these entries in place
	}
	f.sections, f.names = nil, nil
	if values[symtab] == 0 || values[strtab] == 0 {
		return
	}
	// No entry has the size of the symbol table. It ends where the next table starts.
	symbols := table(symtab)
	for _, tag := range []uint64{hash, strtab, relocs, jmprel, gnuHash, versym, verdef, verneed} {
		if next := table(tag); next.Addr > symbols.Addr {
			symbols = symbols.First(next.Addr - symbols.Addr)
		}
	}
	f.names = []byte("\x00.dynsym\x00")
	f.sections = []Section{{Region: table(strtab).First(values[strsz])}, {Region: symbols, name: 1}}
}
