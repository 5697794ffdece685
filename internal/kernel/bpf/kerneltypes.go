package bpf

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"os"
	"strings"

	"github.com/cilium/ebpf/btf"
	"golang.org/x/sys/unix"
)

// The format is that of the kernel's Documentation/bpf/btf.rst.
const (
	kindInt = iota + 1
	kindPointer
	kindArray
	kindStruct
	kindUnion
	kindEnum
	kindForward
	kindTypedef
	kindVolatile
	kindConst
	kindRestrict
	kindFunc
	kindFuncProto
	kindVar
	kindDatasec
	kindFloat
	kindDeclTag
	kindTypeTag
	kindEnum64

	typeSize   = 12
	memberSize = 12
	maxNesting = 32
	maxCopies  = 1 << 14
)

var errDamagedBTF = errors.New("damaged BTF")

// extent is the size of what follows a type: a fixed part, and a part for each of its items.
type extent struct{ fixed, item int }

// kernelTypes copies a few structs out of the 150,000 types of a kernel's BTF, in one pass over the
// raw bytes, so that CO-RE has only those to decode.
type kernelTypes struct {
	close          func()
	types, strings []byte
	extents        []extent // by kind
	starts         []uint32 // by type ID
	fields         map[string]bool
	copies         int
}

func openKernelTypes() (*kernelTypes, error) { return openTypesOf("vmlinux") }

func openTypesOf(module string) (*kernelTypes, error) {
	file, err := os.Open("/sys/kernel/btf/" + module)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	size := int(info.Size())
	if size == 0 {
		return nil, fmt.Errorf("%s is empty", file.Name())
	}
	raw, err := unix.Mmap(int(file.Fd()), 0, size, unix.PROT_READ, unix.MAP_PRIVATE)
	copied := err != nil // before 6.16
	if copied {
		// Outside the Go heap, where megabytes would start a garbage collection.
		raw, err = unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_POPULATE)
		if err != nil {
			return nil, os.NewSyscallError("mmap", err)
		}
		_, err = file.ReadAt(raw, 0)
	}
	release := func() { _ = unix.Munmap(raw) }
	var kernel *kernelTypes
	if err == nil {
		kernel, err = parseKernelTypes(raw)
	}
	if err != nil {
		release()
		return nil, err
	}
	kernel.close = release
	return kernel, nil
}

func word(b []byte, index int) uint32 { return binary.LittleEndian.Uint32(b[4*index:]) }

func parseKernelTypes(raw []byte) (*kernelTypes, error) {
	const magic, shortHeader, layoutHeader = 0xeb9f, 24, 32
	if len(raw) < layoutHeader || binary.LittleEndian.Uint16(raw) != magic || word(raw, 1) < shortHeader {
		return nil, errDamagedBTF
	}
	section := func(index int) []byte {
		start := int(word(raw, 1)) + int(word(raw, index))
		if end := start + int(word(raw, index+1)); end <= len(raw) {
			return raw[start:end:end]
		}
		return nil
	}
	k := &kernelTypes{types: section(2), strings: section(4), extents: []extent{
		kindInt: {4, 0}, kindArray: {12, 0}, kindStruct: {0, memberSize}, kindUnion: {0, memberSize},
		kindEnum: {0, 8}, kindFuncProto: {0, 8}, kindVar: {4, 0}, kindDatasec: {0, 12},
		kindDeclTag: {4, 0}, kindEnum64: {0, 12},
	}}
	if k.types == nil || k.strings == nil {
		return nil, errDamagedBTF
	}
	// A newer kernel may describe the kinds that are newer than this code.
	if word(raw, 1) >= layoutHeader {
		for layout := section(6); len(layout) >= 4*(len(k.extents)+1); {
			entry := layout[4*len(k.extents):]
			k.extents = append(k.extents, extent{int(entry[0]), int(entry[1])})
		}
	}
	return k, nil
}

func kindOf(t []byte) int  { return int(word(t, 1) >> 24 & 0x7f) }
func itemsOf(t []byte) int { return int(word(t, 1) & 0xffffff) }

// from returns the string table from the name of a type or member onwards.
func (k *kernelTypes) from(named []byte) []byte {
	return k.strings[min(int(word(named, 0)), len(k.strings)):]
}

// scan finds where each type starts, and visits it.
func (k *kernelTypes) scan(visit func(id uint32, t []byte)) error {
	k.starts = make([]uint32, 1, 1+len(k.types)/20)
	for at := 0; at < len(k.types); {
		t := k.types[at:]
		if len(t) < typeSize {
			return errDamagedBTF
		}
		kind := kindOf(t)
		if kind >= len(k.extents) {
			return fmt.Errorf("it holds a type of unknown kind %d", kind)
		}
		k.starts = append(k.starts, uint32(at))
		if at += typeSize + k.extents[kind].fixed + k.extents[kind].item*itemsOf(t); at > len(k.types) {
			return errDamagedBTF
		}
		visit(uint32(len(k.starts)-1), t)
	}
	return nil
}

// extract returns the kernel's forms of the structs in local, with only the fields that local
// names, and the ID of a function, or 0 if the kernel has none of that name.
func (k *kernelTypes) extract(local *btf.Spec, function string) (*btf.Spec, uint32, error) {
	structs := map[string]bool{}
	k.fields = map[string]bool{"": true}
	for t, err := range local.All() {
		if err != nil {
			return nil, 0, err
		}
		if s, ok := t.(*btf.Struct); ok {
			name, _, _ := strings.Cut(s.Name, "___")
			structs[name] = name != ""
			for _, member := range s.Members {
				k.fields[member.Name] = true
			}
		}
	}

	var roots []uint32
	var functionID uint32
	terminated := append([]byte(function), 0)
	err := k.scan(func(id uint32, t []byte) {
		switch kind := kindOf(t); {
		case kind == kindStruct && structs[string(cString(k.from(t)))]:
			roots = append(roots, id)
		case kind == kindFunc && functionID == 0 && bytes.HasPrefix(k.from(t), terminated):
			functionID = id
		}
	})
	if err != nil {
		return nil, 0, err
	}

	var builder btf.Builder
	for _, id := range roots {
		if _, err := builder.Add(k.copyType(id, 0)); err != nil {
			return nil, 0, err
		}
	}
	spec, err := builder.Spec()
	return spec, functionID, err
}

// copyType decodes a type as far as the layout of a struct depends on it: a pointer leads nowhere.
// What it cannot decode is void, which no relocation matches.
func (k *kernelTypes) copyType(id uint32, depth int) btf.Type {
	if k.copies++; id == 0 || int(id) >= len(k.starts) || depth > maxNesting || k.copies > maxCopies {
		return &btf.Void{}
	}
	t := k.types[k.starts[id]:]
	name, size := string(cString(k.from(t))), word(t, 2)
	switch kindOf(t) {
	case kindInt:
		return &btf.Int{Name: name, Size: size, Encoding: btf.IntEncoding(word(t, 3) >> 24 & 0xf)}
	case kindEnum, kindEnum64:
		return &btf.Int{Name: name, Size: size}
	case kindPointer:
		return &btf.Pointer{Target: &btf.Void{}}
	case kindArray:
		return &btf.Array{Type: k.copyType(word(t, 3), depth+1), Index: &btf.Int{Size: 4}, Nelems: word(t, 5)}
	case kindStruct:
		return &btf.Struct{Name: name, Size: size, Members: k.copyMembers(t, depth)}
	case kindUnion:
		return &btf.Union{Name: name, Size: size, Members: k.copyMembers(t, depth)}
	case kindTypedef, kindVolatile, kindConst, kindRestrict, kindTypeTag:
		return k.copyType(word(t, 2), depth+1)
	}
	return &btf.Void{}
}

func (k *kernelTypes) copyMembers(t []byte, depth int) []btf.Member {
	var members []btf.Member
	hasBitfields := word(t, 1)>>31 != 0
	for i := range itemsOf(t) {
		raw := t[typeSize+i*memberSize:]
		name := cString(k.from(raw))
		if !k.fields[string(name)] {
			continue
		}
		member := btf.Member{Name: string(name), Type: k.copyType(word(raw, 1), depth+1), Offset: btf.Bits(word(raw, 2))}
		if hasBitfields {
			member.Offset, member.BitfieldSize = member.Offset&0xffffff, member.Offset>>24
		}
		members = append(members, member)
	}
	return members
}
