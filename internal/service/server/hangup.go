package server

import (
	"context"
	"net"
	"net/http"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const hangupEvery = 50 * time.Millisecond

// endpoint is a connection's local address, which is how its socket passes through wrappers to a handler.
type endpoint struct {
	net.Addr
	socket syscall.RawConn
}

type watchedListener struct{ net.Listener }

func (l watchedListener) Accept() (net.Conn, error) {
	conn, err := l.Listener.Accept()
	if err != nil {
		return nil, err
	}
	// This fails only for a nil connection.
	socket, _ := conn.(syscall.Conn).SyscallConn()
	return watchedConn{conn, &endpoint{conn.LocalAddr(), socket}}, nil
}

type watchedConn struct {
	net.Conn
	local *endpoint
}

func (c watchedConn) LocalAddr() net.Addr { return c.local }

// hungUp reports whether nothing that is written can reach the client any more.
func (e *endpoint) hungUp() bool {
	var events int16
	err := e.socket.Control(func(fd uintptr) {
		polled := []unix.PollFd{{Fd: int32(fd)}}
		_, _ = unix.Poll(polled, 0) // after an interruption the next look tells
		events = polled[0].Revents
	})
	return err != nil || events&(unix.POLLHUP|unix.POLLERR) != 0
}

// untilHangup returns a context that ends with life, or when the client is gone. net/http ends a request's
// own context at the end of its input, where a client that has only half closed still waits for its answer.
func untilHangup(life context.Context, r *http.Request) (context.Context, func()) {
	ctx, cancel := context.WithCancel(life)
	local := r.Context().Value(http.LocalAddrContextKey).(*endpoint)
	stop := context.AfterFunc(r.Context(), func() {
		defer cancel()
		for ctx.Err() == nil && !local.hungUp() {
			select {
			case <-time.After(hangupEvery):
			case <-ctx.Done():
			}
		}
	})
	return ctx, func() { stop(); cancel() }
}
