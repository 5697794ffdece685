//go:build linux

// Package target builds and starts the blocked programs whose stacks tests look at, and asks eu-stack
// for a second opinion. Only tests import it.
package target

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// Run runs a tool to its end, in the directory of the programs' sources.
func Run(t testing.TB, tool string, args ...string) string {
	t.Helper()
	cmd := exec.Command(lab.NeedTool(t, tool), args...)
	cmd.Dir = sources()
	// eu-stack is to see what procwitness sees, and to stay off the network.
	cmd.Env = append(os.Environ(), "DEBUGINFOD_URLS=", "CGO_ENABLED=1")
	out, err := cmd.CombinedOutput()
	if err != nil && strings.Contains(string(out), "cannot find -lc") {
		lab.Skip(t, "needs a static C library")
	}
	// eu-stack exits with 1 if any stack ended early.
	if err != nil && (tool != "eu-stack" || cmd.ProcessState.ExitCode() != 1) {
		t.Fatalf("%s %v: %v\n%s", tool, args, err, out)
	}
	return string(out)
}

// Build returns the test's own copy of a program that testdata/stacks/builds.txt names.
func Build(t testing.TB, name string) string {
	t.Helper()
	out := filepath.Join(t.TempDir(), "block")
	if prebuilt() != "" {
		Run(t, "cp", filepath.Join(prebuilt(), "stacks-"+name), out)
		return out
	}
	builds, err := os.ReadFile(filepath.Join(sources(), "builds.txt"))
	if err != nil {
		t.Fatal(err)
	}
	for line := range strings.Lines(string(builds)) {
		if words := strings.Fields(line); len(words) > 2 && words[0] == name {
			args := []string{"-o", out}
			if words[1] == "go" {
				args = []string{"build", "-buildvcs=false", "-o", out}
			}
			Run(t, words[1], append(args, words[2:]...)...)
			return out
		}
	}
	t.Fatalf("builds.txt has no %q", name)
	return ""
}

// prebuilt returns the directory of programs that the test VM, which has no compiler, was given.
func prebuilt() string { return os.Getenv("PROCWITNESS_TEST_BIN") }

func sources() string { return filepath.Join(lab.Root(), "testdata", "stacks") }

// Start runs a program until it reads its standard input or sleeps, and every other thread waits too.
// It ends with the test, or when the test's death closes that input.
func Start(t testing.TB, argv ...string) int {
	t.Helper()
	return StartCommand(t, exec.Command(argv[0], argv[1:]...))
}

// StartCommand is Start for a command that needs more than arguments.
func StartCommand(t testing.TB, cmd *exec.Cmd) int {
	t.Helper()
	pid := Launch(t, cmd)
	lab.Eventually(t, fmt.Sprint(cmd.Args, " blocks"), func() bool { return Blocked(pid) != 0 && allIn(pid, "S") })
	return pid
}

// Launch is StartCommand without the wait.
func Launch(t testing.TB, cmd *exec.Cmd) int {
	t.Helper()
	stdin, err := cmd.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		_ = stdin.Close()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return cmd.Process.Pid
}

// Blocked returns the thread that reads standard input, or else the only thread if it sleeps, or 0.
func Blocked(pid int) int {
	tids := Threads(pid)
	for _, tid := range tids {
		call := taskFile(pid, tid, "syscall")
		if strings.HasPrefix(call, fmt.Sprint(syscall.SYS_READ, " 0x0 ")) ||
			len(tids) == 1 && strings.HasPrefix(call, fmt.Sprint(syscall.SYS_CLOCK_NANOSLEEP, " ")) {
			return tid
		}
	}
	return 0
}

// WaitsForChild reports whether a process sleeps uninterruptibly, and has a child.
func WaitsForChild(pid int) bool { return taskFile(pid, pid, "children") != "" && allIn(pid, "D") }

// Stop stops a process, so that two tools see the same stacks.
func Stop(t testing.TB, pid int) {
	t.Helper()
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	lab.Eventually(t, "the process stops", func() bool { return allIn(pid, "T") })
}

// Threads returns the IDs of a process's threads.
func Threads(pid int) (tids []int) {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, entry := range entries {
		if tid, err := strconv.Atoi(entry.Name()); err == nil {
			tids = append(tids, tid)
		}
	}
	return tids
}

func taskFile(pid, tid int, name string) string {
	data, _ := os.ReadFile(fmt.Sprintf("/proc/%d/task/%d/%s", pid, tid, name))
	return string(data)
}

func allIn(pid int, state string) bool {
	return !slices.ContainsFunc(Threads(pid), func(tid int) bool {
		return !strings.Contains(taskFile(pid, tid, "status"), "\nState:\t"+state) || strings.HasPrefix(taskFile(pid, tid, "syscall"), "running")
	})
}

// EUStack returns the addresses that eu-stack prints for each thread.
func EUStack(t testing.TB, pid int) map[int][]string {
	t.Helper()
	if scope, err := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); err == nil && string(scope) != "0\n" {
		lab.NeedRoot(t, "Yama lets eu-stack trace only its own children")
	}
	stacks, tid := map[int][]string{}, 0
	out := Run(t, "eu-stack", "-q", "-n", "1000", "-p", strconv.Itoa(pid))
	for _, m := range regexp.MustCompile(`(?m)^TID (\d+):|^#\d+ +0x0*([0-9a-f]+)`).FindAllStringSubmatch(out, -1) {
		if m[1] != "" {
			tid, _ = strconv.Atoi(m[1])
		} else {
			stacks[tid] = append(stacks[tid], "0x"+m[2])
		}
	}
	if len(stacks) == 0 {
		t.Fatalf("eu-stack gave no stack:\n%s", out)
	}
	return stacks
}

// Addresses returns the address of each frame.
func Addresses(s evidence.Stack) (addresses []string) {
	for _, f := range s.Frames {
		addresses = append(addresses, f.Address)
	}
	return addresses
}

// Format prints a stack for a test's message.
func Format(s evidence.Stack) string {
	var b strings.Builder
	for _, f := range s.Frames[:min(len(s.Frames), 40)] {
		fmt.Fprintf(&b, "\n  %s %s %s+%s guessed=%v", f.Address, f.Function, f.Module, f.Offset, f.Guessed)
	}
	return b.String() + "\n  " + string(s.End)
}

// Expect checks how a stack ends, and that it holds the names in that order. A name is that of a
// function or of a module.
func Expect(t testing.TB, s evidence.Stack, end evidence.StackEnd, names ...string) {
	t.Helper()
	rest := names
	for _, f := range s.Frames {
		if len(rest) > 0 && (f.Function == rest[0] || f.Module == rest[0]) {
			rest = rest[1:]
		}
	}
	if len(rest) > 0 || s.End != end {
		t.Errorf("want %q ending in %s, got:%s", names, end, Format(s))
	}
}
