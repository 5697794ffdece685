// Package decode reads the numbers of DWARF, which both the unwind tables and the debug information are written in.
package decode

// Cursor reads on through some bytes. A read that cannot be done gives zero and sets Failed, so a parser checks once,
// at its end.
type Cursor struct {
	Data   []byte
	At     uint64 // the address or the offset of Data[0]
	Failed bool
}

// Fail ends the reading.
func (c *Cursor) Fail() { c.Data, c.Failed = nil, true }

// Take returns the next n bytes.
func (c *Cursor) Take(n uint64) []byte {
	if n > uint64(len(c.Data)) {
		c.Fail()
		return nil
	}
	taken := c.Data[:n]
	c.Data, c.At = c.Data[n:], c.At+n
	return taken
}

// Fixed reads a little-endian number of some bytes.
func (c *Cursor) Fixed(size uint64) (value uint64) {
	for i, b := range c.Take(size) {
		value |= uint64(b) << (8 * i)
	}
	return value
}

func (c *Cursor) leb() (value uint64, bits int) {
	const longest = 10
	for i, b := range c.Data[:min(len(c.Data), longest)] {
		if value |= uint64(b&0x7f) << (7 * i); b < 0x80 {
			c.Take(uint64(i) + 1)
			return value, 7 * (i + 1)
		}
	}
	c.Fail()
	return 0, 0
}

// ULEB reads an unsigned LEB128 number.
func (c *Cursor) ULEB() uint64 {
	value, _ := c.leb()
	return value
}

// SLEB reads a signed LEB128 number.
func (c *Cursor) SLEB() int64 {
	value, bits := c.leb()
	spare := max(64-bits, 0)
	return int64(value) << spare >> spare
}
