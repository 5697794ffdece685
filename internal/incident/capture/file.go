// Package capture reads a file or the output of a command for the user of the command line, within a size and a time.
// MCP must not import it: an agent has read text from targets, and the server may be root.
package capture

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"syscall"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/incident"
	"github.com/procwitness/procwitness/internal/redact"
)

// File reads a file or, for "-", standard input. One that is not there is a mistake, and so an error.
func File(ctx context.Context, path string, limit time.Duration) (*incident.Reading, error) {
	r := &incident.Reading{From: "file", Name: "stdin", Source: "standard input", Status: evidence.StatusOK, Deadline: limit}
	if path != "-" {
		r.Name, r.Source = nameOf(path), redact.Message(path)
	}
	out, done, started := newBuffer(), make(chan error, 1), time.Now()
	// A dead mount can hold up the open as well as a read, and neither can be called off.
	go func() { done <- copyFile(out, path) }()
	select {
	case err := <-done:
		switch {
		case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.EISDIR):
			return nil, err
		case errors.Is(err, fs.ErrPermission):
			fail(r, evidence.StatusPermissionDenied, "denied", err.Error())
		case err != nil:
			fail(r, evidence.StatusIOError, "read_failed", err.Error())
		}
	case <-time.After(limit):
		fail(r, evidence.StatusTimeout, "deadline", fmt.Sprintf("it did not end within %v", limit))
	case <-ctx.Done():
		return nil, fmt.Errorf("interrupted while reading %s", r.Source)
	}
	r.Content, r.Took = out.bytes(), time.Since(started)
	return r, nil
}

func copyFile(to io.Writer, path string) (err error) {
	from := os.Stdin
	if path != "-" {
		if from, err = os.Open(path); err != nil {
			return err
		}
		defer from.Close()
	}
	_, err = io.Copy(to, io.LimitReader(from, incident.MaxAttachment+1))
	return err
}

func fail(r *incident.Reading, status evidence.Status, reason, detail string) {
	r.Status, r.Reason, r.Detail = status, reason, detail
}

// nameOf makes the ID of a surface from a path.
func nameOf(path string) string {
	return strings.Map(func(r rune) rune {
		if r >= 'a' && r <= 'z' || r >= 'A' && r <= 'Z' || r >= '0' && r <= '9' || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, filepath.Base(path))
}

// buffer keeps one byte more than an attachment may have. It can be read while a writer is stuck.
type buffer struct {
	mu   sync.Mutex
	data []byte
	full chan struct{}
}

func newBuffer() *buffer { return &buffer{full: make(chan struct{})} }

func (b *buffer) Write(p []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	if room := incident.MaxAttachment + 1 - len(b.data); room > 0 {
		b.data = append(b.data, p[:min(len(p), room)]...)
		if len(p) >= room {
			close(b.full)
		}
	}
	return len(p), nil
}

func (b *buffer) bytes() []byte {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.data[:len(b.data):len(b.data)]
}
