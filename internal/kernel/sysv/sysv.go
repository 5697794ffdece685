// Package sysv reads the state of System V semaphores and message queues. The calls that it makes change none of them.
package sysv

import (
	"errors"
	"runtime"
	"sync"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/observe"
)

// From linux/sem.h.
const getPID, getValue = 11, 12

// The starts of struct semid64_ds and struct msqid64_ds, which are alike on amd64 and arm64.
type (
	setStat struct {
		perm    unix.SysvIpcPerm
		changed int64
		_       [6]uint64
	}
	queueStat struct {
		perm             unix.SysvIpcPerm
		_, received, _   int64
		_, messages, _   uint64
		sender, receiver int32
		_                [2]uint64
	}
)

// Read returns objects of the IPC namespace of a process, given its folder in /proc. Those that are gone are left out.
func Read(process procfile.Dir, refs []observe.IPCRef) (objects []observe.IPCObject, err error) {
	var reading sync.WaitGroup
	reading.Go(func() {
		if err = enter(process); err != nil {
			return
		}
		for _, ref := range refs {
			switch object, readErr := read(ref); {
			case readErr == nil:
				objects = append(objects, object)
			case !errors.Is(readErr, unix.EINVAL) && !errors.Is(readErr, unix.EIDRM):
				err = readErr
			}
		}
	})
	reading.Wait()
	return objects, err
}

// enter moves the goroutine into the IPC namespace of a process. Its thread then ends with it.
func enter(process procfile.Dir) error {
	theirs, err := process.Link("ns/ipc")
	if ours, _ := procfile.Root.Link("/proc/thread-self/ns/ipc"); err != nil || ours == theirs {
		return err
	}
	namespace, err := process.OpenFD("ns/ipc", unix.O_RDONLY)
	if err != nil {
		return err
	}
	defer unix.Close(namespace)
	runtime.LockOSThread()
	return unix.Setns(namespace, unix.CLONE_NEWIPC)
}

func read(ref observe.IPCRef) (observe.IPCObject, error) {
	id, number := uintptr(ref.ID()), uintptr(ref.Number())
	if ref.IsQueue() {
		var q queueStat
		if _, _, errno := unix.Syscall(unix.SYS_MSGCTL, id, unix.IPC_STAT, uintptr(unsafe.Pointer(&q))); errno != 0 {
			return observe.IPCObject{}, errno
		}
		return observe.IPCObject{
			Ref: ref, Known: true, Key: uint32(q.perm.Key), Value: q.messages, LastUser: int(q.receiver), UsedAt: q.received, LastSender: int(q.sender),
		}, nil
	}
	var s setStat
	if _, _, errno := unix.Syscall6(unix.SYS_SEMCTL, id, 0, unix.IPC_STAT, uintptr(unsafe.Pointer(&s)), 0, 0); errno != 0 {
		return observe.IPCObject{}, errno
	}
	value, _, errno := unix.Syscall6(unix.SYS_SEMCTL, id, number, getValue, 0, 0, 0)
	if errno != 0 {
		return observe.IPCObject{}, errno
	}
	user, _, errno := unix.Syscall6(unix.SYS_SEMCTL, id, number, getPID, 0, 0, 0)
	if errno != 0 {
		return observe.IPCObject{}, errno
	}
	return observe.IPCObject{Ref: ref, Known: true, Key: uint32(s.perm.Key), Value: uint64(value), LastUser: int(user), UsedAt: s.changed}, nil
}
