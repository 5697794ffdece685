package surfaces

import (
	"encoding/binary"
	"math/bits"

	"github.com/procwitness/procwitness/internal/native/unwind"
)

// registers carries unwind.Regs from one helper to the next. gob takes bytes whole and an array word by
// word, which for 10,000 threads is a tenth of the collection.
type registers []byte

func pack(regs *unwind.Regs) registers {
	return appendRegisters(make([]byte, 0, packedSize(regs)), regs)
}

func packedSize(regs *unwind.Regs) int { return (2 + bits.OnesCount32(regs.Known)) * wordBytes }

func appendRegisters(packed []byte, regs *unwind.Regs) []byte {
	packed = appendWords(packed, regs.PC, uint64(regs.Known))
	for known := regs.Known; known != 0; known &= known - 1 {
		packed = appendWords(packed, regs.R[bits.TrailingZeros32(known)])
	}
	return packed
}

// unpack leaves unknown whatever is missing.
func (packed registers) unpack() (regs unwind.Regs) {
	if len(packed) < 16 {
		return regs
	}
	regs.PC = binary.LittleEndian.Uint64(packed)
	known, words := uint32(binary.LittleEndian.Uint64(packed[8:])), packed[16:]
	for ; known != 0 && len(words) >= 8; known, words = known&(known-1), words[8:] {
		regs.Set(bits.TrailingZeros32(known), binary.LittleEndian.Uint64(words))
	}
	return regs
}
