package evidence

// WaitKind classifies a wait, or a process that has none.
type WaitKind string

// The kinds of wait.
const (
	KindFileLock         WaitKind = "file_lock"
	KindMutex            WaitKind = "mutex"
	KindFutex            WaitKind = "futex"
	KindPipe             WaitKind = "pipe"
	KindSocket           WaitKind = "socket"
	KindChild            WaitKind = "child"
	KindVfork            WaitKind = "vfork"
	KindTraced           WaitKind = "traced"
	KindStopped          WaitKind = "stopped"
	KindFrozenCgroup     WaitKind = "frozen_cgroup"
	KindFrozenFilesystem WaitKind = "frozen_filesystem"
	KindFUSE             WaitKind = "fuse"
	KindNFS              WaitKind = "nfs"
	KindBlockIO          WaitKind = "block_io"
	KindWriteback        WaitKind = "writeback"
	KindMmapLock         WaitKind = "mmap_lock"
	KindKernelLock       WaitKind = "kernel_lock"
	KindMemoryThrottle   WaitKind = "memory_throttle"
	KindCPUThrottle      WaitKind = "cpu_throttle"
	KindCoredump         WaitKind = "coredump"
	KindPIDNamespaceExit WaitKind = "pid_namespace_exit"
	KindZombie           WaitKind = "zombie"
	KindTerminal         WaitKind = "terminal"
	KindUnserved         WaitKind = "unserved"
	KindDescriptorLimit  WaitKind = "descriptor_limit"
	KindRetry            WaitKind = "retry"
	KindRuntimeLock      WaitKind = "runtime_lock"
	KindEventFD          WaitKind = "eventfd"
	KindIPC              WaitKind = "ipc"
	KindIOUring          WaitKind = "io_uring"
	KindUserFault        WaitKind = "userfault"
	KindIdle             WaitKind = "idle"
	KindRunning          WaitKind = "running"
	KindUnclassified     WaitKind = "unclassified"
)

// WaitKinds lists the kinds that this version gives. A bundle of a later one may have others.
func WaitKinds() []WaitKind {
	return []WaitKind{
		KindFileLock, KindMutex, KindFutex, KindPipe, KindSocket, KindChild, KindVfork, KindTraced, KindStopped,
		KindFrozenCgroup, KindFrozenFilesystem, KindFUSE, KindNFS, KindBlockIO, KindWriteback, KindMmapLock,
		KindKernelLock, KindMemoryThrottle, KindCPUThrottle, KindCoredump, KindPIDNamespaceExit, KindZombie,
		KindTerminal, KindUnserved, KindDescriptorLimit, KindRetry, KindRuntimeLock, KindEventFD, KindIPC, KindIOUring,
		KindUserFault, KindIdle, KindRunning, KindUnclassified,
	}
}

// Waiter names a waiting thread. A TID of 0 stands for work of the process that has no thread, such as a request
// in an event loop.
type Waiter struct {
	PID int `json:"pid"`
	TID int `json:"tid"`
}

// Holder names a process that a wait depends on, and its thread where that is known.
type Holder struct {
	PID        int    `json:"pid"`
	StartTicks uint64 `json:"start_ticks"`
	TID        int    `json:"tid,omitzero"`
	Name       string `json:"name,omitzero"`
}

// Wait is one edge of the wait graph: a thread, what it waits on, and who has that.
type Wait struct {
	Waiter   Waiter   `json:"waiter"`
	Kind     WaitKind `json:"kind"`
	Resource string   `json:"resource"`
	Holders  []Holder `json:"holders"`
	Evidence []string `json:"evidence"`
	// Action and Relation word the edge for people: "write, pipe is full", "read by".
	Action   string `json:"action,omitzero"`
	Relation string `json:"relation,omitzero"`
	// Inferred is set when the kernel does not state the join.
	Inferred bool `json:"inferred,omitzero"`
	// Threads counts the threads of the process in this same wait, when there are several.
	Threads int `json:"threads,omitzero"`
}

// Diagnosis is the verdict.
type Diagnosis struct {
	Summary  string   `json:"summary"`
	Kind     WaitKind `json:"kind"`
	Culprits []Holder `json:"culprits"`
	Cycle    bool     `json:"cycle"`
	// Chain indexes Bundle.Waits: the waits behind the verdict, from the subject outwards.
	Chain []int `json:"chain,omitzero"`
	// NextSteps are suggestions. procwitness acts on none of them.
	NextSteps []string `json:"next_steps,omitzero"`
}
