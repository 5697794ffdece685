package surfaces

import (
	"errors"
	"fmt"
	"io"
	"os"
	"runtime/debug"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/helper"
)

// moduleFile is an open ELF file. It is no os.File, which would ask a FUSE server whether it polls.
type moduleFile struct {
	files  *moduleFiles
	step   helper.Step
	fd     int
	size   int64
	remote bool
}

func (m *moduleFile) ReadAt(p []byte, offset int64) (n int, err error) {
	m.files.announce(m.step)
	// A page fault on a remote filesystem would hide the server's error, and can hold the helper's own mmap_lock.
	if m.remote {
		n, err = m.pread(p, offset)
	} else {
		n, err = m.copyMapped(p, offset)
	}
	switch {
	case err != nil:
		return n, fmt.Errorf("read %s: %w", m.step.Path, err)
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
	length := min(int64(len(p)), m.size-offset)
	if length <= 0 {
		return 0, nil
	}
	skip := offset % int64(os.Getpagesize())
	pages, err := unix.Mmap(m.fd, offset-skip, int(skip+length), unix.PROT_READ, unix.MAP_PRIVATE)
	if err != nil {
		return 0, err
	}
	defer debug.SetPanicOnFault(debug.SetPanicOnFault(true))
	defer func() {
		if recover() != nil { // the file has shrunk, or its disk failed
			err = unix.EIO
		}
		err = errors.Join(err, unix.Munmap(pages))
	}()
	return copy(p, pages[skip:]), nil
}
