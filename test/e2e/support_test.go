// Package e2e tests collect and scan through the built program, on real processes.
package e2e

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/budget"
	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

const rootForStacks = "kernel stacks are for root"

// target starts a mode of testdata/targets.
func target(t *testing.T, args ...string) *lab.Hang {
	t.Helper()
	return lab.Hold(t, exec.Command(lab.Program(t, "targets", "targets"), args...))
}

func collectIn(t *testing.T, runtimeDir string, pid int, flags ...string) *exec.Cmd {
	t.Helper()
	return exec.Command(lab.Binary(t), append([]string{"--runtime-dir", runtimeDir, "collect", strconv.Itoa(pid), "--json"}, flags...)...)
}

func wantStatus(t *testing.T, b *evidence.Bundle, id string, want evidence.Status) evidence.Surface {
	t.Helper()
	s := lab.Surface(t, b, id)
	if s.Status != want {
		t.Errorf("%s is %s (%s), want %s", id, s.Status, s.Detail, want)
	}
	return s
}

func wantExit(t *testing.T, b *evidence.Bundle, got, want int) {
	t.Helper()
	if got != want {
		t.Errorf("exit %d, want %d; not ok: %q", got, want, lab.Gaps(b))
	}
}

func tidsOf(pid int) (tids []int) {
	entries, _ := os.ReadDir(fmt.Sprintf("/proc/%d/task", pid))
	for _, entry := range entries {
		tid, _ := strconv.Atoi(entry.Name())
		tids = append(tids, tid)
	}
	slices.Sort(tids)
	return tids
}

// statusLines returns the lines of a status file that start with one of the keys.
func statusLines(path string, keys ...string) string {
	data, _ := os.ReadFile(path)
	var kept strings.Builder
	for line := range strings.Lines(string(data)) {
		if key, _, _ := strings.Cut(line, ":"); slices.Contains(keys, key) {
			kept.WriteString(line)
		}
	}
	return kept.String()
}

// vitals is everything about a process that attaching to it, signalling it or waking it would change.
func vitals(pid int) string {
	var all strings.Builder
	for _, tid := range tidsOf(pid) {
		all.WriteString(statusLines(fmt.Sprintf("/proc/%d/task/%d/status", pid, tid),
			"Pid", "State", "TracerPid", "SigPnd", "ShdPnd", "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches"))
	}
	return all.String()
}

// settled waits until a process has come to rest, and returns its vitals.
func settled(t *testing.T, pid int) (at string) {
	t.Helper()
	lab.Eventually(t, "the target is at rest", func() bool {
		before := vitals(pid)
		time.Sleep(50 * time.Millisecond)
		at = vitals(pid)
		return at == before && at != "" && !strings.Contains(at, "(running)")
	})
	return at
}

// helpers returns the processes that hold a slot of a runtime directory, asking the kernel and not the
// product. All that it returns were alive at one and the same moment.
func helpers(runtimeDir string) (pids []int) {
	holds := func(pid int) bool {
		// The first thread of a leaked helper may be a zombie, which has no descriptors.
		return slices.ContainsFunc(tidsOf(pid), func(tid int) bool {
			link, _ := os.Readlink(fmt.Sprintf("/proc/%d/task/%d/fd/4", pid, tid))
			return strings.HasPrefix(link, runtimeDir+"/budget/")
		})
	}
	names, _ := filepath.Glob("/proc/[0-9]*")
	for _, name := range names {
		pid, _ := strconv.Atoi(filepath.Base(name))
		if comm, _ := os.ReadFile(name + "/comm"); (string(comm) == "procwitness-hlp\n" || string(comm) == "exe\n") && holds(pid) {
			pids = append(pids, pid)
		}
	}
	return slices.DeleteFunc(pids, func(pid int) bool { return !holds(pid) })
}

// watchHelpers counts helpers until the function that it returns is called, which gives the peak.
func watchHelpers(runtimeDir string) (peak func() int) {
	stop, result := make(chan struct{}), make(chan int)
	go func() {
		for most := 0; ; {
			most = max(most, len(helpers(runtimeDir)))
			select {
			case <-stop:
				result <- most
				return
			case <-time.After(5 * time.Millisecond):
			}
		}
	}()
	return sync.OnceValue(func() int {
		close(stop)
		return <-result
	})
}

func leaks(t *testing.T, runtimeDir string) (state collector.Leaks) {
	t.Helper()
	result := lab.Run(t, exec.Command(lab.Binary(t), "--runtime-dir", runtimeDir, "leaks", "--json"))
	if err := json.Unmarshal([]byte(result.Stdout), &state); err != nil {
		t.Fatalf("leaks --json: %v\n%s", err, result.Stderr)
	}
	return state
}

// inParallel runs n commands, some at a time, and returns their results in order.
func inParallel(t *testing.T, n, atOnce int, command func(i int) *exec.Cmd) []lab.Result {
	t.Helper()
	results, turns := make([]lab.Result, n), make(chan struct{}, atOnce)
	var running sync.WaitGroup
	for i := range n {
		cmd := command(i)
		turns <- struct{}{}
		running.Go(func() {
			results[i] = lab.Run(t, cmd)
			<-turns
		})
	}
	running.Wait()
	return results
}

// heldUp is a collection that has been running for a second, as its progress line shows.
type heldUp struct {
	cmd      *exec.Cmd
	stdout   bytes.Buffer
	stderr   *bufio.Reader
	progress string
}

func startHeldUp(t *testing.T, cmd *exec.Cmd) *heldUp {
	t.Helper()
	h := &heldUp{cmd: cmd}
	cmd.Stdout = &h.stdout
	stderr, err := cmd.StderrPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = cmd.Process.Kill() })
	h.stderr = bufio.NewReader(stderr)
	if h.progress, _ = h.stderr.ReadString('\n'); !strings.Contains(h.progress, "still collecting") {
		t.Fatalf("stderr has %q, want a progress line", h.progress)
	}
	return h
}

func (h *heldUp) wait() lab.Result {
	rest, _ := io.ReadAll(h.stderr)
	_ = h.cmd.Wait()
	return lab.Result{Stdout: h.stdout.String(), Stderr: string(rest), Code: h.cmd.ProcessState.ExitCode()}
}

// collectAround runs change in the middle of a collection. The test takes the one slot for binaries of
// a budget of two, so the collector reads everything else and then queues.
func collectAround(t *testing.T, pid int, change func(), flags ...string) (*evidence.Bundle, int) {
	t.Helper()
	dir := lab.RuntimeDir(t)
	b, err := budget.Open(dir, 2)
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	slot, err := b.Reserve(context.Background(), true)
	if err != nil {
		t.Fatal(err)
	}
	held := startHeldUp(t, collectIn(t, dir, pid, append(flags, "--leak-budget", "2", "--timeout", "2m")...))
	lab.Eventually(t, "the collector queues", func() bool { return len(helpers(dir)) == 0 })
	change()
	slot.Release()
	result := held.wait()
	return result.Bundle(t), result.Code
}

// inNamespaces runs the calling test again as the init of new PID and mount namespaces, with a /proc
// of its own. It returns true there, and false in the outer test once the inner one has passed.
func inNamespaces(t *testing.T, procOptions string) bool {
	t.Helper()
	const marker = "PROCWITNESS_TEST_INSIDE"
	if os.Getenv(marker) != "" {
		if err := syscall.Mount("proc", "/proc", "proc", 0, procOptions); err != nil {
			t.Fatal(err)
		}
		return true
	}
	lab.NeedRoot(t, "it makes namespaces")
	lab.Program(t, "targets", "targets")
	lab.Program(t, "targets", "waiter")
	lab.Program(t, "hanglab", "hanglab")
	cmd := exec.Command(os.Args[0], "-test.run=^"+t.Name()+"$", "-test.v")
	cmd.Env = append(cmd.Environ(), marker+"=1", "PROCWITNESS_TEST_BIN="+filepath.Dir(lab.Binary(t)))
	cmd.SysProcAttr = &syscall.SysProcAttr{Cloneflags: syscall.CLONE_NEWPID, Unshareflags: syscall.CLONE_NEWNS, Pdeathsig: syscall.SIGKILL}
	result := lab.Run(t, cmd)
	if t.Log(result.Stdout, result.Stderr); result.Code != 0 || !strings.Contains(result.Stdout, "--- PASS") {
		t.Fail()
	}
	return false
}
