// Package waits says what each thread and task of a process wants, and who can give it. Each kind of resource has a
// file with its rule, and a line in table.go. A rule looks at one look, reads nothing, and changes no other rule's
// waits: where it lacks data it records a need. Whether a wait has lasted, and whether it is a fault, is not its concern.
package waits

import (
	"fmt"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Actor is something that can wait or hold: a whole process, one of its threads, or a task that has no thread.
type Actor struct {
	PID   int
	Start uint64
	TID   int
	Task  uint64
}

// ActorOf returns a process as an actor, or with a TID one of its threads.
func ActorOf(p *observe.Process, tid int) Actor {
	return Actor{PID: p.PID, Start: p.StartTicks, TID: tid}
}

// Process returns the whole process of an actor.
func (a Actor) Process() Actor { return Actor{PID: a.PID, Start: a.Start} }

// Whole reports whether the actor is a whole process.
func (a Actor) Whole() bool { return a == a.Process() }

// A Resource is what is waited for. Each kind has a struct of its own, whose text is the target's and is not escaped.
type Resource interface{ ID() ID }

// ID is equal for two waits on the same thing.
type ID struct {
	Kind   evidence.WaitKind
	Number uint64 // an inode or an address
	Name   string // where there is no number
}

// Want is what a waiter is after. Of two waits that are otherwise equal, the one with the later want says more.
type Want uint8

// The wants.
const (
	Nothing Want = iota // it runs
	Unknown             // what it waits for could not be read
	Time
	Work
	WakeUp // by another thread, for a reason that cannot be seen
	End    // of a process, a thread or a task
	Output // of another process
	Data   // that may never be meant to come, as on a connection whose peer spoke last
	Person
	Answer  // to a request that has been read
	Service // its request lies in a queue
	Room    // in a pipe or a socket
	Share   // of what another has: a lock, a pool, a filesystem's attention
	Resume  // the kernel or a device holds it back
)

var wantNames = [...]string{
	"nothing", "unknown", "a time", "work", "a wake-up", "an end", "output", "data", "a person", "an answer", "service", "room", "a share", "to resume",
}

func (w Want) String() string { return wantNames[w] }

// Needs reports whether the waiter cannot go on for lack of something that its wakers keep from it.
func (w Want) Needs() bool { return w == Service || w == Room || w == Share }

// Wakers are what can end a wait.
type Wakers struct {
	Actors []Actor
	All    bool // every one of them must act
	// Missing counts the actors that are not listed, and Unread has the PIDs of some, which are not pinned.
	Missing int
	Unread  []int
	// Searched says that actors were looked for. Changed says that one exited or ran exec meanwhile.
	Searched, Changed bool

	Siblings bool // any other thread or task of the waiter's process
	Outside  bool // a client, a device, a person or another host
	Signal   bool // one that an event loop listens for
	Timer    bool // one that is armed
	Unknown  bool // something that cannot be seen
}

// Has reports whether a process, or a part of it, is among the actors.
func (w *Wakers) Has(pid int) bool {
	return slices.ContainsFunc(w.Actors, func(a Actor) bool { return a.PID == pid })
}

// Stamp is the state of a resource. It changes when the resource moves, and never for a timeout.
type Stamp struct {
	Owners []int  // of a lock, in any numbering
	Count  uint64 // bytes, or whatever stands for the head of a queue
	// Exact says that nothing can move without changing the stamp. Otherwise a waiter that has run may have got on.
	Exact bool
	// Rechecks says that the waiter is woken a few times a second at most, to ask again.
	Rechecks bool
	// Age is how long the resource is known not to have changed.
	Age time.Duration
	// Limit says that the wait is a limit which was seen to bite, and which lets the waiter run now and then.
	Limit bool
}

func (s Stamp) String() string { return fmt.Sprintf("{owners %v, count %d}", s.Owners, s.Count) }

// Fault is a reason to blame. The list is closed.
type Fault uint8

// The faults. A rule gives those that one wait shows, and the judge finds the others.
const (
	NoFault     Fault = iota
	QueueBuilds       // a queue builds behind it
	HolderRests       // it rests while it keeps what others need
	Outlived          // it keeps a descriptor open, and outlived the process for which that was made
	NothingLeft       // nothing is left that could end the wait
	Spins
	FailingCall // it repeats a call that fails
	Halted      // it is stopped, frozen or at a limit, or a device does not answer
)

var faultNames = [...]string{
	"none", "a queue builds", "a holder rests", "a descriptor outlived its process", "nothing is left to wake it", "it spins",
	"it repeats a call that fails", "it is halted",
}

func (f Fault) String() string { return faultNames[f] }

// Basis says how a wait and its wakers are known. The later ones are weaker.
type Basis uint8

// The bases.
const (
	Stated   Basis = iota // by the kernel, or recorded by a runtime
	Inferred              // from frames, a layout or timing
	Guessed               // the wakers are candidates
)

// Doubt names the step by which a wait was inferred, where that is not the usual one for its resource.
type Doubt string

// Role says how much a wait counts for its process.
type Role uint8

// The roles.
const (
	Foreground Role = iota
	// Background is a request that may need no answer, such as one in an event loop.
	Background
	// Optional counts only for a request that it may be serving, or if it leads to something stuck.
	Optional
	// Housekeeping belongs to a runtime or a library, which takes and frees none of the program's locks.
	Housekeeping
)

// Wait is what one or more actors of a process want of one resource. A thread in poll has one for each thing it polls.
type Wait struct {
	Rule    string
	Of      *Node
	Waiters []Actor
	Threads []*observe.Thread // none if the waiter is a task
	Task    *observe.Task     // the first waiter, as its runtime knows it

	Resource Resource
	Wants    Want
	Wakers   Wakers
	Stamp    Stamp
	Fault    Fault
	// OwnFault says that the waiter has brought the fault on itself, so it is a culprit even if nobody else waits. One that
	// is halted, lacks something or may busy-wait on purpose is not.
	OwnFault bool
	Role     Role
	Basis    Basis
	Doubt    Doubt
	Surfaces []string // that it rests on

	Call      string // the system call; without one, PageFault or else Frame says where the thread is
	PageFault bool
	Frame     string
	FD        int  // -1 if there is none
	Loop      bool // it is one of several things that an event loop watches
	// Chore says that its thread runs none of the program's code, so that its calls are no work.
	Chore bool
	// Clients says that the waiters are not the process's own, but stand for its clients.
	Clients bool
	// HoldsOthersUp says that a waiter is the main thread, has a lock that its siblings want, or is joined by such a one.
	HoldsOthersUp bool
	// Draining says that a server takes no new clients, and waits for its last ones to leave. That is never rest.
	Draining bool

	// Age is a lower bound on how long a waiter that is no thread has waited.
	Age time.Duration
	// Began has the times at which the waiters began to wait, on the monotonic clock, as far as they are known.
	Began []time.Duration
	// Asked has the times at which a server's clients sent the requests that this wait stands for.
	Asked []time.Duration

	// Peer is the key of what its wakers have open.
	Peer  observe.FileKey
	reads []uint64 // the inodes for which it would wake
}

// ID returns the ID of its resource.
func (w *Wait) ID() ID { return w.Resource.ID() }

// IsSource reports whether work can come to the process through this wait, whatever else is stuck.
func (w *Wait) IsSource() bool {
	_, signal := w.Resource.(Signal)
	c, connection := w.Resource.(Connection)
	return w.Wants == Work && w.Role != Housekeeping && (w.Wakers.Outside || signal || connection && c.Socket.Accepted)
}

// IsMain reports whether the thread or task in which the program began is among the waiters.
func (w *Wait) IsMain() bool { return slices.Contains(w.Waiters, w.Of.Main) }

// Cites reports whether the wait rests on a surface.
func (w *Wait) Cites(surface string) bool { return slices.Contains(w.Surfaces, surface) }

// infer marks the wait as a reading of the evidence, not a statement of the kernel's. The weakest step counts.
func (w *Wait) infer(basis Basis, doubt Doubt) *Wait {
	if basis > w.Basis {
		w.Basis, w.Doubt = basis, doubt
	}
	return w
}

// guess marks the wakers as candidates, of which none may be the right one. No chain goes on through them.
func (w *Wait) guess(doubt Doubt) *Wait {
	w.Wakers.Unknown = true
	return w.infer(Guessed, doubt)
}

// fromFrames marks a wait that is known by its kernel stack alone.
func (w *Wait) fromFrames() *Wait {
	return w.cite(observe.KernelStack, observe.Wchan).infer(Inferred, "")
}

func (w *Wait) cite(surfaces ...string) *Wait {
	for _, surface := range surfaces {
		w.Surfaces = add(w.Surfaces, surface)
	}
	return w
}

func (w *Wait) timed(hasTimeout bool) *Wait {
	w.Wakers.Timer = w.Wakers.Timer || hasTimeout
	return w
}

func (w *Wait) fromOutside() *Wait {
	w.Wakers.Outside = true
	return w
}

func (w *Wait) bySiblings() *Wait {
	w.Wakers.Siblings = true
	return w
}

func (w *Wait) as(role Role) *Wait {
	w.Role = role
	return w
}

// one is the answer of a rule that gives one wait.
func (w *Wait) one() []*Wait { return []*Wait{w} }

func add[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
