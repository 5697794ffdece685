package bpf

import (
	"bytes"
	"errors"
	"fmt"
	"regexp"

	"golang.org/x/sys/unix"
)

// Cause is why eBPF cannot be used on this host.
type Cause string

// The causes.
const (
	NoBTF       Cause = "no_btf"
	NoPrivilege Cause = "no_privilege"
	Lockdown    Cause = "lockdown"
	TooOld      Cause = "kernel_too_old"
	Failed      Cause = "load_failed" // none of the others
)

// Unavailable is the error of a program that cannot be loaded.
type Unavailable struct {
	Cause Cause
	Err   error
}

func (u *Unavailable) Unwrap() error { return u.Err }

func (u *Unavailable) Error() string {
	var what string
	switch u.Cause {
	case NoBTF:
		what = "the kernel's BTF cannot be read"
	case NoPrivilege:
		what = "no privilege for eBPF, which needs CAP_BPF and CAP_PERFMON in the host's user namespace"
	case Lockdown:
		what = "kernel lockdown forbids eBPF to read kernel memory"
	case TooOld:
		what = "the kernel is too old for the eBPF program"
	case Failed:
		what = "the eBPF program did not load"
	}
	return what + ": " + u.Err.Error()
}

// probeIterators spares a caller who may not load the program the work of preparing it. The kernel
// checks privilege before it looks at the hook, so a program for no hook gets EPERM or EINVAL.
func probeIterators() error {
	const exit = 0x95
	file, err := loadIterator([]byte{exit, 7: 0}, "GPL", 0, nil)
	switch {
	case err == nil:
		return file.Close()
	case errors.Is(err, unix.EPERM), errors.Is(err, unix.EACCES):
		return &Unavailable{NoPrivilege, err}
	case errors.Is(err, unix.ENOSYS):
		return &Unavailable{TooOld, errors.New("it has no bpf system call")}
	}
	return nil
}

// explain names the cause of a failed load from the verifier's log.
func explain(err error, log []byte) *Unavailable {
	const (
		probeReadKernel    = "113"
		probeReadKernelStr = "115"
		missingField       = "195896080" // the call that CO-RE puts in place of a load
	)
	refused := regexp.MustCompile(`(?:unknown func|invalid func|cannot use helper) (\w+)#(\d+)`).FindSubmatch(log)
	if refused != nil {
		switch name, id := refused[1], string(refused[2]); id {
		case probeReadKernel, probeReadKernelStr:
			// These are older than iterators, and lockdown hides them.
			return &Unavailable{Lockdown, fmt.Errorf("%s is refused", name)}
		case missingField:
			return &Unavailable{Failed, errors.New("it reads a field that this kernel lacks")}
		default:
			return &Unavailable{TooOld, fmt.Errorf("it lacks helper %s; those that are needed came by Linux 5.15", id)}
		}
	}
	// The last line is a count; the complaint comes before it.
	if lines := bytes.Split(bytes.TrimSpace(log), []byte("\n")); len(lines) > 1 {
		return &Unavailable{Failed, fmt.Errorf("%w: %s", err, lines[len(lines)-2])}
	}
	if errors.Is(err, unix.EPERM) || errors.Is(err, unix.EACCES) {
		return &Unavailable{NoPrivilege, err}
	}
	return &Unavailable{Failed, err}
}
