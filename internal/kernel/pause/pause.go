// Package pause stops one thread with ptrace for as long as it takes to copy its state.
//
// It runs in a helper of its own, and is written so that this helper may be killed at any moment:
// PTRACE_SEIZE sends no signal, and the kernel resumes a seized thread when its tracer dies. Of this
// module it imports only evidence, observe, procfile and unwind.
package pause

import (
	"errors"
	"fmt"
	"runtime"
	"strconv"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
)

const reasonNoStop = "would_not_stop"

// Abandoned reports whether an error of Thread leaves the thread seized. The caller must then end its
// process, which lets the thread go.
func Abandoned(err error) bool { return observe.OutcomeOf(err).Reason == reasonNoStop }

// Thread pauses a running thread of the process in dir, calls during with its registers, lets it go,
// and returns for how long it was held.
func Thread(dir procfile.Dir, tid int, limit time.Duration, during func(unwind.Regs)) (time.Duration, error) {
	type result struct {
		took time.Duration
		err  error
	}
	done, stopped := make(chan result, 1), make(chan struct{})
	go func() {
		// The tracer is a thread. This one is never unlocked, so it ends with the goroutine, and that
		// releases a tracee which cannot be detached because it is not stopped.
		runtime.LockOSThread()
		took, err := trace(dir, tid, stopped, during)
		done <- result{took, err}
	}()
	timer := time.NewTimer(limit)
	defer timer.Stop()
	select {
	case r := <-done:
		return r.took, r.err
	case <-timer.C:
	}
	select {
	case <-stopped:
		r := <-done
		return r.took, r.err
	default:
		return 0, observe.Fail(evidence.StatusTimeout, reasonNoStop, fmt.Sprintf("thread %d did not stop within %s", tid, limit))
	}
}

func status(dir procfile.Dir, tid int) (procfile.Status, error) {
	data, err := dir.Read("task/"+strconv.Itoa(tid)+"/status", nil, procfile.StatusLimit)
	if err != nil {
		return procfile.Status{}, err
	}
	return procfile.ParseStatus(data)
}

func trace(dir procfile.Dir, tid int, stopped chan<- struct{}, during func(unwind.Regs)) (time.Duration, error) {
	switch before, err := status(dir, tid); {
	case err != nil:
		return 0, err
	case before.TracerPID != 0:
		return 0, observe.Fail(evidence.StatusPermissionDenied, "already_traced", fmt.Sprintf("thread %d is traced by PID %d", tid, before.TracerPID))
	case before.State != 'R' && before.State != 'S':
		return 0, observe.Fail(evidence.StatusUnsupported, "cannot_stop", fmt.Sprintf("thread %d is now in state %c, and would not stop", tid, before.State))
	}
	if err := unix.PtraceSeize(tid); err != nil {
		return 0, fmt.Errorf("seize thread %d: %w", tid, err)
	}
	// ptrace goes by number. Nothing is stopped unless the thread that was seized is the pinned one.
	if now, err := status(dir, tid); err != nil || now.TracerPID != unix.Gettid() {
		return 0, unix.ESRCH
	}
	started := time.Now()
	if err := unix.PtraceInterrupt(tid); err != nil {
		return 0, err
	}
	signal, err := awaitStop(tid)
	if err != nil {
		return 0, err
	}
	close(stopped)
	regs, err := registers(tid)
	if err == nil {
		during(regs)
	}
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_DETACH, uintptr(tid), 0, uintptr(signal), 0, 0); errno != 0 && err == nil {
		err = errno
	}
	return time.Since(started), err
}

// awaitStop returns the signal that the thread was about to get, which must be handed back, or 0.
//
// WNOWAIT matters: collecting a stop clears that signal, and a tracer killed just then would lose it.
func awaitStop(tid int) (int, error) {
	const cldTrapped = 4
	var info struct { // siginfo_t for SIGCHLD
		_, _, code, _ int32
		_, _, status  int32
		_             [100]byte
	}
	for {
		_, _, errno := unix.Syscall6(unix.SYS_WAITID, unix.P_PID, uintptr(tid), uintptr(unsafe.Pointer(&info)),
			unix.WSTOPPED|unix.WEXITED|unix.WALL|unix.WNOWAIT, 0, 0)
		switch {
		case errors.Is(errno, unix.EINTR):
		case errno != 0 || info.code != cldTrapped:
			return 0, unix.ESRCH
		case info.status>>8 != 0: // PTRACE_EVENT_STOP: our interrupt, or a group stop, which resumes by itself
			return 0, nil
		default:
			return int(info.status), nil
		}
	}
}

func registers(tid int) (unwind.Regs, error) {
	const ntPrstatus = 1
	var words [64]uint64
	vector := unix.Iovec{Base: (*byte)(unsafe.Pointer(&words))}
	vector.SetLen(int(unsafe.Sizeof(words)))
	if _, _, errno := unix.Syscall6(unix.SYS_PTRACE, unix.PTRACE_GETREGSET, uintptr(tid), ntPrstatus, uintptr(unsafe.Pointer(&vector)), 0, 0); errno != 0 {
		return unwind.Regs{}, errno
	}
	regs, err := unwind.FromPtRegs(unwind.Native(), words[:vector.Len/8])
	if err != nil {
		return regs, observe.Fail(evidence.StatusUnsupported, "32_bit", err.Error())
	}
	return regs, nil
}
