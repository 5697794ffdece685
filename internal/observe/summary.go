package observe

// ProcessSummary is what one cheap pass over the host tells of a process.
type ProcessSummary struct {
	PID, PPID  int
	StartTicks uint64
	Name       string
	Kernel     bool
	Stalled    bool // a read of it did not return
	// Groups groups its threads by what they are doing.
	Groups []ThreadGroup
	// Places stands for where each of its threads waits. It stays the same while each keeps coming back there.
	Places uint64
	// Sockets stands for those of its sockets that have work in them, and is 0 if none has.
	Sockets uint64
}

// ThreadGroup is some threads of a process that are in one state and one kind of call.
type ThreadGroup struct {
	State  byte
	Frozen bool
	Call   string
	// Locks marks a call that is known to ask for a lock, and Timed one that has a timeout.
	Locks, Timed bool

	Threads  int
	Switches uint64 // of them all
	// FD is the descriptor of the first, or -1. File is what that is open on, and is read only in a crowd.
	FD   int
	File Descriptor
}

// Switches returns the sum of the context switches of a process's threads.
func (p *ProcessSummary) Switches() (sum uint64) {
	for _, s := range p.Groups {
		sum += s.Switches
	}
	return sum
}

// ThreadGroupOf returns the group of one thread, without its counts.
func ThreadGroupOf(state byte, call Call) ThreadGroup {
	const (
		setLockWait, setLockWait64, setOFDLockWait = 7, 14, 38
		futexCommand, lockPI, lockPI2, contended   = 0x7f, 6, 13, 2
	)
	s := ThreadGroup{State: state, Call: call.Name, FD: -1}
	switch args := call.Args; call.Name {
	case "flock":
		s.Locks = true
	case "fcntl", "fcntl64":
		s.Locks = args[1] == setLockWait || args[1] == setLockWait64 || args[1] == setOFDLockWait
	case "futex", "futex_time64":
		command := args[1] & futexCommand
		s.Locks, s.Timed = command == lockPI || command == lockPI2 || uint32(args[2]) == contended, args[3] != 0
	case "epoll_wait", "epoll_pwait":
		s.Timed = int32(args[3]) >= 0
	}
	return s
}
