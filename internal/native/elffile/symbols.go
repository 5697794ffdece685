package elffile

import "bytes"

const symbolSize = 24

// Symbol is a function or a variable that a file defines.
type Symbol struct{ Addr, Size uint64 }

// Symbols returns those of a table, ".dynsym" or ".symtab", whose names want accepts. want must not keep the name.
func (f *File) Symbols(table string, want func(name []byte) bool) (map[string]Symbol, error) {
	const maxNames, undefined = 64 << 20, 0
	found := map[string]Symbol{}
	s, err := f.Section(table)
	if s.Size == 0 {
		return found, err
	}
	names, err := f.Linked(s).All(maxNames)
	if err != nil {
		return found, err
	}
	return found, s.Stream(func(_ uint64, b []byte) bool {
		for ; len(b) >= symbolSize; b = b[symbolSize:] {
			const maxName = 1024
			at := int(le.Uint32(b))
			if le.Uint16(b[6:]) == undefined || at >= len(names) {
				continue
			}
			if name, _, _ := bytes.Cut(names[at:min(at+maxName, len(names))], []byte{0}); want(name) {
				found[string(name)] = Symbol{le.Uint64(b[8:]), le.Uint64(b[16:])}
			}
		}
		return true
	})
}

// Bias returns what is added to the file's addresses, given that its code from a file offset is mapped at start.
func (f *File) Bias(start, offset uint64) (bias uint64, ok bool) {
	// A mapping begins at a page boundary, which may lie before its segment.
	const largestPage = 64 << 10
	for _, s := range f.segments {
		if s.kind == segmentLoad && s.flags&segmentExec != 0 && offset+largestPage > s.off && offset < s.off+s.Size {
			return start - offset + s.off - s.Addr, true
		}
	}
	return 0, false
}
