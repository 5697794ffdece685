//go:build linux

package unwind

import (
	"bytes"
	"errors"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/elffile"
	"github.com/procwitness/procwitness/test/stacks/target"
)

func readelfName(n uint8) string {
	switch {
	case Native() == ARM64 && n == arm64SP:
		return "sp"
	case Native() == ARM64:
		return fmt.Sprint("x", n)
	case n < 8:
		return strings.Fields("rax rdx rcx rbx rsi rdi rbp rsp")[n]
	}
	return fmt.Sprint("r", n)
}

// TestEveryRowAgainstReadelf holds the frame address and the saved registers at each row of the C
// library's table against those that readelf computes.
func TestEveryRowAgainstReadelf(t *testing.T) {
	path := target.Build(t, "c-static")
	image, _ := os.ReadFile(path)
	file, err := elffile.Open(bytes.NewReader(image), int64(len(image)))
	if err != nil {
		t.Fatal(err)
	}
	m, rows := &module{file: file}, 0
	var columns []string
	var end uint64
	for line := range strings.Lines(target.Run(t, "readelf", "--debug-dump=frames-interp", path)) {
		words := slices.DeleteFunc(strings.Fields(line), func(w string) bool { return w[0] == '(' })
		switch {
		case len(words) < 2:
			continue
		case words[0] == "LOC":
			columns = words
			continue
		case strings.Contains(line, " CIE"), strings.Contains(line, " FDE "):
			_, last, _ := strings.Cut(words[len(words)-1], "..")
			end, _ = strconv.ParseUint(last, 16, 64)
			continue
		}
		pc, err := strconv.ParseUint(words[0], 16, 64)
		if err != nil || pc >= end || len(words) != len(columns) {
			continue
		}
		f, err := m.findFDE(ehFrame, pc)
		if f == nil {
			t.Fatalf("%#x: no entry: %v", pc, err)
		}
		p, err := f.planAt(pc)
		if err != nil {
			t.Fatalf("%#x: %v", pc, err)
		}
		got := map[string]string{"CFA": "exp"}
		if p.cfa.how == inRegister {
			got["CFA"] = fmt.Sprintf("%s%+d", readelfName(p.cfa.register), p.cfa.offset)
		}
		for i, r := range append([]rule{p.ret}, p.columns...) {
			name := "ra"
			if i > 0 {
				name = readelfName(r.column)
			}
			if r.how == savedAt {
				got[name] = fmt.Sprintf("c%+d", r.offset)
			}
		}
		for i := 1; i < len(columns); i++ {
			if have := got[columns[i]]; have != words[i] && (have != "" || words[i][0] == 'c' && columns[i][0] != 'v') {
				t.Fatalf("%s is %q, and readelf says %v\n%s", columns[i], have, columns, line)
			}
		}
		rows++
	}
	if rows < 1000 {
		t.Errorf("compared only %d rows", rows)
	}
}

func exprWalker() *walker {
	return &walker{
		space: New(AMD64, []Mapping{{Start: 0x1000, End: 0x2000}}, nil),
		mem:   Memory{{0x1000, []byte{1, 2, 3, 4, 5, 6, 7, 8}}},
		regs:  FromSyscall(AMD64, 0x1000, 0x40102b),
	}
}

var expressions = []struct {
	name, expr string
	want       uint64
	end        evidence.StackEnd
}{
	{"PLT stub after its push", "\x77\x08\x80\x00\x3f\x1a\x3b\x2a\x33\x24\x22", 0x1010, goOn},
	{"deref", "\x77\x00\x06", 0x0807060504030201, goOn},
	{"deref_size", "\x92\x07\x02\x94\x02", 0x0403, goOn},
	{"signed division", "\x09\xfa\x32\x1b\x19", 3, goOn},
	{"rot", "\x31\x32\x33\x17\x13\x1c", 2, goOn},
	{"swap and over", "\x35\x32\x16\x14\x1c", 3, goOn},
	{"arithmetic shift", "\x11\x70\x32\x26\x1f", 4, goOn},
	{"branch taken", "\x37\x31\x28\x01\x00\x38", 7, goOn},
	{"branch not taken", "\x37\x30\x28\x01\x00\x38", 8, goOn},
	{"unknown register", "\x76\x00", 0, evidence.EndMissingRegister},
	{"past the copy", "\x77\x01\x06", 0, evidence.EndCopyLimit},
	{"unmapped", "\x31\x06", 0, evidence.EndMemoryUnreadable},
	{"empty", "", 0, evidence.EndCorruptUnwindInfo},
	{"endless", "\x2f\xfd\xff", 0, evidence.EndCorruptUnwindInfo},
	{"jump out", "\x30\x2f\x10\x00", 0, evidence.EndCorruptUnwindInfo},
	{"overflow", "\x30\x12\x2f\xfc\xff", 0, evidence.EndCorruptUnwindInfo},
	{"underflow", "\x30\x22", 0, evidence.EndCorruptUnwindInfo},
	{"division by zero", "\x31\x30\x1b", 0, evidence.EndCorruptUnwindInfo},
	{"short operand", "\x0e\x01", 0, evidence.EndCorruptUnwindInfo},
}

func TestExpressions(t *testing.T) {
	for _, c := range expressions {
		if got, end := exprWalker().evaluate([]byte(c.expr)); got != c.want || end != c.end {
			t.Errorf("%s: got %#x %q, want %#x %q", c.name, got, end, c.want, c.end)
		}
	}
}

func TestThirtyTwoBitRegistersAreRefused(t *testing.T) {
	amd, arm := make([]uint64, AMD64.RegWords()), make([]uint64, ARM64.RegWords())
	amd[17], arm[33] = 0x23, 0x10
	for arch, words := range map[Arch][]uint64{AMD64: amd, ARM64: arm} {
		if _, err := FromPtRegs(arch, words); !errors.Is(err, ErrUnsupported) {
			t.Errorf("arch %d: got %v", arch, err)
		}
		if _, err := FromPtRegs(arch, words[1:]); err == nil {
			t.Errorf("arch %d: too few words were accepted", arch)
		}
	}
}

func TestTextFromTheTargetIsEscapedAndCut(t *testing.T) {
	path := "[anon:\xff" + strings.Repeat("x", 5000) + "]"
	r := New(AMD64, []Mapping{{Start: 0x1000, End: 0x2000, Exec: true, Path: path}}, nil).Unwind(FromSyscall(AMD64, 0, 0x1000), nil)
	if got := r.Stack.Frames[0].Module; len(got) > 1100 || !strings.HasPrefix(got, `[anon:\xffx`) {
		t.Errorf("got %q", got)
	}
}
