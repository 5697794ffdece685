package evidence

import (
	"strings"
	"testing"
)

func TestFootprint(t *testing.T) {
	list := func(entry string) string { return "[" + strings.Repeat(entry+",", 10_000) + entry + "]" }
	for doc, fits := range map[string]bool{
		`{"threads":` + list(`{"pid":1,"tid":20001}`) + `}`:             true,
		`{"stacks":[{"frames":` + list(`{"module":""}`) + `}]}`:         true,
		`{"surfaces":[{"facts":{"links":` + list(`{}`) + `}}]}`:         true,
		`{"surfaces":[{"facts":{}}],"links":` + list(`{}`) + `}`:        false,
		`{"related":[{"thre\u0061ds":` + list(`null`) + `}]}`:           false,
		`{"stacks":[{"end":"facts"},{"frames":` + list(`{}`) + `}]}`:    false,
		`{"related":[{"name":"facts","threads":` + list(`{ }`) + `}]} `: false,
	} {
		if _, err := Parse([]byte(doc)); (err == nil) != fits || err != nil && !strings.Contains(err.Error(), "limit.values") {
			t.Errorf("%.60s: %v", doc, err)
		}
	}
}

func FuzzFootprint(f *testing.F) {
	f.Add(`{"links":[{},null],"surfaces":[{"facts":{"a":[[]]}}]}]]"`)
	f.Fuzz(func(t *testing.T, doc string) {
		// Each entry takes at least a byte of the text, and less than a kilobyte of memory.
		if err := checkFootprint([]byte(doc)); err != nil && len(doc) <= smallFootprint>>10 {
			t.Errorf("%q: %v", doc, err)
		}
	})
}
