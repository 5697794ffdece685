package readers

import (
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/test/lab"
)

func hasFunction(stack *evidence.Stack, name string) bool {
	return stack != nil && slices.ContainsFunc(stack.Frames, func(f evidence.Frame) bool { return strings.HasPrefix(f.Function, name) })
}

func TestSamplesTellBusyFromSpinning(t *testing.T) {
	lab.NeedRoot(t, "perf")
	for subject, want := range map[string]struct {
		function       string
		loop, same, io bool
	}{
		"flag":      {function: "wait_for_flag", loop: true, same: true},
		"spin_lock": {function: "pthread_spin_lock", loop: true, same: true},
		"compute":   {function: "compute", loop: true},
		"iterate":   {function: "iterate", loop: true},
		"count":     {function: "count_in_memory", loop: true},
		"zeros":     {function: "copy_zeros", same: true, io: true},
	} {
		t.Run(subject, func(t *testing.T) {
			r := newRig(t)
			target := r.pin(start(t, "", subject))
			r.read(target, observe.Need{Surface: observe.UserStack})
			thread, run := target.Threads[0], target.Threads[0].Run
			if thread.State != 'R' || run == nil || !hasFunction(thread.UserStack, want.function) ||
				thread.UserStack.End != evidence.EndComplete || run.Spots[0].Stack != thread.UserStack {
				t.Fatalf("got %+v, run %+v, stack %+v", thread, run, thread.UserStack)
			}
			// On a host that is so busy that it gives few samples, or many in interrupts, they must show no loop.
			enough, interrupted := run.Samples >= 6, 4*run.InKernel > run.Samples
			if run.OneLoop != (want.loop && enough && !interrupted) || !want.io && run.SameRegisters != (want.same && enough) {
				t.Errorf("got %+v", run)
			}
			if run.CPU <= 0 || run.CPU > run.Window || run.Sleeps != 0 || run.IOBytes > 0 != want.io {
				t.Errorf("got %+v", run)
			}
			if enough && (want.io && !interrupted || !want.io && run.InKernel == run.Samples) {
				t.Errorf("%d of %d samples are in the kernel", run.InKernel, run.Samples)
			}
			reading := target.Readings.Find(observe.Samples)
			facts := factsOf[evidence.SamplesFacts](reading).Threads
			if !reading.IsOK() || len(facts) != 1 || facts[0].Samples != run.Samples || facts[0].Top[0].Samples == 0 {
				t.Errorf("got %+v, facts %+v", reading.Outcome, facts)
			}
		})
	}
}

func TestAThreadCaughtAwakeIsReadAsleep(t *testing.T) {
	lab.NeedRoot(t, "perf")
	r, pid := newRig(t), start(t, "", "flag")
	target := r.pin(pid)
	check(syscall.Kill(pid, syscall.SIGUSR1)) // sets the flag
	awaitSleep(t, pid, pid)
	r.read(target, observe.Need{Surface: observe.UserStack})
	thread := target.Threads[0]
	if thread.State != 'S' || thread.Activity != evidence.ActivityRan || !thread.Call.Known || thread.KernelStack == nil ||
		!hasFunction(thread.UserStack, "rest") || len(thread.Gaps) > 0 || thread.Run == nil || thread.Run.CPU != 0 {
		t.Errorf("got %+v, run %+v", thread, thread.Run)
	}
}

func TestMoreRunningThreadsThanAreSampled(t *testing.T) {
	lab.NeedRoot(t, "perf")
	const threads, sampled = 26, 24
	r := newRig(t)
	target := r.pin(start(t, "", "crowd", strconv.Itoa(threads)))
	r.Read(r.ctx, r.world, target, observe.Need{Surface: observe.UserStack})
	for i, thread := range target.Threads {
		gap, _ := thread.Gap(observe.UserStack)
		if thread.Run == nil || i >= sampled && thread.Run.Samples > 0 || (thread.UserStack == nil) != (gap.Status == evidence.StatusUnsupported) {
			t.Errorf("thread %d: got %+v, run %+v", i, thread, thread.Run)
		}
	}
	if got := target.Readings.Outcome(observe.Samples); got.Status != evidence.StatusTruncated {
		t.Errorf("got %+v", got)
	}
}
