package e2e

import (
	"context"
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

const rootForPtrace = "it traces a process that is not its child"

func TestPtraceGivesRunningStack(t *testing.T) {
	lab.NeedRoot(t, rootForPtrace)
	hang := lab.Start(t, "spin")
	b, _ := lab.Collect(t, hang.Target)
	wantStatus(t, b, "thread.samples", evidence.StatusOK)
	if thread := b.Threads[0]; thread.UserStack == nil || thread.PauseUS != 0 {
		t.Errorf("without --ptrace: stack %v, paused for %d us", lab.Functions(b, thread.UserStack), thread.PauseUS)
	}
	b, code := lab.Collect(t, hang.Target, "--ptrace")
	wantExit(t, b, code, 0)
	if (lab.Case{Kind: evidence.KindRunning, Stack: true}).Check(t, hang, b); b.Threads[0].PauseUS == 0 {
		t.Error("the pause is not recorded")
	}
}

func TestPtraceLeavesBlockedThreadsAlone(t *testing.T) {
	for _, scenario := range []string{"unkillable", "sigstop", "frozen"} {
		hang := lab.Start(t, scenario)
		before := settled(t, hang.Target)
		b, code := lab.Collect(t, hang.Target, "--ptrace")
		if wantExit(t, b, code, 0); vitals(hang.Target) != before || lab.Surface(t, b, "process.ptrace").Reason != "no_running_thread" {
			t.Errorf("%s was traced", scenario)
		}
	}
}

func TestPtraceRespectsATracer(t *testing.T) {
	lab.NeedRoot(t, rootForPtrace)
	hang := lab.Start(t, "spin")
	runtime.LockOSThread() // never unlocked: the tracer's end lets the target go
	if err := unix.PtraceSeize(hang.Target); err != nil {
		t.Fatal(err)
	}
	defer func() { _ = unix.Kill(hang.Target, unix.SIGKILL); _, _ = unix.Wait4(hang.Target, nil, unix.WALL, nil) }()
	b, _ := lab.Collect(t, hang.Target, "--ptrace")
	if s := wantStatus(t, b, "process.ptrace", evidence.StatusPermissionDenied); s.Reason != "already_traced" {
		t.Errorf("the reason is %s", s.Reason)
	}
}

// tracerOf returns the thread that traces a process, or 0.
func tracerOf(pid int) int {
	fields := strings.Fields(statusLines(fmt.Sprintf("/proc/%d/status", pid), "TracerPid") + " 0 0")
	tracer, _ := strconv.Atoi(fields[1])
	return tracer
}

// The helper is killed while it is attached, at a random moment after the test sees that it is. All
// the while the target gets signals, of which it must lose none.
func TestKilledPtraceHelperNeverLeavesTargetStopped(t *testing.T) {
	lab.NeedRoot(t, rootForPtrace)
	const realTimeSignal, kills = 40, 200
	counter, dir := filepath.Join(t.TempDir(), "count"), lab.RuntimeDir(t)
	hang := target(t, "count", counter)
	var (
		sent    uint32
		sending sync.WaitGroup
	)
	ctx, stop := context.WithCancel(t.Context())
	sending.Go(func() {
		for ; ctx.Err() == nil; time.Sleep(100 * time.Microsecond) {
			if syscall.Kill(hang.Target, realTimeSignal) == nil {
				sent++
			}
		}
	})
	random, crashes, runs := rand.New(rand.NewPCG(3, 4)), 0, 0
	for ; crashes < kills && runs < 20*kills; runs++ {
		done := make(chan lab.Result)
		cmd := collectIn(t, dir, hang.Target, "--ptrace")
		go func() { done <- lab.Run(t, cmd) }()
		result := killTracer(hang.Target, time.Duration(random.IntN(150))*time.Microsecond, done)
		if lab.Surface(t, result.Bundle(t), "process.ptrace").Reason == "helper_crashed" {
			crashes++
		}
		state := statusLines(fmt.Sprintf("/proc/%d/status", hang.Target), "State", "TracerPid")
		if !strings.Contains(state, "R (running)") || tracerOf(hang.Target) != 0 {
			t.Fatalf("after run %d the target has %s", runs, state)
		}
	}
	stop()
	sending.Wait()
	if t.Logf("%d helpers were killed in mid-attach, in %d runs, with %d signals sent", crashes, runs, sent); crashes < kills {
		t.Errorf("want %d kills", kills)
	}
	lab.Eventually(t, "every signal has arrived", func() bool {
		data, _ := os.ReadFile(counter)
		return len(data) == 4 && binary.NativeEndian.Uint32(data) == sent
	})
}

// killTracer kills the tracer of a process, if one shows up before the collection is done.
func killTracer(pid int, delay time.Duration, done <-chan lab.Result) lab.Result {
	status, _ := os.Open(fmt.Sprintf("/proc/%d/status", pid))
	defer status.Close()
	for buf := make([]byte, 256); ; {
		select {
		case result := <-done:
			return result
		default:
		}
		n, _ := status.ReadAt(buf, 0)
		fields := strings.Fields(string(buf[:n]))
		// During a detach the kernel can show the parent, which is on the line before, as the tracer.
		if i := slices.Index(fields, "TracerPid:"); i > 0 && fields[i+1] != "0" && fields[i+1] != fields[i-1] {
			tracer, _ := strconv.Atoi(fields[i+1])
			for until := time.Now().Add(delay); time.Now().Before(until); {
				runtime.Gosched() // a sleep would outlast the attach
			}
			_ = syscall.Kill(tracer, syscall.SIGKILL)
			return <-done
		}
	}
}
