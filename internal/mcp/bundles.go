package mcp

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	"github.com/google/renameio/v2"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/durable"
	"github.com/procwitness/procwitness/internal/textfile"
)

// saveTimeout is how long a collection waits for Dir, whose disk may be what is stuck.
const saveTimeout = 5 * time.Second

// located is a verified bundle, and the URI of its file if it has one.
type located struct {
	*evidence.Bundle
	uri string
}

// open verifies the bundle that ref names: an ID, or a file in Dir. If the bundle is there and is not
// valid, the error wraps an *evidence.Refusal.
func (s *server) open(ctx context.Context, ref string, maxAge time.Duration) (located, error) {
	opts, id := s.demandsOf(ref), strings.TrimPrefix(ref, "sha256:")
	opts.MaxAge = maxAge
	if len(id) != 64 || strings.Trim(id, "0123456789abcdef") != "" {
		if s.Dir == "" || ref == "" {
			return located{}, fmt.Errorf("%.100q is not a bundle ID, which is 64 hex digits; files can be named only if the server has --bundle-dir", ref)
		}
		return s.openFile(ref, opts)
	}
	// What was collected was sealed with a built-in contract, whichever one files are held to.
	opts.Contract = nil
	b, err := s.openID(ctx, id, opts)
	if refusal, ok := errors.AsType[*evidence.Refusal](err); ok && s.Demands.Contract != nil && refusal.Violations[0].Rule == "seal.contract" {
		opts.Contract = s.Demands.Contract
		return s.openID(ctx, id, opts)
	}
	return b, err
}

// demandsOf asks no signature of what this server sealed itself: the ID shows that it is unchanged.
func (s *server) demandsOf(ref string) evidence.VerifyOptions {
	opts := s.Demands
	if s.memory.owns(strings.TrimPrefix(ref, "sha256:")) {
		opts.Trust = nil
	}
	return opts
}

func (s *server) openID(ctx context.Context, id string, opts evidence.VerifyOptions) (located, error) {
	if s.Dir != "" {
		b, err := s.openFile(id+".json", opts)
		if err == nil && b.ID() != id {
			return located{}, fmt.Errorf("the file %s.json holds another bundle, %s", id, b.ID())
		}
		if !errors.Is(err, fs.ErrNotExist) {
			return b, err
		}
	}
	data := s.memory.get(id)
	if data == nil && s.Remote == nil {
		return located{}, fmt.Errorf("there is no bundle %s here: call list, or collect again", id)
	} else if data == nil {
		sealed, err := s.Remote.Pull(ctx, id)
		if err != nil || opts.MaxAge == 0 { // the client has verified all but its age
			return located{Bundle: sealed.Bundle}, err
		}
		data = sealed.Data
	}
	opts.Dir = s.Dir
	b, err := evidence.Verify(data, opts)
	return located{Bundle: b}, err
}

// openFile confines name to Dir: the agent that chose it has read untrusted text, and this may be root.
func (s *server) openFile(name string, opts evidence.VerifyOptions) (located, error) {
	if filepath.IsAbs(name) {
		name = strings.TrimPrefix(name, s.Dir+string(filepath.Separator))
	}
	root, err := os.OpenRoot(s.Dir)
	if err != nil {
		return located{}, err
	}
	defer root.Close()
	f, err := root.OpenFile(name, os.O_RDONLY|syscall.O_NONBLOCK, 0)
	if err != nil {
		return located{}, fmt.Errorf("in the bundle directory: %w", err)
	}
	defer f.Close()
	if info, err := f.Stat(); err != nil || !info.Mode().IsRegular() {
		return located{}, fmt.Errorf("%q is not a regular file", name)
	}
	data, err := textfile.Read(f, evidence.MaxBytes)
	if err != nil {
		return located{}, fmt.Errorf("%q: %w", name, err)
	}
	path := filepath.Join(s.Dir, name)
	opts.Dir = filepath.Dir(path)
	b, err := evidence.Verify(data, opts)
	return located{b, fileURI(path)}, err
}

func fileURI(path string) string { return (&url.URL{Scheme: "file", Path: path}).String() }

// MakeDir creates a bundle directory, and sees to it that the name outlasts a crash.
func MakeDir(dir string) error {
	if info, err := os.Stat(dir); err == nil && info.IsDir() {
		return nil
	}
	parent := filepath.Dir(dir)
	if err := MakeDir(parent); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o700); err != nil {
		return err
	}
	return durable.SyncDir(parent)
}

// save writes a bundle into Dir and returns its URI. At most one write is ever outstanding.
func (s *server) save(id string, data []byte) (string, error) {
	path, done, late := filepath.Join(s.Dir, id+".json"), make(chan error, 1), time.After(saveTimeout)
	select {
	case s.saving <- struct{}{}:
		go func() {
			err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(s.Dir))
			if err == nil {
				err = durable.SyncDir(s.Dir)
			}
			done <- err
			<-s.saving
		}()
		select {
		case err := <-done:
			if err != nil {
				return "", err
			}
			return fileURI(path), nil
		case <-late:
		}
	case <-late:
	}
	return "", fmt.Errorf("%s did not answer within %v", s.Dir, saveTimeout)
}
