// Package dwarf finds the file, the line and the inlined calls at an address, in the DWARF 2 to 5 of an untrusted file.
//
// Unlike debug/dwarf it needs no section whole: it reads only the units that hold the addresses asked for, and all
// its work is charged to a budget.
package dwarf

import (
	"encoding/binary"
	"errors"
	"slices"

	"github.com/procwitness/procwitness/internal/native/elffile"
)

var le = binary.LittleEndian

// ErrBudget says that the answer would take more work than is left.
var ErrBudget = errors.New("the debug information is larger than the budget")

var errDamaged = elffile.Corrupt("damaged debug information")

// Budget is the work that is left, in bytes that are read, decompressed or decoded. Files can share one.
type Budget struct{ Left int64 }

func (b *Budget) spend(n uint64) error {
	if b.Left < 0 || n > uint64(b.Left) {
		return ErrBudget
	}
	b.Left -= int64(n)
	return nil
}

// Frame is a place in the source. Function is set only for an inlined call, and may be mangled.
type Frame struct {
	Function, File string
	Line           int
	Inlined        bool
}

// Data is the debug information of one file. It is not safe for concurrent use.
type Data struct {
	budget *Budget

	info, abbrev, line, str, lineStr, strOffsets, addr, ranges, rangeLists, aranges *section

	indexed bool
	index   []span // to the offsets of units
	starts  []uint64
	units   map[uint64]*unit
}

// span is a range of code, with the offset of what describes it.
type span struct{ low, high, offset uint64 }

func (s span) holds(addr uint64) bool { return s.low <= addr && addr < s.high }

func find(spans []span, addr uint64) (offset uint64, found bool) {
	for _, s := range spans {
		// The linker moves the code that it has dropped to address 0.
		if s.low != 0 && s.holds(addr) {
			return s.offset, true
		}
	}
	return 0, false
}

// Open returns the debug information of a file, or nil if it has none.
func Open(f *elffile.File, budget *Budget) *Data {
	open := func(name string) *section {
		s, _ := f.Section(".debug_" + name) // a file whose sections cannot be listed has none
		return &section{Section: s, budget: budget}
	}
	if open("info").Size == 0 || open("line").Size == 0 {
		return nil
	}
	return &Data{
		budget: budget, units: map[uint64]*unit{},
		info: open("info"), abbrev: open("abbrev"), line: open("line"), str: open("str"), lineStr: open("line_str"),
		strOffsets: open("str_offsets"), addr: open("addr"), ranges: open("ranges"), rangeLists: open("rnglists"),
		aranges: open("aranges"),
	}
}

// Frames returns the inlined calls at a virtual address, innermost first, and last the function that holds them.
// It returns nothing for an address that is not described.
func (d *Data) Frames(addr uint64) ([]Frame, error) {
	if !d.indexed {
		d.indexed = true
		if err := d.readIndex(); err != nil && len(d.index) == 0 {
			return nil, err
		}
	}
	offset, found := find(d.index, addr)
	if err := d.budget.spend(uint64(len(d.index) / 16)); err != nil || !found {
		return nil, err
	}
	u, err := d.unitAt(offset)
	if err != nil {
		return nil, err
	}
	lines, err := u.lineTable()
	if err != nil {
		return nil, err
	}
	file, line, err := lines.at(addr)
	if err != nil || file == "" {
		return nil, err
	}
	calls, err := u.inlinedAt(addr)
	if err != nil {
		return nil, err
	}
	var frames []Frame
	for _, call := range slices.Backward(calls) {
		frames = append(frames, Frame{u.nameOf(call), file, line, true})
		file, line = lines.file(call.callFile.number), int(call.callLine.number&maxLine)
	}
	return append(frames, Frame{File: file, Line: line}), nil
}

// readIndex maps addresses to units: by the table for it, or where the compiler wrote none by each unit's first entry.
func (d *Data) readIndex() error {
	if d.aranges.Size != 0 {
		return d.readAddressRanges()
	}
	starts, failed := d.unitStarts()
	for _, offset := range starts {
		u, err := d.readUnit(offset)
		if errors.Is(err, ErrBudget) {
			return err
		}
		if err == nil {
			d.index = append(d.index, u.spans(&u.root, offset)...)
		}
	}
	return failed
}

func (d *Data) readAddressRanges() error {
	for at := uint64(0); ; {
		c, next, err := d.aranges.record(at)
		if err != nil || next == at {
			return err
		}
		c.Take(2)
		unit := c.offset()
		const entryBytes = 16
		c.Take(2 + -(c.At+2-at)%entryBytes)
		for len(c.Data) >= entryBytes {
			low := c.Fixed(8)
			d.index = append(d.index, span{low, low + c.Fixed(8), unit})
		}
		at = next
	}
}

func (d *Data) unitStarts() ([]uint64, error) {
	if d.starts != nil {
		return d.starts, nil
	}
	for at := uint64(0); ; {
		c, err := d.info.window(at, 12)
		if err != nil || len(c.Data) == 0 {
			return d.starts, err
		}
		end := c.length()
		if c.Failed {
			return d.starts, errDamaged
		}
		d.starts, at = append(d.starts, at), end
	}
}
