package readers

import (
	"runtime"
	"strconv"
	"syscall"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
	"github.com/procwitness/procwitness/test/lab"
)

func (r *rig) age(target *surfaces.Target) time.Duration {
	r.t.Helper()
	r.read(target, observe.Need{Surface: observe.Ages, IDs: []uint64{uint64(target.PID)}})
	return target.Threads[0].Still
}

// lastCPU returns the highest CPU that the test may use.
func lastCPU() (last string) {
	var allowed unix.CPUSet
	check(unix.SchedGetaffinity(0, &allowed))
	for cpu := range 1024 {
		if allowed.IsSet(cpu) {
			last = strconv.Itoa(cpu)
		}
	}
	return last
}

func TestAgeIsALowerBoundOnTheTimeSinceTheLastRun(t *testing.T) {
	const wait = 300 * time.Millisecond
	began := time.Now()
	r, pid := newRig(t), start(t, "", "rest", lastCPU())
	awaitSleep(t, pid, pid)
	target := r.pin(pid)
	time.Sleep(wait)
	// The clock leaves out what a hypervisor takes, which on a busy host is much.
	if got := r.age(target); got < wait/4 || got > time.Since(began) {
		t.Errorf("got %v after %v", got, time.Since(began))
	}
	want := evidence.ThreadAge{TID: pid, NotRunMS: target.Threads[0].Still.Milliseconds()}
	if got := factsOf[evidence.AgesFacts](target.Readings.Find(observe.Ages)).Threads; len(got) != 1 || got[0] != want {
		t.Errorf("got %+v, want %+v", got, want)
	}
	woken := time.Now()
	check(syscall.Kill(pid, syscall.SIGUSR1))
	if got := r.age(target); got > time.Since(woken) {
		t.Errorf("got %v, and it ran %v ago", got, time.Since(woken))
	}
	if got := r.age(r.pin(start(t, "", "flag"))); got != 0 {
		t.Errorf("a running thread: got %v", got)
	}
}

func TestAgeBehindARealTimeThread(t *testing.T) {
	lab.NeedRoot(t, "a real-time thread")
	if runtime.NumCPU() < 2 {
		lab.Skip(t, "needs a CPU besides the one that is hogged")
	}
	began := time.Now()
	r, pid := newRig(t), start(t, "", "rest", lastCPU())
	awaitSleep(t, pid, pid)
	target := r.pin(pid)
	hog := start(t, "", "hog", lastCPU())
	if got := r.age(target); got > time.Since(began) || status(hog, hog).State != 'R' {
		t.Errorf("got %v after %v, with the hog in state %c", got, time.Since(began), status(hog, hog).State)
	}
}
