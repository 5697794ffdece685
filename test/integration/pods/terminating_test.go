//go:build integration

package pods

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

func causes(t *testing.T, host *evidence.Bundle) []evidence.Cause {
	t.Helper()
	facts, _ := evidence.FactsOf[evidence.CausesFacts](host, "host.causes")
	if len(facts.Causes) == 0 {
		t.Fatalf("no cause: %+v, %+v", host.Diagnosis, facts)
	}
	return facts.Causes
}

// freeze freezes a container until the test ends. Unlike that of v1, this freezer lets the node's end kill it.
func freeze(t *testing.T, c *container) {
	for _, dir := range cgroupDirs(c.cgroup + "/" + c.id) {
		control := filepath.Join(dir, "cgroup.freeze")
		if _, err := os.Stat(control); err != nil {
			continue
		}
		dl.Must(t, os.WriteFile(control, []byte("1"), 0))
		t.Cleanup(func() { _ = os.WriteFile(control, []byte("0"), 0) })
		lab.Eventually(t, "it is frozen", func() bool {
			events, _ := os.ReadFile(filepath.Join(dir, "cgroup.events"))
			return strings.Contains(string(events), "frozen 1")
		})
		return
	}
	lab.Skip(t, "needs cgroup v2")
}

// enter runs a program in a container's PID namespace, as "kubectl exec" does, and returns it with its parent outside.
func enter(t *testing.T, c *container, argv ...string) (pid, parent int) {
	cmd := exec.Command("nsenter", append([]string{"--target", strconv.Itoa(c.pid), "--pid"}, argv...)...)
	dl.Must(t, cmd.Start())
	parent = cmd.Process.Pid
	go func() { _ = cmd.Wait() }()
	lab.Eventually(t, "it has entered", func() bool {
		pid, _ = strconv.Atoi(strings.TrimSpace(proc(parent, fmt.Sprintf("task/%d/children", parent))))
		return proc(pid, "comm") == argv[0]+"\n"
	})
	c.adopt(pid, "")
	return pid, parent
}

// wantCause checks the first cause of a pod, and the verdict on the first process of its container.
func wantCause(t *testing.T, c *container, kind evidence.WaitKind, culprit int, says ...string) {
	t.Helper()
	result := selectWith(t, "--pod", c.name)
	bundles := result.Bundles(t)
	if len(bundles) == 0 {
		t.Fatal(result.Stderr)
	}
	cause := causes(t, bundles[len(bundles)-1])[0]
	i := slices.IndexFunc(bundles, func(b *evidence.Bundle) bool { return b.Subject.PID == c.pid })
	if i < 0 {
		t.Fatalf("PID %d was not selected", c.pid)
	}
	verdict := bundles[i].Diagnosis
	blamed := culprit == 0 || len(cause.Culprits) == 1 && cause.Culprits[0].PID == culprit
	waits := slices.ContainsFunc(cause.Waiters, func(p evidence.Party) bool { return p.PID == c.pid && p.Pod == c.name })
	if verdict.Kind != kind || !blamed || !waits {
		t.Errorf("want %s and the culprit %d, got %+v and %+v", kind, culprit, verdict, cause)
	}
	wantText(t, verdict.Summary, says...)
}

func kill(t *testing.T, c *container, until string) {
	dl.Must(t, syscall.Kill(c.pid, syscall.SIGKILL))
	lab.Eventually(t, "it is in "+until, func() bool { return strings.Contains(proc(c.pid, "stack")+proc(c.pid, "status"), until) })
}

func TestAPodStuckInTerminating(t *testing.T) { terminating(t, startNode(t, "/run/containerd")) }

// Under cgroup v1 alone the kernel does not say where an exiting process was.
func TestAPodStuckInTerminatingUnderCgroupV1(t *testing.T) {
	const unified = "/sys/fs/cgroup/unified"
	lab.NeedRoot(t, "it unmounts a cgroup filesystem in its own namespace")
	if syscall.Unmount(unified, 0) != nil {
		t.Skip("this host has no cgroup v1 beside v2")
	}
	t.Cleanup(func() { dl.Must(t, syscall.Mount("cgroup2", unified, "cgroup2", 0, "")) })
	terminating(t, startNode(t, "/run/v1"))
}

func terminating(t *testing.T, n *node) {
	start := func(t *testing.T, name string) *container {
		here := *n
		here.t = t
		return here.startPod(filepath.Base(n.dir)+"/"+name).start("app", "exec /bin/sleep 600")
	}
	t.Run("a thread in state D", func(t *testing.T) {
		c, hang := start(t, "mount"), lab.Start(t, "fuse_read")
		links, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", hang.Target))
		file := links[slices.IndexFunc(links, func(link string) bool {
			target, _ := os.Readlink(link)
			return strings.HasSuffix(target, "mnt/file")
		})]
		reader, _ := enter(t, c, "cat", file)
		lab.Eventually(t, "it waits for the mount", func() bool { return strings.Contains(proc(reader, "stack"), "fuse") })
		kill(t, c, "zap_pid_ns_processes")
		lab.Eventually(t, "it is uninterruptible", func() bool { return stateOf(reader) == "D" })
		wantCause(t, c, evidence.KindFUSE, hang.Culprit, "cannot finish its exit", fmt.Sprintf("cat (%d) has SIGKILL pending", reader))
	})
	t.Run("a zombie that keeps the namespace", func(t *testing.T) {
		c := start(t, "namespace")
		_, parent := enter(t, c, "sleep", "600")
		stop(t, parent)
		kill(t, c, "zap_pid_ns_processes")
		wantCause(t, c, evidence.KindStopped, parent, "cannot finish its exit", "has not reaped sleep", "a stop signal")
	})
	t.Run("only zombies", func(t *testing.T) {
		c := start(t, "zombies")
		shim := parentOf(c.pid)
		stop(t, shim)
		kill(t, c.sandbox, "zombie")
		kill(t, c, "zombie")
		wantCause(t, c, evidence.KindStopped, shim, "is a zombie")
		for _, dir := range cgroupDirs(c.cgroup + "/" + c.id) {
			dl.Must(t, os.Remove(dir))
		}
		dl.Must(t, os.Remove(c.file("config.json")))
		dl.Must(t, os.MkdirAll("/var/log/containers", 0o755))
		dl.Must(t, os.Symlink("gone", fmt.Sprintf("/var/log/containers/zombies_%s_app-%s.log", filepath.Base(n.dir), c.id)))
		wantCause(t, c, evidence.KindStopped, shim, "is a zombie")
	})
	if n.state == "/run/v1" {
		return
	}
	t.Run("a frozen cgroup", func(t *testing.T) {
		c := start(t, "frozen")
		freeze(t, c)
		wantCause(t, c, evidence.KindFrozenCgroup, 0, c.id+" is frozen")
	})
}
