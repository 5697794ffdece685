package text

import (
	"fmt"
	"strings"
	"testing"
)

func FuzzEscape(f *testing.F) {
	for _, seed := range []string{"", "plain", `a\x41`, "half \xe2\x82", "\ufffd", "a) Z 9\n(b"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, s string) {
		escaped := Escape(s)
		parts := strings.Split(escaped, `\x`)
		back := []byte(parts[0])
		for _, part := range parts[1:] {
			var c byte
			if _, err := fmt.Sscanf(part[:2], "%02x", &c); err != nil {
				t.Fatal(err)
			}
			back = append(append(back, c), part[2:]...)
		}
		if string(back) != s || strings.ToValidUTF8(escaped, "") != escaped {
			t.Fatalf("%q became %q", s, escaped)
		}
	})
}

func TestEscapeLeavesCleanTextAlone(t *testing.T) {
	const clean = "naïve\n\x1b\ufffd"
	var got string
	if allocs := testing.AllocsPerRun(10, func() { got = Escape(clean) }); allocs != 0 || got != clean {
		t.Errorf("%q with %v allocations", got, allocs)
	}
}
