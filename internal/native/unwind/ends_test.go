//go:build linux

package unwind

import (
	"bytes"
	"errors"
	"io"
	"io/fs"
	"os"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/stacks/target"
)

func TestOddStacks(t *testing.T) {
	program := target.Build(t, "c")
	for _, c := range []struct {
		kind       string
		end        evidence.StackEnd
		names      []string
		firstGuess string
	}{
		{"jit", evidence.EndComplete, []string{"outer", "[anon]", "jit", "main", "_start"}, "jit"},
		{"null_call", evidence.EndComplete, []string{"on_signal", "[unmapped]", "null_call", "main"}, "null_call"},
		{"deep", evidence.EndDepthLimit, []string{"outer", "recurse", "recurse"}, ""},
		{"loop", evidence.EndLoop, []string{"wait_here", "loop"}, ""},
		{"smashed", evidence.EndUnmappedAddress, []string{"inner", "smashed"}, ""},
		{"stale", evidence.EndComplete, []string{"inner", "roomy", "stale", "main"}, ""},
		{"stale_indirect", evidence.EndComplete, []string{"inner", "roomy", "stale_indirect", "main"}, ""},
	} {
		t.Run(c.kind, func(t *testing.T) {
			pid := target.Start(t, program, c.kind)
			p := inspect(t, pid)
			partial, full := p.unwind(p.space(), p.syscallRegs(pid)), p.unwind(p.space(), p.allRegs(pid))
			target.Expect(t, full.Stack, c.end, c.names...)
			checkPartial(t, partial, full)
			guessed := false
			for _, f := range full.Stack.Frames {
				guessed = guessed || c.firstGuess != "" && f.Function == c.firstGuess
				if f.Guessed != guessed || strings.Contains(f.Address, "41414141") {
					t.Fatalf("guesses should start at %q:%s", c.firstGuess, target.Format(full.Stack))
				}
			}
		})
	}
}

// still is a blocked process with its registers and all of its stack.
type still struct {
	*process
	program string
	regs    Regs
	mem     Memory
}

func blocked(t testing.TB, argv ...string) still {
	p := inspect(t, target.Start(t, argv...))
	regs := p.allRegs(p.pid)
	return still{p, argv[0], regs, Memory{p.copyAt(regs.SP(Native()), 64<<10)}}
}

func TestEveryShortCopySaysWhatItLacks(t *testing.T) {
	p := blocked(t, target.Build(t, "c"), "in_handler")
	space := p.space()
	full, whole := space.Unwind(p.regs, p.mem), p.mem[0]
	for size := 0; size < len(whole.Data); size += 4 {
		r := space.Unwind(p.regs, Memory{{whole.Addr, whole.Data[:size]}})
		if r.ID == full.ID {
			if r.Want != 0 {
				t.Errorf("a complete stack wants %#x", r.Want)
			}
			return
		}
		if r.Stack.End != evidence.EndCopyLimit || r.Want+8 <= whole.Addr+uint64(size) || !slices.Equal(r.Stack.Frames, full.Stack.Frames[:len(r.Stack.Frames)]) {
			t.Fatalf("%d bytes at %#x: wants %#x:%s", size, whole.Addr, r.Want, target.Format(r.Stack))
		}
	}
	t.Error("no copy was enough")
}

func TestWildRegisters(t *testing.T) {
	p := blocked(t, target.Build(t, "c"), "plain")
	regs := p.regs
	regs.Set(Native().SP(), 0x1000)
	regs.Set(Native().FP(), 0x1000)
	target.Expect(t, p.space().Unwind(regs, p.mem).Stack, evidence.EndMemoryUnreadable)
	regs.PC = 0x1000
	target.Expect(t, p.space().Unwind(regs, p.mem).Stack, evidence.EndUnmappedAddress, "[unmapped]")
}

// replaced gives something else for one module.
type replaced struct {
	Files
	path string
	open func() (io.ReaderAt, int64, error)
}

func (r replaced) Open(m Mapping) (io.ReaderAt, int64, error) {
	if m.Path == r.path {
		return r.open()
	}
	return r.Files.Open(m)
}

func (s still) unwindWith(r io.ReaderAt, size int64, err error) Result {
	files := replaced{s.process, s.program, func() (io.ReaderAt, int64, error) { return r, size, err }}
	return New(Native(), s.mappings, files).Unwind(s.regs, s.mem)
}

func (s still) image(t testing.TB) []byte {
	data, err := os.ReadFile(s.program)
	if err != nil {
		t.Fatal(err)
	}
	return data
}

type failingReader struct {
	io.ReaderAt
	after int64
	err   error
}

func (r failingReader) ReadAt(buf []byte, off int64) (int, error) {
	if off >= r.after {
		return 0, r.err
	}
	return r.ReaderAt.ReadAt(buf, off)
}

func TestUnreadableModule(t *testing.T) {
	p := blocked(t, target.Build(t, "c"), "plain")
	image := p.image(t)
	size, refusal := int64(len(image)), &fs.PathError{Op: "open", Path: "x", Err: syscall.EIO}
	patched := func(at int, b byte) io.ReaderAt {
		changed := slices.Clone(image)
		changed[at] = b
		return bytes.NewReader(changed)
	}
	for name, c := range map[string]struct {
		got  Result
		want error
	}{
		"open fails":    {p.unwindWith(nil, 0, refusal), refusal},
		"header fails":  {p.unwindWith(failingReader{nil, 0, refusal}, size, nil), refusal},
		"table fails":   {p.unwindWith(failingReader{bytes.NewReader(image), 4096, refusal}, size, nil), refusal},
		"empty":         {p.unwindWith(bytes.NewReader(nil), 0, nil), ErrCorrupt},
		"no magic":      {p.unwindWith(patched(0, 0), size, nil), ErrCorrupt},
		"32-bit":        {p.unwindWith(patched(4, 1), size, nil), ErrUnsupported},
		"other machine": {p.unwindWith(patched(18, 243), size, nil), ErrUnsupported},
	} {
		target.Expect(t, c.got.Stack, evidence.EndModuleUnreadable, "read", p.program)
		if !errors.Is(c.got.Err, c.want) || c.got.Module == nil || c.got.Module.Path != p.program {
			t.Errorf("%s: got %v in %v, want %v", name, c.got.Err, c.got.Module, c.want)
		}
	}
}

func TestTruncatedModuleNeverChangesAFrame(t *testing.T) {
	p := blocked(t, target.Build(t, "c"), "plain")
	p.noDebug = true
	image := p.image(t)
	want := target.Addresses(p.space().Unwind(p.regs, p.mem).Stack)
	ends := map[evidence.StackEnd]bool{}
	for size := 0; size < len(image); size += len(image) / 200 {
		// The file may also shrink after its size was taken.
		for _, claimed := range []int{size, len(image), 1 << 50} {
			r := p.unwindWith(bytes.NewReader(image[:size]), int64(claimed), nil)
			got := target.Addresses(r.Stack)
			ends[r.Stack.End] = true
			if !slices.Equal(got, want[:len(got)]) || len(got) < len(want) && !errors.Is(r.Err, ErrCorrupt) {
				t.Fatalf("cut at %d: %v%s", size, r.Err, target.Format(r.Stack))
			}
		}
	}
	if !ends[evidence.EndModuleUnreadable] || !ends[evidence.EndCorruptUnwindInfo] || !ends[evidence.EndComplete] {
		t.Errorf("the ends were only %v", ends)
	}
}

func TestNoUnwindTables(t *testing.T) {
	p := blocked(t, target.Build(t, "c-no-tables"), "plain")
	r := p.space().Unwind(p.regs, p.mem)
	target.Expect(t, r.Stack, evidence.EndComplete, append(slices.Clone(target.Chain), "plain", "main")...)
	if first := slices.IndexFunc(r.Stack.Frames, isGuess); first < 0 || r.Stack.Frames[first].Function != "inner" {
		t.Errorf("want guesses from inner on:%s", target.Format(r.Stack))
	}
	if Native() == AMD64 { // on arm64, libc has saved the true frame pointer
		p.regs.Set(amd64FP, 1)
		target.Expect(t, p.space().Unwind(p.regs, p.mem).Stack, evidence.EndNoUnwindInfo, "wait_here")
	}
}

func TestReadsLittle(t *testing.T) {
	program := target.Build(t, "go-stripped")
	p := still{process: inspect(t, target.Start(t, program)), program: program}
	tid := target.Blocked(p.pid)
	target.Expect(t, p.unwind(p.space(), p.allRegs(tid)).Stack, evidence.EndComplete, "main.inner")
	if size := len(p.image(t)); p.read > 128<<10 || size < 1<<20 {
		t.Errorf("read %d of %d bytes", p.read, size)
	}

	p = blocked(t, target.Build(t, "c-idle-library"), "plain")
	p.noDebug = true
	space := p.space()
	first := space.Unwind(p.regs, p.mem)
	if len(p.opened) != 2 || p.read > 256<<10 {
		t.Errorf("read %d bytes of %v", p.read, p.opened)
	}
	before := p.read
	allocations := testing.AllocsPerRun(10, func() {
		if again := space.Unwind(p.regs, p.mem); again.ID != first.ID {
			t.Errorf("the same stack has the IDs %d and %d", first.ID, again.ID)
		}
	})
	if allocations != 0 || p.read != before {
		t.Errorf("a known stack costs %v allocations and %d bytes read", allocations, p.read-before)
	}
}

func BenchmarkUnwind(b *testing.B) {
	p := blocked(b, target.Build(b, "c"), "plain")
	cold := func(noDebug bool) func(*testing.B) {
		return func(b *testing.B) {
			for p.noDebug = noDebug; b.Loop(); {
				run := *p.process
				run.t = &closer{TB: b}
				run.space().Unwind(p.regs, p.mem)
				run.t.(*closer).close()
			}
		}
	}
	warm := func(regs Regs) func(*testing.B) {
		return func(b *testing.B) {
			for space := p.space(); b.Loop(); {
				space.Unwind(regs, p.mem)
			}
		}
	}
	b.Run("first", cold(true))
	b.Run("first with debug file", cold(false))
	b.Run("next", warm(p.regs))
	b.Run("next with scan", warm(p.syscallRegs(p.pid)))
}

// closer runs clean-ups on demand, so that a benchmark does not run out of descriptors.
type closer struct {
	testing.TB
	pending []func()
}

func (c *closer) Cleanup(f func()) { c.pending = append(c.pending, f) }

func (c *closer) close() {
	for _, f := range c.pending {
		f()
	}
}
