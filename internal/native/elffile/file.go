// Package elffile reads the few parts of an untrusted 64-bit ELF file that a stack needs.
//
// Unlike debug/elf it reads on demand, in pages and within a budget, and no size in the file decides
// an allocation. It opens nothing, and imports only the standard library.
package elffile

import (
	"bytes"
	"compress/zlib"
	"encoding/binary"
	"errors"
	"io"
)

var le = binary.LittleEndian

// Errors of Open.
var (
	ErrNotELF = Corrupt("no ELF magic number")
	ErrClass  = errors.New("not a 64-bit little-endian ELF file")
)

// Values from the ELF specification. Importing debug/elf for them would link its DWARF reader.
const (
	MachineAMD64 = 62
	MachineARM64 = 183

	SegmentEHFrame = 0x6474e550
	segmentLoad    = 1
	segmentNote    = 4
	segmentExec    = 1

	sectionNote       = 7
	sectionNoBits     = 8
	sectionCompressed = 0x800

	headerSize  = 64
	segmentSize = 56
	sectionSize = 64
)

const (
	maxSegments     = 256
	maxSections     = 4096
	maxSectionNames = 64 << 10
	maxInflated     = 16 << 20
)

type segment struct {
	Region
	kind, flags uint32
}

// Section is a section that has content in the file.
type Section struct {
	Region
	// Start and Length say where it is in memory, also for one without content such as .bss.
	Start, Length    uint64
	name, kind, link uint32
	compressed       bool
}

// File is an ELF file. It is not safe for concurrent use.
type File struct {
	Machine uint16
	Entry   uint64
	Whole   Region

	header   []byte
	segments []segment

	sectionsRead bool
	sectionsErr  error
	sections     []Section
	names        []byte
}

// Open reads the file header and the program headers.
func Open(r io.ReaderAt, size int64) (*File, error) {
	f := &File{Whole: NewRegion(r, size)}
	h, err := f.Whole.Bytes(0, min(headerSize, f.Whole.Size))
	switch {
	case err != nil:
		return nil, err
	case !bytes.HasPrefix(h, []byte("\x7fELF")):
		return nil, ErrNotELF
	case len(h) < headerSize:
		return nil, errPastEnd
	case h[4] != 2 || h[5] != 1:
		return nil, ErrClass
	}
	f.header, f.Machine, f.Entry = h, le.Uint16(h[18:]), le.Uint64(h[24:])
	count := uint64(le.Uint16(h[56:]))
	if count == 0 {
		return f, nil
	}
	if count > maxSegments || le.Uint16(h[54:]) != segmentSize {
		return nil, Corrupt("bad program header table")
	}
	table, err := f.Whole.Bytes(le.Uint64(h[32:]), count*segmentSize)
	if err != nil {
		return nil, err
	}
	for ; len(table) > 0; table = table[segmentSize:] {
		f.segments = append(f.segments, segment{
			Region: f.region(le.Uint64(table[8:]), le.Uint64(table[32:]), le.Uint64(table[16:])),
			kind:   le.Uint32(table),
			flags:  le.Uint32(table[4:]),
		})
	}
	return f, nil
}

func (f *File) region(off, size, addr uint64) Region {
	return Region{Addr: addr, Size: size, src: f.Whole.src, off: off}
}

// CodeAddress returns the virtual address of the code at a file offset.
func (f *File) CodeAddress(off uint64) (addr uint64, ok bool) {
	for _, s := range f.segments {
		if s.kind == segmentLoad && off >= s.off && off-s.off < s.Size {
			addr, ok = s.Addr+off-s.off, true
			if s.flags&segmentExec != 0 {
				break
			}
		}
	}
	return addr, ok
}

// At returns the region from a virtual address to the end of its segment, or an empty one.
func (f *File) At(addr uint64) Region {
	for _, s := range f.segments {
		if s.kind == segmentLoad && addr >= s.Addr && addr-s.Addr < s.Size {
			return s.From(addr - s.Addr)
		}
	}
	return Region{}
}

// Segment returns the first segment of a type, or an empty region.
func (f *File) Segment(kind uint32) Region {
	for _, s := range f.segments {
		if s.kind == kind {
			return s.Region
		}
	}
	return Region{}
}

// Section returns the section of that name. One that is absent has size 0.
func (f *File) Section(name string) (Section, error) {
	if err := f.needSections(); err != nil {
		return Section{}, err
	}
	for _, s := range f.sections {
		if end := uint64(s.name) + uint64(len(name)); end < uint64(len(f.names)) && f.names[end] == 0 && string(f.names[s.name:end]) == name {
			return s, nil
		}
	}
	return Section{}, nil
}

// Linked returns the section that s links to, as a symbol table does to its strings.
func (f *File) Linked(s Section) Region {
	if uint64(s.link) >= uint64(len(f.sections)) {
		return Region{}
	}
	return f.sections[s.link].Region
}

func (f *File) needSections() error {
	if !f.sectionsRead {
		f.sectionsRead, f.sectionsErr = true, f.readSections()
		if image, ok := f.Whole.src.r.(Image); ok && (f.sectionsErr != nil || len(f.names) == 0) {
			f.sectionsErr = nil
			f.sectionsFromDynamic(image.Base())
		}
	}
	return f.sectionsErr
}

func (f *File) readSections() error {
	count, names := uint64(le.Uint16(f.header[60:])), uint64(le.Uint16(f.header[62:]))
	if count == 0 {
		return nil
	}
	if count > maxSections || names >= count || le.Uint16(f.header[58:]) != sectionSize {
		return Corrupt("bad section header table")
	}
	table, err := f.Whole.Bytes(le.Uint64(f.header[40:]), count*sectionSize)
	if err != nil {
		return err
	}
	f.sections = make([]Section, count)
	for i := range f.sections {
		h := table[i*sectionSize:]
		if kind := le.Uint32(h[4:]); kind != sectionNoBits {
			f.sections[i] = Section{
				Region: f.region(le.Uint64(h[24:]), le.Uint64(h[32:]), le.Uint64(h[16:])),
				kind:   kind, link: le.Uint32(h[40:]),
				compressed: le.Uint64(h[8:])&sectionCompressed != 0,
			}
		}
		s := &f.sections[i]
		s.name, s.Start, s.Length = le.Uint32(h), le.Uint64(h[16:]), le.Uint64(h[32:])
	}
	f.names, err = f.sections[names].Bytes(0, min(f.sections[names].Size, maxSectionNames))
	return err
}

// Plain returns the section's content, decompressed if need be. It is empty if the compression is
// not zlib.
func (s Section) Plain() (Region, error) {
	if !s.compressed {
		return s.Region, nil
	}
	const chdrSize, zlibType = 24, 1
	data, err := s.All(maxInflated)
	if err != nil || len(data) < chdrSize || le.Uint32(data) != zlibType {
		return Region{}, err
	}
	z, err := zlib.NewReader(bytes.NewReader(data[chdrSize:]))
	if err != nil {
		return Region{}, Corrupt("compressed section: " + err.Error())
	}
	data, err = Inflate(z, maxInflated)
	return NewRegion(bytes.NewReader(data), int64(len(data))), err
}

// Compressed reports whether the section's content begins with a compression header.
func (s Section) Compressed() bool { return s.compressed }
