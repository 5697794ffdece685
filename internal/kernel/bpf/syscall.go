package bpf

import (
	"os"
	"runtime"
	"unsafe"

	"golang.org/x/sys/unix"
)

// The structs in this file are the leading fields of union bpf_attr, in linux/bpf.h.

func call[Attr any](command uintptr, attr *Attr) (int, error) {
	for {
		fd, _, errno := unix.Syscall(unix.SYS_BPF, command, uintptr(unsafe.Pointer(attr)), unsafe.Sizeof(*attr))
		switch errno {
		case 0:
			return int(fd), nil
		case unix.EINTR, unix.EAGAIN: // the verifier gives way to a signal
		default:
			return -1, os.NewSyscallError("bpf", errno)
		}
	}
}

// loadIterator loads bytecode for the iterator whose function has the BTF ID hook.
func loadIterator(code []byte, license string, hook uint32, log []byte) (*os.File, error) {
	attr := struct {
		kind, count       uint32
		code, license     *byte
		logLevel, logSize uint32
		log               *byte
		_                 [2]uint32
		name              [16]byte
		_, attachType     uint32
		_                 [9]uint32
		hook              uint32
	}{
		kind: unix.BPF_PROG_TYPE_TRACING, attachType: unix.BPF_TRACE_ITER, hook: hook,
		code: &code[0], count: uint32(len(code) / 8), license: &append([]byte(license), 0)[0],
	}
	copy(attr.name[:], programName)
	if log != nil {
		attr.logLevel, attr.logSize, attr.log = 1, uint32(len(log)), &log[0]
	}
	fd, err := call(unix.BPF_PROG_LOAD, &attr)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "bpf-prog"), nil
}

// loadedName returns the name of the program behind a descriptor.
func loadedName(program *os.File) (string, error) {
	defer runtime.KeepAlive(program)
	var info struct {
		_    [64]byte
		name [16]byte
	}
	_, err := call(unix.BPF_OBJ_GET_INFO_BY_FD, &struct {
		fd, size uint32
		info     unsafe.Pointer
	}{uint32(program.Fd()), uint32(unsafe.Sizeof(info)), unsafe.Pointer(&info)})
	return string(cString(info.name[:])), err
}

// scope narrows an iterator to one thread or one process. Kernels before 6.1 refuse all but zero.
type scope struct{ tid, pid uint32 }

// link is the program bound to a scope. Any number of passes can be made over it.
type link int

func attach(program *os.File, to scope) (link, error) {
	defer runtime.KeepAlive(program)
	attr := struct {
		program, _, attachType, _ uint32
		scope                     *scope
		scopeSize, _              uint32
	}{program: uint32(program.Fd()), attachType: unix.BPF_TRACE_ITER}
	if to != (scope{}) {
		attr.scope, attr.scopeSize = &to, uint32(unsafe.Sizeof(to))
	}
	fd, err := call(unix.BPF_LINK_CREATE, &attr)
	return link(fd), err
}

func (l link) close() { unix.Close(int(l)) }

// pass is one walk over the tasks of a link.
type pass int

func (l link) begin() (pass, error) {
	fd, err := call(unix.BPF_ITER_CREATE, &struct{ link, _ uint32 }{link: uint32(l)})
	return pass(fd), err
}

func (p pass) close() { unix.Close(int(p)) }

// request is what the program finds in the spare arguments of read(2).
type request struct {
	want    tasksWant
	states  uint32 // bit n for letter n of stateLetters
	pid     int
	address uint64
}

// read runs the program on the next tasks, and returns 0 at the end.
func (p pass) read(into []byte, r request) (int, error) {
	for {
		n, _, errno := unix.Syscall6(unix.SYS_READ, uintptr(p), uintptr(unsafe.Pointer(&into[0])), uintptr(len(into)),
			uintptr(r.states)<<32|uintptr(r.want), uintptr(r.pid), uintptr(r.address))
		switch errno {
		case 0:
			return int(n), nil
		case unix.EINTR, unix.EAGAIN: // a million tasks went by without output
		default:
			return 0, os.NewSyscallError("read", errno)
		}
	}
}
