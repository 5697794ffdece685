package bpf

import (
	"bytes"
	"strings"
	"sync"
)

// Layouts gives the offsets of members of the kernel's structs, from its BTF.
type Layouts struct {
	// parts is the kernel, and then a module whose types and strings go on where the kernel's end.
	parts   []*kernelTypes
	structs map[string][]uint32
	offsets map[string]int
	hook    uint32
}

// kernelLayouts reads the kernel's BTF, and that of FUSE if it is a module and has any. A helper asks once for each
// process that it reads, and this is most of the cost.
var kernelLayouts = sync.OnceValues(func() (*Layouts, error) {
	kernel, err := openKernelTypes()
	if err != nil {
		return nil, err
	}
	l := &Layouts{structs: map[string][]uint32{}, offsets: map[string]int{}}
	if err := l.add(kernel); err != nil {
		kernel.close()
		return nil, err
	}
	if types, err := openTypesOf("fuse"); err == nil {
		_ = l.add(types) // the structs before the damage are sound, and the others are missing
	}
	return l, nil
})

func (l *Layouts) add(part *kernelTypes) error {
	before := uint32(0)
	if len(l.parts) > 0 {
		before = uint32(len(l.parts[0].starts) - 1)
	}
	l.parts = append(l.parts, part)
	return part.scan(func(id uint32, t []byte) {
		switch kind := kindOf(t); {
		case kind == kindStruct:
			name := string(cString(l.from(t)))
			l.structs[name] = append(l.structs[name], before+id)
		case kind == kindFunc && l.hook == 0 && bytes.HasPrefix(l.from(t), []byte("bpf_iter_task\x00")):
			l.hook = id
		}
	})
}

// from returns the string table from the name of a type or member onwards.
func (l *Layouts) from(named []byte) []byte {
	at := int(word(named, 0))
	for _, part := range l.parts {
		if at < len(part.strings) {
			return part.strings[at:]
		}
		at -= len(part.strings)
	}
	return nil
}

// composite returns a struct or a union without its aliases, or nil for any other type.
func (l *Layouts) composite(id uint32) []byte {
	for range maxNesting {
		var t []byte
		for _, part := range l.parts {
			if id > 0 && int(id) < len(part.starts) {
				t = part.types[part.starts[id]:]
				break
			}
			id -= uint32(len(part.starts) - 1)
		}
		if t == nil {
			return nil
		}
		switch kindOf(t) {
		case kindStruct, kindUnion:
			return t
		case kindTypedef, kindVolatile, kindConst, kindRestrict, kindTypeTag:
			id = word(t, 2)
		default:
			return nil
		}
	}
	return nil
}

// Offset returns where a member, such as "file.f_path.dentry", is in its struct.
func (l *Layouts) Offset(member string) (offset uint64, exists bool) {
	at, known := l.offsets[member]
	if !known {
		at = -1
		name, path, _ := strings.Cut(member, ".")
		for _, id := range l.structs[name] { // drivers reuse names
			if steps := maxCopies; at < 0 {
				at = l.find(id, path, &steps)
			}
		}
		l.offsets[member] = at
	}
	return uint64(max(at, 0)), at >= 0
}

// find returns the offset of a path in a type, or -1. It looks inside members that have no name.
func (l *Layouts) find(id uint32, path string, steps *int) int {
	t := l.composite(id)
	first, rest, nested := strings.Cut(path, ".")
	for i := 0; t != nil && i < itemsOf(t) && *steps > 0 && typeSize+(i+1)*memberSize <= len(t); i++ {
		*steps--
		raw, inner := t[typeSize+i*memberSize:], -1
		switch name := cString(l.from(raw)); {
		case len(name) == 0:
			inner = l.find(word(raw, 1), path, steps)
		case string(name) == first && nested:
			inner = l.find(word(raw, 1), rest, steps)
		case string(name) == first:
			inner = 0
		}
		if inner >= 0 {
			return int(word(raw, 2)&0xffffff)/8 + inner
		}
	}
	return -1
}
