package dwarf

import (
	"path"

	"github.com/procwitness/procwitness/internal/native/decode"
)

const (
	maxLine  = 1<<31 - 1
	maxFiles = 1 << 16
)

// lineTable is the line number program of a unit. It is run once to find its sequences, and then only in part.
type lineTable struct {
	unit               *unit
	directories, files []pathEntry
	program            cursor
	sequences          []span

	quantum, lineRange, firstSpecial uint64
	lineBase                         int64
	operands                         []byte
}

type pathEntry struct {
	name      value
	directory uint64
}

type row struct {
	addr, file uint64
	line       int64
	last       bool // it is the first address after its sequence
}

func (u *unit) lineTable() (*lineTable, error) {
	if u.lines != nil {
		return u.lines, nil
	}
	c, _, err := u.line.record(u.root.lineTable.number)
	if err != nil {
		return nil, err
	}
	t := &lineTable{unit: u}
	if !t.readHeader(c) || u.root.lineTable.class == absent {
		return nil, errDamaged
	}
	const entryCost = 16
	if err := u.budget.spend(uint64(len(t.files)+len(t.directories)) * entryCost); err != nil {
		return nil, err
	}
	for c := t.program; len(c.Data) > 0; {
		s, first := span{offset: c.At}, true
		t.runSequence(&c, func(r row) bool {
			if s.high = r.addr; first {
				s.low, first = r.addr, false
			}
			return true
		})
		if s.low < s.high {
			t.sequences = append(t.sequences, s)
		}
	}
	u.lines = t
	return t, nil
}

func (t *lineTable) readHeader(c cursor) bool {
	version := c.Fixed(2)
	if version >= 5 {
		c.Take(2)
	}
	headerBytes := c.offset()
	t.program = c
	t.program.Take(headerBytes)
	if t.quantum = c.Fixed(1); version >= 4 {
		c.Take(1)
	}
	c.Take(1)
	t.lineBase, t.lineRange, t.firstSpecial = int64(int8(c.Fixed(1))), c.Fixed(1), c.Fixed(1)
	if t.operands = c.Take(t.firstSpecial - 1); version >= 5 {
		t.directories, t.files = readPaths(&c), readPaths(&c)
	} else {
		t.readOldPaths(&c)
	}
	return !c.Failed && !t.program.Failed && t.lineRange != 0 && version >= 2 && version <= 5
}

func readPaths(c *cursor) (paths []pathEntry) {
	const isPath, isDirectory, maxFields = 1, 2, 8
	fields := make([]field, c.Fixed(1))
	for i := range fields {
		fields[i] = field{attribute: c.ULEB(), form: c.ULEB()}
	}
	count := c.ULEB()
	c.Failed = c.Failed || count > maxFiles || len(fields) > maxFields
	for ; count > 0 && !c.Failed; count-- {
		var p pathEntry
		for _, f := range fields {
			switch v := c.value(f.form); f.attribute {
			case isPath:
				p.name = v
			case isDirectory:
				p.directory = v.number
			}
		}
		paths = append(paths, p)
	}
	return paths
}

// readOldPaths reads the lists of DWARF 4, which count from 1.
func (t *lineTable) readOldPaths(c *cursor) {
	t.directories, t.files = []pathEntry{{name: t.unit.root.directory}}, []pathEntry{{}}
	for name := c.text(); len(name) > 0 && len(t.directories) < maxFiles; name = c.text() {
		t.directories = append(t.directories, pathEntry{name: value{class: inlineText, text: name}})
	}
	for name := c.text(); len(name) > 0 && len(t.files) < maxFiles; name = c.text() {
		t.files = append(t.files, pathEntry{value{class: inlineText, text: name}, c.ULEB()})
		c.ULEB() // its time
		c.ULEB() // its size
	}
}

func (t *lineTable) file(index uint64) string {
	if index >= uint64(len(t.files)) {
		return ""
	}
	f := t.files[index]
	name := t.unit.text(f.name)
	if name != "" && !path.IsAbs(name) && f.directory < uint64(len(t.directories)) {
		name = path.Join(t.unit.text(t.directories[f.directory].name), name)
		if !path.IsAbs(name) && f.directory != 0 {
			name = path.Join(t.unit.text(t.unit.root.directory), name)
		}
	}
	return name
}

func (t *lineTable) at(addr uint64) (file string, line int, err error) {
	offset, found := find(t.sequences, addr)
	if !found {
		return "", 0, nil
	}
	c := t.program
	c.Take(offset - c.At)
	var best row
	t.runSequence(&c, func(r row) bool {
		if r.addr <= addr && !r.last {
			best = r
		}
		return r.addr <= addr
	})
	return t.file(best.file), int(best.line & maxLine), t.unit.budget.spend(c.At - offset)
}

// runSequence gives each row to visit, until that returns false or the sequence ends.
func (t *lineTable) runSequence(c *cursor, visit func(row) bool) {
	const extended, emit, advance, advanceLine, setFile, advanceConstant, advanceFixed = 0, 1, 2, 3, 4, 8, 9
	const endSequence, setAddress = 1, 2
	for r := (row{file: 1, line: 1}); len(c.Data) > 0; {
		op := c.Fixed(1)
		switch {
		case op >= t.firstSpecial:
			r.addr += (op - t.firstSpecial) / t.lineRange * t.quantum
			r.line += t.lineBase + int64((op-t.firstSpecial)%t.lineRange)
		case op == extended:
			switch operands := (decode.Cursor{Data: c.Take(c.ULEB())}); operands.Fixed(1) {
			case endSequence:
				r.last = true
			case setAddress:
				r.addr = operands.Fixed(8)
			}
		case op == advance:
			r.addr += c.ULEB() * t.quantum
		case op == advanceLine:
			r.line += c.SLEB()
		case op == setFile:
			r.file = c.ULEB()
		case op == advanceConstant:
			r.addr += (255 - t.firstSpecial) / t.lineRange * t.quantum
		case op == advanceFixed:
			r.addr += c.Fixed(2)
		default:
			for range t.operands[op-1] {
				c.ULEB()
			}
		}
		if (op >= t.firstSpecial || op == emit || r.last) && (!visit(r) || r.last) {
			return
		}
	}
}
