package unwind

import (
	"bytes"
	"cmp"
	"slices"
	"sort"

	"github.com/procwitness/procwitness/internal/native/elffile"
)

const (
	// A table that has no search index gets one made, from at most this much of it.
	maxIndexedBytes   = 64 << 20
	maxIndexedEntries = 1 << 20
	maxCachedCIEs     = 64
	maxCIESize        = 4096
)

var (
	errCIE = elffile.Corrupt("bad common information entry in the unwind table")
	errFDE = elffile.Corrupt("bad frame description entry in the unwind table")
)

// cie is a common information entry: what a group of functions share.
type cie struct {
	codeAlign    uint64
	dataAlign    int64
	returnColumn uint64
	encoding     byte
	augmented    bool
	signal       bool
	program      cursor
}

// fde is a frame description entry: the unwind program of one function.
type fde struct {
	*cie
	start, end uint64
	program    cursor
}

type indexEntry struct {
	start  uint64
	offset uint64
}

// frameTable is an .eh_frame or a .debug_frame section.
type frameTable struct {
	data  elffile.Region
	debug bool // the dialect of .debug_frame
	cies  map[uint64]*cie

	// Either the linker's search table, whose entries count from base, or an index made here.
	search      elffile.Region
	count, base uint64
	index       []indexEntry
	indexErr    error // why the index stops short
}

// openEHFrame returns nil if the file has no .eh_frame.
func openEHFrame(f *elffile.File) (*frameTable, error) {
	if header := f.Segment(elffile.SegmentEHFrame); header.Size != 0 {
		data, err := header.Bytes(0, min(header.Size, 24))
		if err != nil {
			return nil, err
		}
		c := newCursor(data, header.Addr)
		version, frameEncoding, countEncoding, tableEncoding := c.byte(), c.byte(), c.byte(), c.byte()
		t := &frameTable{data: f.At(c.pointer(frameEncoding)), base: header.Addr}
		if tableEncoding == encSearchTable {
			t.count = c.pointer(countEncoding)
			t.search = header.From(c.At - header.Addr)
		}
		if c.Failed || version != 1 || t.count > t.search.Size/8 {
			return nil, elffile.Corrupt("bad .eh_frame_hdr")
		}
		if t.count != 0 {
			return t, nil
		}
	}
	s, err := f.Section(".eh_frame")
	return indexTable(s.Region, false), err
}

// openDebugFrame returns nil if the file has no .debug_frame.
func openDebugFrame(f *elffile.File) (*frameTable, error) {
	s, err := f.Section(".debug_frame")
	if err != nil {
		return nil, err
	}
	data, err := s.Plain()
	return indexTable(data, true), err
}

func indexTable(data elffile.Region, debug bool) *frameTable {
	if data.Size == 0 {
		return nil
	}
	t := &frameTable{data: data, debug: debug}
	for off := uint64(0); off < data.Size && t.indexErr == nil; {
		if off > maxIndexedBytes || len(t.index) == maxIndexedEntries {
			t.indexErr = elffile.Corrupt("the unwind table has no index, and is too large to make one")
			break
		}
		var r record
		if r, t.indexErr = t.record(off); t.indexErr != nil || r.terminator {
			break
		}
		if !r.isCIE {
			var f fde
			// A linker leaves the entries of discarded functions at address 0.
			if f, t.indexErr = t.parseFDE(r); t.indexErr == nil && f.start != 0 && f.end > f.start {
				t.index = append(t.index, indexEntry{f.start, off})
			}
		}
		off = r.next
	}
	slices.SortFunc(t.index, func(a, b indexEntry) int { return cmp.Compare(a.start, b.start) })
	return t
}

// find returns the entry that covers the virtual address pc, or nil.
func (t *frameTable) find(pc uint64) (*fde, error) {
	entry, ok, err := t.locate(pc)
	if !ok {
		return nil, cmp.Or(err, t.indexErr)
	}
	r, err := t.record(entry.offset)
	if err != nil {
		return nil, err
	}
	f, err := t.parseFDE(r)
	switch {
	case err != nil:
		return nil, err
	case f.start != entry.start:
		return nil, elffile.Corrupt(".eh_frame_hdr and .eh_frame disagree")
	case pc >= f.end:
		return nil, t.indexErr
	}
	return &f, nil
}

// locate returns the last entry that starts at or before pc.
func (t *frameTable) locate(pc uint64) (indexEntry, bool, error) {
	if t.count == 0 {
		above := sort.Search(len(t.index), func(i int) bool { return t.index[i].start > pc })
		if above == 0 {
			return indexEntry{}, false, nil
		}
		return t.index[above-1], true, nil
	}
	address := func(field []byte) uint64 { return t.base + uint64(int32(le.Uint32(field))) }
	above, err := t.search.Search(t.count, 8, func(entry []byte) bool { return address(entry) > pc })
	if above == 0 {
		return indexEntry{}, false, err
	}
	entry, err := t.search.Bytes((above-1)*8, 8)
	if err != nil {
		return indexEntry{}, false, err
	}
	return indexEntry{address(entry), address(entry[4:]) - t.data.Addr}, true, nil
}

// record is a CIE or an FDE, with the part that they have in common decoded.
type record struct {
	body              cursor
	isCIE, terminator bool
	cie, next         uint64 // offsets in the table
}

func (t *frameTable) record(off uint64) (record, error) {
	head, err := t.data.Bytes(off, 4)
	if err != nil {
		return record{}, err
	}
	length, idSize := uint64(le.Uint32(head)), uint64(4)
	if off += 4; length == 0xffffffff {
		if head, err = t.data.Bytes(off, 8); err != nil {
			return record{}, err
		}
		length, off = le.Uint64(head), off+8
		if t.debug {
			idSize = 8
		}
	}
	if length == 0 {
		return record{terminator: true}, nil
	}
	body, err := t.data.Bytes(off, length)
	if err != nil {
		return record{}, err
	}
	r := record{body: newCursor(body, t.data.Addr+off), next: off + length}
	if id := r.body.signed(idSize); t.debug {
		r.isCIE, r.cie = id == -1, uint64(id)
	} else {
		r.isCIE, r.cie = id == 0, off-uint64(id)
	}
	if r.body.Failed {
		return record{}, errFDE
	}
	return r, nil
}

func (t *frameTable) parseFDE(r record) (fde, error) {
	if r.isCIE || r.terminator {
		return fde{}, errFDE
	}
	common, err := t.cieAt(r.cie)
	if err != nil {
		return fde{}, err
	}
	c := r.body
	f := fde{cie: common, start: c.pointer(common.encoding)}
	f.end = f.start + c.pointer(common.encoding&encFormat)
	if common.augmented {
		c.block()
	}
	if f.program = c; c.Failed {
		return fde{}, errFDE
	}
	return f, nil
}

func (t *frameTable) cieAt(off uint64) (*cie, error) {
	if known := t.cies[off]; known != nil {
		return known, nil
	}
	r, err := t.record(off)
	if err != nil {
		return nil, err
	}
	if !r.isCIE || len(r.body.Data) > maxCIESize {
		return nil, errCIE
	}
	parsed, err := parseCIE(r.body)
	if err != nil {
		return nil, err
	}
	if t.cies == nil || len(t.cies) == maxCachedCIEs {
		t.cies = map[uint64]*cie{}
	}
	t.cies[off] = parsed
	return parsed, nil
}

func parseCIE(c cursor) (*cie, error) {
	version := c.byte()
	augmentation, _, _ := bytes.Cut(c.Data, []byte{0})
	c.Take(uint64(len(augmentation)) + 1)
	if version == 4 {
		if addressSize, segmentSize := c.byte(), c.byte(); addressSize != 8 || segmentSize != 0 {
			return nil, errCIE
		}
	} else if version != 1 && version != 3 {
		return nil, errCIE
	}
	e := &cie{codeAlign: c.ULEB(), dataAlign: c.SLEB()}
	if version == 1 {
		e.returnColumn = uint64(c.byte())
	} else {
		e.returnColumn = c.ULEB()
	}
	var extra cursor
	for i, letter := range augmentation {
		switch {
		case letter == 'z' && i == 0:
			e.augmented, extra.Data = true, c.block()
		case letter == 'R':
			e.encoding = extra.byte()
		case letter == 'P': // the personality routine
			extra.pointer(extra.byte() & encFormat)
		case letter == 'L': // the encoding of exception tables
			extra.byte()
		case letter == 'S':
			e.signal = true
		case letter == 'B', letter == 'G': // arm64: the B key signs; the frame has memory tags
		default:
			return nil, errCIE
		}
	}
	if e.program = c; c.Failed || extra.Failed || e.returnColumn >= numColumns {
		return nil, errCIE
	}
	return e, nil
}
