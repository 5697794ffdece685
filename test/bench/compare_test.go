//go:build bench

// Package bench measures procwitness against its peers, in turn, on the same live target.
//
// Each benchmark reports medians and their ratio. None fails for being slow; one fails if a tool did
// not produce what it was timed for.
package bench

import (
	"context"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// contender is a command, and the check that its output is the real thing.
type contender struct {
	name  string
	argv  []string
	check func(output []byte) error
}

// run times one run, from exec to exit. Output goes to a file, so that no reader competes for a core.
func (c contender) run(b *testing.B) time.Duration {
	b.Helper()
	out, err := os.Create(filepath.Join(b.TempDir(), "out"))
	if err != nil {
		b.Fatal(err)
	}
	defer os.Remove(out.Name())
	defer out.Close()
	ctx, cancel := context.WithTimeout(b.Context(), 2*time.Minute)
	defer cancel()
	cmd := exec.CommandContext(ctx, c.argv[0], c.argv[1:]...)
	cmd.Stdout, cmd.Env = out, append(cmd.Environ(), "DEBUGINFOD_URLS=")
	started := time.Now()
	runErr := cmd.Run()
	took := time.Since(started)
	output, _ := os.ReadFile(out.Name())
	if err := c.check(output); err != nil {
		b.Fatalf("%s: %v (%v)", c.name, err, runErr)
	}
	return took
}

func median(times []time.Duration) time.Duration {
	return slices.Sorted(slices.Values(times))[len(times)/2]
}

func milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// compare alternates the two, after one run of each to fill the caches, and returns our median.
func compare(b *testing.B, rounds int, ours, peer contender) time.Duration {
	b.Helper()
	var our, their []time.Duration
	for range rounds + 1 {
		our, their = append(our, ours.run(b)), append(their, peer.run(b))
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(median(our[1:])), "procwitness-ms")
	b.ReportMetric(milliseconds(median(their[1:])), peer.name+"-ms")
	b.ReportMetric(float64(median(their[1:]))/float64(median(our[1:])), "times-faster")
	return median(our[1:])
}

func procwitness(b *testing.B, check func(*evidence.Bundle) error, args ...string) contender {
	return contender{"procwitness", lab.Command(b, append(args, "--json")...).Args, func(output []byte) error {
		bundle, err := evidence.Verify(output, evidence.VerifyOptions{})
		if err != nil {
			return err
		}
		if bundle.Completeness != evidence.Complete {
			return fmt.Errorf("partial: %q", lab.Gaps(bundle))
		}
		return check(bundle)
	}}
}

// collect must give every thread both stacks, without a guessed frame.
func collect(b *testing.B, hang *lab.Hang, threads int, flags ...string) contender {
	return procwitness(b, func(bundle *evidence.Bundle) error {
		whole := 0
		for _, t := range bundle.Threads {
			if t.KernelStack != nil && slices.Contains(lab.Functions(bundle, t.UserStack), "lab_outer") &&
				!slices.ContainsFunc(bundle.Stacks[*t.UserStack].Frames, func(f evidence.Frame) bool { return f.Guessed }) {
				whole++
			}
		}
		if whole != threads || bundle.Diagnosis.Kind != evidence.KindIdle {
			return fmt.Errorf("%d of %d threads have their stacks: %s", whole, threads, bundle.Diagnosis.Summary)
		}
		return nil
	}, append([]string{"collect", strconv.Itoa(hang.Target)}, flags...)...)
}

// peer must print a text at least so many times.
func peer(b *testing.B, text string, times int, argv ...string) contender {
	return contender{argv[0], append([]string{lab.NeedTool(b, argv[0])}, argv[1:]...), func(output []byte) error {
		if got := strings.Count(string(output), text); got < times {
			return fmt.Errorf("printed %q %d times, want %d", text, got, times)
		}
		return nil
	}}
}

func threads(b *testing.B, n int) *lab.Hang {
	lab.NeedRoot(b, "kernel stacks are for root")
	return lab.Start(b, "threads", strconv.Itoa(n))
}

func euStack(b *testing.B, hang *lab.Hang, n int) contender {
	return peer(b, "lab_outer", n, "eu-stack", "-p", strconv.Itoa(hang.Target))
}

func BenchmarkOneThread(b *testing.B) {
	hang := threads(b, 1)
	compare(b, 21, collect(b, hang, 1), peer(b, "lab_outer", 1, "gdb", "-nx", "-batch", "-p", strconv.Itoa(hang.Target), "-ex", "thread apply all bt"))
}

func BenchmarkThousandThreads(b *testing.B) {
	hang := threads(b, 1000)
	compare(b, 11, collect(b, hang, 1000), euStack(b, hang, 1000))
}

func BenchmarkTenThousandThreads(b *testing.B) {
	small, hang := collect(b, threads(b, 1000), 1000), threads(b, 10_000)
	ours := collect(b, hang, 10_000)
	took := compare(b, 5, ours, euStack(b, hang, 10_000))
	var times []time.Duration
	for range 11 {
		times = append(times, small.run(b))
	}
	b.ReportMetric(float64(took)/float64(median(times)), "times-own-at-1000")
	b.ReportMetric(peakOfCommand(b, ours.argv), "peak-MiB")
}

func BenchmarkThroughDaemon(b *testing.B) {
	hang, daemon := threads(b, 1000), daemonlab.Start(b, daemonlab.NoRules)
	compare(b, 11, collect(b, hang, 1000, "--remote", daemon.Socket), euStack(b, hang, 1000))
}

func BenchmarkScan(b *testing.B) {
	hang := threads(b, 10_000)
	ours := procwitness(b, func(bundle *evidence.Bundle) error {
		others := func(t evidence.Thread) bool { return t.PID != hang.Target || t.KernelStack == nil }
		if got := len(slices.DeleteFunc(bundle.Threads, others)); got != 10_000 {
			return fmt.Errorf("%d of the threads have a kernel stack", got)
		}
		return nil
	}, "scan", "--state", "all")
	compare(b, 21, ours, peer(b, fmt.Sprintf("%d ", hang.Target), 10_000, "ps", "-eLo", "pid,tid,stat,wchan"))
}

// The chain ends at a stopped process: where it ends at a stalled mount, lsof never returns.
func BenchmarkChainOnCrowdedHost(b *testing.B) {
	lab.Start(b, "crowd", "4000")
	hang := lab.Start(b, "chain", "3")
	ours := procwitness(b, func(bundle *evidence.Bundle) error {
		if !slices.Equal(lab.Culprits(bundle), []int{hang.Culprit}) {
			return fmt.Errorf("wrong verdict: %s", bundle.Diagnosis.Summary)
		}
		return nil
	}, "collect", strconv.Itoa(hang.Target))
	compare(b, 5, ours, peer(b, "/lock", 1, "lsof", "+E", "-p", strconv.Itoa(hang.Target)))
}

func BenchmarkPause(b *testing.B) {
	lab.NeedRoot(b, "it traces a process that is not its child")
	hang := lab.Start(b, "spin")
	var pauses []time.Duration
	for range 101 {
		bundle, _ := lab.Collect(b, hang.Target, "--ptrace")
		lab.Case{Kind: evidence.KindRunning, Stack: true}.Check(b, hang, bundle)
		pauses = append(pauses, time.Duration(bundle.Threads[0].PauseUS)*time.Microsecond)
	}
	b.ReportMetric(0, "ns/op")
	b.ReportMetric(milliseconds(median(pauses)), "median-ms")
	b.ReportMetric(milliseconds(slices.Max(pauses)), "longest-ms")
}
