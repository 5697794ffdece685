package observe

import "time"

// Runtime is what a language runtime or a database says about its own threads and tasks, as read from its memory.
type Runtime struct {
	Name    string // of its reader, or of the first if the process has several runtimes
	Version string
	Tasks   []Task
	// Covers says that every task that can be stuck is in Tasks. Without it the process is never called idle.
	Covers bool
	// NoDeadline says that its settings have no timeout, so that an alarm which it has armed ends no wait.
	NoDeadline bool
	// Stopping says that a server was told to shut down. It turns new clients away, and waits for its workers.
	Stopping bool `json:",omitzero"`
	// Program names what the process runs, where its own name would only name the runtime: "bank.py".
	Program string
	Scan    Scan `json:",omitzero"`
	GC      GC   `json:",omitzero"`
}

// GC is what a runtime has counted of its garbage collector's work.
type GC struct {
	Collections uint64
	Paused      time.Duration // for how long they have stopped the program
	// FullPercent is how much of the room for long-lived objects is in use.
	FullPercent int
	// BackToBack says that a pause is under way, which began as soon as the last had ended.
	BackToBack bool
	// Stalls says that a thread of the program waits for the runtime, as it does for memory.
	Stalls bool
}

// Scan says how much of the heap was searched. That costs as much as the heap is large, so it is done only on request.
type Scan uint8

// The states of a scan.
const (
	ScanNeedless Scan = iota
	ScanWanted        // it was not asked for, and would tell more
	ScanWhole
	ScanPartial // it met its cap
)

// TaskID tells a task from the others of its process for as long as it lives. It is never 0.
type TaskID uint64

// Task is a thread as its runtime knows it, a goroutine, a coroutine or a database session.
type Task struct {
	ID TaskID
	// TID is the thread that it is, or that runs it just now, as the collector numbers threads. It is 0 if none does.
	TID int
	// OwnsThread says that the task and the thread are one for all their life.
	OwnsThread bool
	Name       string
	// Runtime is set if the task belongs to another runtime than the first of its process.
	Runtime string `json:",omitzero"`
	// Alike counts the other tasks that this one stands for: they have its frames and its kind of wait, and no
	// task names them as a holder.
	Alike int
	// Main marks the task that the program began in.
	Main   bool
	Frames []SourceFrame // innermost first
	// Remark is a few fixed words on its state, for a report: "idle in transaction". It holds no value of the target's.
	Remark string
	// Lingers says that the main function has returned, and that the process cannot exit before this task ends.
	Lingers bool
	// InLoop marks what waits in an event loop: a suspended function, or with Lingers a handle. Its state is TaskInThread,
	// as the loop's own waits are judged in its place. A handle's FD is -1 if it has none.
	InLoop bool `json:",omitzero"`
	// Client is the descriptor of the socket on which the task serves a client, if it has one.
	Client    int
	HasClient bool
	// Request says that it works on a request of that client's. What lies unread in the socket is the rest of that.
	Request RequestState `json:",omitzero"`
	// OwesReply says that it serves a remote call. On a connection that carries many, the kernel does not show that.
	OwesReply bool `json:",omitzero"`
	// Queued counts the messages in its mailbox. Behind says that they are many, and that it would take them if its wait ended.
	Queued  int     `json:",omitzero"`
	Behind  bool    `json:",omitzero"`
	Session Session `json:",omitzero"`
	Wait    TaskWait
}

// Session is what a database says of a task that serves one connection.
type Session struct {
	// ID is the number by which the server's SQL knows it. It is 0 for a task that is no session.
	ID uint64
	// Request changes with each request of its client. It is 0 if that is not known.
	Request uint64
	// Active says that it is in the middle of a statement, and Command is the first word of that.
	Active  bool
	Command string
	// TransactionAge is how long its transaction has been open, or 0.
	TransactionAge time.Duration
}

// RequestState says how far a task has got with a request.
type RequestState uint8

// The states of a request.
const (
	RequestUnknown RequestState = iota
	RequestTaken
	RequestAnswering // it has begun its answer
)

// SourceFrame is a frame in the words of a program's source.
type SourceFrame struct {
	Function, File string
	Line           int
	Inlined        bool
	// Library marks code of the runtime or its standard library, which a report folds.
	Library bool
}

// TaskState says what a task's wait means.
type TaskState uint8

// The states of a task.
const (
	// TaskUnknown could be rest, and could be a hang.
	TaskUnknown TaskState = iota
	// TaskInThread leaves the answer to the kernel: the task runs, or its thread is in a system call on its behalf.
	TaskInThread
	// TaskRunnable has no thread, and wants one.
	TaskRunnable
	// TaskChore belongs to the runtime, and does none of the program's work.
	TaskChore
	// TaskAwaitsWork is known to wait for another task to give it work: a pool's worker, or a reader of a queue.
	TaskAwaitsWork
	// TaskAwaitsEnd is known to wait for the program to be told to end, as by a signal.
	TaskAwaitsEnd
	// TaskServes is known to wait for work from another process.
	TaskServes
	// TaskSleeps until a time.
	TaskSleeps
	// TaskOnDescriptor waits for FD, without a thread.
	TaskOnDescriptor
	// TaskJoins waits for its holders to end, which they may never be meant to.
	TaskJoins
	// TaskAwaitsResult waits for something that its holders are to do: finish a future, or take from a channel.
	// Without holders, none is left that could.
	TaskAwaitsResult
	// TaskLocked waits for a lock.
	TaskLocked
	// TaskBorrows waits for a member of an exhausted pool. Its holders are those who are seen to have one.
	TaskBorrows
	// TaskPuts waits for room in a full queue. Its holders are those who are seen to take from it.
	TaskPuts
)

// Certainty says how the holders of a wait are known.
type Certainty uint8

// The certainties.
const (
	Recorded   Certainty = iota // by the runtime itself
	Deduced                     // from frames, or from a search of memory
	Candidates                  // any of them may have it, or none
)

// TaskRef names a task. PID is 0 for one of the same process, and Task is 0 for a whole process.
type TaskRef struct {
	PID  int
	Task TaskID
}

// TaskWait is what a task waits for.
type TaskWait struct {
	State TaskState
	// What names the thing in the runtime's own words, with its article: "an RLock", "a channel send", "a row lock".
	What string
	// Object tells it from others of its kind, as an address does.
	Object uint64
	// Turn changes when the task leaves the wait and enters it again, as far as the runtime lets that be seen.
	Turn uint64

	Holders   []TaskRef
	AnyHolder bool // any one of them can end the wait
	Certainty Certainty
	// Elsewhere says that the holders are in other processes, even if none can be named. The waiter is not at fault.
	Elsewhere bool
	// Abandoned says that its holder is known to be gone: it has ended, or was killed.
	Abandoned bool
	// Unreachable says that a scan found nothing that can still run and has a way to the object.
	Unreachable bool `json:",omitzero"`
	// Size is how many members the pool has, or how many items fill the queue. It is 0 if that is not known.
	Size int `json:",omitzero"`

	// Moving says that the task was seen to get on, whatever call its thread was in when that was read.
	Moving bool

	Timed bool
	// Rechecks says that the runtime wakes it about once a second to look again. If it wakes more often, it has had
	// what it waits for, whatever Turn says.
	Rechecks bool
	// Age is a lower bound on how long it has waited, or 0.
	Age time.Duration
	// Due is when a task without a thread wakes from its sleep, on its process's monotonic clock. It is 0 if that is not known.
	Due time.Duration `json:",omitzero"`

	FD      int
	Writing bool
	// Unasked says that the task is at rest, and would only be given whatever comes on FD, or on the connections
	// that its thread polls.
	Unasked bool `json:",omitzero"`
	// BusyWaits says that a chore's thread may spin while it has nothing to do, so that being on a CPU is no work.
	BusyWaits bool `json:",omitzero"`
}

// ForEver stands for any longer timeout, so that no sum overflows.
const ForEver = 100 * 365 * 24 * time.Hour

// Task returns the task with an ID, or nil.
func (r *Runtime) Task(id TaskID) *Task {
	for i := range r.Tasks {
		if r.Tasks[i].ID == id {
			return &r.Tasks[i]
		}
	}
	return nil
}

// OwnFrame returns the innermost frame of the program's own code, or failing that the innermost.
func (t *Task) OwnFrame() (frame SourceFrame) {
	for i, f := range t.Frames {
		if !f.Library {
			return f
		}
		if i == 0 {
			frame = f
		}
	}
	return frame
}
