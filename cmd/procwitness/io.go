package main

import (
	"crypto/ed25519"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/google/renameio/v2"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/keys"
	"github.com/procwitness/procwitness/internal/textfile"
)

// stdio is the path that means standard input or output.
const stdio = "-"

// readInput returns the bytes of a file or of standard input, up to the size limit of a bundle.
func readInput(path string) ([]byte, error) {
	if path != stdio {
		return textfile.ReadFile(path, evidence.MaxBytes)
	}
	data, err := textfile.Read(os.Stdin, evidence.MaxBytes)
	if err != nil {
		return nil, fmt.Errorf("standard input: %w", err)
	}
	return data, nil
}

// inputName is what messages call an input.
func inputName(path string) string {
	if path == stdio {
		return "standard input"
	}
	return path
}

// loadSigningKey returns the key at path, or nil if path is empty.
func loadSigningKey(path string) (ed25519.PrivateKey, error) {
	if path == "" {
		return nil, nil
	}
	key, err := keys.LoadPrivate(path)
	if err != nil {
		return nil, fmt.Errorf("signing key: %w", err)
	}
	return key, nil
}

// loadContract returns the contract at path, or the built-in one if path is empty.
func loadContract(path string) (*evidence.Contract, error) {
	if path == "" {
		return evidence.BuiltinContract(), nil
	}
	data, err := readInput(path)
	if err != nil {
		return nil, fmt.Errorf("contract: %w", err)
	}
	c, err := evidence.ParseContract(data)
	if err != nil {
		return nil, fmt.Errorf("contract %s: %w", inputName(path), err)
	}
	return c, nil
}

// output is where a command's result goes. Open it, defer Discard, write, and then Commit. A file
// appears whole, with mode 0600, or not at all.
type output struct {
	path    string
	w       io.Writer
	pending *renameio.PendingFile // for a regular file
	stream  *os.File              // for a device or a FIFO, which is written to and never replaced
}

// openOutput opens path, or standard output if path is "-" or empty. It refuses to replace any of
// the files that the command reads.
func openOutput(path string, inputs ...string) (*output, error) {
	if path == "" || path == stdio {
		return &output{path: "standard output", w: os.Stdout}, nil
	}
	o := &output{path: path}
	info, err := os.Stat(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		err = o.create(path)
	case err != nil:
	case info.Mode().IsRegular() && isInput(info, inputs):
		err = errors.New("it is an input of this command")
	case isFile(info, os.Stdout): // /dev/stdout, whatever it is redirected to
		o.w = os.Stdout
	case isFile(info, os.Stderr):
		o.w = os.Stderr
	case info.Mode().IsRegular():
		// Stat had the kernel judge the links on the way (fs.protected_symlinks), and the file
		// behind a link is what gets replaced.
		if path, err = filepath.EvalSymlinks(path); err == nil {
			err = o.create(path)
		}
	default:
		o.stream, err = os.OpenFile(path, os.O_WRONLY, 0)
		o.w = o.stream
	}
	if err != nil {
		return nil, o.failed(err)
	}
	return o, nil
}

func (o *output) create(path string) (err error) {
	o.pending, err = renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Dir(path)), renameio.WithStaticPermissions(0o600))
	o.w = o.pending
	return err
}

func isFile(info fs.FileInfo, f *os.File) bool {
	other, err := f.Stat()
	return err == nil && os.SameFile(info, other)
}

func isInput(info fs.FileInfo, inputs []string) bool {
	for _, path := range inputs {
		if other, err := os.Stat(path); err == nil && os.SameFile(info, other) || path == stdio && isFile(info, os.Stdin) {
			return true
		}
	}
	return false
}

// failed names the path that was asked for, and not the temporary file.
func (o *output) failed(err error) error {
	if err == nil {
		return nil
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		err = pathErr.Err
	}
	return fmt.Errorf("cannot write %s: %w", o.path, err)
}

func (o *output) Write(p []byte) (int, error) {
	n, err := o.w.Write(p)
	return n, o.failed(err)
}

// Commit makes what was written appear.
func (o *output) Commit() error {
	switch {
	case o.pending != nil:
		return o.failed(o.pending.CloseAtomicallyReplace())
	case o.stream != nil:
		return o.failed(o.stream.Close())
	}
	return nil
}

// Discard removes what was written to a file. After Commit it does nothing.
func (o *output) Discard() {
	switch {
	case o.pending != nil:
		_ = o.pending.Cleanup()
	case o.stream != nil:
		o.stream.Close()
	}
}

// finish writes data and commits.
func (o *output) finish(data []byte) error {
	if _, err := o.Write(data); err != nil {
		return err
	}
	return o.Commit()
}
