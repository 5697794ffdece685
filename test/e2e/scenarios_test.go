package e2e

import (
	"fmt"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// Each scenario is collected at default settings, through a pipe, and must give a valid bundle with
// every thread, the right diagnosis and the user stacks, and leave the target as it was.
func TestScenarios(t *testing.T) {
	lab.NeedRoot(t, rootForStacks)
	for _, c := range lab.Cases {
		t.Run(c.Scenario, func(t *testing.T) {
			t.Parallel()
			hang := lab.Start(t, c.Scenario)
			var before string
			if c.Scenario != "spin" {
				before = settled(t, hang.Target)
			}
			recorder := lab.NewRecorder(t)
			b, code := lab.Collect(t, hang.Target, recorder.Flags()...)
			recorder.Keep(t, b, "")

			c.Check(t, hang, b)
			if want := map[bool]int{false: 0, true: 3}[c.Partial]; c.Scenario != "stuck_exec" || code == 0 {
				wantExit(t, b, code, want) // older kernels flush under the exec lock, which makes stuck_exec partial
			}
			var tids []int
			for _, thread := range b.Threads {
				tids = append(tids, thread.TID)
				blocked := thread.State != "R" && thread.State != "Z"
				if blocked && len(lab.Functions(b, thread.KernelStack)) == 0 && thread.Status["thread.kernel_stack"] != evidence.StatusTimeout {
					t.Errorf("thread %d in state %s has no kernel stack: %v", thread.TID, thread.State, thread.Reasons)
				}
			}
			if want := tidsOf(hang.Target); !slices.Equal(tids, want) {
				t.Errorf("threads are %v, want %v", tids, want)
			}
			if after := vitals(hang.Target); before != "" && after != before {
				t.Errorf("the target was disturbed:\n%s\nbecame\n%s", before, after)
			}
		})
	}
}

func TestCrowdedHost(t *testing.T) {
	lab.NeedRoot(t, rootForStacks)
	crowd, chain := lab.Start(t, "crowd"), lab.Start(t, "chain")
	b, code := lab.Collect(t, crowd.Target)
	wantExit(t, b, code, 0)
	b, code = lab.Collect(t, chain.Target)
	wantExit(t, b, code, 0)
	if got := lab.Culprits(b); !slices.Equal(got, []int{chain.Culprit}) {
		t.Errorf("culprits are %v, want %d", got, chain.Culprit)
	}
}

func TestWaitIsNotInterrupted(t *testing.T) {
	hang := target(t, "eintr")
	before := settled(t, hang.Target)
	for _, engine := range []string{"procfs", "ebpf"} {
		lab.Collect(t, hang.Target, "--engine", engine)
	}
	if after := vitals(hang.Target); after != before {
		t.Errorf("a target that quits on EINTR went from\n%s\nto\n%s", before, after)
	}
}

func TestEnginesAgree(t *testing.T) {
	lab.NeedRoot(t, "eBPF is for root")
	for _, scenario := range []string{"sigstop", "mutex_cycle", "zombie_leader", "unkillable", "odd_name"} {
		t.Run(scenario, func(t *testing.T) {
			hang := lab.Start(t, scenario)
			settled(t, hang.Target)
			proc, _ := lab.Collect(t, hang.Target, "--engine", "procfs")
			ebpf, _ := lab.Collect(t, hang.Target, "--engine", "ebpf")
			if proc.Collector.Engine != "procfs" || ebpf.Collector.Engine != "ebpf" {
				lab.Skip(t, "needs the eBPF engine: "+ebpf.Collector.EngineReason)
			}
			if a, b := threadsWithStacks(proc), threadsWithStacks(ebpf); !reflect.DeepEqual(a, b) {
				t.Errorf("procfs gives\n%+v\neBPF gives\n%+v", a, b)
			}
		})
	}
}

type threadWithStacks struct {
	Thread       evidence.Thread
	Syscall      evidence.Syscall
	Kernel, User []evidence.Frame
}

// threadsWithStacks leaves out the one thing in which the engines may differ: whether a frame was guessed.
func threadsWithStacks(b *evidence.Bundle) (threads []threadWithStacks) {
	frames := func(index *int) (frames []evidence.Frame) {
		if index != nil {
			frames = slices.Clone(b.Stacks[*index].Frames)
		}
		for i := range frames {
			frames[i].Guessed = false
		}
		return frames
	}
	for _, thread := range b.Threads {
		one := threadWithStacks{Thread: thread, Kernel: frames(thread.KernelStack), User: frames(thread.UserStack)}
		if thread.Syscall != nil {
			one.Syscall = *thread.Syscall
		}
		one.Thread.KernelStack, one.Thread.UserStack, one.Thread.Syscall = nil, nil, nil
		threads = append(threads, one)
	}
	return threads
}

func TestFallbackToProcEngine(t *testing.T) {
	lab.NeedRoot(t, "it hides BTF and drops capabilities")
	unshare, setpriv := lab.NeedTool(t, "unshare"), lab.NeedTool(t, "setpriv")
	hang := lab.Start(t, "flock")
	for reason, wrapper := range map[string][]string{
		"no_btf":       {unshare, "--mount", "sh", "-c", `mount -t tmpfs none /sys/kernel/btf && exec "$@"`, "sh"},
		"no_privilege": {setpriv, "--bounding-set=-bpf,-perfmon,-sys_admin"},
		"foreign_proc": {unshare, "--pid", "--fork"},
	} {
		t.Run(reason, func(t *testing.T) {
			cmd := collectIn(t, lab.RuntimeDir(t), hang.Target, "--engine", "ebpf")
			cmd.Path, cmd.Args = wrapper[0], slices.Concat(wrapper, cmd.Args)
			b := lab.Run(t, cmd).Bundle(t)
			s := wantStatus(t, b, "engine.ebpf", evidence.StatusUnsupported)
			if s.Reason != reason || b.Collector.Engine != "procfs" || !strings.Contains(b.Collector.EngineReason, s.Detail) {
				t.Errorf("reason %q, engine %q because %q", s.Reason, b.Collector.Engine, b.Collector.EngineReason)
			}
			if b.Diagnosis.Kind != evidence.KindFileLock || len(b.Threads) != 1 || b.Threads[0].Syscall.Name != "flock" {
				t.Errorf("got %s: %s", b.Diagnosis.Kind, b.Diagnosis.Summary)
			}
		})
	}
}

func TestEBPFInsidePIDNamespace(t *testing.T) {
	if !inNamespaces(t, "") {
		return
	}
	hang := lab.Start(t, "mutex_cycle")
	b, code := lab.Collect(t, hang.Target, "--engine", "ebpf")
	if wantExit(t, b, code, 0); b.Collector.Engine != "ebpf" {
		t.Errorf("engine %s: %s", b.Collector.Engine, b.Collector.EngineReason)
	}
	lab.Case{Kind: evidence.KindMutex, Culprit: true, Cycle: true, Stack: true}.Check(t, hang, b)
}

func TestOneThread(t *testing.T) {
	lab.NeedRoot(t, rootForStacks)
	hang := lab.Start(t, "mutex_cycle")
	tid := tidsOf(hang.Target)[1]
	b, code := lab.Collect(t, hang.Target, "--tid", strconv.Itoa(tid))
	wantExit(t, b, code, 0)
	if b.Subject.Kind != evidence.SubjectThread || b.Subject.TID != tid || len(b.Threads) != 1 || b.Threads[0].StartTicks != *b.Subject.ThreadStartTicks {
		t.Errorf("subject %+v with threads %+v", b.Subject, b.Threads)
	}
	lab.Case{Kind: evidence.KindMutex, Culprit: true, Cycle: true, Stack: true}.Check(t, hang, b)
}

func TestTenThousandThreads(t *testing.T) {
	lab.NeedRoot(t, rootForStacks)
	hang := lab.Start(t, "threads", "10000")
	settled(t, hang.Target)
	for _, engine := range []string{"auto", "procfs"} {
		b, code := lab.Collect(t, hang.Target, "--engine", engine, "--timeout", "1m")
		wantExit(t, b, code, 0)
		lab.Case{Kind: evidence.KindIdle, Stack: true}.Check(t, hang, b)
		if got := fmt.Sprint(len(b.Threads), len(b.Stacks)); got != "10000 3" {
			t.Errorf("%s: threads and distinct stacks are %s, want 10000 3", engine, got)
		}
	}
}
