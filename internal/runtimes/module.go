package runtimes

import (
	"maps"
	"path"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/elffile"
	"github.com/procwitness/procwitness/internal/observe"
)

// Module is an ELF file as a process has it mapped.
type Module struct {
	*elffile.File
	Mapping observe.Mapping // of its code
	// Bias is what the process adds to the addresses in the file.
	Bias uint64
}

// FileName returns the last part of a mapping's path, whether or not the file is deleted.
func FileName(m observe.Mapping) string { return path.Base(strings.TrimSuffix(m.Path, " (deleted)")) }

// Code returns one mapping of code for each file whose name match accepts.
func Code(mappings []observe.Mapping, match func(name string) bool) (found []observe.Mapping) {
	for _, m := range mappings {
		same := func(other observe.Mapping) bool { return other.Inode == m.Inode && other.Device == m.Device }
		if m.Exec && m.Inode != 0 && match(FileName(m)) && !slices.ContainsFunc(found, same) {
			found = append(found, m)
		}
	}
	return found
}

// Module opens the file behind a mapping of code.
func (t *Target) Module(m observe.Mapping) (*Module, error) {
	file, err := t.Open(m)
	if err != nil {
		return nil, err
	}
	elf, err := elffile.Open(file.ReaderAt, file.Size)
	if err != nil {
		return nil, err
	}
	bias, ok := elf.Bias(m.Start, m.Offset)
	if !ok {
		return nil, elffile.Corrupt("no segment holds the code that is mapped")
	}
	return &Module{elf, m, bias}, nil
}

// Executable opens the program itself.
func (t *Target) Executable() (*Module, error) {
	for _, m := range t.Maps {
		if m.Exec && m.Inode != 0 && m.Path == t.ExePath {
			return t.Module(m)
		}
	}
	return nil, ErrAbsent
}

// Exported returns the addresses in the process of the dynamic symbols that want accepts. Stripping leaves those.
func (m *Module) Exported(want func(name []byte) bool) (map[string]uint64, error) {
	return m.addresses(".dynsym", want)
}

// Lookup returns the addresses in the process of those of the names that the file defines. It turns to the full
// symbol table only for a name that is not exported.
func (m *Module) Lookup(names ...string) (map[string]uint64, error) {
	want := oneOf(names)
	found, err := m.Exported(want)
	if err != nil || len(found) == len(names) {
		return found, err
	}
	all, err := m.addresses(".symtab", want)
	maps.Copy(all, found)
	return all, err
}

func (m *Module) addresses(table string, want func([]byte) bool) (map[string]uint64, error) {
	symbols, err := m.Symbols(table, want)
	found := make(map[string]uint64, len(symbols))
	for name, symbol := range symbols {
		found[name] = symbol.Addr + m.Bias
	}
	return found, err
}

// SectionAt returns where a section lies in the process. One that is absent has size 0.
func (m *Module) SectionAt(name string) (addr, size uint64, err error) {
	s, err := m.Section(name)
	return s.Start + m.Bias, s.Length, err
}

// Exporter returns the file that exports key: a library whose name match accepts, or else the program itself. It returns
// ErrAbsent if neither does.
func (t *Target) Exporter(match func(name string) bool, key string) (*Module, error) {
	files := Code(t.Maps, match)
	if i := slices.IndexFunc(t.Maps, func(m observe.Mapping) bool { return m.Exec && m.Path == t.ExePath }); i >= 0 {
		files = append(files, t.Maps[i])
	}
	for _, m := range files {
		module, err := t.Module(m)
		if err != nil {
			return nil, err
		}
		if found, err := module.Exported(oneOf([]string{key})); err != nil || len(found) > 0 {
			return module, err
		}
	}
	return nil, ErrAbsent
}

func oneOf(names []string) func([]byte) bool {
	return func(name []byte) bool {
		return slices.ContainsFunc(names, func(n string) bool { return n == string(name) })
	}
}

// UsesMusl reports whether the C library of a process is musl.
func UsesMusl(mappings []observe.Mapping) bool {
	return len(Code(mappings, func(name string) bool { return strings.HasPrefix(name, "ld-musl") })) > 0
}

// HasFrame reports whether match accepts a frame of any user stack that has been read.
func HasFrame(p *observe.Process, match func(evidence.Frame) bool) bool {
	seen := map[*evidence.Stack]bool{nil: true}
	for i := range p.Threads {
		if stack := p.Threads[i].UserStack; !seen[stack] {
			if seen[stack] = true; slices.ContainsFunc(stack.Frames, match) {
				return true
			}
		}
	}
	return false
}
