//go:build vm

package hangs

import (
	"os"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// awaitPID waits until a file begins with a number.
func awaitPID(t *testing.T, format string, args ...any) (pid int) {
	t.Helper()
	lab.Eventually(t, "a process has started", func() bool {
		if fields := strings.Fields(read(format, args...)); len(fields) > 0 {
			pid, _ = strconv.Atoi(fields[0])
		}
		return pid != 0
	})
	return pid
}

func signal(t *testing.T, pid int, sig syscall.Signal) {
	t.Helper()
	if err := syscall.Kill(pid, sig); err != nil {
		t.Fatal(err)
	}
}

func TestStalledCoreDump(t *testing.T) {
	dir := t.TempDir()
	if err := os.WriteFile(dir+"/handler", []byte("#!/bin/sh\necho $$ >"+dir+"/pid\nexec sleep 600\n"), 0o755); err != nil {
		t.Fatal(err)
	}
	lab.SetKernel(t, "/proc/sys/kernel/core_pattern", "|"+dir+"/handler")
	pid := start(t, "python3", "-Sc", "import _thread, time\nfor _ in range(3): _thread.start_new_thread(time.sleep, (600,))\ntime.sleep(600)")
	awaitFrame(t, pid, "nanosleep")
	// Like the handler, this one reads from a pipe that no process has open for writing.
	bystander := start(t, "bash", "-c", "exec sleep 600 < <(:)")
	awaitFrame(t, bystander, "nanosleep")
	signal(t, pid, syscall.SIGABRT)
	handler := awaitPID(t, "%s/pid", dir)
	t.Cleanup(func() { signal(t, handler, syscall.SIGKILL) })
	awaitFrame(t, handler, "nanosleep")
	awaitFrame(t, pid, "pipe_write")
	expect(t, pid, verdict{kind: evidence.KindCoredump, culprit: handler})
}

// The first process of a PID namespace cannot finish its exit until all the others are reaped, and
// here one has a parent outside that is stopped.
func TestPIDNamespaceExit(t *testing.T) {
	lab.NeedVM(t)
	first := awaitPID(t, "/proc/%[1]d/task/%[1]d/children", start(t, "unshare", "--pid", "--kill-child", "sleep", "600"))
	outsider := start(t, "nsenter", "--pid", "--target", strconv.Itoa(first), "sleep", "600")
	awaitFrame(t, outsider, "do_wait")
	signal(t, outsider, syscall.SIGSTOP)
	awaitFrame(t, outsider, "signal")
	signal(t, first, syscall.SIGKILL)
	awaitFrame(t, first, "zap_pid_ns_processes")
	expect(t, first, verdict{kind: evidence.KindStopped, names: "cannot finish its exit", culprit: outsider})
}
