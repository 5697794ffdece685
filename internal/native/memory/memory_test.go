package memory

import (
	"bytes"
	"errors"
	"io"
	"os"
	"testing"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

func TestAbsentPagesStayAbsent(t *testing.T) {
	page := os.Getpagesize()
	data, err := unix.Mmap(-1, 0, 3*page, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANONYMOUS)
	if err != nil {
		t.Fatal(err)
	}
	defer unix.Munmap(data)
	_ = unix.Madvise(data, unix.MADV_NOHUGEPAGE)
	data[0], data[2*page] = 1, 3
	dir, err := os.Open("/proc/self")
	if err != nil {
		t.Fatal(err)
	}
	defer dir.Close()
	self, err := Open(procfile.Dir(dir.Fd()))
	if err != nil {
		t.Fatal(err)
	}
	defer self.Close()
	start := uint64(uintptr(unsafe.Pointer(&data[0])))
	file := bytes.NewReader(bytes.Repeat([]byte{2}, 3*page))
	for _, c := range []struct {
		name   string
		inode  uint64
		file   io.ReaderAt
		middle uint8
		err    error
	}{{"heap", 0, nil, 0, nil}, {"a file that is open", 7, file, 2, nil}, {"another file", 7, nil, 0, ErrUnreadable}} {
		v := NewView(&Cache{
			Source: self, Budget: 1 << 20, File: func(observe.Mapping) io.ReaderAt { return c.file },
			Maps: []observe.Mapping{{Start: start, End: start + uint64(len(data)), Read: true, Inode: c.inode}},
		})
		got := [3]uint8{v.U8(start), v.U8(start + uint64(page)), v.U8(start + 2*uint64(page))}
		if got != [3]uint8{1, c.middle, 3} || !errors.Is(v.Err(), c.err) {
			t.Errorf("%s: %v, %v", c.name, got, v.Err())
		}
	}
	if got := self.Read(start, make([]byte, len(data)), nil); len(got) != page {
		t.Errorf("%d bytes are resident from the start, and not one page", len(got))
	}
}

func TestCacheForgetsAndKeepsToItsBudget(t *testing.T) {
	data := make([]byte, 3*pageSize)
	cache := &Cache{Source: Fake{{pageSize, data}}, Budget: 3 * pageSize}
	v := NewView(cache)
	v.U64(2*pageSize - 4)
	data[pageSize] = 9
	if got := v.U8(2 * pageSize); got != 0 {
		t.Errorf("a cached page changed to %d", got)
	}
	cache.Forget()
	if got := v.U8(2 * pageSize); got != 9 || v.Err() != nil {
		t.Errorf("a page that was forgotten gave %d, %v", got, v.Err())
	}
	if v.U8(3 * pageSize); !errors.Is(v.Err(), ErrBudget) {
		t.Errorf("past the budget: %v", v.Err())
	}
}

func TestViewBoundsWhatItReads(t *testing.T) {
	v := NewView(Fake{{pageSize - 2, []byte("ab")}, {pageSize, []byte("cd\x00unended")}})
	if whole, cut := v.CString(pageSize-2, 99), v.CString(pageSize-2, 3); whole != "abcd" || cut != "abc" || v.Err() != nil {
		t.Errorf("%q, %q, %v", whole, cut, v.Err())
	}
	for name, read := range map[string]func(){
		"no end": func() { v.CString(pageSize+3, 99) }, "wraps": func() { v.U64(1<<64 - 4) },
		"too long": func() { v.Words(pageSize, 1<<61) }, "negative": func() { v.Bytes(pageSize, -1) },
	} {
		if read(); v.Take() == nil {
			t.Errorf("%s: no error", name)
		}
	}
}
