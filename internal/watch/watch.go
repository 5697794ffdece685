// Package watch holds what the collector tells the daemon between collections, which no bundle carries.
package watch

import (
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Sample is one thread in a ThreadList. Its text is escaped as by evidence.EscapeText.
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

// Findings is the result of one look at the host.
type Findings struct {
	// Causes are ranked as by Triage. Those that are Unread or Held are still among them.
	Causes []evidence.Cause
	// Doubts has, by ID, the causes that were neither found again nor shown to have cleared.
	Doubts map[string]Doubt
	// Blind says that the pass saw no process at all, so that nothing follows from this look.
	Blind bool
	// Unsettled says that some process may have just got stuck, which another look would show.
	Unsettled bool
	// States holds the letter of each state that some thread is in.
	States string
	// Read counts the processes that were read.
	Read int
	// PassCost is the CPU time of the cheap pass.
	PassCost time.Duration
	// Status is ok only if every process was seen; otherwise Reason says what went wrong.
	Status evidence.Status
	Reason string
}

// State is what is known of a cause.
type State uint8

// The states.
const (
	Certain     State = iota // it was found, or has cleared
	Unread                   // a process in it could not be judged
	Held                     // nobody waits, and its culprit has not let go
	Unconfirmed              // nobody waits, and no reading could show whether its culprit has let go
)

// Doubt is the state of a cause. Why is escaped as by evidence.EscapeText.
type Doubt struct {
	State State
	Why   string
}

// Note keeps the first thing that went wrong.
func (f *Findings) Note(outcome observe.Outcome) {
	if f.Status == evidence.StatusOK && !outcome.IsOK() {
		f.Status, f.Reason = outcome.Status, evidence.EscapeText(outcome.Detail)
	}
}
