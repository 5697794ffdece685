package lab

import (
	"bytes"
	"errors"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"syscall"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

// Nobody is the user that tests become to try the product without root.
const Nobody = 65534

// Result is how a run of the product ended.
type Result struct {
	Stdout, Stderr string
	Code           int
}

// Command returns the product with arguments, and a leak budget of its own unless they name one.
func Command(t testing.TB, args ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(Binary(t), append([]string{"--runtime-dir", RuntimeDir(t)}, args...)...)
}

// Run runs a command with pipes for its output. The test fails if anything that the command started
// keeps those pipes open. It may be called from any goroutine.
func Run(t testing.TB, cmd *exec.Cmd) Result {
	t.Helper()
	var stdout, stderr bytes.Buffer
	cmd.Stdout, cmd.Stderr, cmd.WaitDelay = &stdout, &stderr, 10*time.Second
	if err := cmd.Run(); err != nil && !errors.As(err, new(*exec.ExitError)) {
		t.Errorf("%v: %v", cmd.Args, err)
	}
	return Result{stdout.String(), stderr.String(), cmd.ProcessState.ExitCode()}
}

// Bundles verifies and returns the bundles that a run printed.
func (r Result) Bundles(t testing.TB) (bundles []*evidence.Bundle) {
	t.Helper()
	for line := range bytes.Lines([]byte(r.Stdout)) {
		b, err := evidence.Verify(line, evidence.VerifyOptions{})
		if err != nil {
			t.Fatalf("the bundle does not verify: %v\n%s", err, r.Stderr)
		}
		bundles = append(bundles, b)
	}
	return bundles
}

// Bundle verifies and returns the one bundle that a run printed.
func (r Result) Bundle(t testing.TB) *evidence.Bundle {
	t.Helper()
	bundles := r.Bundles(t)
	if len(bundles) != 1 {
		t.Fatalf("got %d bundles and exit %d, want one bundle\n%s", len(bundles), r.Code, r.Stderr)
	}
	return bundles[0]
}

// Collect runs "collect PID --json", and returns the verified bundle and the exit code.
func Collect(t testing.TB, pid int, flags ...string) (*evidence.Bundle, int) {
	t.Helper()
	result := Run(t, Command(t, append([]string{"collect", strconv.Itoa(pid), "--json"}, flags...)...))
	return result.Bundle(t), result.Code
}

// Surface returns a surface that the bundle must have.
func Surface(t testing.TB, b *evidence.Bundle, id string) evidence.Surface {
	t.Helper()
	for _, s := range b.Surfaces {
		if s.ID == id {
			return s
		}
	}
	t.Fatalf("the bundle has no surface %s", id)
	return evidence.Surface{}
}

// Gaps lists the surfaces that are not ok, for a failure message.
func Gaps(b *evidence.Bundle) (gaps []string) {
	for _, s := range b.Surfaces {
		if s.Status != evidence.StatusOK {
			gaps = append(gaps, s.ID+": "+string(s.Status)+" ("+s.Detail+")")
		}
	}
	return gaps
}

// PublicDir returns a directory that every user may write to. t.TempDir is closed to others.
func PublicDir(t testing.TB) string {
	t.Helper()
	dir, err := os.MkdirTemp("", "procwitness-test")
	if err == nil {
		err = os.Chmod(dir, 0o777|os.ModeSticky)
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	return dir
}

// Publish copies a program to where every user can run it.
func Publish(t testing.TB, program string) string {
	t.Helper()
	from, err := os.Open(program)
	if err != nil {
		t.Fatal(err)
	}
	defer from.Close()
	path := filepath.Join(PublicDir(t), filepath.Base(program))
	// A child that another goroutine forks must not inherit the open file, or exec finds it busy.
	syscall.ForkLock.RLock()
	defer syscall.ForkLock.RUnlock()
	to, err := os.OpenFile(path, os.O_WRONLY|os.O_CREATE, 0o755)
	if err != nil {
		t.Fatal(err)
	}
	_, err = io.Copy(to, from)
	if err := errors.Join(err, to.Close()); err != nil {
		t.Fatal(err)
	}
	return path
}

// Unprivileged returns a command that runs without root: as Nobody if the test has root.
func Unprivileged(t testing.TB, program string, args ...string) *exec.Cmd {
	t.Helper()
	cmd := exec.Command(Publish(t, program), args...)
	if cmd.Dir = "/"; os.Geteuid() == 0 {
		cmd.SysProcAttr = &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: Nobody, Gid: Nobody}}
	}
	return cmd
}
