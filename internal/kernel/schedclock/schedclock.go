// Package schedclock reads the clock on which the scheduler notes when a thread last ran. Each CPU has its own, as it
// leaves out the time that the CPU lost to interrupts and to a hypervisor.
//
// Of this module it imports only procfile.
package schedclock

import (
	"bytes"
	"errors"
	"runtime"
	"strconv"
	"strings"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
)

const (
	// SchedLimit bounds the part of a sched file that is needed.
	SchedLimit = 1 << 10
	// A CPU has waitForOne to run the reader, and all of them together have waitForAll.
	waitForOne, waitForAll = 25 * time.Millisecond, 100 * time.Millisecond
	statLimit              = 1 << 20
)

// LastRan parses se.exec_start out of /proc/PID/task/TID/sched (kernel/sched/debug.c). It is 0 if the kernel has
// reset it, or if the file lacks it.
func LastRan(data []byte) time.Duration {
	// The thread's name comes first. It can hold anything, but is too short to hold this.
	_, rest, _ := bytes.Cut(data, []byte("---\nse.exec_start "))
	line, _, whole := bytes.Cut(rest, []byte("\n"))
	millis, nanos, _ := strings.Cut(strings.TrimLeft(string(line), " :"), ".")
	value, err := strconv.ParseUint(millis+nanos, 10, 63)
	if !whole || err != nil || len(nanos) != 6 {
		return 0
	}
	return time.Duration(value)
}

func own() time.Duration {
	data, _ := procfile.Root.Read("/proc/thread-self/sched", nil, SchedLimit) // what is missing parses as 0
	return LastRan(data)
}

// ErrMissing is the error of Now on a kernel that has no sched files.
var ErrMissing = errors.New("this kernel has no /proc/PID/sched")

// Now returns a lower bound on the clock of each of some CPUs. It leaves out those that it has none for.
//
// It runs for a moment on each. For a CPU that it may not use, or that does not let it run soon, it takes its own
// clock less all the time that the CPU has ever lost.
func Now(cpus []int, progress func()) (map[int]time.Duration, error) {
	var allowed unix.CPUSet
	_ = unix.SchedGetaffinity(0, &allowed) // with more CPUs than the set holds, none is visited
	here, began := own(), time.Now()
	if here == 0 {
		return nil, ErrMissing
	}
	clocks := map[int]time.Duration{}
	var lost map[int]time.Duration
	for _, cpu := range cpus {
		progress()
		if cpu >= 0 && allowed.IsSet(cpu) && time.Since(began) < waitForAll {
			if clock := visit(cpu, &allowed); clock > 0 {
				clocks[cpu] = clock
				continue
			}
		}
		if lost == nil {
			data, _ := procfile.Root.Read("/proc/stat", nil, statLimit) // the CPUs come first
			lost = parseLost(data)
		}
		if behind, known := lost[cpu]; known && behind < here {
			clocks[cpu] = here - behind
		}
	}
	return clocks, nil
}

// visit reads the clock on a CPU, from a thread that is called back if the CPU does not run it. It gives 0 then.
func visit(cpu int, allowed *unix.CPUSet) time.Duration {
	visitor, answer := make(chan int, 1), make(chan time.Duration, 1)
	release := make(chan struct{})
	defer close(release)
	go func() {
		runtime.LockOSThread()
		defer runtime.UnlockOSThread()
		var only unix.CPUSet
		only.Set(cpu)
		visitor <- unix.Gettid()
		var clock time.Duration
		if setAffinity(0, &only) == nil && onCPU(cpu) {
			if clock = own(); !onCPU(cpu) {
				clock = 0
			}
		}
		_ = setAffinity(0, allowed)
		answer <- clock
		<-release // the TID stays this goroutine's for as long as it may be called back
	}()
	tid := <-visitor
	for {
		select {
		case clock := <-answer:
			return clock
		case <-time.After(waitForOne):
			// Widening its set would leave it queued where it is, so that CPU is left out.
			others := *allowed
			others.Clear(cpu)
			_ = setAffinity(tid, &others)   // with no other CPU it can only wait its turn
			defer setAffinity(tid, allowed) //nolint:errcheck // the set was valid a moment ago
		}
	}
}

// setAffinity tells the runtime that it may block, which unix.SchedSetaffinity does not.
func setAffinity(tid int, set *unix.CPUSet) error {
	_, _, errno := unix.Syscall(unix.SYS_SCHED_SETAFFINITY, uintptr(tid), unsafe.Sizeof(*set), uintptr(unsafe.Pointer(set)))
	if errno != 0 {
		return errno
	}
	return nil
}

func onCPU(cpu int) bool {
	var now uint32
	_, _, errno := unix.RawSyscall(unix.SYS_GETCPU, uintptr(unsafe.Pointer(&now)), 0, 0)
	return errno == 0 && int(now) == cpu
}

// parseLost parses /proc/stat into an upper bound on what each CPU has lost to interrupts and to a hypervisor.
func parseLost(data []byte) map[int]time.Duration {
	const irq, softIRQ, steal = 5, 6, 7
	const tick, rounding = 10 * time.Millisecond, 5 // each count is cut to whole ticks, and may be a tick late
	lost := map[int]time.Duration{}
	for line := range bytes.Lines(data) {
		name, rest, _ := bytes.Cut(line, []byte(" "))
		number, isCPU := bytes.CutPrefix(name, []byte("cpu"))
		cpu, err := strconv.Atoi(string(number))
		if !isCPU || err != nil {
			continue
		}
		if ticks, err := procfile.ParseNumbers(rest); err == nil && len(ticks) > steal {
			lost[cpu] = max(0, time.Duration(ticks[irq]+ticks[softIRQ]+ticks[steal]+rounding)*tick)
		}
	}
	return lost
}
