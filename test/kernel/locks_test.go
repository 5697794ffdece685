// Package kernel_test tries the built product on waits inside the kernel. It runs on the host, and under make test-vm
// on each kernel of docs/reference/kernels.md.
package kernel_test

import (
	"errors"
	"os"
	"os/exec"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func start(t *testing.T, scenario string) *lab.Hang {
	t.Helper()
	lab.NeedRoot(t, "it mounts FUSE")
	return lab.Hold(t, exec.Command(lab.Program(t, "kernel", "klocks"), scenario))
}

// kernelAddress matches an address of the upper half in hex, or as a decimal number.
var kernelAddress = regexp.MustCompile(`(?i)\b(0x)?ff[0-9a-f]{14}\b|\b18[34]\d{17}\b`)

// collect returns a bundle and its recorder, having checked that neither holds a kernel address.
func collect(t *testing.T, pid int, flags ...string) (*evidence.Bundle, lab.Recorder) {
	t.Helper()
	recorder := lab.NewRecorder(t)
	b := lab.EmulatedBundle(t, "collect", slices.Concat([]string{strconv.Itoa(pid)}, flags, recorder.Flags())...)
	sealed, err := json.Marshal(b)
	recorded, readErr := os.ReadFile(recorder.Flags()[1])
	if err := errors.Join(err, readErr); err != nil {
		t.Fatal(err)
	}
	for what, text := range map[string][]byte{"bundle": sealed, "recording": recorded} {
		for _, found := range kernelAddress.FindAllString(string(text), -1) {
			// The vsyscall page is at the same address everywhere, and small negative numbers are arguments.
			if n, _ := strconv.ParseUint(found, 0, 64); !strings.Contains(found, "ffffffffff") && n < 0xffffffffff000000 {
				t.Errorf("the %s holds the kernel address %s", what, found)
			}
		}
	}
	return b, recorder
}

// chain returns the summary and the lines of the chain.
func chain(b *evidence.Bundle) string {
	said := b.Diagnosis.Summary
	for _, i := range b.Diagnosis.Chain {
		said += "\n" + b.Waits[i].Action + ": " + b.Waits[i].Resource
	}
	return said
}

// seesFUSE reports whether the kernel describes the structs of FUSE, which as a module it does since Linux 5.11.
func seesFUSE() bool {
	_, hasTypes := os.Stat("/sys/kernel/btf/fuse")
	_, isModule := os.Stat("/sys/module/fuse/initstate")
	return hasTypes == nil || isModule != nil
}

// blamesServer checks that the chain ends at the server, and that it is blamed where the kernel ties it to its mount.
func blamesServer(t *testing.T, hang *lab.Hang, b *evidence.Bundle) {
	t.Helper()
	var want []int
	if seesFUSE() {
		want = []int{hang.Culprit}
	}
	d := b.Diagnosis
	if d.Kind != evidence.KindFUSE || d.Cycle || !slices.Equal(lab.Culprits(b), want) || !strings.Contains(d.Summary, strconv.Itoa(hang.Culprit)) {
		t.Errorf("got kind %s, cycle %t and culprits %v; want fuse and %v", d.Kind, d.Cycle, lab.Culprits(b), want)
	}
}

func says(t *testing.T, b *evidence.Bundle, pattern string) {
	t.Helper()
	if t.Log(chain(b)); !regexp.MustCompile(pattern).MatchString(chain(b)) {
		t.Errorf("the chain does not match %q", pattern)
	}
}

func followsOwner(t *testing.T, scenario, pattern string, flags ...string) {
	t.Helper()
	hang := start(t, scenario)
	b, recorder := collect(t, hang.Target, flags...)
	says(t, b, pattern)
	blamesServer(t, hang, b)
	if len(b.Diagnosis.Chain) != 2 {
		t.Fatalf("the chain has %d waits, want the lock and the request", len(b.Diagnosis.Chain))
	}
	first := b.Waits[0]
	kernelThread := slices.ContainsFunc(b.Related, func(r evidence.Related) bool { return r.Kernel && r.PID == b.Waits[1].Waiter.PID })
	if len(first.Holders) != 1 || first.Inferred || first.Holders[0].PID != hang.Owner && (hang.Owner != 0 || !kernelThread) {
		t.Errorf("the first wait is %+v, want one held by %d", first, hang.Owner)
	}
	facts, _ := evidence.FactsOf[evidence.KernelWaitsFacts](b, "thread.kernel_waits")
	if len(facts.Waits) != 1 || facts.Waits[0].Lock == nil || facts.Waits[0].Lock.OwnerTID != b.Waits[1].Waiter.TID {
		t.Errorf("the facts are %+v, and the next waiter is %+v", facts, b.Waits[1].Waiter)
	}
	recorder.Keep(t, b, "")
}

func TestKernelLock(t *testing.T) {
	for _, c := range []struct{ scenario, pattern string }{
		{"folder", `lock of the folder /tmp/\S+/sick/d1\n`},
		{"renames", `renames across folders of /tmp/\S+/sick\n`},
		{"position", `file position in /tmp/\S+/sick/f1\n`},
		{"pipe", `lock of pipe:\[\d+\]\n.*/sick/f1`},
		{"one_thread", `lock of the folder /tmp/\S+/sick/d1\nmkdir`},
		{"kernel_thread", `lock of the file /tmp/\S+/sick/f1\n`},
	} {
		t.Run(c.scenario, func(t *testing.T) {
			followsOwner(t, c.scenario, c.pattern)
		})
	}
	t.Run("address_space", func(t *testing.T) { // the read of the owner's memory stalls
		followsOwner(t, "address_space", `address space of PID \d+.*\nmmap.*/sick/f1`, "--surface-timeout", "3s")
	})
}

func TestKernelReadersAreCandidates(t *testing.T) {
	hang := start(t, "readers")
	b, recorder := collect(t, hang.Target)
	says(t, b, `lock of the folder /tmp/\S+/sick/d1 for reading`)
	if d := b.Diagnosis; d.Kind != evidence.KindKernelLock || len(d.Culprits) != 0 || len(d.Chain) != 1 {
		t.Fatalf("got %+v", d)
	}
	if w := b.Waits[0]; !w.Inferred || !slices.ContainsFunc(w.Holders, func(h evidence.Holder) bool { return h.PID == hang.Owner }) {
		t.Errorf("got %+v, want %d as a candidate", w, hang.Owner)
	}
	recorder.Keep(t, b, "")
}

func TestKernelQueueIsOneLine(t *testing.T) {
	hang := start(t, "crowd")
	b, _ := collect(t, hang.Target)
	says(t, b, `300 threads wait`)
	blamesServer(t, hang, b)
	if locks := slices.DeleteFunc(b.Waits, func(w evidence.Wait) bool { return w.Kind != evidence.KindKernelLock }); len(locks) != 1 {
		t.Errorf("got %d waits for the lock, want one", len(locks))
	}
}

func TestKernelWaitWithoutDescriptor(t *testing.T) {
	const lookup = `healthy.d/link/f7 \(FUSE, mounted at /tmp/\S+/sick\)`
	for _, c := range []struct{ scenario, pattern string }{{"lookup", lookup}, {"twins", lookup}, {"fault", `page fault.*/sick/f1`}} {
		t.Run(c.scenario, func(t *testing.T) {
			hang := start(t, c.scenario)
			b, recorder := collect(t, hang.Target)
			says(t, b, c.pattern)
			blamesServer(t, hang, b)
			recorder.Keep(t, b, "")
		})
	}
}

func TestWithoutBTFNobodyIsBlamed(t *testing.T) {
	lab.NeedTool(t, "unshare")
	for scenario, pattern := range map[string]string{"position": "holder cannot be seen.*BTF", "lookup": "annot tell which"} {
		t.Run(scenario, func(t *testing.T) {
			collect := lab.Command(t, "collect", strconv.Itoa(start(t, scenario).Target), "--json", "--timeout", "3m", "--surface-timeout", "30s")
			recorder := lab.NewRecorder(t)
			hidden := slices.Concat([]string{"--mount", "sh", "-ec", `mount -t tmpfs none /sys/kernel/btf; exec "$@"`, "sh"}, collect.Args, recorder.Flags())
			b := lab.Run(t, exec.Command("unshare", hidden...)).Bundle(t)
			recorder.Keep(t, b, "")
			says(t, b, pattern)
			if len(b.Diagnosis.Culprits) != 0 || b.Completeness != evidence.Complete || lab.Surface(t, b, "thread.kernel_waits").Reason != "no_btf" {
				t.Errorf("got %+v, with the gaps %v", b.Diagnosis, lab.Gaps(b))
			}
		})
	}
}

// PROCWITNESS_HOT_RUNS asks for more collections than the few of make test.
func TestHotLockIsNotStuck(t *testing.T) {
	runs, err := strconv.Atoi(os.Getenv("PROCWITNESS_HOT_RUNS"))
	if err != nil {
		runs = 3
	}
	for _, scenario := range []string{"hot", "slow_queue"} {
		t.Run(scenario, func(t *testing.T) {
			hang, found := start(t, scenario), 0
			for range runs {
				b := lab.EmulatedBundle(t, "collect", strconv.Itoa(hang.Target))
				if d := b.Diagnosis; d.Kind != evidence.KindRunning || len(d.Culprits) != 0 {
					t.Fatalf("got kind %s and culprits %v: %s", d.Kind, lab.Culprits(b), chain(b))
				}
				if facts, _ := evidence.FactsOf[evidence.KernelWaitsFacts](b, "thread.kernel_waits"); len(facts.Waits) > 0 && facts.Waits[0].Lock != nil {
					found++
				}
			}
			t.Logf("in %d of %d runs the target was in the lock's queue", found, runs)
		})
	}
}

func TestWithoutCgroups(t *testing.T) {
	lab.NeedRoot(t, "it mounts over a file of /proc")
	lab.NeedTool(t, "unshare")
	pid := strconv.Itoa(lab.Start(t, "flock").Target)
	collect := lab.Command(t, "collect", pid, "--json", "--timeout", "3m", "--surface-timeout", "30s")
	empty := t.TempDir() + "/empty"
	if err := os.WriteFile(empty, nil, 0o644); err != nil {
		t.Fatal(err)
	}
	// A kernel on which no cgroup filesystem was ever mounted has this file empty.
	script := `mount --bind "$1" "/proc/$2/cgroup"; shift 2; exec "$@"`
	b := lab.Run(t, exec.Command("unshare", slices.Concat([]string{"--mount", "sh", "-ec", script, "sh", empty, pid}, collect.Args)...)).Bundle(t)
	if b.Diagnosis.Kind != evidence.KindFileLock || lab.Surface(t, b, "identity.cgroup").Reason != "no_cgroup_mounted" {
		t.Errorf("got %+v, with the gaps %v", b.Diagnosis, lab.Gaps(b))
	}
}
