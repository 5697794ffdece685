package observe

// IPCRef names a System V message queue, or one semaphore of a set, within an IPC namespace.
type IPCRef uint64

// QueueRef names a message queue.
func QueueRef(id uint32) IPCRef { return IPCRef(id)<<17 | 1 }

// SemaphoreRef names a semaphore.
func SemaphoreRef(id uint32, number uint16) IPCRef { return IPCRef(id)<<17 | IPCRef(number)<<1 }

// IsQueue reports whether it names a message queue.
func (r IPCRef) IsQueue() bool { return r&1 != 0 }

// ID returns the ID of the queue or the set.
func (r IPCRef) ID() int { return int(r >> 17) }

// Number returns the number of a semaphore in its set.
func (r IPCRef) Number() int { return int(uint16(r >> 1)) }

// IPCObject is the state of a System V message queue or semaphore. Its PIDs are the collector's, or 0.
type IPCObject struct {
	Ref   IPCRef
	Known bool
	Key   uint32
	// Value is that of a semaphore, or the number of messages in a queue.
	Value uint64
	// LastUser last changed a semaphore, or took a message. UsedAt is when, in seconds since 1970, and 0 if never.
	LastUser int
	UsedAt   int64
	// LastSender last sent a message.
	LastSender int
}

// SemOp is the operation of a semop call that can block.
type SemOp struct {
	Number uint16
	// ForZero says that it waits for the value to be 0, and takes nothing.
	ForZero bool
	// Undo says that the kernel is to undo the call when the process ends, as it should for a lock.
	Undo bool
}

// Ring is the state of an io_uring.
type Ring struct {
	Submitted, Completed uint32
	// Polling has the opcodes of the requests that wait for a descriptor.
	Polling []int
}
