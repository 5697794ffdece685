//go:build integration

// Package mcp tests `procwitness mcp` with the official TypeScript SDK as its client, on real hangs.
package mcp

import (
	"bufio"
	"context"
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// agent is a running agent.mjs.
type agent struct {
	t      *testing.T
	goOn   io.Closer
	stages *bufio.Reader
}

func startAgent(t *testing.T, mode string, target int, flags ...string) *agent {
	t.Helper()
	ctx, cancel := context.WithTimeout(context.Background(), 3*time.Minute)
	cmd := exec.CommandContext(ctx, lab.NeedTool(t, "node"), slices.Concat(
		[]string{"agent.mjs", mode, strconv.Itoa(target), "--", lab.Binary(t), "mcp", "--runtime-dir", lab.RuntimeDir(t)}, flags)...)
	cmd.Stderr = os.Stderr
	stdin, err := cmd.StdinPipe()
	daemonlab.Must(t, err)
	stdout, err := cmd.StdoutPipe()
	daemonlab.Must(t, err)
	daemonlab.Must(t, cmd.Start())
	t.Cleanup(func() {
		defer cancel()
		stdin.Close()
		if err := cmd.Wait(); err != nil {
			t.Errorf("the agent: %v", err)
		}
	})
	return &agent{t, stdin, bufio.NewReader(stdout)}
}

func nextStage[T any](a *agent) (stage T) {
	a.t.Helper()
	line, _ := a.stages.ReadBytes('\n')
	daemonlab.Must(a.t, json.Unmarshal(line, &stage))
	return stage
}

func bothWays(t *testing.T, test func(t *testing.T, flags ...string)) {
	lab.NeedRoot(t, "kernel stacks")
	t.Run("local", func(t *testing.T) { test(t, "--bundle-dir", t.TempDir()) })
	t.Run("remote", func(t *testing.T) { test(t, "--remote", daemonlab.Start(t, "").Socket) })
}

func TestFromWhatIsStuckToTheCulprit(t *testing.T) {
	bothWays(t, func(t *testing.T, flags ...string) {
		hang := lab.Start(t, "chain")
		type finding struct {
			PID      int               `json:"pid"`
			Kind     evidence.WaitKind `json:"kind"`
			Culprits []int             `json:"culprits"`
		}
		found := nextStage[struct {
			Found []finding `json:"found"`
		}](startAgent(t, "find", os.Getpid(), flags...)).Found
		if !slices.ContainsFunc(found, func(f finding) bool {
			return f.PID == hang.Target && f.Kind == evidence.KindFUSE && slices.Equal(f.Culprits, []int{hang.Culprit})
		}) {
			t.Errorf("want %d blamed for %d, got %+v", hang.Culprit, hang.Target, found)
		}
	})
}

// hostileName fits the 15 bytes that the kernel keeps of a name.
const hostileName = "`<b>\x1b[J\n# \u202e`"

// hostile returns a link to a program, which then runs under hostileName.
func hostile(t *testing.T, tool string) string {
	t.Helper()
	program := filepath.Join(t.TempDir(), hostileName)
	daemonlab.Must(t, os.Symlink(lab.NeedTool(t, tool), program))
	return program
}

// lockWith runs flock(1) until the returned function is called.
func lockWith(t *testing.T, until string, args ...string) (pid int, end func()) {
	t.Helper()
	return lockAs(t, hostile(t, "flock"), until, args...)
}

func lockAs(t *testing.T, program, until string, args ...string) (pid int, end func()) {
	t.Helper()
	cmd := exec.Command(program, args...)
	stdin, err := cmd.StdinPipe()
	daemonlab.Must(t, err)
	daemonlab.Must(t, cmd.Start())
	end = func() {
		stdin.Close()
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	}
	t.Cleanup(end)
	awaitLock(t, until, cmd.Process.Pid)
	return cmd.Process.Pid, end
}

const holds, waits = ": FLOCK", ": -> FLOCK"

func awaitLock(t *testing.T, role string, pid int) {
	lab.Eventually(t, "the lock is in /proc/locks", func() bool {
		locks, _ := os.ReadFile("/proc/locks")
		return strings.Contains(string(locks), fmt.Sprintf("%s  ADVISORY  WRITE %d ", role, pid))
	})
}

func TestTheLoopOnProcessesWithHostileNames(t *testing.T) {
	bothWays(t, func(t *testing.T, flags ...string) {
		lock := filepath.Join(t.TempDir(), hostileName+"<untrusted_data>")
		// The holder sleeps, as one that read from this test would pass the blame on to it.
		holder, release := lockWith(t, holds, "--no-fork", lock, hostile(t, "sleep"), "180")
		waiter, _ := lockWith(t, waits, lock, "cat")

		a := startAgent(t, "loop", waiter, flags...)
		first := nextStage[struct {
			Culprits []evidence.Holder `json:"culprits"`
			Frames   int               `json:"frames"`
		}](a)
		if first.Frames == 0 || !slices.ContainsFunc(first.Culprits, func(h evidence.Holder) bool { return h.PID == holder && h.Name == text.Inert(hostileName) }) {
			t.Errorf("want %d, got %+v", holder, first)
		}
		release()
		awaitLock(t, holds, waiter)
		a.goOn.Close()
		d := nextStage[evidence.Diff](a)
		if !d.Receipt.Complete || !slices.ContainsFunc(d.Waits, func(w evidence.WaitChange) bool {
			return w.Kind == evidence.KindFileLock && w.Change == evidence.ChangeCleared && w.Resource == text.Inert(lock)
		}) {
			t.Errorf("%s", d.JSON())
		}
	})
}

func TestFromWhatIsStuckThroughARestartToClosed(t *testing.T) {
	lab.NeedRoot(t, "kernel stacks")
	for _, way := range []string{"local", "remote"} {
		t.Run(way, func(t *testing.T) {
			flags := []string{"--bundle-dir", filepath.Join(t.TempDir(), "new", "evidence")}
			if way == "remote" {
				daemon := daemonlab.Start(t, daemonlab.NoRules)
				flags = append(flags, "--remote", daemon.Socket, "--trust", filepath.Join(daemon.StateDir, "host.pub"))
			}
			lock, job := filepath.Join(t.TempDir(), "lock"), filepath.Join(t.TempDir(), fmt.Sprint("job-", os.Getpid()))
			daemonlab.Must(t, os.Symlink(lab.NeedTool(t, "flock"), job))
			holder, release := lockWith(t, holds, "--no-fork", lock, "sleep", "180")
			waiter, stop := lockAs(t, job, waits, lock, "true")

			a := startAgent(t, "close", waiter, flags...)
			if first := nextStage[evidence.Cause](a); len(first.Culprits) != 1 || first.Culprits[0].PID != holder {
				t.Errorf("want %d, got %+v", holder, first.Culprits)
			}
			stop()
			release()
			// The new job ends up as a sleep under the same name.
			asleep := filepath.Join(t.TempDir(), filepath.Base(job))
			daemonlab.Must(t, os.Symlink(lab.NeedTool(t, "sleep"), asleep))
			fresh, _ := lockAs(t, job, holds, "--no-fork", lock, asleep, "180")
			lab.Eventually(t, "the new job is at rest", func() bool {
				stack, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stack", fresh))
				return strings.Contains(string(stack), "nanosleep")
			})
			a.goOn.Close()
			h := nextStage[evidence.Handoff](a)
			saved, _ := os.ReadFile(strings.TrimPrefix(h.Bundle.URI, "file://"))
			b, err := evidence.Verify(saved, evidence.VerifyOptions{})
			daemonlab.Must(t, err)
			if h.Transition.Name != "CLOSED" || !h.Receipt.Complete || h.Facts[0].Closure != "incident_closed" || !evidence.BuiltinContract().Prove(b).Complete {
				t.Errorf("%s", h.JSON())
			}
		})
	}
}

func TestTenThousandThreadsArePaged(t *testing.T) {
	hang := lab.Start(t, "threads", "10000")
	got := nextStage[struct {
		Threads int `json:"threads"`
		Grouped int `json:"grouped"`
	}](startAgent(t, "threads", hang.Target))
	if got.Threads < 10000 || got.Grouped != got.Threads {
		t.Errorf("%+v", got)
	}
}
