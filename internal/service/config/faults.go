package config

import (
	"bytes"
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/pelletier/go-toml/v2"
	"github.com/pelletier/go-toml/v2/unstable"

	"github.com/procwitness/procwitness/internal/text"
)

// faults gathers what is wrong with one file.
type faults struct {
	path string
	keys []place
	list []error
}

// place is where a key stands. The tables of an array are counted from 1: "rule[2].when".
type place struct {
	key   string
	line  int
	value string // if it is a scalar
}

func (f *faults) at(line int, key, cause string) {
	where := f.path
	if line > 0 {
		where += ":" + strconv.Itoa(line)
	}
	if key != "" {
		where += ": " + key
	}
	f.list = append(f.list, fmt.Errorf("%s: %s", where, cause))
}

// add blames a key, or its table if the key is not written.
func (f *faults) add(key, format string, args ...any) {
	line := 0
	for rest := key; line == 0 && rest != ""; rest = rest[:max(strings.LastIndexAny(rest, ".["), 0)] {
		if i := slices.IndexFunc(f.keys, func(p place) bool { return p.key == rest }); i >= 0 {
			line = f.keys[i].line
		}
	}
	f.at(line, key, fmt.Sprintf(format, args...))
}

func (f *faults) keyOn(line int) string {
	if i := slices.IndexFunc(f.keys, func(p place) bool { return p.line == line }); i >= 0 {
		return f.keys[i].key
	}
	return ""
}

// keyOf finds the duration or size that has a value, which the decoder does not say of a bare number.
func (f *faults) keyOf(value string) string {
	for _, p := range f.keys {
		_, last, _ := strings.Cut(p.key, ".")
		if p.value == value && slices.ContainsFunc(knownKeys(), func(k known) bool { return k.shape == quoted && strings.HasSuffix(k.name, "."+last) }) {
			return p.key
		}
	}
	return ""
}

// locate lists the keys up to the first error of syntax.
func locate(data []byte) []place {
	var (
		parser       unstable.Parser
		places       []place
		table        string
		offset, line = 0, 1
	)
	count := map[string]int{}
	for parser.Reset(data); parser.NextExpression(); {
		node := parser.Expression()
		var parts []string
		for key := node.Key(); key.Next(); {
			parts = append(parts, strings.ToLower(string(key.Node().Data)))
			next := int(key.Node().Raw.Offset)
			offset, line = next, line+bytes.Count(data[offset:next], []byte("\n"))
		}
		name, value := strings.Join(parts, "."), ""
		switch node.Kind {
		case unstable.ArrayTable:
			count[name]++
			name = fmt.Sprintf("%s[%d]", name, count[name])
			table = name + "."
		case unstable.Table:
			table = name + "."
		default:
			name, value = table+name, string(node.Value().Data)
		}
		places = append(places, place{name, line, value})
	}
	return places
}

// explain words a decoder's error in the terms of the file, not of Go.
func explain(e *toml.DecodeError, data []byte) string {
	message := strings.TrimPrefix(e.Error(), "toml: ")
	if strings.HasPrefix(message, "cannot decode TOML ") || strings.HasPrefix(message, "cannot store ") {
		for _, k := range knownKeys() {
			if strings.EqualFold(k.name, strings.Join(e.Key(), ".")) {
				return "must be " + k.shape
			}
		}
	}
	line, _ := e.Position()
	if lines := strings.Split(string(data), "\n"); line >= 1 && line <= len(lines) {
		switch text := lines[line-1]; {
		case strings.ContainsAny(text, "“”‘’"):
			message += ` (the line has curly quotes, and TOML takes only " and ')`
		case strings.ContainsAny(text, "\u00a0\u200b\ufeff"):
			message += " (the line has an invisible character or a no-break space)"
		case !strings.ContainsAny(text, `"'[`):
			message += ` (text, durations and sizes go in quotes: "30s")`
		}
	}
	return message
}

// known is a key that the file may have.
type known struct{ name, shape string }

const quoted = "text in quotes"

func knownKeys() []known { return keysOf(reflect.TypeFor[Config](), "") }

func keysOf(table reflect.Type, prefix string) []known {
	var keys []known
	for field := range table.Fields() {
		name, t := field.Tag.Get("toml"), field.Type
		if name == "" || name == "-" {
			continue
		}
		if name = prefix + name; t.Kind() == reflect.Pointer {
			t = t.Elem()
		}
		switch {
		case t == reflect.TypeFor[Duration](), t == reflect.TypeFor[Size](), t.Kind() == reflect.String:
			keys = append(keys, known{name, quoted})
		case t.Kind() == reflect.Bool:
			keys = append(keys, known{name, "true or false, without quotes"})
		case t.Kind() == reflect.Struct:
			keys = append(append(keys, known{name, "a table, written [" + name + "]"}), keysOf(t, name+".")...)
		case t.Kind() == reflect.Slice && t.Elem().Kind() == reflect.Struct:
			keys = append(append(keys, known{name, "an array of tables, written [[" + name + "]]"}), keysOf(t.Elem(), name+".")...)
		case t.Kind() == reflect.Slice:
			keys = append(keys, known{name, `a list such as ["a", "b"]`})
		default:
			keys = append(keys, known{name, "a whole number, without quotes"})
		}
	}
	return keys
}

// suggest finds the key that was probably meant: one spelt nearly so, or the same in another table.
func suggest(key toml.Key) string {
	written := strings.ToLower(strings.Join(key, "."))
	if len(key) == 0 || len(written) > 100 {
		return ""
	}
	best, nearest := "", 3
	var elsewhere []string
	for _, k := range knownKeys() {
		if d := text.Distance(written, k.name); d < nearest {
			best, nearest = k.name, d
		}
		if strings.HasSuffix("."+k.name, "."+key[len(key)-1]) {
			elsewhere = append(elsewhere, k.name)
		}
	}
	switch {
	case best != "":
		return "; did you mean " + best + "?"
	case len(elsewhere) > 0:
		return "; is it in the wrong table? There is " + strings.Join(elsewhere, " and ")
	}
	return ""
}
