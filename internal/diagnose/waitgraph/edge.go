// Package waitgraph finds the deadlocks and the root causes in a graph of who waits for whom. It knows nothing of
// Linux or of English, and imports nothing of this module.
package waitgraph

import (
	"slices"
	"time"
)

// Process is a PID and the time at which it started, which together are never reused.
type Process struct {
	PID   int
	Start uint64
}

// Actor is something that can wait or hold: a whole process, one of its threads, or a task. A task is work that
// has no thread of its own, such as a request in an event loop.
type Actor struct {
	Process Process
	TID     int
	Task    uint64
}

// Whole reports whether the actor is a whole process.
func (a Actor) Whole() bool { return a.TID == 0 && a.Task == 0 }

// Resource is what is waited for. Two waits for the same thing have equal resources.
type Resource struct {
	Kind string
	ID   uint64 // an inode or an address
	Name string // where there is no number
}

// Holder is an actor that a wait depends on.
type Holder struct {
	Actor
	// Bystander says that it only inherited the resource. It could end the wait, and is not expected to.
	Bystander bool
}

// Posture is what a wait means. The later ones matter more to a verdict.
type Posture uint8

// The postures.
const (
	Works  Posture = iota // runs, or gets from one wait to the next
	Serves                // waits for work from outside its process
	Sleeps                // by its own choice, and is known to want nothing
	Rests                 // waits to be woken from inside its process, which is rest only if that can happen
	// Watches is a wait that a healthy process has all day. It counts only if it leads to something stuck.
	Watches
	Unsure  // could be rest, and could be a hang
	Listens // waits for input, of which there may be none to come
	Awaits  // waits for something that it started
	// From here on, until Dead, the waiter is stuck.
	Expects // has asked, and has had no answer
	Retries // tries, fails and tries again
	Blocked
	Locked
	Behind  // cannot be interrupted, and is probably queued behind another
	Halted  // stopped, traced or frozen
	Stalled // cannot be interrupted, for a known cause
	Dead
)

// Stuck reports whether the waiter cannot do what it set out to.
func (p Posture) Stuck() bool { return p >= Expects && p != Dead }

// Release says how many of the holders must act.
type Release uint8

// The releases.
const (
	AllHolders Release = iota
	AnyHolder
)

// Escape is what can end a wait besides its holders.
type Escape uint8

// The escapes.
const (
	NoEscape Escape = iota
	ByEvent
	ByTimer
)

// Agency says whether a waiter that is not deadlocked could release what its process holds.
type Agency uint8

// The agencies.
const (
	Free         Agency = iota
	Housekeeping        // it belongs to a language runtime, which takes and frees none of the program's locks
	Parked              // not until another actor of its process wakes it
)

// Aim is what a waiter wants of its holders.
type Aim uint8

// The aims.
const (
	Obtain  Aim = iota
	Outlive     // their end
	Request     // an answer, which they may have to ask others for
	Queue       // service: the waiter stands for the clients of its process
)

// Conduct is how much an actor gets done.
type Conduct uint8

// The conducts.
const (
	Spins  Conduct = iota + 1 // uses a CPU, and computes nothing
	Still                     // has not run
	Ticks                     // wakes now and then, and does no work
	Toils                     // works between its waits
	Loops                     // computes in one small loop, with no I/O
	Runs                      // computes
	Unseen                    // was not read
)

// Fault says who is at fault if a chain ends at a wait.
type Fault uint8

// The faults.
const (
	OfHolders Fault = iota // unless their conduct excuses them
	OfWaiter               // the cause lies in its own process, or in nothing that is a process
	OfProcess              // another part of its own process, which cannot be named
	OfNobody               // nobody who can be seen
)

// Basis says how a wait and its holders are known. The later ones are weaker.
type Basis uint8

// The bases.
const (
	Stated   Basis = iota // by the kernel, or recorded by a runtime
	Inferred              // from frames, a layout or timing
	Guessed               // the holders are candidates
)

// Edge is what some actors of one process are doing. Every actor is in exactly one.
type Edge struct {
	Waiters  []Actor
	Resource Resource
	Holders  []Holder
	Missing  int // holders that are not listed

	// Posture is the waiters' own. Overall is what that means for their process, given what else it is doing.
	Posture, Overall Posture
	Release          Release
	Escape           Escape
	Agency           Agency
	Aim              Aim
	Basis            Basis
	Conduct          Conduct

	// Follow is the least posture in which a holder passes the blame on to what it waits for.
	Follow Posture
	Fault  Fault
	// Excuse is the least conduct for which a holder gets no blame.
	Excuse Conduct
	// Began holds the times, on any one clock, at which the waiters began to wait, as far as they are known.
	// Asked holds those at which their requests reached the holder.
	Began, Asked []time.Duration
	// Earlier holds the times of the requests that the holder had before these, in order. Drift is by how much the
	// time at which a thread began to wait may be too late.
	Earlier []time.Duration
	Drift   time.Duration
}

// Process returns the process of the waiters.
func (e *Edge) Process() Process { return e.Waiters[0].Process }

// IsTask reports whether the waiters are tasks, which keep no thread from other work.
func (e *Edge) IsTask() bool { return e.Waiters[0].Task != 0 }

// HeldBy reports whether a process, or a part of it, is among the holders.
func (e *Edge) HeldBy(pid int) bool {
	return slices.ContainsFunc(e.Holders, func(h Holder) bool { return h.Process.PID == pid })
}

// Responsible returns the holders that are expected to end the wait: the bystanders only if there is nobody else.
func (e *Edge) Responsible() (actors []Actor) {
	others := slices.ContainsFunc(e.Holders, func(h Holder) bool { return !h.Bystander })
	for _, h := range e.Holders {
		if !h.Bystander || !others {
			actors = append(actors, h.Actor)
		}
	}
	return actors
}
