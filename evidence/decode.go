package evidence

import (
	"bytes"
	"errors"
	"io"
	"reflect"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/textfile"
)

// Parse reads a raw or sealed bundle strictly, and verifies nothing. The error is a *Refusal.
func Parse(data []byte) (*Bundle, error) {
	b, _, err := parse(data, rawSpellings())
	return b, err
}

// parse also returns the input as plain UTF-8.
func parse(data []byte, opts ...json.Options) (*Bundle, []byte, error) {
	b := new(Bundle)
	doc, err := decode(data, b, opts...)
	if err == nil {
		return b, doc, nil
	}
	// Another format has other fields: say that, and not that the first of them is misspelt.
	var other struct {
		Schema string `json:"schema"`
	}
	if doc != nil && json.Unmarshal(doc, &other) == nil && other.Schema != "" {
		var f findings
		if f.schema(other.Schema); len(f.found.Violations) > 0 {
			return nil, nil, f.refusal(doc)
		}
	}
	return nil, nil, err
}

// decode fills out from data. It returns data as plain UTF-8 if that is within the limits.
func decode[T any](data []byte, out *T, opts ...json.Options) ([]byte, error) {
	if err := formatLimits().checkSize(data); err != nil {
		return nil, err
	}
	doc, err := textfile.Decode(data)
	if err != nil {
		return nil, refuse("json.encoding", 0, "", "the input cannot be decoded", err.Error())
	}
	if err := formatLimits().check(doc); err != nil {
		return nil, err
	}
	if err := checkFootprint(doc); err != nil {
		return nil, err
	}
	if start := bytes.TrimSpace(doc); len(start) == 0 {
		return nil, refuse("json.syntax", 0, "", "the input is empty", "check the command that was to write it")
	} else if start[0] != '{' {
		return nil, refuse("json.syntax", textfile.Line(doc, bytes.Index(doc, start[:1])), "",
			"the input starts with "+quote(string(start[:min(len(start), 20)])), "give one JSON object")
	}
	err = json.Unmarshal(doc, out, append(opts, json.RejectUnknownMembers(true))...)
	if syntax, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return doc, explainSyntax(doc, syntax)
	}
	if semantic, ok := errors.AsType[*json.SemanticError](err); ok {
		return doc, explainMeaning(doc, semantic)
	}
	return doc, err
}

func explainSyntax(doc []byte, err *jsontext.SyntacticError) error {
	offset := min(int(err.ByteOffset), len(doc))
	before, rest := bytes.TrimSpace(doc[:offset]), doc[offset:]
	if bytes.HasSuffix(before, []byte(",")) && closes(rest) {
		offset, rest = bytes.LastIndexByte(doc[:offset], ','), doc[bytes.LastIndexByte(doc[:offset], ','):]
	}
	rule, message, remedy := "json.syntax", text.Clip(err.Err.Error(), 200), "correct the JSON"
	r, size := utf8.DecodeRune(rest)
	switch {
	case errors.Is(err.Err, jsontext.ErrDuplicateName):
		rule, message, remedy = "json.duplicate_key", "the key "+quote(err.JSONPointer.LastToken())+" appears twice in one object", "keep one"
	case errors.Is(err.Err, io.ErrUnexpectedEOF):
		message, remedy = "the input ends in the middle of the JSON", "it was cut short, or a bracket or quote is not closed"
	case r == ',' && closes(rest[1:]):
		message, remedy = "JSON allows no trailing comma", "remove it"
	case r == '/' || r == '#':
		message, remedy = "JSON allows no comments", "remove this one"
	case r == '\'' || r == '“' || r == '”':
		message, remedy = "JSON does not quote with "+string(r), `use "`
	case r == utf8.RuneError && size == 1:
		rule, message, remedy = "json.encoding", "the text is not valid UTF-8", "save it as UTF-8"
	case r == '{' && jsontext.Value(before).IsValid():
		message, remedy = "a second document starts here", "give one at a time"
	}
	return refuse(rule, textfile.Line(doc, offset), pointer(err.JSONPointer), message, remedy)
}

func closes(rest []byte) bool {
	rest = bytes.TrimSpace(rest)
	return len(rest) > 0 && (rest[0] == '}' || rest[0] == ']')
}

func explainMeaning(doc []byte, err *json.SemanticError) error {
	line, where := textfile.Line(doc, int(err.ByteOffset)), pointer(err.JSONPointer)
	if errors.Is(err.Err, json.ErrUnknownName) {
		name := err.JSONPointer.LastToken()
		return refuse("json.unknown_field", line, where, "there is no field "+quote(name), suggest(name, memberNames(err.GoType)))
	}
	found := map[jsontext.Kind]string{'"': "string", '0': "number", '{': "object", '[': "array", 't': "boolean", 'f': "boolean"}[err.JSONKind]
	return refuse("json.type", line, where, "this "+found+" does not fit here", "write "+describe(err.GoType))
}

// describe words the JSON that decodes into t.
func describe(t reflect.Type) string {
	if t == reflect.TypeFor[time.Time]() || t == reflect.TypeFor[*time.Time]() {
		return `an RFC 3339 time with its zone, such as "2026-01-31T09:30:00Z"`
	}
	switch t.Kind() {
	case reflect.String:
		return "one string, in double quotes"
	case reflect.Bool:
		return "true or false"
	case reflect.Slice:
		return "an array"
	case reflect.Struct, reflect.Map:
		return "one object"
	case reflect.Float64:
		return "a number"
	case reflect.Uint32, reflect.Uint64:
		return "a whole number that is not negative and fits " + itoa(t.Bits()) + " bits"
	default:
		return "a whole number, without quotes"
	}
}

func subjectType() reflect.Type { return reflect.TypeFor[Subject]() }

// memberNames returns the JSON names of a struct's fields.
func memberNames(t reflect.Type) []string {
	var all []string
	for _, field := range reflect.VisibleFields(t) {
		if name, _, _ := strings.Cut(field.Tag.Get("json"), ","); name != "" && name != "-" {
			all = append(all, name)
		}
	}
	return all
}

// pointerAt returns the pointer to the value that ends at offset.
func pointerAt(doc []byte, offset int) pointer {
	dec := jsontext.NewDecoder(bytes.NewBuffer(doc))
	for int(dec.InputOffset()) < offset {
		if _, err := dec.ReadToken(); err != nil {
			break
		}
	}
	return pointer(dec.StackPointer())
}
