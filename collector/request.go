package collector

import (
	"errors"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

// Defaults for the fields of Config and Options that are left zero.
const (
	DefaultTimeout        = 10 * time.Second
	DefaultSurfaceTimeout = time.Second
	DefaultLeakBudget     = 16
)

// Errors that callers tell apart with errors.Is.
var (
	// ErrInvalid marks a request that is wrong whatever the state of the host.
	ErrInvalid = errors.New("invalid request")
	// ErrNoTarget marks a request whose process, thread, connection or selection does not exist.
	ErrNoTarget = errors.New("no such target")
)

// Engine chooses how threads are read.
type Engine string

// The engines. The zero value means EngineAuto.
const (
	EngineAuto   Engine = "auto"
	EngineEBPF   Engine = "ebpf"
	EngineProcfs Engine = "procfs"
)

// Options apply to every kind of collection.
type Options struct {
	Timeout        time.Duration // for the whole request
	SurfaceTimeout time.Duration // for one read that makes no progress
	Engine         Engine
	// Progress, if set, is told what is being read. It may be called from several goroutines.
	Progress func(doing string)
}

// Request selects what to collect: exactly one of PID, Unit, Cgroup, Name, Tree and Connection.
type Request struct {
	Options
	PID              int
	TID              int     // narrows PID to one thread
	ExpectStartTicks *uint64 // with PID, Tree or Connection
	Unit             string
	Cgroup           string
	Name             string
	Tree             int    // a process and its descendants
	Connection       string // "PID:FD"
	Ptrace           bool
}

// ScanRequest selects the threads of the host.
type ScanRequest struct {
	Options
	// States is "all", or state letters such as "D" or "DT". The zero value means "D".
	States string
}

// Emit receives each raw bundle of a collection, in order. It returns the digest under which it
// sealed the bundle, which a selection's host bundle links to, or "" if it left the bundle raw.
type Emit func(*evidence.Bundle) (digest string, err error)

// Sample is one thread in a Census. Its text is escaped as by evidence.EscapeText.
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
	// Kind classifies the wait from the thread alone, without following it to a holder.
	Kind evidence.WaitKind
}

// Census is a cheap look at the host's threads, without a bundle. It leaves out helpers.
type Census struct {
	Samples []Sample
	// Status is ok only if every thread was seen; otherwise Reason says what went wrong.
	Status evidence.Status
	Reason string
}

// Leaks is the state of the leak budget.
type Leaks struct {
	Budget int                     `json:"budget"`
	Live   int                     `json:"live"`
	Leaked []evidence.LeakedHelper `json:"leaked"`
	// JournalDamaged is set when the journal could not be read. The slots were counted all the same.
	JournalDamaged bool `json:"journal_damaged"`
}
