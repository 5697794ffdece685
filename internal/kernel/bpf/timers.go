package bpf

import (
	"errors"
	"fmt"
	"math"
	"os"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/observe"
)

// ReadTimers says whether a timer has a SIGALRM on its way to the process of a thread, and gives the timeouts of those
// of its descriptors that are sockets. It calls progress after each. Hidden says that it has more timers than were read.
func ReadTimers(tid int, fds []int, progress func()) (observe.Timers, error) {
	timers := observe.Timers{Sockets: map[int]observe.SocketTimeouts{}}
	program, err := loadTaskIterator(loadTimers, "timers")
	if err != nil {
		return timers, err
	}
	defer program.Close()
	thread, err := attach(program, scope{tid: uint32(tid)})
	if errors.Is(err, unix.E2BIG) || errors.Is(err, unix.EINVAL) { // before Linux 6.1
		thread, err = attach(program, scope{})
	}
	if err != nil {
		return timers, &Unavailable{Failed, err}
	}
	defer thread.close()
	const noDescriptor = math.MaxInt32
	for _, fd := range append([]int{noDescriptor}, fds...) {
		answer, err := askTimers(thread, tid, fd)
		if err != nil {
			return timers, err
		}
		timers.Hidden = timers.Hidden || answer.MoreTimers != 0
		if timers.Alarm = timers.Alarm || answer.Alarm != 0; answer.IsSocket != 0 {
			timers.Sockets[fd] = observe.SocketTimeouts{Receive: answer.ReceiveTimeout != 0, Send: answer.SendTimeout != 0}
		}
		progress()
	}
	return timers, nil
}

func askTimers(thread link, tid, fd int) (answer timersAnswer, err error) {
	pass, err := thread.begin()
	if err != nil {
		return answer, &Unavailable{Failed, err}
	}
	defer pass.close()
	into := unsafe.Slice((*byte)(unsafe.Pointer(&answer)), unsafe.Sizeof(answer))
	n, err := pass.read(into, request{pid: tid, address: uint64(fd)})
	if err == nil && n == 0 {
		err = fmt.Errorf("thread %d: %w", tid, os.NewSyscallError("read", unix.ESRCH))
	}
	return answer, err
}
