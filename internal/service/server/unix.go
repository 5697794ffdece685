package server

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"net/http"
	"os"
	"slices"
	"sync/atomic"
	"time"
	"unsafe"

	"golang.org/x/net/netutil"
	"golang.org/x/sys/unix"
)

type peerKey struct{}

// peer is the process at the other end of a Unix socket, as the kernel saw it at connect. It is the
// connection's remote address, which is how it passes through wrappers.
type peer struct {
	unix.Ucred
	groups []uint32
	err    error
}

func (*peer) Network() string  { return "unix" }
func (p *peer) String() string { return fmt.Sprintf("uid=%d gid=%d pid=%d", p.Uid, p.Gid, p.Pid) }

// authorize names the client, and says why it may not do what needs a right. No right is needed to
// learn that a route does not exist, but the client must have one.
func (s *Server) authorize(r *http.Request, needs right) (who string, err error) {
	if r.TLS != nil {
		return s.authorizeTLS(r, needs)
	}
	p, ok := r.Context().Value(peerKey{}).(*peer)
	switch {
	case !ok:
		return r.RemoteAddr, errors.New("the API is served only on a Unix socket and over mutual TLS")
	case p.err != nil:
		return "unknown", fmt.Errorf("the kernel did not say who you are: %w", p.err)
	case p.Uid == 0, int(p.Uid) == os.Geteuid(), s.Group != nil && (p.Gid == *s.Group || slices.Contains(p.groups, *s.Group)):
		return p.String(), nil
	}
	return p.String(), fmt.Errorf("uid %d is not root and not in the group %q; a new member must log in again", p.Uid, s.Config().API.Group)
}

// UnixListener is a *net.UnixListener, or stands for one.
type UnixListener interface {
	net.Listener
	AcceptUnix() (*net.UnixConn, error)
}

// Unix prepares a listener for HTTP.
func Unix(l UnixListener) net.Listener { return Limit(unixListener{l}) }

// Limit leaves connections beyond the limit in the kernel's queue.
func Limit(l net.Listener) net.Listener {
	return netutil.LimitListener(watchedListener{l}, maxConnections)
}

type unixListener struct{ UnixListener }

func (l unixListener) Accept() (net.Conn, error) {
	conn, err := l.AcceptUnix()
	if err != nil {
		return nil, err
	}
	p := &peer{}
	raw, err := conn.SyscallConn()
	if err == nil {
		err = raw.Control(func(fd uintptr) { p.err = p.read(int(fd)) })
	}
	p.err = errors.Join(p.err, err)
	return &unixConn{UnixConn: conn, peer: p}, nil
}

// read asks the socket, not /proc/PID, whose PID may have been reused since the connect.
func (p *peer) read(fd int) error {
	cred, err := unix.GetsockoptUcred(fd, unix.SOL_SOCKET, unix.SO_PEERCRED)
	if err != nil {
		return err
	}
	p.Ucred = *cred
	for p.groups = make([]uint32, 32); ; {
		size := uint32(len(p.groups) * 4)
		_, _, errno := unix.Syscall6(unix.SYS_GETSOCKOPT, uintptr(fd), unix.SOL_SOCKET, unix.SO_PEERGROUPS,
			uintptr(unsafe.Pointer(&p.groups[0])), uintptr(unsafe.Pointer(&size)), 0)
		switch errno {
		case 0:
			p.groups = p.groups[:size/4]
			return nil
		case unix.ERANGE: // size now says how much room is needed
			p.groups = make([]uint32, size/4)
		default:
			return fmt.Errorf("SO_PEERGROUPS: %w", errno)
		}
	}
}

// unixConn knows its peer, and tells a client whose headers came too slowly why it is dropped, which
// net/http does not.
type unixConn struct {
	*net.UnixConn
	peer             *peer
	unanswered, late atomic.Bool
}

func (c *unixConn) RemoteAddr() net.Addr { return c.peer }

func (c *unixConn) Read(p []byte) (int, error) {
	n, err := c.UnixConn.Read(p)
	if n > 0 {
		c.unanswered.Store(true)
	}
	if errors.Is(err, os.ErrDeadlineExceeded) && c.unanswered.Load() {
		c.late.Store(true)
	}
	return n, err
}

func (c *unixConn) Write(p []byte) (int, error) {
	c.unanswered.Store(false)
	if c.late.Swap(false) && bytes.HasPrefix(p, []byte(plainBadRequest)) {
		// It took the half line that had arrived for a whole one.
		return len(p), c.sayTooSlow()
	}
	return c.UnixConn.Write(p)
}

const plainBadRequest = "HTTP/1.1 400 Bad Request\r\nContent-Type: text/plain"

func (c *unixConn) Close() error {
	if c.late.Swap(false) {
		_ = c.sayTooSlow()
	}
	return c.UnixConn.Close()
}

func (c *unixConn) sayTooSlow() error {
	body := problemJSON(tooSlow())
	_ = c.SetWriteDeadline(time.Now().Add(time.Second))
	_, err := fmt.Fprintf(c.UnixConn, "HTTP/1.1 408 Request Timeout\r\nConnection: close\r\nContent-Type: %s\r\nContent-Length: %d\r\n\r\n%s", typeProblem, len(body), body)
	return err
}
