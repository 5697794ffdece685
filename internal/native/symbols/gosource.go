package symbols

import (
	"github.com/procwitness/procwitness/internal/native/dwarf"
	"github.com/procwitness/procwitness/internal/native/elffile"
)

// GoFrame is a place in the source of a Go program.
type GoFrame struct {
	dwarf.Frame
	// Wrapper marks a function that the compiler made, and that Go's own dumps leave out.
	Wrapper bool
}

// GoTable returns the virtual address of the pclntab of a Go program, and 0 for any other file.
func (m *Module) GoTable() (uint64, error) {
	t, err := m.goTable()
	if t == nil {
		return 0, err
	}
	return t.addr, nil
}

// GoSource returns the inlined calls at the virtual address addr, innermost first, and last the function that holds
// them. funcData is the virtual address that runtime.moduledata has in its field gofunc.
func (m *Module) GoSource(addr, funcData uint64) (frames []GoFrame, err error) {
	const maxInlined, inlineIndexTable, inlineTreeData, none = 64, 2, 3, 1<<32 - 1
	t, err := m.goTable()
	if t == nil {
		return nil, err
	}
	record, pc, err := t.record(addr)
	if record.Size == 0 {
		return nil, err
	}
	f, err := record.Bytes(0, t.flagAt+3)
	if err != nil {
		return nil, err
	}
	// The offsets of the tables by address follow the record, and then those of its data.
	tables, offsets := uint64(le.Uint32(f[28:])), record.From(t.flagAt+3)
	var indexes uint32
	var tree elffile.Region
	if tables > inlineIndexTable && f[t.flagAt+2] > inlineTreeData {
		if at := word32(offsets, tables+inlineTreeData); at != none {
			indexes, tree = word32(offsets, inlineIndexTable), m.file.At(funcData+uint64(at))
		}
	}
	for len(frames) < maxInlined {
		frame, name, id := GoFrame{Frame: t.place(f, pc)}, le.Uint32(f[4:]), f[t.flagAt-1]
		if index := t.valueOr(indexes, pc); index >= 0 {
			call, err := tree.Bytes(uint64(index)*t.call.size, t.call.size)
			if err != nil {
				return nil, err
			}
			frame.Inlined, name, id = true, le.Uint32(call[t.call.name:]), call[t.call.id]
			pc = uint64(le.Uint32(call[t.call.name+4:]))
		}
		if frame.Function, err = t.names.String(uint64(name), maxName); err != nil {
			return nil, err
		}
		frame.Wrapper = id != 0 && id == t.wrapperID()
		if frames = append(frames, frame); !frame.Inlined {
			break
		}
	}
	return frames, nil
}

// inlinedCallLayout is that of runtime.inlinedCall, in which the caller's address follows the name.
type inlinedCallLayout struct{ size, id, name uint64 }

// word32 returns an element of an array, or 0.
func word32(r elffile.Region, index uint64) uint32 {
	if data, err := r.Bytes(index*4, 4); err == nil {
		return le.Uint32(data)
	}
	return 0
}

// valueOr is value for a table that may be absent or damaged, for which it returns -1.
func (t *goTable) valueOr(table uint32, pc uint64) int64 {
	if table != 0 {
		if value, covered, _ := t.value(table, pc); covered {
			return value
		}
	}
	return -1
}

func (t *goTable) place(f []byte, pc uint64) (frame dwarf.Frame) {
	if file := t.valueOr(le.Uint32(f[20:]), pc); file >= 0 {
		frame.File, _ = t.files.String(uint64(word32(t.units, uint64(le.Uint32(f[32:]))+uint64(file))), maxName)
		frame.Line = int(max(int32(t.valueOr(le.Uint32(f[24:]), pc)), 0))
	}
	return frame
}

// wrapperID returns the function ID of wrappers. It changes with the version, and runtime.deferreturn always has it.
func (t *goTable) wrapperID() byte {
	const searched, known = 1 << 14, "runtime.deferreturn"
	id, _ := t.wrapper.get(func() (byte, error) {
		for i := range min(t.count, searched) {
			f, err := t.functions.Bytes(uint64(word32(t.functions, 2*i+1)), t.flagAt)
			if err != nil {
				return 0, err
			}
			if id := f[t.flagAt-1]; id != 0 {
				if name, _ := t.names.String(uint64(le.Uint32(f[4:])), len(known)+1); name == known {
					return id, nil
				}
			}
		}
		return 0, nil
	})
	return id
}
