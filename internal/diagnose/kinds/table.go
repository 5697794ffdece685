// Package kinds turns what was read into the edges of a wait graph. Each kind of wait has a file, and a line in
// one of the tables below. It reads nothing, and words nothing: where it lacks data it records a need.
package kinds

// A classifier returns the wait of a thread, or nil if the thread is in none of its kind.
type classifier func(view) *Wait

// classifiers are tried in order. What the kernel says outright comes first, then the system call and
// its resource, then frames, whose names change from one kernel to the next.
var classifiers = []classifier{
	zombie,
	traced,
	stopped,
	coredump,
	namespaceExit,
	memoryThrottle,
	frozenCgroup,
	cpuThrottle,
	running,
	vfork,
	ownedLock,
	writeback,
	frozenFilesystem,
	mmapLock,
	fileLock,
	fuse,
	nfs,
	kernelLock,
	blockIO,
	uninterruptible,
	runtimeThread,
	runtimeLock,
	terminal,
	pipe,
	socket,
	multiplexed,
	futex,
	child,
	sleep,
	idle,
	interruptibleLock,
}

// A duty returns the waits of a process that are no one thread's. It comes after the threads are classified.
type duty func(view, *Node) []*Wait

var duties = []duty{
	hiddenTasks,
	runtimeTasks,
	unserved,
	descriptorLimit,
	retries,
	workers,
	upstreams,
	unanswered,
	askedPeer,
	allParked,
}

// A relation amends a wait in the light of what its holders do. It comes after every process is classified.
type relation func(view, *Wait)

var relations = []relation{
	markBystanders,
	takesTurns,
	sleepsBesideServer,
	awaitsOrders,
	supervises,
	followsPipeline,
	dateRequest,
	judgePeer,
	findClients,
	judgeTaskHolders,
}

func classify(v view) *Wait {
	for _, try := range classifiers {
		if w := try(v); w != nil {
			return w
		}
	}
	return unknown(v)
}
