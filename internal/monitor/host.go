package monitor

import (
	"context"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Host does the monitor's reading. Pass, Sockets and Owners are called one at a time, and the others at any time.
type Host interface {
	Pass(ctx context.Context, into *observe.Pass)
	// Sockets lists those that have work in them, in the network namespaces of some processes or, with nil, of all. It
	// also returns one process of each namespace.
	Sockets(ctx context.Context, of []int) (found []observe.SocketMark, through []int, outcome observe.Outcome)
	Owners(ctx context.Context, sockets []observe.SocketMark) map[uint64][]int

	Read(ctx context.Context, order Order) Report
	// Check reads those again who were behind causes that nobody waits for now, and says of each whether it is over.
	Check(ctx context.Context, causes []evidence.Cause, gone func(pid int) bool) []Doubt
	// Follow begins to follow a process. The function that it returns ends that, and reports whether it was killed.
	Follow(party evidence.Party) (killed func() bool)

	// CPU returns the time that this program and its helpers have used.
	CPU() time.Duration
}

// Order asks for the verdicts on some processes.
type Order struct {
	Suspects []*observe.ProcessSummary // the likeliest first
	All      Snapshot
	// Quick asks only for their Marks, which costs far less.
	Quick bool
	// Routine says that nothing points to a hang, so that the reading may take its time.
	Routine bool
	// Stands is how long a cause must be seen to last, and Keeps says which of those are owed a bundle.
	Stands time.Duration
	Keeps  func(cause string) bool
	// Patient says that the last reading ran out of time, as on a host that lacks CPU.
	Patient bool
}

// Report is the answer to an Order.
type Report struct {
	Causes  []evidence.Cause
	Bundles map[string]*evidence.Bundle // raw, by cause
	Results map[int]Result              // by PID, for those that were reached
	// CutShort says that the time ran out, so that the verdicts may rest on too little.
	CutShort bool
	Outcome  observe.Outcome
}

// Result is what a reading made of one process.
type Result struct {
	// Unread says why it may be in a cause that was not found. TasksUnread says that of a cause inside its runtime.
	Unread      string
	TasksUnread bool
	// Unsure says that it was read, and may be at rest or may be stuck.
	Unsure bool
	Waits  bool // for a cause
	// HasTasks says that it can get stuck where no pass sees that, and Marks stand for what its tasks wait for.
	HasTasks bool
	Marks    []uint64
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

// Doubt is the state of a cause. Why is escaped as by text.Escape.
type Doubt struct {
	State State
	Why   string
}

// Cause is a root cause over time.
type Cause struct {
	evidence.Cause
	// Was is the ID that it had when it was first found. It gets another when one of its roots goes.
	Was string
	// It began no later than Began, and lasted at least until Seen. Both are zero until this monitor has found it.
	Began, Seen time.Time
	Doubt       Doubt
	// Missed is when a reading first did not find it.
	Missed time.Time
	// Killed are the waiters that a signal has ended.
	Killed []evidence.Party
	// Bundle is the evidence by which it was found. It is given once.
	Bundle *evidence.Bundle
}

// Findings is what is known after a pass or a reading.
type Findings struct {
	// Causes are ranked as by triage. Ended are those that are over, each given once.
	Causes, Ended []Cause
}

// Look is how a pass went, and the readings since the one before.
type Look struct {
	// States has the letter of each state that some thread is in.
	States string
	Read   int // processes
	// Outcome is ok if every process was seen, and the last reading was whole.
	Outcome observe.Outcome
	// Slow says why the passes read /proc. Next is the time until the next one.
	Slow string
	Next time.Duration
}
