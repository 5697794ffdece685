package monitor

import (
	"github.com/procwitness/procwitness/evidence"
)

// Sample is one thread in a ThreadList. Its text is escaped as by text.Escape.
type Sample struct {
	PID, TID         int
	StartTicks       uint64 // of the process
	ThreadStartTicks uint64
	UID              uint32
	Name, Process    string // of the thread, and of its process
	State            string
	Wchan, Syscall   string
	KernelStack      []string // function names, innermost first; shared between samples
	Switches         uint64   // unchanged between two samples: the thread made no progress
	Kernel           bool
	Frozen           bool // its cgroup is frozen
	Cgroup, Unit     string
	ContainerID      string
	// Pod is "NAMESPACE/NAME". These are as in evidence.Container.
	Pod, Container, Image string
	// Kind classifies the wait from the thread alone, without following it to a holder.
	Kind evidence.WaitKind
}

// ThreadList is a cheap look at the host's threads, without a bundle. It leaves out helpers.
type ThreadList struct {
	Samples []Sample
	// Status is ok only if every thread was seen; otherwise Reason says what went wrong.
	Status evidence.Status
	Reason string
}
