package dwarf

// class says how the number of a value is to be taken.
type class uint8

const (
	absent class = iota
	constant
	address
	addressIndex
	listIndex
	inlineText
	textOffset
	lineTextOffset
	textIndex
	unitReference
	fileReference
	elsewhere // in a supplementary file, or of no use here
)

type value struct {
	class  class
	number uint64
	text   []byte
}

const formImplicitConstant = 0x21

// The sizes of forms that have no fixed one.
const (
	sizeUnsigned = 100 + iota
	sizeOffset
)

// plainForms are the forms that hold one number, by their codes in section 7.5.6 of DWARF 5.
var plainForms = [...]struct {
	class class
	size  uint64
}{
	0x01: {address, 8},
	0x0b: {constant, 1}, 0x05: {constant, 2}, 0x06: {constant, 4}, 0x07: {constant, 8}, 0x0f: {constant, sizeUnsigned},
	0x0d: {constant, sizeUnsigned}, 0x0c: {constant, 1}, 0x19: {constant, 0}, 0x17: {constant, sizeOffset},
	0x0e: {textOffset, sizeOffset}, 0x1f: {lineTextOffset, sizeOffset},
	0x1a: {textIndex, sizeUnsigned}, 0x25: {textIndex, 1}, 0x26: {textIndex, 2}, 0x27: {textIndex, 3}, 0x28: {textIndex, 4},
	0x1b: {addressIndex, sizeUnsigned},
	0x29: {addressIndex, 1}, 0x2a: {addressIndex, 2}, 0x2b: {addressIndex, 3}, 0x2c: {addressIndex, 4},
	0x11: {unitReference, 1}, 0x12: {unitReference, 2}, 0x13: {unitReference, 4}, 0x14: {unitReference, 8},
	0x15: {unitReference, sizeUnsigned}, 0x10: {fileReference, sizeOffset}, 0x23: {listIndex, sizeUnsigned},
	0x1c: {elsewhere, 4}, 0x1d: {elsewhere, sizeOffset}, 0x1e: {elsewhere, 16}, 0x20: {elsewhere, 8}, 0x24: {elsewhere, 8},
	0x22: {elsewhere, sizeUnsigned},
}

func (c *cursor) value(form uint64) value {
	const text, block1, block2, block4, block, expression, indirect = 0x08, 0x0a, 0x03, 0x04, 0x09, 0x18, 0x16
	const gnuAddressIndex, gnuTextIndex, gnuOtherReference, gnuOtherText = 0x1f01, 0x1f02, 0x1f20, 0x1f21
	if form == indirect {
		form = c.ULEB()
	}
	if form < uint64(len(plainForms)) && plainForms[form].class != absent {
		switch plain := plainForms[form]; plain.size {
		case sizeUnsigned:
			return value{class: plain.class, number: c.ULEB()}
		case sizeOffset:
			return value{class: plain.class, number: c.offset()}
		default:
			return value{class: plain.class, number: c.Fixed(plain.size)}
		}
	}
	switch form {
	case text:
		return value{class: inlineText, text: c.text()}
	case block1:
		c.Take(c.Fixed(1))
	case block2:
		c.Take(c.Fixed(2))
	case block4:
		c.Take(c.Fixed(4))
	case block, expression:
		c.Take(c.ULEB())
	case gnuAddressIndex, gnuTextIndex:
		c.ULEB()
	case gnuOtherReference, gnuOtherText:
		c.offset()
	default:
		c.Data, c.Failed = nil, true
	}
	return value{class: elsewhere}
}

func (u *unit) text(v value) string {
	switch v.class {
	case inlineText:
		return string(v.text)
	case textOffset:
		return u.str.text(v.number)
	case lineTextOffset:
		return u.lineStr.text(v.number)
	case textIndex:
		size := u.body.offsetBytes()
		return u.str.text(u.strOffsets.word(u.root.textBase.number+v.number*size, size))
	default:
		return ""
	}
}

func (u *unit) address(v value) uint64 {
	if v.class == addressIndex {
		return u.indexedAddress(v.number)
	}
	return v.number
}

func (u *unit) indexedAddress(index uint64) uint64 {
	return u.addr.word(u.root.addressBase.number+index*8, 8)
}
