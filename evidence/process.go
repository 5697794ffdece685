package evidence

import "time"

// Process describes a process. In its strings, as in all text from a target, \xNN stands for a backslash or for a
// byte that is not valid UTF-8.
type Process struct {
	PID         int      `json:"pid"`
	StartTicks  uint64   `json:"start_ticks"`
	UID         uint32   `json:"uid"`
	PPID        int      `json:"ppid,omitzero"`
	Name        string   `json:"name"`
	Kernel      bool     `json:"kernel,omitzero"`   // a kernel thread
	Cmdline     []string `json:"cmdline,omitzero"`  // after redaction
	Redacted    int      `json:"redacted,omitzero"` // secrets taken out of Cmdline
	Cgroup      string   `json:"cgroup,omitzero"`
	Unit        string   `json:"unit,omitzero"`
	ContainerID string   `json:"container_id,omitzero"`
}

// Related is another process on the wait chain, pinned and rechecked like the subject.
type Related struct {
	Process
	BootID  string   `json:"boot_id"`
	Recheck Status   `json:"recheck"`
	Threads []Thread `json:"threads"`
}

// Activity is what a thread did while it was being read. A thread that stood still has none.
type Activity string

// What a thread can do during a collection.
const (
	ActivityRan    Activity = "ran"
	ActivityExited Activity = "exited"
)

// Thread is one thread as it was observed.
type Thread struct {
	PID        int      `json:"pid"`
	TID        int      `json:"tid"`
	StartTicks uint64   `json:"start_ticks,omitzero"`
	Name       string   `json:"name"`
	State      string   `json:"state"` // the letter of proc(5); empty if it was not read
	Wchan      string   `json:"wchan,omitzero"`
	Syscall    *Syscall `json:"syscall,omitzero"`
	// Switches is the sum of the voluntary and involuntary context switches.
	Switches    uint64   `json:"switches,omitzero"`
	Activity    Activity `json:"activity,omitzero"`
	KernelStack *int     `json:"kernel_stack"`      // index into Bundle.Stacks
	UserStack   *int     `json:"user_stack"`        // index into Bundle.Stacks
	PauseUS     int64    `json:"pause_us,omitzero"` // how long ptrace held the thread
	// Status holds this thread's reads that were not ok, by surface ID without "@PID". Reasons
	// holds their reason codes, and those of reads that did not apply.
	Status  map[string]Status `json:"status,omitempty"`
	Reasons map[string]string `json:"reasons,omitempty"`
}

// Syscall is the system call that a thread is in.
type Syscall struct {
	Name   string   `json:"name"`
	Number int      `json:"number"`
	Args   []string `json:"args,omitzero"` // hex; only as many as the call takes
	FD     *int     `json:"fd,omitzero"`
	Path   string   `json:"path,omitzero"` // what FD is open on
}

// StackEnd says why a stack has no further frame.
type StackEnd string

// The ways in which a stack ends.
const (
	EndComplete          StackEnd = "complete"
	EndMissingRegister   StackEnd = "missing_register"
	EndNoUnwindInfo      StackEnd = "no_unwind_info"
	EndCorruptUnwindInfo StackEnd = "corrupt_unwind_info"
	EndModuleUnreadable  StackEnd = "module_unreadable"
	EndMemoryUnreadable  StackEnd = "memory_unreadable"
	EndCopyLimit         StackEnd = "copy_limit"
	EndDepthLimit        StackEnd = "depth_limit"
	EndLoop              StackEnd = "loop"
	EndUnmappedAddress   StackEnd = "unmapped_address"
	EndThreadRan         StackEnd = "thread_ran"
)

// Stack is a kernel or user stack, innermost frame first. Equal stacks are stored once.
type Stack struct {
	Frames []Frame  `json:"frames"`
	End    StackEnd `json:"end"`
}

// Frame is one frame of a stack.
//
// In a kernel frame Module is "kernel" or the name of a loadable module, and Offset counts from the
// start of Function. In a user frame Module is the mapped file, and Offset is the address within
// that ELF file, as addr2line takes it.
type Frame struct {
	Function string `json:"function,omitzero"`
	Module   string `json:"module"`
	Offset   string `json:"offset"`
	BuildID  string `json:"build_id,omitzero"`
	Address  string `json:"address,omitzero"` // user frames: the address in the process
	Guessed  bool   `json:"guessed,omitzero"` // found without unwind tables
}

// LeakedHelper is a helper process that was killed and has not gone away.
type LeakedHelper struct {
	PID        int       `json:"pid"`
	StartTicks uint64    `json:"start_ticks"`
	Target     Subject   `json:"target"`
	Surface    string    `json:"surface"`
	Signal     string    `json:"signal"`
	At         time.Time `json:"at"`
	Slot       string    `json:"slot,omitzero"`    // its place in the leak budget
	Devices    []string  `json:"devices,omitzero"` // "major:minor" of the filesystems that it quarantines
	Path       string    `json:"path,omitzero"`    // the file that it was reading
}
