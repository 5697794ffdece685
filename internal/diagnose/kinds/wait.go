package kinds

import (
	"slices"
	"syscall"
	"time"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// Situation says exactly what a wait is, within its kind. Package explain has the words for each.
type Situation string

// Doubt names the step by which a wait was inferred, where that is not the usual one for its situation.
type Doubt string

// Search says how far the search for a wait's holders has come.
type Search uint8

// The states of a search.
const (
	NoSearch Search = iota // the wait has no holder to find
	Searched
	Pending // something is still to be read
	Changed // a holder exited or ran exec while it was being read
)

// Waking says what it means that a thread in a wait has run.
type Waking uint8

// What a wake-up can mean.
const (
	EndsWait  Waking = iota // unless a timer woke it, and its holders stood still
	Recurs                  // it wakes now and then, and is none the less held back
	Resends                 // the kernel wakes it to send its request again
	Listed                  // the kernel lists its request as waiting, so a signal may have woken it
	Silent                  // the connection has carried nothing, however often the thread woke
	Reads                   // the wait lasts while its process reads nothing
	Writes                  // the wait lasts while its process writes nothing
	Stamped                 // the wait lasts while its runtime gives it the same stamp
	Outlives                // the wait lasts while its holders do
	Unwatched               // it counts as progress until a watch of its calls shows only timeouts
)

// Role is what a thread is to its process, where the posture does not say.
type Role uint8

// The roles.
const (
	NoRole    Role = iota
	EventLoop      // watches several things, and need not be waiting for any one
	Client         // a server's wait for the next request on a connection
	Sleeper        // is asleep until a time
	Receiver       // waits for work on a queue of its process
	Chore          // belongs to a runtime or a library, and does none of the program's work
)

// Wait is what one or more actors of a process are doing: an edge of the graph, and the facts behind it.
type Wait struct {
	graph.Edge
	Kind      evidence.WaitKind
	Situation Situation
	Details
	Of      *observe.Process
	Threads []*observe.Thread // none if the waiter is a task
	Task    *observe.Task     // the first waiter, as its runtime knows it

	// Sessions are those of the holders that hold it for a client.
	Sessions []Session

	Search Search
	// Unopened says that every process was searched for this very lock file, and that none has it open.
	Unopened bool
	Unread   []int // some of the missing holders, which have a PID and no pinned identity
	// Owners stands for who has a lock, so that two looks can tell whether it changed hands.
	Owners []int
	Waking Waking
	Role   Role
	// Unripe is how much longer the wait must be seen to last before it counts.
	Unripe time.Duration

	Doubt    Doubt
	Surfaces []string // that it rests on

	// wants is what its holders have open, and attends the inodes that the thread itself is waiting on.
	wants   observe.FileKey
	attends []uint64
}

// Details are the facts that a report names. The text is the target's, and is not escaped yet.
type Details struct {
	Call      string // the system call; without one, PageFault or else Frame says where the thread is
	PageFault bool
	Frame     string
	FD        int // -1 if there is none

	Object  string // the file, socket, terminal, cgroup or mutex
	Place   string // the mount or the address at which it is
	Source  string // the device or the server behind that
	Control string // the file through which an operator can end the wait
	Name    string // of a runtime, a driver or a child

	Guards    observe.Guards       // what a kernel lock is for
	Request   *observe.FUSERequest // that has no answer
	Suspended string               // the device-mapper device that holds the I/O back
	Unseen    string               // why the kernel's structs could not be read

	Count, Limit   int
	Err            syscall.Errno
	Lock           *observe.Lock
	For            time.Duration // how long it is known to have lasted
	Budget, Period time.Duration
}

// The doubts that several kinds share.
const (
	DoubtWoke   Doubt = "woke"
	DoubtResent Doubt = "resent"
)

// infer marks the wait as a reading of the evidence, not a statement of the kernel's. The weakest step counts.
func (w *Wait) infer(basis graph.Basis, doubt Doubt) *Wait {
	if basis > w.Basis {
		w.Basis, w.Doubt = basis, doubt
	}
	return w
}

// fromFrames marks a wait that is known by its kernel stack alone.
func (w *Wait) fromFrames() *Wait {
	return w.cite(observe.KernelStack, observe.Wchan).infer(graph.Inferred, "")
}

func (w *Wait) cite(surfaces ...string) *Wait {
	for _, surface := range surfaces {
		w.Surfaces = add(w.Surfaces, surface)
	}
	return w
}

// on names what is waited for. id is its inode or address, or 0 if it has only a name.
func (w *Wait) on(object string, id uint64) *Wait {
	w.Object, w.Resource.ID = object, id
	return w
}

// as gives a wait another meaning.
func (w *Wait) as(situation Situation, posture graph.Posture) *Wait {
	w.Situation, w.Posture = situation, posture
	return w
}

// atRest turns a wait into one for work, which nobody holds up.
func (w *Wait) atRest(situation Situation, posture graph.Posture) *Wait {
	w.Kind, w.Holders, w.Missing, w.Unread, w.Search = evidence.KindIdle, nil, 0, nil, NoSearch
	w.Surfaces = slices.DeleteFunc(w.Surfaces, func(surface string) bool { return surface == observe.Holders })
	return w.as(situation, posture)
}

// ownFault marks a wait whose cause is not another process: a holder that is in it is as far as blame goes.
func (w *Wait) ownFault() *Wait {
	w.Fault = graph.OfWaiter
	return w
}

// onlyIfStuck marks holders that have other work, so what they wait for matters only if it is stuck.
func (w *Wait) onlyIfStuck() *Wait {
	w.Follow = graph.Expects
	return w
}

func (w *Wait) timed(hasTimeout bool) *Wait {
	if hasTimeout {
		w.Escape = graph.ByTimer
	}
	return w
}

// dropHolder takes a process out of the holders.
func (w *Wait) dropHolder(pid int) {
	w.Holders = slices.DeleteFunc(w.Holders, func(h graph.Holder) bool { return h.Process.PID == pid })
}

// preferOthers drops the waiting process from the holders, unless it is the only one: a forgotten
// copy of the other end matters once nobody else has it.
func (w *Wait) preferOthers(pid int) {
	if len(w.Holders) > 1 {
		w.dropHolder(pid)
	}
}

// ActorOf returns a process as an actor of the graph, or with a TID one of its threads.
func ActorOf(p *observe.Process, tid int) graph.Actor {
	return graph.Actor{Process: graph.Process{PID: p.PID, Start: p.StartTicks}, TID: tid}
}

func add[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}
