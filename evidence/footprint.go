package evidence

import (
	"reflect"
	"strings"
	"sync"

	"github.com/go-json-experiment/json/jsontext"
)

// An entry of a list takes the size of its struct once decoded, though its text may be "{}" or "null".
// One that says anything takes less than maxGrowth times its text.
const (
	maxGrowth      = 12
	smallFootprint = 8 << 10
)

// entrySizes maps the name of each list of structs in a bundle to the size of one entry.
var entrySizes = sync.OnceValue(func() map[string]int {
	sizes := map[string]int{}
	var visit func(reflect.Type)
	visit = func(t reflect.Type) {
		for _, field := range reflect.VisibleFields(t) {
			inner := field.Type
			if inner.Kind() != reflect.Slice && inner.Kind() != reflect.Pointer || inner.Elem().Kind() != reflect.Struct {
				continue
			}
			if inner.Kind() == reflect.Slice {
				name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
				sizes[name] = int(inner.Elem().Size())
			}
			visit(inner.Elem())
		}
	}
	visit(reflect.TypeFor[Bundle]())
	return sizes
})

// checkFootprint refuses a document whose lists would take far more memory than its text, before they do.
// The document must be within the limit of depth.
func checkFootprint(doc []byte) error {
	var (
		entries   [maxDepth + 1]int // the size of an entry of each list that is open
		name      []byte
		depth     int
		inFacts   int // the depth of the facts that are open, which stay text
		footprint int
	)
	for i := 0; i < len(doc) && depth >= 0 && depth <= maxDepth; i++ {
		switch c := doc[i]; c {
		case '"':
			end := stringEnd(doc, i)
			name, i = doc[i:end], end-1
		case 'n':
			footprint += entries[depth]
		case '{', '[':
			footprint += entries[depth]
			if depth++; depth > maxDepth {
				break
			}
			if inFacts == 0 && string(name) == `"facts"` && depth == 4 {
				inFacts = depth
			}
			if entries[depth] = 0; c == '[' && inFacts == 0 {
				entries[depth] = entrySize(name)
			}
			name = nil
		case '}', ']':
			if depth == inFacts {
				inFacts = 0
			}
			depth, name = depth-1, nil
		}
	}
	if footprint <= smallFootprint+maxGrowth*len(doc) {
		return nil
	}
	return refuse("limit.values", 0, "", "the lists of the document have a great many entries that are empty", "leave those out")
}

func entrySize(quoted []byte) int {
	name, _ := jsontext.AppendUnquote(make([]byte, 0, 32), quoted) // what is no string is no name of a list
	return entrySizes()[string(name)]
}
