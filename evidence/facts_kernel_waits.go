package evidence

// KernelWaitsFacts are the facts of the surface thread.kernel_waits: what threads sleep on inside the kernel.
type KernelWaitsFacts struct {
	Waits []KernelWait `json:"waits,omitempty"`
}

// KernelWait is what one or more threads of a process sleep on.
type KernelWait struct {
	TID     int `json:"tid"`     // the first of them
	Threads int `json:"threads"` // how many there are

	Lock *KernelLock  `json:"lock,omitempty"`
	FUSE *FUSERequest `json:"fuse,omitempty"`
	// Page is the file of the page that they wait for, and Lookup the path that they are resolving.
	Page   string `json:"page,omitempty"`
	Lookup string `json:"lookup,omitempty"`
}

// KernelLock is a mutex or a rwsem of the kernel.
type KernelLock struct {
	// Guards is file, folder, pages, file_position, pipe, address_space, exec, renames, mount or global, if it is known.
	Guards  string `json:"guards,omitempty"`
	Object  string `json:"object,omitempty"` // the path, or the kernel's name for a global lock
	Waiters int    `json:"waiters"`          // in all processes
	// OwnerPID and OwnerTID are set if one thread has it. Otherwise Readers have, and Candidates may be among them.
	OwnerPID   int   `json:"owner_pid,omitempty"`
	OwnerTID   int   `json:"owner_tid,omitempty"`
	Readers    int   `json:"readers,omitempty"`
	Candidates []int `json:"candidate_tids,omitempty"`
}

// FUSERequest is a request that a FUSE server has not answered.
type FUSERequest struct {
	Device string `json:"device"` // "major:minor" of the mount
	Opcode int    `json:"opcode"`
	Taken  bool   `json:"taken"` // the server has read it
}
