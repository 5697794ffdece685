// Package lab gives tests really stuck processes and the built product. Only tests import it.
//
// Where there is no compiler, as in the test VM, PROCWITNESS_TEST_BIN names a directory that
// already holds every program.
package lab

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"

	"golang.org/x/sys/unix"
)

var built sync.Map // program name to func() (string, error)

// Root returns the top directory of the checkout.
func Root() string { return root }

// root is found as the test starts, in its package's directory.
var root = func() string {
	dir, _ := os.Getwd()
	for ; len(dir) > 1; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "go.mod")); err == nil {
			break
		}
	}
	return dir
}()

// Binary returns the path of procwitness, built as it is released.
func Binary(t testing.TB) string {
	t.Helper()
	return build(t, "procwitness", func(out string) error {
		return compile("go", "build", "-trimpath", "-o", out, "./cmd/procwitness")
	})
}

// Program compiles the C file testdata/DIR/NAME.c without frame pointers, as distributions build
// their programs, and returns the program's path.
func Program(t testing.TB, dir, name string) string {
	t.Helper()
	return build(t, name, func(out string) error {
		source := filepath.Join(Root(), "testdata", dir, name+".c")
		from, err := os.Stat(source)
		if err != nil {
			return err
		}
		if have, err := os.Stat(out); err == nil && have.ModTime().After(from.ModTime()) {
			return nil
		}
		return compile("cc", "-O2", "-fomit-frame-pointer", "-Wall", "-pthread", "-o", out, source)
	})
}

func build(t testing.TB, name string, produce func(out string) error) string {
	t.Helper()
	if dir := os.Getenv("PROCWITNESS_TEST_BIN"); dir != "" {
		return filepath.Join(dir, name)
	}
	once, _ := built.LoadOrStore(name, sync.OnceValues(func() (string, error) {
		dir := filepath.Join(Root(), "bin", "test")
		if err := os.MkdirAll(dir, 0o755); err != nil {
			return "", err
		}
		// The test binaries of several packages build at the same time.
		lock, err := os.Open(dir)
		if err != nil {
			return "", err
		}
		defer lock.Close()
		if err := unix.Flock(int(lock.Fd()), unix.LOCK_EX); err != nil {
			return "", err
		}
		out := filepath.Join(dir, name)
		return out, produce(out)
	}))
	path, err := once.(func() (string, error))()
	if err != nil {
		t.Fatalf("building %s: %v", name, err)
	}
	return path
}

func compile(argv ...string) error {
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Dir = Root()
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0")
	if out, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%w\n%s", err, out)
	}
	return nil
}
