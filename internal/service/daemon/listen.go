package daemon

import (
	"errors"
	"fmt"
	"io/fs"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"syscall"
	"time"

	"github.com/coreos/go-systemd/v22/activation"
	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/internal/service/server"
)

// maxSocketPath is the room in sockaddr_un.
const maxSocketPath = 107

type role string

const (
	roleAPI     role = "api"
	roleTLS     role = "tls"
	roleMetrics role = "metrics"
)

type socket struct {
	net.Listener
	role role
}

func (s socket) server(api *server.Server, certs *server.Certificates) (*http.Server, net.Listener) {
	switch s.role {
	case roleTLS:
		return api.HTTP(), certs.TLS(s.Listener)
	case roleMetrics:
		return api.MetricsOnly(), server.Limit(s.Listener)
	default:
		return api.HTTP(), server.Unix(s.Listener.(*apiSocket))
	}
}

// listen opens every socket, or none. The API's comes first.
func listen(s *settings, log hclog.Logger) (sockets []socket, err error) {
	api, err := listenAPI(s, log)
	if err != nil {
		return nil, err
	}
	sockets = []socket{{api, roleAPI}}
	for role, address := range map[role]string{roleTLS: s.TLS.Listen, roleMetrics: s.Metrics.Listen} {
		if address == "" {
			continue
		}
		listener, err := net.Listen("tcp", address)
		if err != nil {
			for _, open := range sockets {
				_ = open.Close()
			}
			return nil, s.Fault(string(role)+".listen", err)
		}
		sockets = append(sockets, socket{listener, role})
	}
	return sockets, nil
}

func listenAPI(s *settings, log hclog.Logger) (*apiSocket, error) {
	passed, err := activation.Listeners()
	if err != nil {
		return nil, fmt.Errorf("socket activation: %w", err)
	}
	api := &apiSocket{path: s.Socket}
	api.reopen = func() (*net.UnixListener, error) {
		listener, err := listenAt(api.path, s, log)
		if err == nil {
			log.Warn("the socket was deleted, and has been made again", "path", api.path)
		}
		return listener, err
	}
	if len(passed) == 0 {
		api.current, err = listenAt(s.Socket, s, log)
		return api, err
	}
	listener, ok := passed[0].(*net.UnixListener)
	if !ok || len(passed) > 1 {
		return nil, errors.New("socket activation must pass exactly one Unix stream socket; TCP listeners are set in the config")
	}
	api.current, api.path, api.unproven = listener, listener.Addr().String(), true
	return api, nil
}

func listenAt(path string, s *settings, log hclog.Logger) (*net.UnixListener, error) {
	if len(path) > maxSocketPath {
		return nil, fmt.Errorf("the path %s is too long for a socket, whose limit is %d bytes", path, maxSocketPath)
	}
	if err := errors.Join(makeRuntimeDir(filepath.Dir(path)), removeStale(path)); err != nil {
		return nil, err
	}
	listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: path})
	if err != nil {
		return nil, err
	}
	// The mode is a first fence. Each request is judged by its peer's credentials all the same.
	mode := fs.FileMode(0o600)
	if s.group != nil {
		if err := os.Lchown(path, -1, int(*s.group)); err != nil {
			log.Warn("the group cannot use the socket", "group", s.API.Group, "error", err)
		} else {
			mode = 0o660
		}
	}
	if err := os.Chmod(path, mode); err != nil {
		_ = listener.Close()
		return nil, err
	}
	return listener, nil
}

// removeStale removes only a socket that no one listens on.
func removeStale(path string) error {
	info, err := os.Lstat(path)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	if err != nil {
		return err
	}
	if info.Mode().Type() != fs.ModeSocket {
		return fmt.Errorf("%s exists and is not a socket", path)
	}
	conn, err := net.DialTimeout("unix", path, time.Second)
	if errors.Is(err, syscall.ECONNREFUSED) {
		return os.Remove(path)
	}
	if err != nil {
		return fmt.Errorf("%s may be in use: %w", path, err)
	}
	_ = conn.Close()
	return fmt.Errorf("another daemon is listening on %s", path)
}

// makeRuntimeDir lets the group through to root's socket, whatever the umask. It leaves a directory
// that exists as it is.
func makeRuntimeDir(path string) error {
	if _, err := os.Stat(path); !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	if err := os.MkdirAll(path, 0o700); err != nil || os.Geteuid() != 0 {
		return err
	}
	return os.Chmod(path, 0o755)
}
