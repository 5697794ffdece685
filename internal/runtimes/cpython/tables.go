package cpython

// lineAt returns the line of the instruction at an offset in bytes, or 0 if it has none.
func lineAt(minor int, table []byte, line, offset int) int {
	switch {
	case offset < 0:
		return line
	case minor >= 11:
		return locationAt(table, line, offset/2)
	}
	const noLine = -128
	for at := 0; len(table) >= 2; table = table[2:] {
		delta := int(int8(table[1]))
		at += int(table[0])
		switch {
		case minor < 10 && at > offset: // an entry says where the next line begins
			return line
		case minor == 10 && at > offset && delta == noLine: // an entry says where its own line ends
			return 0
		case minor == 10 && at > offset:
			return line + delta
		case minor < 10 || delta != noLine:
			line += delta
		}
	}
	return line
}

// locationAt reads the table of 3.11 and later, in which each entry begins with a byte whose top bit is set.
func locationAt(table []byte, line, instruction int) int {
	const oneLine, noColumns, long, none = 10, 13, 14, 15
	for i, end := 0, 0; i < len(table); i++ {
		if table[i]&0x80 == 0 {
			continue
		}
		form := int(table[i] >> 3 & 15)
		switch {
		case form == noColumns, form == long:
			line += signedVarint(table[i+1:])
		case form >= oneLine && form < noColumns:
			line += form - oneLine
		}
		if end += int(table[i]&7) + 1; end > instruction {
			if form == none {
				return 0
			}
			return line
		}
	}
	return 0
}

func signedVarint(data []byte) int {
	value := 0
	for i, b := range data[:min(len(data), 5)] {
		if value |= int(b&63) << (6 * i); b&64 == 0 {
			break
		}
	}
	if value&1 != 0 {
		return -(value >> 1)
	}
	return value >> 1
}

// handlerDepth returns how deep the value stack is below the innermost try or with around an instruction.
func handlerDepth(table []byte, instruction int) int {
	next := func() (value int) {
		for more := true; more && len(table) > 0; table = table[1:] {
			value, more = (value<<6|int(table[0]&63))&(1<<31-1), table[0]&64 != 0
		}
		return value
	}
	for len(table) > 0 {
		start, size, _, depth := next(), next(), next(), next()>>1
		if instruction >= start && instruction < start+size {
			return depth
		}
	}
	return 0
}
