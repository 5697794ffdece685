package loop

import (
	"encoding/hex"
	"testing"

	"github.com/procwitness/procwitness/internal/native/unwind"
)

// test/readers holds the tests on real threads.

var loops = map[string]struct {
	arch     unwind.Arch
	code     string
	sampled  int
	computes bool
}{
	"a flag, with arithmetic around the loop": {unwind.AMD64, "f20f59c18b0785c074faf20f59c1", 6, false},
	"a spin lock":                    {unwind.AMD64, "f0ff0f7501c3f390833f007ff3ebf7", 8, false},
	"a flag that is a double":        {unwind.AMD64, "f20f1007660f2fc877f6", 4, false},
	"SSE before the sample":          {unwind.AMD64, "f20f59c1660f2fc877f6", 4, true},
	"AVX after the sample":           {unwind.AMD64, "90c4e2edb8c1ebf8", 0, true},
	"x87":                            {unwind.AMD64, "d9faebfc", 2, true},
	"a count in memory":              {unwind.AMD64, "48832f0175fa", 4, true},
	"arm64: a flag":                  {unwind.ARM64, "0008611e200040b9e0ffff340008611e", 8, false},
	"arm64: a flag that is a double": {unwind.ARM64, "200040fd1820601ec4ffff54", 4, false},
	"arm64: floating point":          {unwind.ARM64, "0008411f1020631ec4ffff54", 4, true},
	"arm64: a vector":                {unwind.ARM64, "0084a14ee0ff0f36", 4, true},
	"arm64: no way out":              {unwind.ARM64, "00c0611effffff17", 4, true},
}

func TestComputes(t *testing.T) {
	for name, c := range loops {
		code, err := hex.DecodeString(c.code)
		if err != nil || Computes(c.arch, code, c.sampled, c.sampled) != c.computes {
			t.Errorf("%s: want %t (%v)", name, c.computes, err)
		}
	}
}

func FuzzComputes(f *testing.F) {
	for _, c := range loops {
		code, _ := hex.DecodeString(c.code)
		f.Add(code, uint8(c.sampled), uint8(0))
	}
	f.Fuzz(func(t *testing.T, code []byte, first, span uint8) {
		for _, arch := range []unwind.Arch{unwind.AMD64, unwind.ARM64} {
			if Computes(arch, code, int(first), int(first)+int(span)) && int(first) >= len(code) {
				t.Error("code that was not read computes")
			}
		}
	})
}
