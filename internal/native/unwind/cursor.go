package unwind

import (
	"encoding/binary"

	"github.com/procwitness/procwitness/internal/native/decode"
)

var le = binary.LittleEndian

// cursor decodes unwind tables. Its At is a virtual address.
type cursor struct{ decode.Cursor }

func newCursor(data []byte, addr uint64) cursor { return cursor{decode.Cursor{Data: data, At: addr}} }

func (c *cursor) signed(size uint64) int64 {
	shift := 64 - 8*size
	return int64(c.Fixed(size)<<shift) >> shift
}

func (c *cursor) byte() byte { return byte(c.Fixed(1)) }

// block returns bytes that are preceded by their length.
func (c *cursor) block() []byte { return c.Take(c.ULEB()) }

// Pointer encodings (DW_EH_PE_*): the low half is the format, the high half what it counts from.
const (
	encAbsolute = 0x00
	encFormat   = 0x0f
	encPCRel    = 0x10
	// encSearchTable is a signed 32-bit offset from the start of .eh_frame_hdr.
	encSearchTable = 0x3b
)

func (c *cursor) pointer(encoding byte) (v uint64) {
	at := c.At
	switch format := encoding & encFormat; format {
	case 0:
		v = c.Fixed(8)
	case 1:
		v = c.ULEB()
	case 2, 3, 4:
		v = c.Fixed(1 << (format - 1))
	case 9:
		v = uint64(c.SLEB())
	case 10, 11, 12:
		v = uint64(c.signed(1 << (format - 9)))
	default:
		c.Fail()
	}
	switch encoding &^ encFormat {
	case encAbsolute:
	case encPCRel:
		v += at
	default:
		c.Fail()
	}
	return v
}
