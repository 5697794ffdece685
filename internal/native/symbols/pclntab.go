package symbols

import (
	"encoding/binary"

	"github.com/procwitness/procwitness/internal/native/elffile"
)

// The layout follows pcHeader, functab and _func in Go's runtime.
const (
	magicGo118   = 0xfffffff0
	magicGo120   = 0xfffffff1
	goHeaderSize = 72

	goFlagTopFrame = 1
	goFlagSPWrite  = 2

	maxPCTable = 64 << 10
)

var errPCTable = elffile.Corrupt("bad stack pointer table in Go's pclntab")

// GoFunc is what Go's own table says about one address.
type GoFunc struct {
	Name string
	// FrameSize is how far the function has moved the stack pointer at that address.
	FrameSize int64
	// Outermost marks the first function of a goroutine or thread.
	Outermost bool
	// SwitchesStack marks a function that sets the stack pointer in a way that FrameSize misses.
	SwitchesStack bool
}

// goTable is a pclntab. It stays in the file, where a look-up touches a few pages of it.
type goTable struct {
	addr, text, count, quantum          uint64
	flagAt                              uint64
	call                                inlinedCallLayout
	names, units, files, pcs, functions elffile.Region
	wrapper                             lazy[byte]
}

func (m *Module) goTable() (*goTable, error) {
	return m.golang.get(func() (*goTable, error) { return findGoTable(m.file) })
}

// GoFunc returns the Go function around the virtual address addr, or nil if there is none.
func (m *Module) GoFunc(addr uint64) (*GoFunc, error) {
	t, err := m.goTable()
	if t == nil {
		return nil, err
	}
	return t.lookup(addr)
}

func isGoHeader(h []byte) bool {
	if len(h) < 8 {
		return false
	}
	magic := le.Uint32(h)
	return (magic == magicGo118 || magic == magicGo120) && h[4] == 0 && h[5] == 0 && (h[6] == 1 || h[6] == 4) && h[7] == 8
}

// parseGoTable returns nil for a table in the format of Go 1.17 or older.
func parseGoTable(r elffile.Region) (*goTable, error) {
	h, err := r.Bytes(0, goHeaderSize)
	if err != nil || !isGoHeader(h) {
		return nil, err
	}
	t := &goTable{
		quantum: uint64(h[6]), count: le.Uint64(h[8:]), flagAt: 41, call: inlinedCallLayout{16, 0, 4},
		addr: r.Addr, units: r.From(le.Uint64(h[40:])), files: r.From(le.Uint64(h[48:])),
		names: r.From(le.Uint64(h[32:])), pcs: r.From(le.Uint64(h[56:])), functions: r.From(le.Uint64(h[64:])),
	}
	if le.Uint32(h) == magicGo118 {
		t.flagAt, t.call = 37, inlinedCallLayout{20, 2, 12}
	}
	if t.count == 0 || t.count >= t.functions.Size/8 {
		return nil, elffile.Corrupt("bad function count in Go's pclntab")
	}
	return t, nil
}

// record returns the _func of the function around an address, or an empty region, and how far into it the address is.
func (t *goTable) record(addr uint64) (record elffile.Region, inside uint64, err error) {
	if addr < t.text {
		return record, 0, nil
	}
	pc := addr - t.text
	// One more entry than there are functions marks the end of the last.
	above, err := t.functions.Search(t.count+1, 8, func(entry []byte) bool { return uint64(le.Uint32(entry)) > pc })
	if err != nil || above == 0 || above > t.count {
		return record, 0, err
	}
	entry, err := t.functions.Bytes((above-1)*8, 8)
	if err != nil {
		return record, 0, err
	}
	record = t.functions.From(uint64(le.Uint32(entry[4:])))
	if record.Size == 0 || word32(record, 0) != le.Uint32(entry) {
		return elffile.Region{}, 0, elffile.Corrupt("Go's pclntab contradicts itself")
	}
	return record, pc - uint64(le.Uint32(entry)), nil
}

func (t *goTable) lookup(addr uint64) (*GoFunc, error) {
	record, pc, err := t.record(addr)
	if record.Size == 0 {
		return nil, err
	}
	f, err := record.Bytes(0, t.flagAt+1)
	if err != nil {
		return nil, err
	}
	pcsp := le.Uint32(f[16:])
	if pcsp == 0 {
		return nil, nil // C code that Go's linker placed
	}
	size, covered, err := t.value(pcsp, pc)
	if !covered {
		return nil, err
	}
	name, err := t.names.String(uint64(le.Uint32(f[4:])), maxName)
	if err != nil {
		return nil, err
	}
	flag := f[t.flagAt]
	return &GoFunc{Name: name, FrameSize: size, Outermost: flag&goFlagTopFrame != 0, SwitchesStack: flag&goFlagSPWrite != 0}, nil
}

// value decodes a table of (value delta, pc delta) pairs up to pc, counted from the function's entry.
func (t *goTable) value(table uint32, pc uint64) (value int64, covered bool, err error) {
	r := t.pcs.From(uint64(table)).First(maxPCTable)
	value = -1
	for at, end := uint64(0), uint64(0); ; {
		pair, err := r.Bytes(at, min(r.Size-at, 2*binary.MaxVarintLen32))
		if err != nil {
			return 0, false, err
		}
		delta, n := binary.Varint(pair)
		if n <= 0 {
			return 0, false, errPCTable
		}
		if delta == 0 && at > 0 {
			return 0, false, nil // padding after the function
		}
		length, m := binary.Uvarint(pair[n:])
		if m <= 0 {
			return 0, false, errPCTable
		}
		at, value, end = at+uint64(n+m), value+delta, end+length*t.quantum
		if pc < end {
			return value, true, nil
		}
	}
}
