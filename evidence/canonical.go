package evidence

import (
	"bytes"
	"crypto/sha256"
	"encoding/hex"
	"slices"
	"strconv"
	"strings"
	"unicode/utf16"
	"unicode/utf8"

	"github.com/go-json-experiment/json/jsontext"
)

const digestPrefix = "sha256:"

func hexSHA256(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func isDigest(s string) bool {
	digits, ok := strings.CutPrefix(s, digestPrefix)
	return ok && len(digits) == 2*sha256.Size && strings.Trim(digits, "0123456789abcdef") == ""
}

// canonical returns the RFC 8785 form of doc, which must be valid JSON within the limits: the output
// of the encoder, or input that the decoder has accepted.
//
// jsontext's Canonicalize validates its input again and was most of the cost of a seal. This gives
// the same bytes, which FuzzCanonical checks, and leaves the spelling of strings and numbers to jsontext.
func canonical(doc []byte) []byte {
	c := canonicalizer{in: doc, out: make([]byte, 0, len(doc))}
	c.value()
	return c.out
}

type canonicalizer struct {
	in, out []byte
	scratch []byte
	members []member // of every object that is open
	// order is how the members of the last unsorted object of each size were to be arranged. Most lists are of like objects.
	order [32][]int
}

// member is a member of an object, and its place in the output.
type member struct {
	name       []byte
	start, end int
}

// next skips to the next token, and returns its first byte.
func (c *canonicalizer) next() byte {
	i := 0
	for c.in[i] <= ' ' || c.in[i] == ',' || c.in[i] == ':' {
		i++
	}
	c.in = c.in[i:]
	return c.in[0]
}

func (c *canonicalizer) take(n int) (token []byte) {
	token, c.in = c.in[:n], c.in[n:]
	return token
}

func (c *canonicalizer) copy(n int) { c.out = append(c.out, c.take(n)...) }

func (c *canonicalizer) value() {
	switch c.next() {
	case '{':
		c.object()
	case '[':
		c.copy(1)
		for first := true; c.next() != ']'; first = false {
			if !first {
				c.out = append(c.out, ',')
			}
			c.value()
		}
		c.copy(1)
	case '"':
		if end := stringEnd(c.in, 0); isCanonical(c.in[:end]) {
			c.copy(end)
		} else {
			c.string()
		}
	case 't', 'n':
		c.copy(len("true"))
	case 'f':
		c.copy(len("false"))
	default:
		c.number()
	}
}

// isCanonical reports whether a string surely has its one spelling, as it has neither \u nor \/.
func isCanonical(token []byte) bool {
	for {
		i := bytes.IndexByte(token, '\\')
		if i < 0 {
			return true
		}
		if token[i+1] == 'u' || token[i+1] == '/' {
			return false
		}
		token = token[i+2:]
	}
}

// string returns the string's value.
func (c *canonicalizer) string() []byte {
	token := c.take(stringEnd(c.in, 0))
	if bytes.IndexByte(token, '\\') < 0 {
		c.out = append(c.out, token...)
		return token[1 : len(token)-1]
	}
	// Neither can fail on a valid string.
	value, _ := jsontext.AppendUnquote(make([]byte, 0, len(token)), token)
	c.out, _ = jsontext.AppendQuote(c.out, value)
	return value
}

func (c *canonicalizer) number() {
	token := c.take(numberEnd(c.in, 0))
	if len(token) < 16 && !slices.ContainsFunc(token, func(b byte) bool { return b < '0' || b > '9' }) {
		c.out = append(c.out, token...)
		return
	}
	value, _ := strconv.ParseFloat(string(token), 64)
	c.out = jsontext.AppendFloat(c.out, pick(value == 0, 0, value), 64) // -0 is written 0
}

func (c *canonicalizer) object() {
	c.copy(1)
	outer, start := len(c.members), len(c.out)
	for c.next() != '}' {
		if len(c.out) > start {
			c.out = append(c.out, ',')
		}
		m := member{start: len(c.out)}
		m.name = c.string()
		c.out = append(c.out, ':')
		c.value()
		m.end = len(c.out)
		c.members = append(c.members, m)
	}
	if members := c.members[outer:]; !slices.IsSortedFunc(members, byName) {
		c.scratch, c.out = append(c.scratch[:0], c.out[start:]...), c.out[:start]
		for _, i := range c.orderOf(members) {
			c.out = append(append(c.out, c.scratch[members[i].start-start:members[i].end-start]...), ',')
		}
		c.out = c.out[:len(c.out)-1]
	}
	c.members = c.members[:outer]
	c.copy(1)
}

func (c *canonicalizer) orderOf(members []member) []int {
	compare := func(a, b int) int { return byName(members[a], members[b]) }
	order := &c.order[min(len(members), len(c.order)-1)]
	if len(*order) != len(members) {
		*order = make([]int, len(members))
		for i := range members {
			(*order)[i] = i
		}
	}
	if !slices.IsSortedFunc(*order, compare) {
		slices.SortFunc(*order, compare)
	}
	return *order
}

// byName orders by UTF-16 code units, which differs from the order of bytes only outside ASCII.
func byName(a, b member) int {
	for i := range min(len(a.name), len(b.name)) {
		if x, y := a.name[i], b.name[i]; x != y && min(x, y) < utf8.RuneSelf {
			return int(x) - int(y)
		} else if x != y {
			return slices.Compare(utf16.Encode(bytes.Runes(a.name)), utf16.Encode(bytes.Runes(b.name)))
		}
	}
	return len(a.name) - len(b.name)
}
