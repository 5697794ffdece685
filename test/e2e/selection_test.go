package e2e

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// members runs a selection, checks its host bundle, and returns the PIDs that were collected.
func members(t *testing.T, args ...string) (pids []int, code int) {
	t.Helper()
	result := lab.Run(t, lab.Command(t, append([]string{"collect", "--json"}, args...)...))
	bundles := result.Bundles(t)
	if len(bundles) == 0 {
		t.Fatalf("%v: %+v", args, result)
	}
	host, each := bundles[len(bundles)-1], bundles[:len(bundles)-1]
	if host.Subject.Kind != evidence.SubjectHost || len(host.Links) != len(each) || host.Universe.ObservedCount != len(each) || host.Completeness != evidence.Complete {
		t.Fatalf("%v ends with %+v, %+v, for %d members", args, host.Subject, host.Universe, len(each))
	}
	for i, b := range each {
		if pids = append(pids, b.Subject.PID); host.Links[i].Digest != b.Seal.Digest {
			t.Errorf("link %d is %s, want %s", i, host.Links[i].Digest, b.Seal.Digest)
		}
	}
	return pids, result.Code
}

func TestSelectByName(t *testing.T) {
	name := fmt.Sprintf("%d-is-a-long-name", os.Getpid())
	want := []int{target(t, "named", name).Target, target(t, "named", name).Target}
	target(t, "named", name[:14])
	if got, _ := members(t, "--name", name); !slices.Equal(got, slices.Sorted(slices.Values(want))) {
		t.Errorf("got %v, want %v", got, want)
	}
}

func TestSelectTree(t *testing.T) {
	hang := lab.Start(t, "wait_child")
	if got, _ := members(t, "--tree", strconv.Itoa(hang.Target)); !slices.Equal(got, slices.Sorted(slices.Values([]int{hang.Target, hang.Culprit}))) {
		t.Errorf("got %v, want %d and %d", got, hang.Target, hang.Culprit)
	}
}

// unitCgroup moves processes into a cgroup of the test's own, named as systemd and Docker would.
func unitCgroup(t *testing.T, unit, container string, pids ...int) (dir string) {
	t.Helper()
	lab.NeedRoot(t, "it makes a cgroup")
	root := "/sys/fs/cgroup/unified"
	if _, err := os.Stat(root); err != nil {
		root = "/sys/fs/cgroup"
	}
	dir = filepath.Join(root, unit)
	inner := filepath.Join(dir, container)
	if err := os.MkdirAll(inner, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		for _, pid := range pids {
			_ = os.WriteFile(filepath.Join(root, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0)
		}
		_, _ = os.Remove(inner), os.Remove(dir)
	})
	for _, pid := range pids {
		if err := os.WriteFile(filepath.Join(inner, "cgroup.procs"), []byte(strconv.Itoa(pid)), 0); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

func TestSelectByUnitAndCgroup(t *testing.T) {
	// A selector that read command lines would stall on the last of these.
	first, second, _ := lab.Start(t, "idle"), lab.Start(t, "flock"), lab.Start(t, "mmap_lock")
	name, container := fmt.Sprint("procwitness-test-", os.Getpid()), strings.Repeat("0123456789abcdef", 4)
	want := slices.Sorted(slices.Values([]int{first.Target, second.Target}))
	dir := unitCgroup(t, name+".service", container, want...)
	for _, args := range [][]string{{"--unit", name}, {"--unit", name + ".service"}, {"--cgroup", "/" + name + ".service/"}, {"--cgroup", dir}} {
		if got, code := members(t, args...); !slices.Equal(got, want) || code != 0 {
			t.Errorf("%v: got %v and exit %d, want %v", args, got, code, want)
		}
	}
	b, _ := lab.Collect(t, first.Target)
	if p := b.Processes[0]; p.Unit != name+".service" || p.ContainerID != container {
		t.Errorf("%+v", p)
	}
	if s := wantStatus(t, b, "cgroup.counters", evidence.StatusOK); !strings.Contains(*b.Artifacts[s.Artifact.Digest].Text, "usage_usec") {
		t.Errorf("the counters are %s", *b.Artifacts[s.Artifact.Digest].Text)
	}
}

func TestSelectionEndsWithItsWorstExit(t *testing.T) {
	hang := lab.Start(t, "mmap_lock")
	parent := strings.Fields(statusLines(fmt.Sprintf("/proc/%d/status", hang.Target), "PPid"))[1]
	if got, code := members(t, "--tree", parent); len(got) != 3 || code != 3 {
		t.Errorf("got %v and exit %d, want the lab, its server and its target, and exit 3", got, code)
	}
}

func TestMissedMembersLeaveATrace(t *testing.T) {
	hang := lab.Start(t, "crowd", "1000")
	parent := strings.Fields(statusLines(fmt.Sprintf("/proc/%d/status", hang.Target), "PPid"))[1]
	result := lab.Run(t, lab.Command(t, "collect", "--tree", parent, "--json", "--timeout", "1s"))
	bundles := result.Bundles(t)
	u := bundles[len(bundles)-1].Universe
	if result.Code != 3 || u.TerminationReason != evidence.Deadline || u.ObservedCount != len(bundles)-1 || u.ExpectedCount != nil && *u.ExpectedCount != 1001 {
		t.Errorf("exit %d with %d bundles and %+v", result.Code, len(bundles), u)
	}
}

func TestScan(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	stuck, locked, idle := lab.Start(t, "unkillable"), lab.Start(t, "mmap_lock"), lab.Start(t, "threads", "50")
	lab.Start(t, "dead_exe")
	unit := fmt.Sprintf("procwitness-test-%d.service", os.Getpid())
	unitCgroup(t, unit, "inner", idle.Target)
	settled(t, idle.Target)
	for _, engine := range []string{"ebpf", "procfs"} {
		scan := func(args ...string) (*evidence.Bundle, map[int][]evidence.Thread) {
			result := lab.Run(t, lab.Command(t, append([]string{"scan", "--json", "--engine", engine}, args...)...))
			b, byPID := result.Bundle(t), map[int][]evidence.Thread{}
			for _, thread := range b.Threads {
				byPID[thread.PID] = append(byPID[thread.PID], thread)
			}
			if b.Subject.Kind != evidence.SubjectHost || b.Universe.TerminationReason != evidence.Exhausted || b.Collector.Engine != engine {
				t.Errorf("%s: %+v by %+v; not ok: %q", engine, b.Universe, b.Collector, lab.Gaps(b))
			}
			return b, byPID
		}
		b, byPID := scan()
		if len(byPID[stuck.Target]) != 1 || len(byPID[locked.Target]) == 0 || !slices.Contains(lab.Functions(b, byPID[stuck.Target][0].KernelStack), "vfs_read") {
			t.Errorf("%s: the stuck threads are %+v and %+v", engine, byPID[stuck.Target], byPID[locked.Target])
		}
		if i := slices.IndexFunc(b.Threads, func(thread evidence.Thread) bool { return thread.State != "D" && thread.Activity == "" }); i >= 0 {
			t.Errorf("%s: a scan for D has %+v", engine, b.Threads[i])
		}
		b, byPID = scan("--state", "all")
		threads := byPID[idle.Target]
		if len(threads) != 50 || slices.ContainsFunc(threads, func(thread evidence.Thread) bool { return *thread.KernelStack != *threads[0].KernelStack }) {
			t.Errorf("%s: 50 threads with one stack became %+v", engine, threads)
		}
		if !slices.ContainsFunc(b.Processes, func(p evidence.Process) bool { return p.PID == idle.Target && p.Unit == unit && p.StartTicks > 0 }) {
			t.Errorf("%s: the process is not listed with its unit", engine)
		}
	}
	if report := lab.Run(t, exec.Command(lab.Binary(t), "--runtime-dir", lab.RuntimeDir(t), "scan", "--state", "all")).Stdout; !strings.Contains(report, unit) {
		t.Errorf("the report names no unit:\n%s", report)
	}
}

// Older kernels flush under the exec lock, and there this process stalls every read of its stack.
func TestScanGoesOnPastAStuckExec(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	stuck, later := lab.Start(t, "stuck_exec"), lab.Start(t, "idle")
	settled(t, later.Target)
	b := lab.Run(t, lab.Command(t, "scan", "--state", "all", "--json", "--engine", "procfs", "--timeout", "2m", "--surface-timeout", "5s")).Bundle(t)
	find := func(pid int) evidence.Thread {
		i := slices.IndexFunc(b.Threads, func(thread evidence.Thread) bool { return thread.PID == pid })
		if i < 0 {
			t.Fatalf("PID %d is missing; not ok: %q", pid, lab.Gaps(b))
		}
		return b.Threads[i]
	}
	thread := find(stuck.Target)
	timedOut := thread.Status["thread.kernel_stack"] == evidence.StatusTimeout && b.Completeness == evidence.Partial
	if t.Logf("the stuck exec timed out: %t", timedOut); thread.Wchan == "" || thread.KernelStack == nil && !timedOut || find(later.Target).KernelStack == nil {
		t.Errorf("the stuck thread is %+v, and the one after it %+v", thread, find(later.Target))
	}
}

func TestPartialMembersAreNotCalledHealthy(t *testing.T) {
	lab.NeedRoot(t, "it collects as another user")
	sleeper := lab.Unprivileged(t, lab.NeedTool(t, "sleep"), "60")
	if err := sleeper.Start(); err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = sleeper.Process.Kill(), sleeper.Wait() })
	pid := sleeper.Process.Pid
	result := lab.Run(t, lab.Unprivileged(t, lab.Publish(t, lab.Binary(t)),
		"collect", "--tree", strconv.Itoa(pid), "--json", "--runtime-dir", lab.PublicDir(t)+"/run"))
	bundles := result.Bundles(t)
	host := bundles[len(bundles)-1]
	facts, _ := evidence.FactsOf[evidence.CausesFacts](host, "host.causes")
	if d := host.Diagnosis; result.Code != 3 || d.Kind == evidence.KindIdle || strings.Contains(d.Summary, "Nothing is stuck") ||
		len(facts.Unjudged) != 1 || facts.Unjudged[0].PID != pid {
		t.Errorf("exit %d, verdict %+v, unjudged %+v", result.Code, d, facts.Unjudged)
	}
}
