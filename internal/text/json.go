package text

import (
	"encoding/binary"
	"fmt"
	"unicode/utf16"
	"unicode/utf8"
)

// SafeJSON rewrites the hidden characters that JSON allows inside strings as \u escapes. The value
// stays the same, and the bytes can go to a terminal. It returns doc itself if there are none.
func SafeJSON(doc []byte) []byte {
	var out []byte
	copied := 0
	for i := 0; i < len(doc); {
		// Adding 1 to each byte of a word sets its top bit only from 0x7f on.
		const ones, topBits = 0x0101010101010101, 0x8080808080808080
		if i+8 <= len(doc) {
			if word := binary.LittleEndian.Uint64(doc[i:]); (word|(word+ones))&topBits == 0 {
				i += 8
				continue
			}
		}
		if doc[i] < 0x7f {
			i++
			continue
		}
		r, size := utf8.DecodeRune(doc[i:])
		if Hidden(r) {
			out = append(out, doc[copied:i]...)
			for _, unit := range utf16.AppendRune(nil, r) {
				out = fmt.Appendf(out, `\u%04x`, unit)
			}
			copied = i + size
		}
		i += size
	}
	if copied == 0 {
		return doc
	}
	return append(out, doc[copied:]...)
}
