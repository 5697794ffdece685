//go:build linux

package unwind

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/elffile"
	"github.com/procwitness/procwitness/test/stacks/target"
)

func FuzzExpression(f *testing.F) {
	for _, c := range expressions {
		f.Add([]byte(c.expr))
	}
	f.Fuzz(func(t *testing.T, expr []byte) {
		w := exprWalker()
		if _, end := w.evaluate(expr, 0x1000); (end == evidence.EndCopyLimit) != (w.want != 0) {
			t.Errorf("ends in %q and wants %#x", end, w.want)
		}
	})
}

func FuzzFrameTable(f *testing.F) {
	const cie = "\x14\x00\x00\x00\x00\x00\x00\x00\x01zR\x00\x01\x78\x10\x01\x1b\x0c\x07\x08\x90\x01\x00\x00"
	const fde = "\x1c\x00\x00\x00\x1c\x00\x00\x00\x00\x01\x00\x00\x40\x00\x00\x00\x00\x41\x0e\x10\x86\x02\x0a\x43\x0f\x02\x77\x08\x0b\x00\x00\x00"
	if t := indexTable(elffile.NewRegion(bytes.NewReader([]byte(cie+fde)), int64(len(cie+fde))), false); len(t.index) != 1 {
		f.Fatalf("the seed does not parse: %v", t.indexErr)
	}
	f.Add([]byte(cie+fde), false, uint8(5))
	f.Add([]byte(cie+fde), true, uint8(0))
	f.Fuzz(func(t *testing.T, data []byte, debug bool, into uint8) {
		table := indexTable(elffile.NewRegion(bytes.NewReader(data), int64(len(data))), debug)
		if table == nil {
			return
		}
		for _, entry := range table.index {
			pc := entry.start + uint64(into)
			found, err := table.find(pc)
			if err != nil && !errors.Is(err, ErrCorrupt) || found != nil && (pc < found.start || pc >= found.end) {
				t.Fatalf("%#x: %+v, %v", pc, found, err)
			}
			if found == nil {
				continue
			}
			if p, err := found.planAt(pc); err == nil {
				exprWalker().leave(&site{plan: p, mapping: &Mapping{}})
			}
		}
	})
}

// image is the only file that there is.
type image []byte

func (i image) Open(Mapping) (io.ReaderAt, int64, error) { return i.OpenDebug("") }

func (i image) OpenDebug(string) (io.ReaderAt, int64, error) {
	return bytes.NewReader(i), int64(len(i)), nil
}

// FuzzUnwind maps a file at address 0, and unwinds a stack that is given as 16-bit words so that
// most of them point into that file or into the stack.
func FuzzUnwind(f *testing.F) {
	const stackAt = 0xf000
	for _, build := range []string{"c", "c-debug-frame-zlib", "c-no-tables"} {
		file, err := os.ReadFile(target.Build(f, build))
		if err != nil {
			f.Fatal(err)
		}
		var stack []byte
		for pc := uint16(0x1100); pc < 0x1600; pc += 9 {
			stack = le.AppendUint16(le.AppendUint16(stack, stackAt+uint16(len(stack))*4+16), pc)
		}
		f.Add(file, stack, uint16(0x1400), false)
		f.Add(file, stack, uint16(0x1480), true)
	}
	f.Fuzz(func(t *testing.T, file, words []byte, pc uint16, knowsFP bool) {
		arch := AMD64
		if len(file) > 18 && file[18] == elffile.MachineARM64 {
			arch = ARM64
		}
		var stack []byte
		for ; len(words) >= 2; words = words[2:] {
			stack = le.AppendUint64(stack, uint64(le.Uint16(words)))
		}
		regs := FromSyscall(arch, stackAt, uint64(pc))
		if knowsFP {
			regs.Set(arch.FP(), stackAt)
		}
		mappings := []Mapping{{End: 0xe000, Exec: true, Path: "/f"}, {Start: 0xe000, End: stackAt, Exec: true}, {Start: stackAt, End: 1 << 20}}
		space, mem := New(arch, mappings, image(file)), Memory{{stackAt, stack}}
		r := space.Unwind(regs, mem)
		if n := len(r.Stack.Frames); n == 0 || n > MaxDepth || r.Stack.End == goOn || r.Stack.End == evidence.EndCopyLimit && r.Want == 0 {
			t.Fatalf("wants %#x:%s", r.Want, target.Format(r.Stack))
		}
		if again := space.Unwind(regs, mem); again.ID != r.ID {
			t.Fatalf("first%s\nthen%s", target.Format(r.Stack), target.Format(again.Stack))
		}
	})
}
