package evidence

import (
	"bytes"
	"strconv"

	"github.com/procwitness/procwitness/internal/textfile"
)

// MaxBytes is the size of the largest bundle that is read or written.
const MaxBytes = 256 << 20

// The other limits of any document. Decoding costs memory for each value, however short its text,
// so values are limited too.
const (
	maxDepth      = 64
	maxContainers = 2 << 20
	maxValues     = 16 << 20
	// RFC 8785 treats numbers as doubles, so a digest cannot tell larger integers apart.
	maxExactInteger = 1<<53 - 1
)

func formatLimits() limits { return limits{MaxBytes: MaxBytes, MaxDepth: maxDepth} }

// refuse is the error for one violation that is known by its place in the text.
func refuse(rule string, line int, where pointer, message, remedy string) error {
	var f findings
	f.add(rule, where, message, remedy)
	f.found.Violations[0].Line = line
	return &f.found
}

func (l limits) checkSize(doc []byte) error {
	if len(doc) <= l.MaxBytes {
		return nil
	}
	return refuse("limit.bytes", 0, "", "the document has "+itoa(len(doc))+" bytes, and the limit is "+itoa(l.MaxBytes),
		"keep large artifacts beside the bundle, as file: artifacts")
}

// check measures doc in one pass that allocates nothing. It leaves syntax to the decoder.
func (l limits) check(doc []byte) error {
	if err := l.checkSize(doc); err != nil {
		return err
	}
	var depth, containers, values int
	for i := 0; i < len(doc); i++ {
		switch doc[i] {
		case '"':
			i = stringEnd(doc, i) - 1
		case '{', '[':
			containers++
			if depth++; depth > l.MaxDepth {
				return refuse("limit.depth", textfile.Line(doc, i), "", "values nest deeper than the limit of "+itoa(l.MaxDepth), "flatten them, or attach them as an artifact")
			}
		case '}', ']':
			depth--
		case ',':
			values++
		case '-', '0', '1', '2', '3', '4', '5', '6', '7', '8', '9':
			end := numberEnd(doc, i)
			if number := doc[i:end]; inexact(number) {
				return refuse("limit.number", textfile.Line(doc, i), pointerAt(doc, end), "the number "+quote(string(number[:min(len(number), 101)]))+" is past 2^53-1, where a digest cannot tell neighbours apart",
					"write it as a decimal string")
			}
			i = end - 1
		}
		if containers > maxContainers || values > maxValues {
			return refuse("limit.values", textfile.Line(doc, i), "", "the document has more than "+itoa(maxContainers)+" objects and arrays, or "+itoa(maxValues)+" values",
				"attach bulk data as an artifact")
		}
	}
	return nil
}

// stringEnd returns the offset after the string that opens at start.
func stringEnd(doc []byte, start int) int {
	for i := start + 1; ; i++ {
		next := bytes.IndexByte(doc[i:], '"')
		if next < 0 {
			return len(doc)
		}
		i += next
		plain := i
		for doc[plain-1] == '\\' {
			plain--
		}
		if (i-plain)%2 == 0 { // the backslashes before it escape each other
			return i + 1
		}
	}
}

// numberEnd returns the offset after the number that opens at start.
func numberEnd(doc []byte, start int) int {
	for i := start; i < len(doc); i++ {
		if c := doc[i]; (c < '0' || c > '9') && c != '-' && c != '+' && c != '.' && c != 'e' && c != 'E' {
			return i
		}
	}
	return len(doc)
}

// inexact reports whether a number is too large for a double to hold every integer near it.
func inexact(number []byte) bool {
	if len(number) < 16 && bytes.IndexByte(number, 'e') < 0 && bytes.IndexByte(number, 'E') < 0 {
		return false
	}
	value, _ := strconv.ParseFloat(string(number), 64) // infinite if out of range, zero if malformed
	return value > maxExactInteger || value < -maxExactInteger
}

// quoteInexact returns doc with each inexact number as a string.
func quoteInexact(doc []byte) []byte {
	var out []byte
	copied := 0
	for i := 0; i < len(doc); i++ {
		switch c := doc[i]; {
		case c == '"':
			i = stringEnd(doc, i) - 1
		case c == '-' || c >= '0' && c <= '9':
			end := numberEnd(doc, i)
			if inexact(doc[i:end]) {
				out = strconv.AppendQuote(append(out, doc[copied:i]...), string(doc[i:end]))
				copied = end
			}
			i = end - 1
		}
	}
	if copied == 0 {
		return doc
	}
	return append(out, doc[copied:]...)
}
