package symbols

import "github.com/procwitness/procwitness/internal/native/elffile"

// maxSearch bounds the search of a section for the table or for a relocation.
const maxSearch = 64 << 20

// findGoTable returns the pclntab of a Go program, stripped or not, and nil for any other file.
func findGoTable(f *elffile.File) (*goTable, error) {
	r, err := goTableRegion(f)
	if r.Size == 0 {
		return nil, err
	}
	t, err := parseGoTable(r)
	if t == nil {
		return nil, err
	}
	// Function addresses count from runtime.text, which follows the C start-up code in a cgo
	// program. Up to Go 1.25 the header holds it; since then only runtime.moduledata does.
	const textInHeader, textInModuleData = 24, 176
	where := r.Addr + textInHeader
	if module, _ := f.Section(".go.module"); module.Size != 0 {
		where = module.Addr + textInModuleData
	}
	if t.text, err = pointerAt(f, where); err != nil {
		return nil, err
	}
	if f.At(t.text).Size == 0 || t.text == 0 {
		return nil, elffile.Corrupt("the start of Go's code is not recorded")
	}
	return t, nil
}

func goTableRegion(f *elffile.File) (elffile.Region, error) {
	for _, name := range [...]string{".gopclntab", ".data.rel.ro.gopclntab"} {
		if s, err := f.Section(name); s.Size != 0 || err != nil {
			return s.Region, err
		}
	}
	// Up to Go 1.25, an external linker that makes a PIE merges the table into .data.rel.ro.
	if marker, _ := f.Section(".go.buildinfo"); marker.Size == 0 {
		return elffile.Region{}, nil
	}
	s, _ := f.Section(".data.rel.ro")
	var found elffile.Region
	err := s.First(maxSearch).Stream(func(off uint64, piece []byte) bool {
		for i := 0; i < len(piece); i += 8 {
			if isGoHeader(piece[i:]) {
				found = s.From(off + uint64(i))
				return false
			}
		}
		return true
	})
	return found, err
}

// pointerAt returns the pointer stored at addr. In a PIE some linkers write it only into a relocation.
func pointerAt(f *elffile.File, addr uint64) (uint64, error) {
	word, err := f.At(addr).Bytes(0, 8)
	if err != nil {
		return 0, err
	}
	value := le.Uint64(word)
	relocations, _ := f.Section(".rela.dyn")
	if value != 0 || relocations.Size == 0 {
		return value, nil
	}
	const relaSize = 24
	err = relocations.First(maxSearch).Stream(func(_ uint64, b []byte) bool {
		for ; len(b) >= relaSize; b = b[relaSize:] {
			if le.Uint64(b) == addr {
				value = le.Uint64(b[16:])
				return false
			}
		}
		return true
	})
	return value, err
}
