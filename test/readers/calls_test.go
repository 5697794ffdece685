package readers

import (
	"context"
	"fmt"
	"math"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
	"github.com/procwitness/procwitness/test/lab"
)

// holdLocks returns a folder with a file "lock" of 100 bytes, on which the test holds every kind of lock. It also
// returns the file's device and inode, as /proc/locks has them.
func holdLocks(t *testing.T) (dir string, file observe.Lock) {
	lab.NeedRoot(t, "eBPF")
	dir = t.TempDir()
	f := must(os.Create(filepath.Join(dir, "lock")))
	t.Cleanup(func() { f.Close() })
	check(f.Truncate(100))
	check(unix.Flock(int(f.Fd()), unix.LOCK_EX))
	check(unix.FcntlFlock(f.Fd(), unix.F_OFD_SETLK, &unix.Flock_t{Type: unix.F_WRLCK}))
	_, line, _ := strings.Cut(string(must(os.ReadFile(fmt.Sprint("/proc/self/fdinfo/", f.Fd())))), "lock:")
	var major, minor uint64
	must(fmt.Sscanf(strings.Fields(line)[5], "%x:%x:%d", &major, &minor, &file.Inode))
	file.Device = observe.Device(major, minor)
	return dir, file
}

func (r *rig) watch(target *surfaces.Target, order observe.WatchOrder) {
	r.t.Helper()
	r.read(target, observe.Need{Surface: observe.Calls, PID: target.PID, Watch: &order})
}

func untilAwake(pid int) observe.WatchOrder {
	return observe.WatchOrder{
		PIDs: []int{pid}, Sleepers: []observe.Seed{{PID: pid, TID: pid}}, AtLeast: 100 * time.Millisecond, AtMost: time.Minute,
	}
}

func findTry(t *testing.T, watched observe.Watched, what string, is func(observe.Try) bool) observe.Try {
	t.Helper()
	at := slices.IndexFunc(watched.Tries, is)
	if at < 0 {
		t.Fatalf("no %s among %+v", what, watched.Tries)
	}
	return watched.Tries[at]
}

func TestWatchNamesWhatEachCallWants(t *testing.T) {
	dir, file := holdLocks(t)
	r, pid := newRig(t), start(t, dir, "retry")
	target := r.pin(pid)
	r.watch(target, untilAwake(pid))
	watched, reading := target.Watched, target.Readings.Find(observe.Calls)
	if !slices.Equal(watched.Woke, []int{pid}) || watched.Lost != 0 || watched.Times != 1 || watched.For >= time.Minute {
		t.Errorf("got %+v", watched)
	}
	for _, want := range []observe.Lock{
		{Class: "FLOCK", Write: true, End: math.MaxInt64},
		{Class: "POSIX", Write: true, Start: 10, End: 14},
		{Class: "OFDLCK", Start: 98, End: math.MaxInt64},
	} {
		want.Device, want.Inode = file.Device, file.Inode
		got := findTry(t, watched, fmt.Sprintf("%+v", want), func(try observe.Try) bool { return try.Lock != nil && *try.Lock == want })
		if got.Err != syscall.EAGAIN || !strings.HasSuffix(got.Path, "/lock") || got.TID != pid || got.Child != "" {
			t.Errorf("got %+v", got)
		}
	}
	// Calls have other names on arm64.
	for _, want := range []observe.Try{
		{Call: "stat", Err: syscall.ENOENT, FD: -1, Path: "/no/such/file"},
		{Call: "mkdirat", Err: syscall.EEXIST, FD: 41, Path: "lock"},
		{Call: "symlink", Err: syscall.EEXIST, FD: -1, Path: "lock"},
		{Call: "link", Err: syscall.EEXIST, FD: -1, Path: "lock"},
		{Call: "openat", FD: -1, Path: "./lock"},
		{Call: "read", Err: syscall.EAGAIN, FD: 40},
	} {
		findTry(t, watched, fmt.Sprintf("%+v", want), func(try observe.Try) bool {
			named := strings.HasPrefix(strings.TrimPrefix(try.Call, "newf"), want.Call)
			return named && try.Err == want.Err && try.FD == want.FD && try.Path == want.Path
		})
	}
	bind := findTry(t, watched, "bind", func(try observe.Try) bool { return try.Call == "bind" && try.Err == syscall.EADDRINUSE })
	for address, want := range map[string]syscall.Errno{bind.Address: syscall.ECONNREFUSED, "no.sock": syscall.ENOENT} {
		findTry(t, watched, address, func(try observe.Try) bool { return try.Call == "connect" && try.Address == address && try.Err == want })
	}
	for _, try := range watched.Tries {
		// The last connect may have been under way when the watch ended.
		if try.Err == syscall.EINPROGRESS && try.Count > 1 || try.Lock != nil && try.Err == 0 || try.First > try.Last {
			t.Errorf("got %+v", try)
		}
	}
	facts := factsOf[evidence.CallsFacts](reading)
	if !strings.HasPrefix(bind.Address, "127.0.0.1:") || facts.Failed == 0 || facts.Calls <= facts.Failed ||
		!strings.Contains(string(reading.Artifact), "ECONNREFUSED\t"+bind.Address) || strings.Contains(string(reading.Artifact), "openat") {
		t.Errorf("got %+v\n%s", facts, reading.Artifact)
	}
}

func isFlock(try observe.Try) bool {
	return try.Lock != nil && try.Lock.Class == "FLOCK" && try.Err == syscall.EAGAIN
}

func TestASecondWatchAdds(t *testing.T) {
	const pause = 50 * time.Millisecond
	dir, _ := holdLocks(t)
	r, pid := newRig(t), start(t, dir, "retry")
	target := r.pin(pid)
	r.watch(target, untilAwake(pid))
	first := target.Watched
	time.Sleep(pause)
	r.watch(target, untilAwake(pid))
	before, after := findTry(t, first, "flock", isFlock), findTry(t, target.Watched, "flock", isFlock)
	if target.Watched.Times != 2 || after.Count <= before.Count || after.First != before.First || after.Last < first.For+pause {
		t.Errorf("got %+v, then %+v", before, after)
	}
}

func TestOneWatchCoversSeveralProcesses(t *testing.T) {
	dir, _ := holdLocks(t)
	r := newRig(t)
	quiet, loud, polite := r.pin(start(t, dir, "rest", "0")), r.pin(start(t, dir, "flood")), r.pin(start(t, dir, "retry"))
	stranger := r.pin(start(t, dir, "retry"))
	awaitSleep(t, quiet.PID, quiet.PID)
	order := untilAwake(polite.PID)
	order.PIDs, order.AtLeast = []int{quiet.PID, loud.PID, polite.PID}, 300*time.Millisecond
	r.watch(quiet, order)
	for _, target := range []*surfaces.Target{loud, polite} {
		findTry(t, target.Watched, "flock", isFlock)
		if got := target.Readings.Outcome(observe.Calls); !got.IsOK() {
			t.Errorf("got %+v", got)
		}
	}
	if loud.Watched.Lost == 0 || len(loud.Watched.Tries) > 200 || polite.Watched.Lost != 0 {
		t.Errorf("the flood has %d tries and lost %d, the other lost %d", len(loud.Watched.Tries), loud.Watched.Lost, polite.Watched.Lost)
	}
	if quiet.Watched.Times != 1 || len(quiet.Watched.Tries) > 0 || stranger.Watched.Times != 0 {
		t.Errorf("the quiet one has %+v, the stranger %+v", quiet.Watched, stranger.Watched)
	}
}

func watchAShellLoop(t *testing.T) {
	dir, file := holdLocks(t)
	r := newRig(t)
	pid := start(t, dir, "exec", "sh", "-c", `until sh -c 'flock -n lock true; exit $?'; do sleep 0.5; done`)
	target := r.pin(pid)
	var sleeper int
	lab.Eventually(t, "the loop sleeps", func() bool {
		children, _ := procfile.ParseNumbers(taskFile(pid, pid, "children"))
		for _, sleeper = range children {
			name, _ := os.ReadFile(fmt.Sprintf("/proc/%d/comm", sleeper))
			return string(name) == "sleep\n"
		}
		return false
	})
	r.world.Processes[sleeper] = &observe.Process{Identity: observe.Identity{PID: sleeper, PPID: pid}}
	order := untilAwake(sleeper)
	order.PIDs, order.Families = []int{pid}, true
	r.watch(target, order)
	got := findTry(t, target.Watched, "flock", isFlock)
	if got.Child != "flock" || got.TID != 0 || got.Lock.Inode != file.Inode || !slices.Equal(target.Watched.Woke, []int{sleeper}) {
		t.Errorf("got %+v, woke %v", got, target.Watched.Woke)
	}

	alone := r.pin(pid)
	r.watch(alone, observe.WatchOrder{PIDs: []int{pid}, AtLeast: 600 * time.Millisecond, AtMost: time.Minute})
	if at := slices.IndexFunc(alone.Watched.Tries, func(try observe.Try) bool { return try.TID != pid }); at >= 0 {
		t.Errorf("without its family: got %+v", alone.Watched.Tries[at])
	}
}

func TestWatchFromInsideAPIDNamespace(t *testing.T) {
	if again(t, func(args ...string) *exec.Cmd {
		return exec.Command(lab.NeedTool(t, "unshare"), append([]string{"--pid", "--mount-proc", "--fork", os.Args[0]}, args...)...)
	}) {
		watchAShellLoop(t)
	}
}

func TestWatchCountsDescendantsForTheirAncestor(t *testing.T) { watchAShellLoop(t) }

func TestALongWatchIsNoStallAndKeepsTheDeadline(t *testing.T) {
	lab.NeedRoot(t, "eBPF")
	const patience = 1500 * time.Millisecond
	r, pid := newRigWith(t, patience), start(t, "", "rest", "0")
	awaitSleep(t, pid, pid)
	target := r.pin(pid)
	var cancel func()
	r.ctx, cancel = context.WithTimeout(r.ctx, 2*patience)
	defer cancel()
	r.watch(target, untilAwake(pid))
	if got := target.Watched; got.For < patience || len(got.Woke) > 0 {
		t.Errorf("got %+v", got)
	}
	r.Read(r.ctx, r.world, target, observe.Need{Surface: observe.Calls, Watch: new(untilAwake(pid))})
	if got := target.Readings.Outcome(observe.Calls); got.Status != evidence.StatusTruncated || target.Watched.Times != 1 {
		t.Errorf("with no time left: got %+v", got)
	}
}
