package dwarf

// spans returns the code of an entry, each part with the given offset. A damaged list ends early.
func (u *unit) spans(e *entry, offset uint64) (spans []span) {
	if e.ranges.class == absent {
		low, high := u.address(e.low), u.address(e.high)
		if e.high.class == constant {
			high += low
		}
		if low >= high {
			return nil
		}
		return []span{{low, high, offset}}
	}
	list, step, at := u.ranges, u.oldRange, e.ranges.number
	if u.version >= 5 {
		list, step = u.rangeLists, u.newRange
	}
	if size, base := u.body.offsetBytes(), u.root.listBase.number; e.ranges.class == listIndex {
		at = base + list.word(base+at*size, size)
	}
	const longestItem = 21
	for base := u.address(u.root.low); ; {
		c, err := list.window(at, longestItem)
		low, high, more := step(&c, &base)
		if err != nil || c.Failed || !more {
			return spans
		}
		if at = c.At; low < high {
			spans = append(spans, span{low, high, offset})
		}
	}
}

// oldRange reads one item of .debug_ranges.
func (*unit) oldRange(c *cursor, base *uint64) (low, high uint64, more bool) {
	if low, high = c.Fixed(8), c.Fixed(8); low == ^uint64(0) {
		*base = high
		return 0, 0, true
	}
	return *base + low, *base + high, low != 0 || high != 0
}

// newRange reads one item of .debug_rnglists.
func (u *unit) newRange(c *cursor, base *uint64) (low, high uint64, more bool) {
	const baseIndex, indexes, indexLength, offsets, baseAddress, addresses, addressLength = 1, 2, 3, 4, 5, 6, 7
	switch c.Fixed(1) {
	case baseIndex:
		*base = u.indexedAddress(c.ULEB())
	case indexes:
		low, high = u.indexedAddress(c.ULEB()), u.indexedAddress(c.ULEB())
	case indexLength:
		low = u.indexedAddress(c.ULEB())
		high = low + c.ULEB()
	case offsets:
		low, high = *base+c.ULEB(), *base+c.ULEB()
	case baseAddress:
		*base = c.Fixed(8)
	case addresses:
		low, high = c.Fixed(8), c.Fixed(8)
	case addressLength:
		low = c.Fixed(8)
		high = low + c.ULEB()
	default:
		return 0, 0, false
	}
	return low, high, true
}
