package text

import (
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
