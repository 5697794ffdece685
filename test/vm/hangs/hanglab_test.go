//go:build vm

package hangs

import (
	"reflect"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// traces returns what would change if a process were attached to, signalled or woken.
func traces(pid int) (lines []string) {
	for line := range strings.Lines(read("/proc/%d/status", pid)) {
		if key, _, _ := strings.Cut(line, ":"); slices.Contains([]string{
			"State", "TracerPid", "SigPnd", "ShdPnd", "voluntary_ctxt_switches", "nonvoluntary_ctxt_switches",
		}, key) {
			lines = append(lines, line)
		}
	}
	return lines
}

// kernelSide returns what both engines must say alike of each thread.
func kernelSide(b *evidence.Bundle) (threads []evidence.Thread, stacks []evidence.Stack) {
	for _, thread := range b.Threads {
		if thread.KernelStack != nil {
			stacks = append(stacks, b.Stacks[*thread.KernelStack])
		}
		thread.KernelStack, thread.UserStack, thread.Status, thread.Reasons = nil, nil, nil, nil
		threads = append(threads, thread)
	}
	return threads, stacks
}

func TestHanglab(t *testing.T) {
	for _, c := range lab.Cases {
		t.Run(c.Scenario, func(t *testing.T) {
			// These kernels close descriptors under the exec lock, which most reads then wait for.
			stalls := c.Partial || c.Scenario == "stuck_exec" && (lab.OnLinux("5.10") || lab.OnLinux("6.1"))
			if c.Scenario == "unix_recv" && lab.OnLinux("5.10") { // its socket may have a timeout, which cannot be read there
				c.Culprit = false
			}
			var args []string
			if stalls {
				args = []string{"--surface-timeout", stallTimeout}
			}
			hang := lab.Start(t, c.Scenario)
			// On a slow host the scenario reports before its target has reached its last wait.
			lab.Eventually(t, "only this test is running", func() bool {
				return c.Kind == evidence.KindRunning || strings.Contains(read("/proc/loadavg"), " 1/")
			})
			before := traces(hang.Target)
			var bundles []*evidence.Bundle
			for _, engine := range engines {
				t.Run(engine, func(t *testing.T) {
					b := collectWith(t, engine, hang.Target, args...)
					switch want := c.WithoutEBPF(b); {
					case c.Scenario == "stuck_exec" && read("/proc/%d/wchan", hang.Target) == "0": // all that the exec lock leaves to read
						if d := b.Diagnosis; d.Kind != evidence.KindUnclassified || len(d.Culprits) > 0 {
							t.Errorf("with nothing to go by, got %+v", d)
						}
					case engine == "procfs" && want != c:
						want.Check(t, hang, b)
						// At default settings the register is fetched.
						c.Check(t, hang, lab.EmulatedBundle(t, "collect", strconv.Itoa(hang.Target)))
					default:
						c.Check(t, hang, b)
					}
					if stalls != (b.Completeness == evidence.Partial) {
						t.Errorf("the bundle is %s", b.Completeness)
					}
					bundles = append(bundles, b)
				})
			}
			if c.Kind == evidence.KindRunning {
				return
			}
			if after := traces(hang.Target); !slices.Equal(before, after) {
				t.Errorf("the target was touched: %q became %q", before, after)
			}
			if !stalls && len(bundles) == 2 {
				threads, stacks := kernelSide(bundles[0])
				if others, otherStacks := kernelSide(bundles[1]); !reflect.DeepEqual(threads, others) || !reflect.DeepEqual(stacks, otherStacks) {
					t.Errorf("the engines disagree:\n%+v %+v\n%+v %+v", threads, stacks, others, otherStacks)
				}
			}
		})
	}
}

// On this kernel the thread in exec holds a lock that its own /proc files wait for.
func TestScanPassesABadProcess(t *testing.T) {
	bad, frozen := lab.Start(t, "stuck_exec").Target, lab.Start(t, "fsfreeze").Target
	for _, engine := range engines {
		t.Run(engine, func(t *testing.T) {
			b := lab.EmulatedBundle(t, "scan", "--engine", engine, "--state", "all", "--surface-timeout", stallTimeout)
			found := map[int]evidence.Thread{}
			for _, thread := range b.Threads {
				found[thread.TID] = thread
			}
			if got := found[frozen]; got.State != "D" || !slices.Contains(lab.Functions(b, got.KernelStack), "vfs_write") {
				t.Errorf("the writer is %+v", got)
			}
			if got := found[bad]; got.State == "" || engine == "ebpf" && got.KernelStack == nil {
				t.Errorf("the thread in exec is %+v", got)
			}
		})
	}
}
