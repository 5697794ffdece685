package evidence

import (
	"bytes"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/textfile"
)

// maxViolations bounds a refusal, however many things are wrong with the input.
const maxViolations = 1000

// Violation is one broken rule. Message and Remedy are safe for a terminal.
type Violation struct {
	Rule    string `json:"rule"`          // a name from docs/reference/protocol.md
	Pointer string `json:"pointer"`       // RFC 6901
	Line    int    `json:"line,omitzero"` // in the input, if it was text
	Message string `json:"message"`
	Remedy  string `json:"remedy"`
}

// String returns the violation as one line.
func (v Violation) String() string {
	var where string
	if v.Line > 0 {
		where = "line " + itoa(v.Line) + ": "
	}
	if v.Pointer != "" {
		where += text.Printable(text.Clip(v.Pointer, 200)) + ": "
	}
	return where + v.Message + "; " + v.Remedy + " [" + v.Rule + "]"
}

// Refusal is the error for input that breaks rules.
type Refusal struct {
	Violations []Violation
	Omitted    int // violations past the first thousand
}

// Error lists every violation.
func (r *Refusal) Error() string {
	if len(r.Violations) == 1 {
		return r.Violations[0].String()
	}
	var out strings.Builder
	fmt.Fprintf(&out, "%d violations:", len(r.Violations)+r.Omitted)
	for _, v := range r.Violations {
		out.WriteString("\n  " + v.String())
	}
	if r.Omitted > 0 {
		fmt.Fprintf(&out, "\n  and %d more", r.Omitted)
	}
	return out.String()
}

// pointer is a JSON pointer.
type pointer string

// at builds a pointer from member names and array indexes.
func at(tokens ...any) pointer { return pointer("").at(tokens...) }

func (p pointer) at(tokens ...any) pointer {
	out := jsontext.Pointer(p)
	for _, token := range tokens {
		switch token := token.(type) {
		case int:
			out = out.AppendToken(itoa(token))
		case string:
			out = out.AppendToken(token)
		}
	}
	return pointer(out)
}

// findings gathers violations.
type findings struct{ found Refusal }

func (f *findings) add(rule string, where pointer, message, remedy string) {
	if len(f.found.Violations) == maxViolations {
		f.found.Omitted++
		return
	}
	f.found.Violations = append(f.found.Violations, Violation{
		Rule: rule, Pointer: string(where), Message: text.Printable(message), Remedy: text.Printable(remedy),
	})
}

// oneOf adds a violation unless value is allowed, and reports whether it is.
func (f *findings) oneOf(rule string, where pointer, value string, allowed []string) bool {
	if slices.Contains(allowed, value) {
		return true
	}
	message := quote(value) + " is not allowed here"
	if value == "" {
		message = "the value is missing"
	}
	f.add(rule, where, message, suggest(value, allowed))
	return false
}

// require adds a violation if value is blank.
func (f *findings) require(rule string, where pointer, value, remedy string) {
	if blank(value) {
		f.add(rule, where, "the value is missing", remedy)
	}
}

// refusal returns nil if nothing was found. With doc, the text that was checked, it adds line numbers.
func (f *findings) refusal(doc []byte) error {
	if len(f.found.Violations) == 0 {
		return nil
	}
	if doc != nil {
		locate(doc, f.found.Violations)
		slices.SortStableFunc(f.found.Violations, func(a, b Violation) int { return a.Line - b.Line })
	}
	return &f.found
}

// locate gives each violation the line of its value or, if that is missing, of the nearest parent.
func locate(doc []byte, violations []Violation) {
	lines := map[jsontext.Pointer]int{"": 0}
	for _, v := range violations {
		for p := jsontext.Pointer(v.Pointer); p != ""; p = p.Parent() {
			lines[p] = 0
		}
	}
	dec := jsontext.NewDecoder(bytes.NewBuffer(doc))
	line, counted := 1, 0
	for {
		token, err := dec.ReadToken()
		if err != nil {
			break
		}
		p := dec.StackPointer()
		known, wanted := lines[p]
		if wanted && known == 0 {
			offset := int(dec.InputOffset())
			line, counted = line+textfile.Line(doc[counted:], offset-counted)-1, offset
			lines[p] = line
		}
		if kind, length := dec.StackIndex(dec.StackDepth()); !wanted && token.Kind() == '"' && kind == '{' && length%2 == 1 {
			_ = dec.SkipValue() // a failure shows at the next read
		}
	}
	for i := range violations {
		p := jsontext.Pointer(violations[i].Pointer)
		for p != "" && lines[p] == 0 {
			p = p.Parent()
		}
		if p != "" {
			violations[i].Line = lines[p]
		}
	}
}

// suggest words the remedy for a value that is not among the allowed ones.
func suggest(value string, allowed []string) string {
	best, least := "", min(3, len(value)/2)
	if len(value) <= 64 {
		for _, candidate := range allowed[:min(len(allowed), 200)] {
			if d := text.Distance(strings.ToLower(value), strings.ToLower(text.Clip(candidate, 80))); d < least || d == least && best == "" {
				best, least = candidate, d
			}
		}
	}
	switch {
	case best != "":
		return "did you mean " + quote(best) + "?"
	case len(allowed) == 0:
		return "nothing is, so remove it"
	}
	return "use one of: " + text.Clip(strings.Join(allowed[:min(len(allowed), 200)], ", "), 500)
}

// quote shows a value from the input in a message.
func quote[S ~string](s S) string { return strconv.Quote(text.Clip(string(s), 100)) }

func blank(s string) bool { return strings.TrimSpace(s) == "" }

func itoa(n int) string { return strconv.Itoa(n) }
