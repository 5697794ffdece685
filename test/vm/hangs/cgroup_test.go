//go:build vm

package hangs

import (
	"regexp"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func TestMemoryThrottle(t *testing.T) {
	cgroup := newCgroup(t, "memory")
	sh(t, "echo 16M >%s/memory.high", cgroup)
	pid := startIn(t, cgroup, "tail /dev/zero") // keeps the one endless line
	awaitFrame(t, pid, "mem_cgroup_handle_over_high")
	// The penalty grows with the excess, to two seconds for every few pages.
	sh(t, "echo 4M >%s/memory.high", cgroup)
	awaitFrame(t, pid, "mem_cgroup_handle_over_high")
	expect(t, pid, verdict{kind: evidence.KindMemoryThrottle, names: "limited-memory"})
}

func TestCPUThrottle(t *testing.T) {
	cgroup := newCgroup(t, "cpu")
	pid := startIn(t, cgroup, "bash -c 'while :; do :; done'")
	lab.Eventually(t, "it runs", func() bool { return read("/proc/%d/comm", pid) == "bash\n" })
	t.Run("under its quota", func(t *testing.T) {
		sh(t, "echo 200000 100000 >%s/cpu.max", cgroup)
		expect(t, pid, verdict{kind: evidence.KindRunning})
	})
	t.Run("over its quota", func(t *testing.T) {
		sh(t, "echo 2000 100000 >%s/cpu.max", cgroup)
		later(t, "echo max >%s/cpu.max", cgroup)
		lab.Eventually(t, "it has been throttled", func() bool {
			return regexp.MustCompile(`nr_throttled \d\d`).MatchString(read("%s/cpu.stat", cgroup))
		})
		expect(t, pid, verdict{kind: evidence.KindCPUThrottle, names: "limited-cpu"})
	})
}

func TestV1Freezer(t *testing.T) {
	dir := t.TempDir()
	sh(t, "mount -t cgroup -o freezer freezer %[1]s; mkdir -p %[1]s/paused/inner", dir)
	later(t, "rmdir %[1]s/paused/inner %[1]s/paused; umount %[1]s", dir)
	pid := startIn(t, dir+"/paused/inner", "sleep 600")
	awaitFrame(t, pid, "nanosleep")
	sh(t, "echo FROZEN >%s/paused/freezer.state", dir)
	later(t, "echo THAWED >%s/paused/freezer.state", dir)
	lab.Eventually(t, "it is frozen", func() bool { return strings.HasPrefix(read("%s/paused/freezer.state", dir), "FROZEN") })
	awaitFrame(t, pid, "")
	expect(t, pid, verdict{kind: evidence.KindFrozenCgroup, names: "/paused", userStack: true})
}
