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
	packed := make(registers, 0, 16+8*bits.OnesCount32(regs.Known))
	packed = binary.NativeEndian.AppendUint64(binary.NativeEndian.AppendUint64(packed, regs.PC), uint64(regs.Known))
	for n := range regs.R {
		if value, known := regs.Get(n); known {
			packed = binary.NativeEndian.AppendUint64(packed, value)
		}
	}
	return packed
}

// unpack leaves unknown whatever is missing.
func (packed registers) unpack() (regs unwind.Regs) {
	if len(packed) < 16 {
		return regs
	}
	regs.PC = binary.NativeEndian.Uint64(packed)
	known, words := uint32(binary.NativeEndian.Uint64(packed[8:])), packed[16:]
	for ; known != 0 && len(words) >= 8; known, words = known&(known-1), words[8:] {
		regs.Set(bits.TrailingZeros32(known), binary.NativeEndian.Uint64(words))
	}
	return regs
}
