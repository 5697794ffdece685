// Package loop reads the machine code of a small loop, to see what samples of the general registers cannot.
//
// Of this module it imports only internal/native/unwind.
package loop

import (
	"encoding/binary"
	"slices"
	"strings"

	"golang.org/x/arch/x86/x86asm"

	"github.com/procwitness/procwitness/internal/native/unwind"
)

// instruction is what matters of one.
type instruction struct {
	length   int
	jump     int // where it may go, from its own start, or 0
	computes bool
}

// Computes reports whether the loop through code[first] and code[last] does arithmetic in floating-point or vector
// registers, or straight in memory. An atomic operation is taken for a try at a lock. Code that cannot be decoded may
// do anything.
func Computes(arch unwind.Arch, code []byte, first, last int) bool {
	decode := decodeAMD64
	if arch == unwind.ARM64 {
		decode = decodeARM64
	}
	start, end := first, last+1
	for at := last; at < len(code); {
		in := decode(code[at:])
		if target := at + in.jump; in.jump < 0 && target >= 0 && target <= first {
			start, end = target, at+1
			break
		}
		at += in.length
	}
	for at := start; at < min(end, len(code)); {
		in := decode(code[at:])
		if in.computes {
			return true
		}
		at += in.length
	}
	return false
}

var (
	inMemory = []x86asm.Op{
		x86asm.ADC, x86asm.ADD, x86asm.DEC, x86asm.INC, x86asm.NEG, x86asm.NOT, x86asm.RCL, x86asm.RCR, x86asm.ROL, x86asm.ROR,
		x86asm.SAR, x86asm.SBB, x86asm.SHL, x86asm.SHR, x86asm.SUB, x86asm.XOR,
	}
	// onlyLooks holds parts of the names of the floating-point instructions that load, store or compare.
	onlyLooks = []string{"MOV", "COM", "FLD", "FST", "FXCH"}
)

func decodeAMD64(code []byte) instruction {
	inst, err := x86asm.Decode(code, 64)
	if err != nil || inst.Op == 0 {
		return instruction{length: len(code), computes: true}
	}
	in, name := instruction{length: inst.Len}, inst.Op.String()
	floating := strings.HasPrefix(name, "F")
	switch first := inst.Args[0].(type) {
	case x86asm.Rel:
		if inst.Op != x86asm.CALL {
			in.jump = inst.Len + int(first)
		}
	case x86asm.Reg:
		floating = floating || first >= x86asm.F0 && first <= x86asm.Z31
	case x86asm.Mem:
		atomic := slices.ContainsFunc(inst.Prefix[:], func(p x86asm.Prefix) bool { return p&0xff == x86asm.PrefixLOCK })
		in.computes = !atomic && slices.Contains(inMemory, inst.Op)
	}
	in.computes = in.computes || floating && !slices.ContainsFunc(onlyLooks, func(part string) bool { return strings.Contains(name, part) })
	return in
}

// decodeARM64 follows the index by encoding of the Arm architecture manual. Memory is changed only through registers.
func decodeARM64(code []byte) instruction {
	const length = 4
	if len(code) < length {
		return instruction{length: length, computes: true}
	}
	word, in := binary.LittleEndian.Uint32(code), instruction{length: length}
	offset := func(low, bits int) int { return int(int32(word<<(32-low-bits))>>(32-bits)) * length }
	switch {
	case word&0xfc000000 == 0x14000000: // B
		in.jump = offset(0, 26)
	case word&0xff000000 == 0x54000000, word&0x7e000000 == 0x34000000: // B.cond, CBZ and CBNZ
		in.jump = offset(5, 19)
	case word&0x7e000000 == 0x36000000: // TBZ and TBNZ
		in.jump = offset(5, 14)
	case word&0xff20fc07 == 0x1e202000: // FCMP and FCMPE
	case word&0x0e000000 == 0x0e000000, word&0x1e000000 == 0x04000000: // floating point and SIMD; SVE
		in.computes = true
	}
	return in
}
