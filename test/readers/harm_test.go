package readers

import (
	"bytes"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/test/lab"
)

// The subject ends at any signal or EINTR. Its running thread may lose its CPU to the scheduler, but never sleeps.
func TestSamplingAndWatchingDoNoHarm(t *testing.T) {
	lab.NeedRoot(t, "perf and eBPF")
	r, pid := newRig(t), start(t, "", "fragile")
	sleeper := must(procfile.Root.Numbers(fmt.Sprintf("/proc/%d/task", pid), 2))[1]
	awaitSleep(t, pid, sleeper)
	counters := func() string {
		const minorFaults, majorFaults = 9, 11
		stat := bytes.Fields(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", pid))))
		return fmt.Sprintf("state %s, faults %s and %s, sleeps %d, switches of the sleeper %d",
			stat[2], stat[minorFaults], stat[majorFaults], status(pid, pid).Sleeps, status(pid, sleeper).Switches)
	}
	before, target := counters(), r.pin(pid)

	r.Read(r.ctx, r.world, target, observe.Need{Surface: observe.UserStack})
	r.watch(target, observe.WatchOrder{PIDs: []int{pid}, AtLeast: 100 * time.Millisecond, AtMost: 300 * time.Millisecond})
	r.read(target, observe.Need{Surface: observe.TimersID, IDs: []uint64{0}})
	r.read(target, observe.Need{Surface: observe.Ages, IDs: []uint64{uint64(pid), uint64(sleeper)}})

	if after := counters(); after != before {
		t.Errorf("before: %s\nafter: %s", before, after)
	}
	// The stack and the path lie in pages that are not in memory, so they end where a read would have faulted.
	if thread := target.Thread(pid); !hasFunction(thread.UserStack, "poke") || thread.UserStack.End != evidence.EndCopyLimit {
		t.Errorf("got %+v, stack %+v", thread, thread.UserStack)
	}
	findTry(t, target.Watched, "faccessat", func(try observe.Try) bool {
		return try.Call == "faccessat" && try.Err == syscall.EINVAL && try.Path == ""
	})
}

func TestWithoutPrivilegeEachReaderSaysWhy(t *testing.T) {
	if !again(t, func(args ...string) *exec.Cmd { return lab.Unprivileged(t, must(os.Executable()), args...) }) {
		return
	}
	r := newRig(t)
	busy, timed := r.pin(start(t, "", "compute")), r.pin(start(t, "", "timers", "posix"))
	r.Read(r.ctx, r.world, busy, observe.Need{Surface: observe.UserStack})
	r.Read(r.ctx, r.world, busy, observe.Need{Surface: observe.Calls, Watch: new(untilAwake(busy.PID))})
	r.Read(r.ctx, r.world, timed, observe.Need{Surface: observe.TimersID})
	refused := []observe.Outcome{busy.Readings.Outcome(observe.Calls), timed.Readings.Outcome(observe.TimersID)}
	paranoid := must(procfile.ParseNumbers(must(os.ReadFile("/proc/sys/kernel/perf_event_paranoid"))))[0]
	if paranoid >= 2 {
		refused = append(refused, busy.Readings.Outcome(observe.Samples))
	}
	for _, got := range refused {
		if got.Status != evidence.StatusUnsupported || got.Reason != "no_privilege" || got.Detail == "" {
			t.Errorf("got %+v", got)
		}
	}
	if run := busy.Threads[0].Run; run == nil || run.CPU == 0 || paranoid >= 2 && run.Samples != 0 {
		t.Errorf("got %+v", run)
	}
	time.Sleep(50 * time.Millisecond)
	if !timed.Timers.Hidden || r.age(timed) == 0 {
		t.Errorf("got %+v, age %v", timed.Timers, timed.Threads[0].Still)
	}
}
