package text

import (
	"strings"
	"unicode/utf8"
)

// Escape makes bytes from a target fit for a JSON string without losing any: each byte that is
// not valid UTF-8, and each backslash, becomes \xNN. It returns s itself if there are none.
func Escape(s string) string {
	if utf8.ValidString(s) && strings.IndexByte(s, '\\') < 0 {
		return s
	}
	const digits = "0123456789abcdef"
	out := make([]byte, 0, len(s)+12)
	for i := 0; i < len(s); {
		r, size := utf8.DecodeRuneInString(s[i:])
		if r == '\\' || r == utf8.RuneError && size == 1 {
			out = append(out, '\\', 'x', digits[s[i]>>4], digits[s[i]&0xf])
		} else {
			out = append(out, s[i:i+size]...)
		}
		i += size
	}
	return string(out)
}
