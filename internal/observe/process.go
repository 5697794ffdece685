package observe

import (
	"maps"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

// Identity is what the direct reads say about a process.
type Identity struct {
	PID, PPID    int
	StartTicks   uint64
	UID          uint32
	Name         string
	Kernel       bool // a kernel thread
	Zombie       bool // every thread has exited
	Leaderless   bool // the first thread has exited and others live
	CoreDumping  bool
	Killed       bool // SIGKILL is pending
	ThreadCount  int
	Terminal     string            // its controlling terminal, as "/dev/pts/3"
	Background   bool              // its process group is not the one that the terminal serves
	CatchesAlarm bool              // it has a handler for SIGALRM
	NoHandlers   bool              // it has a handler for no signal, but those of a crash
	DiscardsTerm bool              // it is the init of a PID namespace, and neither handles nor blocks SIGTERM
	NSPIDs       []int             // its PID in each namespace, from the collector's inwards
	Namespaces   map[string]string // "net" to "net:[4026531833]"
	Cgroups      Cgroups
}

// Process is everything that was read about one pinned process.
type Process struct {
	Identity
	Readings Readings
	Raced    bool

	// Threads is the threads as they were first read, in order of TID. Changed has, as they were last read, those
	// that have run or started since, and LookedAt is when that was known to be all of them.
	Threads  []Thread
	Changed  map[int]Thread `json:",omitzero"`
	LookedAt time.Duration

	Cmdline     []string
	Redacted    int
	ExePath     string
	Descriptors map[int]Descriptor
	Mounts      []Mount
	Maps        []Mapping
	Control     CgroupState
	IO          IOBytes
	// FileLimit is the soft limit on descriptors, and FilesOpen how many are open.
	FileLimit, FilesOpen int

	// These are read only when a wait needs them. An entry that is present and empty was tried.
	Peeks   map[Peek]Peeked
	Sockets map[uint64]Socket   // by inode; one that was looked for in vain has no protocol
	Bound   map[string][]uint64 // the sockets that have an address which the process wants
	Runtime Runtime             // read with the user stacks, and again with what the process holds
	// Source has what DWARF says of the frames in its user stacks, by their SourceKey.
	Source      map[string]evidence.SourceLine
	KernelWaits map[int]KernelWait // by TID
	Timers      Timers
	Watched     Watched
	Children    []Child
	IPC         map[IPCRef]IPCObject
	// Limits are those of its cgroups, nearest first. MajorFaults is read with them, if one on memory is reached.
	Limits      []Limit
	MajorFaults uint64
	// NamespaceMembers are the other processes of its PID namespace.
	NamespaceMembers []NamespaceMember
	// HostIDs translates IDs of threads from the process's PID namespace into the collector's.
	HostIDs map[int]int
}

// Current returns the threads as they were last read, in order of TID. It must not be changed.
func (p *Process) Current() []Thread {
	if len(p.Changed) == 0 {
		return p.Threads
	}
	threads, started := slices.Clone(p.Threads), maps.Clone(p.Changed)
	for i, first := range threads {
		now, changed := started[first.TID]
		if !changed {
			continue
		}
		delete(started, first.TID)
		// A thread that is back where it was has the same stack, and one that runs on has the same samples.
		if now.State == 'R' && first.State == 'R' || now.Call.Known && now.Call.SP == first.Call.SP && now.Call.PC == first.Call.PC {
			now.UserStack, now.Run = first.UserStack, first.Run
		}
		threads[i] = now
	}
	threads = slices.AppendSeq(threads, maps.Values(started))
	slices.SortFunc(threads, func(x, y Thread) int { return x.TID - y.TID })
	return threads
}

// Thread returns the thread with a TID, or nil.
func (p *Process) Thread(tid int) *Thread { return FindThread(p.Threads, tid) }

// FindThread returns the thread with a TID among some that are in order, or nil.
func FindThread(threads []Thread, tid int) *Thread {
	low, high := 0, len(threads)
	for low < high {
		if mid := (low + high) / 2; threads[mid].TID < tid {
			low = mid + 1
		} else {
			high = mid
		}
	}
	if low < len(threads) && threads[low].TID == tid {
		return &threads[low]
	}
	return nil
}

// Only returns the threads as a subject that is one of them has them: that one, or all if tid is 0.
func (p *Process) Only(tid int) []Thread {
	i, found := slices.BinarySearchFunc(p.Threads, tid, func(t Thread, tid int) int { return t.TID - tid })
	switch {
	case tid == 0:
		return p.Threads
	case !found:
		return nil
	}
	return p.Threads[i : i+1]
}

// Child is a child process, and the thread that is its parent.
type Child struct {
	PID, Parent int
	NSPID       int // as the parent knows it, if that is in another PID namespace
}

// NamespaceMember is a process in a PID namespace.
type NamespaceMember struct {
	PID, PPID int
	Name      string
	Zombie    bool
}

// Thread is one thread. A field is zero if its read failed or did not apply, and Gaps says which.
type Thread struct {
	PID, TID   int
	NSTID      int // as the thread itself knows it
	StartTicks uint64
	Name       string
	State      byte
	TracerPID  int
	Switches   uint64
	CPU        time.Duration // used in its life, in clock ticks; 0 if that was not read
	Kernel     bool
	Wchan      string
	Call       Call
	Activity   evidence.Activity
	PauseUS    int64
	// Still is a lower bound on how long it had not run when it was read, and 0 if that is not known.
	Still time.Duration
	Run   *Run // set if it was found running, and was sampled

	// Equal stacks share one pointer.
	KernelStack, UserStack *evidence.Stack
	Gaps                   []Gap
}

// Gap is a read of one thread that gave nothing. Its outcome is ok if the read did not apply.
type Gap struct {
	Surface string
	Outcome Outcome
}

// SetGap records why a read gave nothing, in place of any earlier reason.
func (t *Thread) SetGap(surface string, outcome Outcome) {
	t.ClearGap(surface)
	t.Gaps = append(t.Gaps, Gap{surface, outcome})
}

// ClearGap forgets a gap that a later read has filled.
func (t *Thread) ClearGap(surface string) {
	for i, gap := range t.Gaps {
		if gap.Surface == surface {
			t.Gaps = append(t.Gaps[:i:i], t.Gaps[i+1:]...)
			return
		}
	}
}

// Gap returns why a read gave nothing, and whether it did.
func (t *Thread) Gap(surface string) (Outcome, bool) {
	for _, gap := range t.Gaps {
		if gap.Surface == surface {
			return gap.Outcome, true
		}
	}
	return OK, false
}

// Dead reports whether the thread has exited, reaped or not.
func (t *Thread) Dead() bool {
	return t.State == 'Z' || t.State == 'X' || t.Activity == evidence.ActivityExited
}

// ThreadCounters is enough of a thread to tell whether it has run since it was read.
type ThreadCounters struct {
	TID      int
	Gone     bool
	Running  bool
	State    byte
	Switches uint64
}

// Moved reports whether the thread has run, or ended, since it was read.
func (g ThreadCounters) Moved(t *Thread) bool { return g.Gone || g.Running || g.Switches != t.Switches }

// InnerPID returns the PID that a process knows itself by.
func (p *Process) InnerPID() int {
	if len(p.NSPIDs) == 0 {
		return p.PID
	}
	return p.NSPIDs[len(p.NSPIDs)-1]
}
