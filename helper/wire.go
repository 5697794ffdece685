// Package helper runs reads that can block in child processes, which can be killed or left behind.
//
// The parent owns the clock, and a child only streams what it reads. No other package starts
// processes, but for the user's own command in internal/job. It imports only evidence, budget, observe, redact, text, procfile, headroom and oom.
package helper

import (
	"bufio"
	"bytes"
	"encoding/binary"
	"encoding/gob"
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
)

// A frame is the magic number, a length and that many bytes: a part of one gob stream, and then any bulk data. The
// framing is what tells nonsense from a message that is slow to arrive. Bulk data is for lists with an entry for each
// thread, which gob would take field by field and copy three times.
const (
	frameMagic  = 0x70776831 // "pwh1"
	headerBytes = 8
	maxFrame    = 64 << 20
	maxFiles    = 32 // descriptors in one frame
)

// order tells the child which job to run. The job's request follows in the same frame.
type order struct {
	Job     string
	Reserve int64 // the memory that the job must leave free in the cgroup, or 0 if there is no limit
}

// report is what the child sends. The last one of a job has Done set.
type report[Rec any] struct {
	Records []Rec
	Step    Step // the read now in progress
	Done    bool
	Outcome observe.Outcome
}

// wire is one end of the socket between a parent and its helper.
type wire struct {
	socket *os.File
	ahead  *bufio.Reader // so that a small frame takes one system call
	out    bytes.Buffer
	in     bytes.Reader
	frame  []byte
	enc    *gob.Encoder
	dec    *gob.Decoder
	files  []*os.File // received and not yet taken
	// flusher is used only at the helper's end.
	flusher flusher
	// patience, if set, is called before each wait for bytes.
	patience func()
	// admit, if set, can refuse a frame of some length before it is read.
	admit func(length int) error
}

func newWire(socket *os.File) *wire {
	w := &wire{socket: socket}
	w.ahead, w.enc, w.dec = bufio.NewReader(w), gob.NewEncoder(&w.out), gob.NewDecoder(&w.in)
	return w
}

// send writes one frame, whose content encode supplies, and passes files along with it.
func (w *wire) send(files []*os.File, encode func(*gob.Encoder) error) error {
	return w.sendWith(files, nil, encode)
}

func (w *wire) sendWith(files []*os.File, bulk []byte, encode func(*gob.Encoder) error) error {
	w.out.Reset()
	w.out.Write(make([]byte, headerBytes))
	if err := encode(w.enc); err != nil {
		return err
	}
	frame := w.out.Bytes()
	binary.BigEndian.PutUint32(frame, frameMagic)
	binary.BigEndian.PutUint32(frame[4:], uint32(len(frame)-headerBytes+len(bulk)))
	var rights []byte
	if len(files) > 0 {
		fds := make([]int, len(files))
		for i, f := range files {
			fds[i] = int(f.Fd())
		}
		rights = unix.UnixRights(fds...)
	}
	if err := w.write(frame, rights); err != nil {
		return err
	}
	return w.write(bulk, nil)
}

func (w *wire) write(data, rights []byte) error {
	conn, err := w.socket.SyscallConn()
	for err == nil && len(data) > 0 {
		var n int
		waitErr := conn.Write(func(fd uintptr) bool {
			n, err = unix.SendmsgN(int(fd), data, rights, nil, unix.MSG_NOSIGNAL)
			return !errors.Is(err, unix.EAGAIN)
		})
		switch {
		case waitErr != nil:
			return waitErr
		case errors.Is(err, unix.EINTR):
			err = nil
		case err == nil:
			data, rights = data[n:], nil
		}
	}
	return err
}

// bulk returns what follows the decoded part of the last frame. The next frame overwrites it.
func (w *wire) bulk() []byte {
	return w.frame[int(w.in.Size())-w.in.Len() : w.in.Size()]
}

// receive reads one frame, which dec then decodes, and returns its length.
func (w *wire) receive() (int, error) {
	var header [headerBytes]byte
	if _, err := io.ReadFull(w.ahead, header[:]); err != nil {
		return 0, err
	}
	length, err := parseHeader(header)
	if err == nil && w.admit != nil {
		err = w.admit(length)
	}
	if err != nil {
		return 0, err
	}
	if cap(w.frame) < length {
		w.frame = make([]byte, length)
	}
	_, err = io.ReadFull(w.ahead, w.frame[:length])
	w.in.Reset(w.frame[:length])
	return length, err
}

func parseHeader(header [headerBytes]byte) (int, error) {
	length := binary.BigEndian.Uint32(header[4:])
	if binary.BigEndian.Uint32(header[:]) != frameMagic || length > maxFrame {
		return 0, fmt.Errorf("bytes %x are no frame header", header)
	}
	return int(length), nil
}

// Read reads from the socket, and keeps the descriptors that come with the bytes.
func (w *wire) Read(p []byte) (n int, err error) {
	conn, err := w.socket.SyscallConn()
	if err != nil {
		return 0, err
	}
	if w.patience != nil {
		w.patience()
	}
	var (
		control [unix.SizeofCmsghdr + 4*maxFiles]byte
		got     int
	)
	if waitErr := conn.Read(func(fd uintptr) bool {
		for err = unix.EINTR; errors.Is(err, unix.EINTR); {
			n, got, _, _, err = unix.Recvmsg(int(fd), p, control[:], unix.MSG_CMSG_CLOEXEC)
		}
		return !errors.Is(err, unix.EAGAIN)
	}); waitErr != nil {
		return 0, waitErr
	}
	if err != nil {
		return 0, err
	}
	messages, _ := unix.ParseSocketControlMessage(control[:got])
	for i := range messages {
		fds, _ := unix.ParseUnixRights(&messages[i])
		for _, fd := range fds {
			w.files = append(w.files, os.NewFile(uintptr(fd), "passed"))
		}
	}
	switch {
	case len(w.files) > maxFiles:
		return 0, errors.New("too many descriptors")
	case n == 0:
		return 0, io.EOF
	}
	return n, nil
}

func (w *wire) takeFiles() []*os.File {
	files := w.files
	w.files = nil
	return files
}

func closeAll(files []*os.File) {
	for _, f := range files {
		_ = f.Close()
	}
}
