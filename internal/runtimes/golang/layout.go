package golang

import (
	"cmp"
	"strings"

	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/runtimes"
)

// layout holds the offsets of the fields that are read.
type layout struct {
	// Of runtime.g.
	size, stack, sp, pc, self, syscallSP, syscallPC, status, id, since, reason, startPC, thread, waiting, turn uint64
	// Of m, sudog, hchan and pollDesc.
	tid                                                       uint64
	waiter, next, element, waitLink, channel                  uint64
	elementType                                               uint64
	fd, reader, writer, readDeadline, writeDeadline, pollSelf uint64
}

// The offsets in runtime._type and runtime.structtype, which have been the same in every version.
const (
	typeKind, typeName, typeFields, typePackage, typeBytes = 23, 40, 56, 80, 84
	kindMask, kindStruct                                   = 31, 25
	maxStructBytes                                         = 8192
)

type structure struct {
	size   uint64
	fields map[string]uint64
}

func readLayout(mem *memory.View, module *runtimes.Module, types span, minor int) (l layout, err error) {
	found := map[string]*structure{"g": nil, "gobuf": nil, "m": nil, "sudog": nil, "hchan": nil, "pollDesc": nil}
	if err := findStructures(mem, module, types, minor, found); err != nil {
		return l, err
	}
	offset := func(name, field string) uint64 {
		if s := found[name]; s != nil {
			if at, has := s.fields[field]; has && at+8 <= s.size {
				return at
			}
		}
		err = cmp.Or(err, orMissing(mem, "runtime."+name+"."+field))
		return 0
	}
	g := func(field string) uint64 { return offset("g", field) }
	l = layout{
		stack: g("stack"), sp: g("sched") + offset("gobuf", "sp"), pc: g("sched") + offset("gobuf", "pc"),
		self: g("sched") + offset("gobuf", "g"), syscallSP: g("syscallsp"), syscallPC: g("syscallpc"),
		status: g("atomicstatus"), id: g("goid"), since: g("waitsince"), reason: g("waitreason"), startPC: g("startpc"),
		thread: g("m"), waiting: g("waiting"), turn: g("trackingSeq"), tid: offset("m", "procid"),
		waiter: offset("sudog", "g"), next: offset("sudog", "next"), element: offset("sudog", "elem"),
		waitLink: offset("sudog", "waitlink"), channel: offset("sudog", "c"),
		elementType: offset("hchan", "elemtype"),
		fd:          offset("pollDesc", "fd"), reader: offset("pollDesc", "rg"), writer: offset("pollDesc", "wg"),
		readDeadline: offset("pollDesc", "rd"), writeDeadline: offset("pollDesc", "wd"), pollSelf: offset("pollDesc", "self"),
	}
	l.size = 8 + max(l.stack+8, l.sp, l.pc, l.self, l.syscallSP, l.syscallPC, l.status, l.id, l.since, l.reason,
		l.startPC, l.thread, l.waiting, l.turn)
	return l, err
}

// findStructures fills in the structures of package runtime that wanted has keys for. It searches the file, as
// most of the reflection data is never in memory.
func findStructures(mem *memory.View, module *runtimes.Module, types span, minor int, wanted map[string]*structure) error {
	const smallest, named, hasPackage = 32, 4, 1
	missing, runtimePackage := len(wanted), uint32(0)
	region := module.At(types.start - module.Bias).First(min(types.end-types.start, maxSegment))
	nameAt := func(offset []byte) string {
		encoded, _ := region.Bytes(uint64(le.Uint32(offset)), 2+uint64(len("*runtime.pollDesc")))
		return decodeName(encoded)
	}
	return region.Stream(func(off uint64, piece []byte) bool {
		for i := typeKind % 8; i < len(piece) && missing > 0; i += 8 {
			// Before the kind come the flags and two alignments.
			if piece[i]&kindMask != kindStruct || piece[i-1] != 8 || piece[i-2] != 8 ||
				piece[i-3]&(named|hasPackage) != named|hasPackage || off+uint64(i) < typeKind {
				continue
			}
			at := off + uint64(i) - typeKind
			header := piece[max(i-typeKind, 0):]
			if i < typeKind || len(header) < typeBytes {
				header, _ = region.Bytes(at, typeBytes)
			}
			// Each name is a read elsewhere in the file, and a large program has tens of thousands.
			if header == nil || le.Uint64(header) < smallest || le.Uint64(header) > maxStructBytes ||
				runtimePackage != 0 && le.Uint32(header[typePackage:]) != runtimePackage {
				continue
			}
			if runtimePackage == 0 && nameAt(header[typePackage:]) != "runtime" {
				continue
			}
			runtimePackage = le.Uint32(header[typePackage:])
			name := strings.TrimPrefix(nameAt(header[typeName:]), "*runtime.")
			if known, isWanted := wanted[name]; isWanted && known == nil {
				wanted[name] = &structure{le.Uint64(header), readFields(mem, types.start+at, minor)}
				missing--
			}
		}
		return missing > 0
	})
}

// decodeName decodes a runtime.name: flags, a length and the text. It returns "" unless data holds all of it.
func decodeName(data []byte) string {
	if len(data) < 2 || int(data[1]) > len(data)-2 {
		return ""
	}
	return string(data[2:][:data[1]])
}

func readName(mem *memory.View, addr uint64) string {
	const longest = 32
	return decodeName(mem.Bytes(addr, 2+min(int(mem.U8(addr+1)), longest)))
}

func readFields(mem *memory.View, typ uint64, minor int) map[string]uint64 {
	const maxFields, fieldWords = 256, 3
	fields := map[string]uint64{}
	words := mem.Words(mem.U64(typ+typeFields), fieldWords*int(min(mem.U64(typ+typeFields+8), maxFields)))
	for ; len(words) > 0; words = words[fieldWords:] {
		offset := words[2]
		if minor == 18 { // the lowest bit says whether the field is embedded
			offset >>= 1
		}
		if offset < maxStructBytes {
			fields[readName(mem, words[0])] = offset
		}
	}
	return fields
}
