//go:build linux

package elffile

import (
	"bytes"
	"debug/elf"
	"errors"
	"io"
	"os"
	"runtime"
	"testing"

	"github.com/procwitness/procwitness/test/stacks/target"
)

func program(t testing.TB, build string) []byte {
	data, err := os.ReadFile(target.Build(t, build))
	if err != nil {
		t.Fatal(err)
	}
	return data
}

func TestSectionsEqualThoseOfDebugELF(t *testing.T) {
	data := program(t, "c-debug-frame-zlib")
	theirs, err := elf.NewFile(bytes.NewReader(data))
	if err != nil {
		t.Fatal(err)
	}
	ours, err := Open(bytes.NewReader(data), int64(len(data)))
	if err != nil {
		t.Fatal(err)
	}
	for _, want := range theirs.Sections {
		if want.Type == elf.SHT_NOBITS {
			continue
		}
		content, _ := want.Data()
		s, _ := ours.Section(want.Name)
		plain, _ := s.Plain()
		if got, err := plain.Bytes(0, plain.Size); err != nil || !bytes.Equal(got, content) || s.Addr != want.Addr {
			t.Errorf("%s: %d bytes at %#x, want %d at %#x: %v", want.Name, len(got), s.Addr, len(content), want.Addr, err)
		}
	}
}

func TestStringAcrossPages(t *testing.T) {
	data := append(bytes.Repeat([]byte("a"), pageSize+100), 0, 'b')
	r := NewRegion(bytes.NewReader(data), int64(len(data)))
	if got, err := r.String(pageSize-100, 1000); len(got) != 200 || err != nil {
		t.Errorf("got %d bytes, %v", len(got), err)
	}
	if got, _ := r.String(0, 70); len(got) != 70 {
		t.Errorf("got %d bytes past a limit of 70", len(got))
	}
	if _, err := r.String(r.Size-1, 10); !errors.Is(err, ErrCorrupt) {
		t.Errorf("a string with no end gives %v", err)
	}
}

type zeros struct{}

func (zeros) ReadAt(buf []byte, _ int64) (int, error) { return len(buf), nil }
func (zeros) Read(buf []byte) (int, error)            { return len(buf), nil }

func TestHugeSizesAreRefusedCheaply(t *testing.T) {
	var before, after runtime.MemStats
	runtime.ReadMemStats(&before)
	r := NewRegion(zeros{}, 1<<60)
	_, errBytes := r.Bytes(0, 1<<40)
	_, errAll := r.All(1 << 20)
	_, errWrap := r.Bytes(1<<64-4, 8)
	_, errInflate := Inflate(zeros{}, 1<<16)
	errStream := r.Stream(func(uint64, []byte) bool { return true })
	for i, err := range []error{errBytes, errAll, errWrap, errInflate, errStream} {
		if !errors.Is(err, ErrCorrupt) {
			t.Errorf("case %d: got %v", i, err)
		}
	}
	if runtime.ReadMemStats(&after); after.TotalAlloc-before.TotalAlloc > 1<<20 {
		t.Errorf("allocated %d bytes", after.TotalAlloc-before.TotalAlloc)
	}
}

func FuzzOpen(f *testing.F) {
	f.Add(program(f, "c-debug-frame-zlib"), false)
	f.Add(program(f, "c")[:1024], true)
	f.Fuzz(func(t *testing.T, data []byte, huge bool) {
		check := func(err error) {
			if err != nil && !errors.Is(err, ErrCorrupt) && !errors.Is(err, ErrClass) {
				t.Fatalf("content gave an error of another kind: %v", err)
			}
		}
		var r io.ReaderAt = bytes.NewReader(data)
		size := int64(len(data))
		if huge {
			size = 1 << 62
		}
		file, err := Open(r, size)
		if check(err); err != nil {
			return
		}
		_, err = file.BuildID()
		check(err)
		addr, _ := file.CodeAddress(0x1000)
		_, err = file.At(addr).Bytes(0, 16)
		check(err)
		for _, name := range []string{".symtab", ".debug_frame"} {
			s, err := file.Section(name)
			check(err)
			_, err = s.Plain()
			check(err)
			_, err = file.Linked(s).String(1, 100)
			check(err)
		}
	})
}
