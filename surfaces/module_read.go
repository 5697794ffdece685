package surfaces

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

// moduleFile is an open ELF file. It is no os.File, which would ask a FUSE server whether it polls.
type moduleFile struct {
	files  *openFiles
	step   helper.Step
	fd     int
	size   int64
	remote bool
}

func (m *moduleFile) ReadAt(p []byte, offset int64) (n int, err error) {
	m.files.announce(m.step)
	helper.Claim(len(p))
	// A page fault on a remote filesystem would hide the server's error, and can hold the helper's own mmap_lock.
	switch {
	case m.remote:
		n, err = m.pread(p, offset)
	case m.step.Device == sharedMemoryDevice():
		n, err = m.copyResident(p, offset)
	default:
		n, err = m.copyMapped(p, offset)
	}
	switch {
	case err != nil:
		return n, fmt.Errorf("read %s: %w", redact.Path(m.step.Path), err)
	case n < len(p):
		return n, io.EOF
	}
	return n, nil
}

func (m *moduleFile) pread(p []byte, offset int64) (done int, err error) {
	for done < len(p) {
		n, err := unix.Pread(m.fd, p[done:], offset+int64(done))
		switch {
		case errors.Is(err, unix.EINTR):
		case err != nil || n == 0:
			return done, err
		default:
			done += n
		}
	}
	return done, nil
}

// copyMapped reads through a mapping, because read(2) is reported to whoever watches the file's
// directory, and with F_NOTIFY that is a signal.
func (m *moduleFile) copyMapped(p []byte, offset int64) (n int, err error) {
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil { // the file has shrunk, or its disk failed
			err = unix.EIO
		}
	}()
	for at := offset; n < len(p) && at < m.size; at = offset + int64(n) {
		pages, err := m.window(at - at%windowBytes)
		if err != nil {
			return n, err
		}
		n += copy(p[n:], pages[at%windowBytes:])
	}
	return n, nil
}

// A helper keeps some parts of its files mapped, as mapping one costs more than most reads do.
const windowBytes, maxWindows = 4 << 20, 32

type fileWindow struct {
	file  *moduleFile
	start int64
}

func (m *moduleFile) window(start int64) (pages []byte, err error) {
	windows := m.files.windows
	if pages := windows[fileWindow{m, start}]; pages != nil {
		return pages, nil
	}
	if len(windows) == maxWindows {
		for _, pages := range windows {
			_ = unix.Munmap(pages)
		}
		clear(windows)
	}
	if pages, err = unix.Mmap(m.fd, start, int(min(windowBytes, m.size-start)), unix.PROT_READ, unix.MAP_PRIVATE); err == nil {
		windows[fileWindow{m, start}] = pages
	}
	return pages, err
}

// copyResident reads shared memory, unless that would swap a page in or allocate one.
func (m *moduleFile) copyResident(p []byte, offset int64) (n int, err error) {
	length, page := min(int64(len(p)), m.size-offset), int64(os.Getpagesize())
	if length <= 0 {
		return 0, nil
	}
	skip := offset % page
	pages, err := unix.Mmap(m.fd, offset-skip, int(skip+length), unix.PROT_READ, unix.MAP_SHARED)
	if err != nil {
		return 0, err
	}
	resident := make([]byte, (skip+length+page-1)/page)
	_, _, errno := unix.Syscall(unix.SYS_MINCORE, uintptr(unsafe.Pointer(&pages[0])), uintptr(len(pages)), uintptr(unsafe.Pointer(&resident[0])))
	if err := unix.Munmap(pages); err != nil || errno != 0 {
		return 0, memory.ErrUnreadable
	}
	for i, state := range resident {
		at := offset - skip + int64(i)*page
		if state&1 != 0 {
			continue
		}
		// A page that was never written is a hole, which a read leaves as it is.
		if data, err := unix.Seek(m.fd, at, unix.SEEK_DATA); err == nil && data < at+page {
			return 0, memory.ErrUnreadable
		}
	}
	return m.pread(p[:length], offset)
}

// sharedMemoryDevice is the kernel's own filesystem for shared memory. It is in no mount table, and cannot hang.
var sharedMemoryDevice = sync.OnceValue(func() string {
	file, err := newScratch()
	if err != nil {
		return "none"
	}
	defer file.Close()
	st, _ := quickStat(int(file.Fd()))
	return observe.Device(uint64(st.Dev_major), uint64(st.Dev_minor))
})
