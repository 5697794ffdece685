package unwind

import "encoding/binary"

var le = binary.LittleEndian

// cursor decodes DWARF data. A read that cannot be done gives zero and sets bad, so a parser checks
// once, at its end.
type cursor struct {
	data []byte
	addr uint64 // the virtual address of data[0]
	bad  bool
}

func (c *cursor) fail() { c.data, c.bad = nil, true }

func (c *cursor) take(n uint64) []byte {
	if n > uint64(len(c.data)) {
		c.fail()
		return nil
	}
	taken := c.data[:n]
	c.data, c.addr = c.data[n:], c.addr+n
	return taken
}

func (c *cursor) unsigned(size uint64) (v uint64) {
	for i, b := range c.take(size) {
		v |= uint64(b) << (8 * i)
	}
	return v
}

func (c *cursor) signed(size uint64) int64 {
	shift := 64 - 8*size
	return int64(c.unsigned(size)<<shift) >> shift
}

func (c *cursor) byte() byte { return byte(c.unsigned(1)) }

func (c *cursor) leb() (v uint64, bits uint) {
	for bits < 70 {
		b := c.byte()
		v |= uint64(b&0x7f) << bits
		if bits += 7; b < 0x80 {
			return v, min(bits, 64)
		}
	}
	c.fail()
	return 0, 64
}

func (c *cursor) uleb() uint64 {
	v, _ := c.leb()
	return v
}

func (c *cursor) sleb() int64 {
	v, bits := c.leb()
	return int64(v<<(64-bits)) >> (64 - bits)
}

// block returns bytes that are preceded by their length.
func (c *cursor) block() []byte { return c.take(c.uleb()) }

// Pointer encodings (DW_EH_PE_*): the low half is the format, the high half what it counts from.
const (
	encAbsolute = 0x00
	encFormat   = 0x0f
	encPCRel    = 0x10
	// encSearchTable is a signed 32-bit offset from the start of .eh_frame_hdr.
	encSearchTable = 0x3b
)

func (c *cursor) pointer(encoding byte) (v uint64) {
	at := c.addr
	switch format := encoding & encFormat; format {
	case 0:
		v = c.unsigned(8)
	case 1:
		v = c.uleb()
	case 2, 3, 4:
		v = c.unsigned(1 << (format - 1))
	case 9:
		v = uint64(c.sleb())
	case 10, 11, 12:
		v = uint64(c.signed(1 << (format - 9)))
	default:
		c.fail()
	}
	switch encoding &^ encFormat {
	case encAbsolute:
	case encPCRel:
		v += at
	default:
		c.fail()
	}
	return v
}
