package symbols

import (
	"cmp"
	"math"
	"slices"
	"sort"
	"strings"

	"github.com/procwitness/procwitness/internal/native/elffile"
)

const (
	symbolSize = 24
	// Of a larger table only the first part is used.
	maxSymbols   = 4 << 20
	maxFunctions = 1 << 20
	maxAliases   = 16
	maxName      = 4096
	// Sorting a table costs about as much as this many passes over it.
	passesBeforeSort = 64
)

// function is kept to 16 bytes, so that the largest table takes 16 MiB.
type function struct {
	addr       uint64
	size, name uint32
}

// table holds the functions of one symbol table. Their names stay in the file.
type table struct {
	functions []function
	names     elffile.Region
	longest   uint64
	passes    int
}

func readTable(f *elffile.File, section string) (*table, error) {
	s, err := f.Section(section)
	if s.Size == 0 {
		return nil, err
	}
	t := &table{names: f.Linked(s), functions: make([]function, 0, min(s.Size/symbolSize, 4096))}
	err = s.First(maxSymbols * symbolSize).Stream(func(_ uint64, b []byte) bool {
		for ; len(b) >= symbolSize && len(t.functions) < maxFunctions; b = b[symbolSize:] {
			const typeFunc, typeIndirect, undefined = 2, 10, 0
			kind, size := b[4]&0xf, le.Uint64(b[16:])
			if (kind == typeFunc || kind == typeIndirect) && le.Uint16(b[6:]) != undefined && size <= math.MaxUint32 {
				t.functions = append(t.functions, function{addr: le.Uint64(b[8:]), size: uint32(size), name: le.Uint32(b)})
				t.longest = max(t.longest, size)
			}
		}
		return len(t.functions) < maxFunctions
	})
	if err != nil {
		return nil, err
	}
	return t, nil
}

// near returns a part of the table that holds every function that name could choose.
func (t *table) near(addr, floor uint64) []function {
	if t.passes++; t.passes < passesBeforeSort {
		return t.functions
	}
	if t.passes == passesBeforeSort {
		slices.SortStableFunc(t.functions, func(a, b function) int { return cmp.Compare(a.addr, b.addr) })
	}
	low := min(floor, addr-min(addr, t.longest))
	from := sort.Search(len(t.functions), func(i int) bool { return t.functions[i].addr >= low })
	to := sort.Search(len(t.functions), func(i int) bool { return t.functions[i].addr > addr })
	return t.functions[from:to]
}

// name returns the best name of the innermost function around addr.
func (t *table) name(addr, floor uint64) (string, error) {
	aliases := make([]function, 0, maxAliases)
	for _, f := range t.near(addr, floor) {
		if f.addr > addr || (addr-f.addr >= uint64(f.size) && (f.size != 0 || f.addr < floor)) {
			continue
		}
		if len(aliases) > 0 && f.addr > aliases[0].addr {
			aliases = aliases[:0]
		}
		if len(aliases) == 0 || (f.addr == aliases[0].addr && len(aliases) < maxAliases) {
			aliases = append(aliases, f)
		}
	}
	best := ""
	for _, f := range aliases {
		name, err := t.names.String(uint64(f.name), maxName)
		if err != nil {
			return "", err
		}
		name, _, _ = strings.Cut(name, "@") // a symbol version
		name = strings.TrimPrefix(name, "__GI_")
		if name != "" && (best == "" || plainer(name, best)) {
			best = name
		}
	}
	return best, nil
}

// plainer reports whether a is the alias that a programmer would have written: read, not __read or
// __libc_read, and open, not open64.
func plainer(a, b string) bool {
	underscores := func(s string) int { return len(s) - len(strings.TrimLeft(s, "_")) }
	return cmp.Or(cmp.Compare(underscores(a), underscores(b)), cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) < 0
}
