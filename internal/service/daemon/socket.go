package daemon

import (
	"errors"
	"io/fs"
	"net"
	"os"
	"strings"
	"sync"
	"time"
)

const checkSocketEvery = time.Second

// apiSocket is the API's listener. It listens anew when its file is deleted, as with the runtime directory.
type apiSocket struct {
	path   string
	reopen func() (*net.UnixListener, error)

	mu      sync.Mutex
	current *net.UnixListener
	// A socket that systemd passed may have lost its file before this daemon started.
	unproven bool
	closed   bool
	err      error // why clients cannot reach it
}

// AcceptUnix checks the file whenever no client has come for a while.
func (s *apiSocket) AcceptUnix() (*net.UnixConn, error) {
	for {
		listener := s.listener()
		_ = listener.SetDeadline(time.Now().Add(checkSocketEvery)) // if it is closed, the accept says so
		conn, err := listener.AcceptUnix()
		if !errors.Is(err, os.ErrDeadlineExceeded) {
			return conn, err
		}
		s.mend()
	}
}

func (s *apiSocket) mend() {
	if strings.HasPrefix(s.path, "@") {
		return // an abstract socket has no file
	}
	if s.unproven {
		s.unproven = false
		_ = removeStale(s.path) // it leaves a socket that someone listens on
	}
	var next *net.UnixListener
	_, err := os.Lstat(s.path)
	if errors.Is(err, fs.ErrNotExist) {
		next, err = s.reopen()
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.err = err
	switch {
	case next == nil:
	case s.closed:
		_ = next.Close()
	default:
		s.current.SetUnlinkOnClose(false)
		_ = s.current.Close()
		s.current = next
	}
}

func (s *apiSocket) listener() *net.UnixListener {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.current
}

func (s *apiSocket) problem() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.err
}

func (s *apiSocket) Accept() (net.Conn, error) { return s.AcceptUnix() }

func (s *apiSocket) Addr() net.Addr { return s.listener().Addr() }

func (s *apiSocket) Close() error {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.closed = true
	return s.current.Close()
}
