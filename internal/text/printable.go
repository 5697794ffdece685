// Package text keeps text from a target from acting on whatever displays it, and measures how
// near two names are. It imports only the standard library.
package text

import (
	"fmt"
	"strings"
	"unicode"
	"unicode/utf8"
)

// Hidden reports whether r could move the cursor, break a line, reorder its neighbours or go unseen.
func Hidden(r rune) bool {
	if r < utf8.RuneSelf {
		return r < ' ' || r == 0x7f
	}
	return unicode.In(r, unicode.Cc, unicode.Cf, unicode.Zl, unicode.Zp, unicode.Co,
		unicode.Variation_Selector, unicode.Other_Default_Ignorable_Code_Point)
}

// Printable makes s safe for one line of a terminal or a log. Hidden characters become \xNN below
// 0x80 and \uNNNN or \UNNNNNNNN above, and invalid bytes become \xNN. Backslashes are left alone,
// because in text from a bundle each one already starts an escape.
func Printable(s string) string {
	var out strings.Builder
	copied := 0
	for i := 0; i < len(s); {
		r, size := utf8.DecodeRuneInString(s[i:])
		invalid := r == utf8.RuneError && size == 1
		if invalid || Hidden(r) {
			out.WriteString(s[copied:i])
			switch {
			case size == 1:
				fmt.Fprintf(&out, `\x%02x`, s[i])
			case r <= 0xffff:
				fmt.Fprintf(&out, `\u%04x`, r)
			default:
				fmt.Fprintf(&out, `\U%08x`, r)
			}
			copied = i + size
		}
		i += size
	}
	if copied == 0 {
		return s
	}
	return out.String() + s[copied:]
}

// Inert is Printable for text inside Markdown, a chat or a prompt. It also escapes the backtick,
// which ends a code span or fence, and a "<" that could open or close a tag: chat systems act on
// <!channel> even inside a span.
func Inert(s string) string {
	s = Printable(s)
	if !strings.ContainsAny(s, "`<") {
		return s
	}
	var out []byte
	for i := range len(s) {
		if c := s[i]; c == '`' || c == '<' && !isComparison(s[i+1:]) {
			out = fmt.Appendf(out, `\x%02x`, c)
		} else {
			out = append(out, c)
		}
	}
	return string(out)
}

// isComparison reports whether a "<" before rest is that of "x < 5".
func isComparison(rest string) bool {
	return len(rest) > 1 && rest[0] == ' ' && rest[1] >= '0' && rest[1] <= '9'
}

// Clip returns s if it has at most limit bytes, and otherwise a start of s that ends in "…" and does.
func Clip(s string, limit int) string {
	if len(s) <= limit {
		return s
	}
	end := max(limit-len("…"), 0)
	for end > 0 && !utf8.RuneStart(s[end]) {
		end--
	}
	return s[:end] + "…"
}
