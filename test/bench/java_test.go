//go:build bench

package bench

import (
	"bufio"
	"fmt"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// BenchmarkJavaThreads is a whole collection against jstack, on a JVM with a pool of 2,000 threads.
func BenchmarkJavaThreads(b *testing.B) {
	const threads, frame = 2000, "java.util.concurrent.ThreadPoolExecutor.getTask"
	lab.NeedRoot(b, "to read the memory of another process")
	classes := lab.JavaClasses(b, filepath.Join(lab.Root(), "testdata", "runtimes", "java", "Cases.java"))
	jvm := exec.CommandContext(b.Context(), lab.NeedTool(b, "java"), "-cp", classes, "Cases", "crowd")
	jvm.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	jvm.Cancel = func() error { return jvm.Process.Signal(syscall.SIGTERM) } // so that it removes its files
	out, err := jvm.StdoutPipe()
	if err == nil {
		err = jvm.Start()
	}
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() { _ = jvm.Wait() })
	if !bufio.NewScanner(out).Scan() {
		b.Fatal("the JVM ended before it was ready")
	}
	pid := strconv.Itoa(jvm.Process.Pid)
	ours := procwitness(b, func(bundle *evidence.Bundle) error {
		whole := 0
		if facts := bundle.Runtime(jvm.Process.Pid); facts != nil {
			for _, task := range facts.Tasks {
				if slices.ContainsFunc(facts.Frames(task), func(f evidence.SourceFrame) bool { return f.Function == frame }) {
					whole += task.Count
				}
			}
		}
		if whole != threads {
			return fmt.Errorf("%d of %d threads have their frames: %s", whole, threads, bundle.Diagnosis.Summary)
		}
		return nil
	}, "collect", pid)
	compare(b, 7, ours, peer(b, frame, threads, "jstack", pid))
}
