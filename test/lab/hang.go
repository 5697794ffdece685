package lab

import (
	"bufio"
	"bytes"
	"os"
	"os/exec"
	"slices"
	"sync"
	"testing"
	"time"

	"github.com/go-json-experiment/json"
)

// rootScenarios are those of hanglab that mount or freeze.
var rootScenarios = []string{"frozen", "fsfreeze", "fuse_read", "unkillable", "mmap_lock", "stuck_exec", "dead_exe", "dead_library", "chain"}

// Hang is a running scenario.
type Hang struct {
	Scenario string `json:"scenario"`
	Target   int    `json:"target"`
	Culprit  int    `json:"culprit"`
	Owner    int    `json:"owner"` // of the kernel lock that the target waits for
	// Release ends the scenario and waits until it is gone. The end of the test does the same.
	Release func() `json:"-"`
}

// Start runs a scenario of hanglab.
func Start(t testing.TB, scenario string, args ...string) *Hang {
	t.Helper()
	if slices.Contains(rootScenarios, scenario) {
		NeedRoot(t, scenario+" mounts or freezes")
	}
	return Hold(t, exec.Command(Program(t, "hanglab", "hanglab"), append([]string{scenario}, args...)...))
}

// Hold runs a fixture that behaves like hanglab: it prints one JSON line, and undoes its hang when
// its standard input closes, which also happens if the test dies.
func Hold(t testing.TB, cmd *exec.Cmd) *Hang {
	t.Helper()
	var stderr bytes.Buffer
	cmd.Stderr = &stderr
	cmd.Env = append(cmd.Environ(), "HANGLAB_TTL=600")
	cmd.WaitDelay = 5 * time.Second
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	stdout, err := cmd.StdoutPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	hang := &Hang{Release: sync.OnceFunc(func() {
		_ = stdin.Close()
		_ = cmd.Wait()
	})}
	t.Cleanup(hang.Release)
	line, _ := bufio.NewReader(stdout).ReadBytes('\n')
	if err := json.Unmarshal(line, hang); err != nil {
		hang.Release()
		t.Fatalf("%v printed %q: %v\n%s", cmd.Args, line, err, &stderr)
	}
	return hang
}

// Eventually polls until ok reports true, and fails the test after a minute.
func Eventually(t testing.TB, what string, ok func() bool) {
	t.Helper()
	for deadline := time.Now().Add(time.Minute); !ok(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting until %s", what)
		}
	}
}

// RuntimeDir returns a private runtime directory, so that a test has a leak budget of its own.
func RuntimeDir(t testing.TB) string {
	t.Helper()
	dir := t.TempDir()
	if err := os.Chmod(dir, 0o700); err != nil {
		t.Fatal(err)
	}
	return dir
}
