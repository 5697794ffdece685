//go:build vm

// Package hangs makes the hangs that need a whole kernel to themselves, and checks the verdicts of
// the built program on them. It may import evidence and test/lab.
package hangs

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

// sh runs a shell command to its end, and returns what it printed.
func sh(t *testing.T, format string, args ...any) string {
	t.Helper()
	lab.NeedVM(t)
	command := fmt.Sprintf(format, args...)
	out, err := exec.Command("sh", "-ec", command).CombinedOutput()
	if err != nil {
		t.Fatalf("%s: %v\n%s", command, err, out)
	}
	return strings.TrimSpace(string(out))
}

// later runs a shell command when the test ends. The last one given runs first.
func later(t *testing.T, format string, args ...any) {
	t.Helper()
	t.Cleanup(func() { sh(t, format, args...) })
}

// start runs a program until the test ends, and returns its PID. What holds the program must be
// released by a cleanup that is registered after this call.
func start(t *testing.T, argv ...string) int {
	t.Helper()
	cmd := exec.Command(argv[0], argv[1:]...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	return cmd.Process.Pid
}

func read(format string, args ...any) string {
	text, _ := os.ReadFile(fmt.Sprintf(format, args...))
	return string(text)
}

// awaitFrame waits until the kernel stack of a process names a function, by any of the names that kernels give it.
func awaitFrame(t *testing.T, pid int, names ...string) {
	t.Helper()
	var stack string
	defer func() { t.Logf("kernel stack of %d:\n%s", pid, stack) }()
	lab.Eventually(t, "the target is in "+names[0], func() bool {
		stack = read("/proc/%d/stack", pid)
		return slices.ContainsFunc(names, func(name string) bool { return strings.Contains(stack, name) })
	})
}

// newCgroup returns the directory of a new cgroup v2 that has one controller.
func newCgroup(t *testing.T, controller string) string {
	t.Helper()
	dir := filepath.Join("/sys/fs/cgroup", "limited-"+controller)
	sh(t, "echo +%s >/sys/fs/cgroup/cgroup.subtree_control; mkdir %s", controller, dir)
	later(t, "rmdir %s", dir)
	return dir
}

// startIn is start, in a cgroup.
func startIn(t *testing.T, cgroup, command string) int {
	t.Helper()
	return start(t, "sh", "-c", fmt.Sprintf("echo $$ >%s/cgroup.procs && exec %s", cgroup, command))
}
