package text

import (
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/go-json-experiment/json"
)

func TestPrintableAndInert(t *testing.T) {
	for _, tc := range []struct{ in, printable, inert string }{
		{"naïve 日本 \ufffd \\x5c", "naïve 日本 \ufffd \\x5c", ""},
		{"a\x1b[2J\r\n\t\x00\x7f", `a\x1b[2J\x0d\x0a\x09\x00\x7f`, ""},
		{"\u009b\u202e\u2066\u200b\u2028\ufeff\ufe0f\u3164", `\u009b\u202e\u2066\u200b\u2028\ufeff\ufe0f\u3164`, ""},
		{"tag\U000e0041", `tag\U000e0041`, ""},
		{"half \xe2\x82", `half \xe2\x82`, ""},
		{"`a` </b> < /c> n < 5", "`a` </b> < /c> n < 5", `\x60a\x60 \x3c/b> \x3c /c> n < 5`},
	} {
		if tc.inert == "" {
			tc.inert = tc.printable
		}
		if printable, inert := Printable(tc.in), Inert(tc.in); printable != tc.printable || inert != tc.inert {
			t.Errorf("%q: got %q and %q", tc.in, printable, inert)
		}
	}
}

func TestClip(t *testing.T) {
	for limit, want := range map[int]string{8: "abé…", 9: "abéééc", 6: "ab…", 3: "…"} {
		if got := Clip("abéééc", limit); got != want {
			t.Errorf("%d: %q", limit, got)
		}
	}
}

func FuzzSafe(f *testing.F) {
	f.Add("a\x1b\x7f\u009b\u202e\U000e0041 é\\\xff")
	f.Fuzz(func(t *testing.T, s string) {
		if p := Printable(s); !utf8.ValidString(p) || strings.ContainsFunc(p, Hidden) {
			t.Fatalf("%q", p)
		}
		doc, err := json.Marshal(s)
		if err != nil {
			return
		}
		var back string
		if safe := SafeJSON(doc); json.Unmarshal(safe, &back) != nil || back != s || strings.ContainsFunc(string(safe), Hidden) {
			t.Fatalf("%q became %q", s, safe)
		}
	})
}
