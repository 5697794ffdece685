package waits

// A Rule gives the waits of one kind.
type Rule struct {
	Name, Doc string
	apply     func(view) []*Wait
}

// threadRules are tried in order, until one gives the waits of a thread. What the kernel says outright comes first,
// then the system call and its resource, then frames, whose names change from one kernel to the next.
var threadRules = []Rule{
	{"zombie", "It has exited, and waits for its parent to reap it", zombie},
	{"traced", "A tracer has stopped it", traced},
	{"stopped", "A signal has stopped it", stopped},
	{"coredump", "Its process is dumping core", coredump},
	{"namespace-exit", "It is an init that waits for the rest of its PID namespace", namespaceExit},
	{"memory-throttle", "Its cgroup is over memory.high", memoryThrottle},
	{"frozen-cgroup", "Its cgroup is frozen", frozenCgroup},
	{"memory-thrash", "It keeps faulting pages back in, at its cgroup's limit on memory", memoryThrash},
	{"cpu-throttle", "It is runnable, and its cgroup uses up its CPU quota", cpuThrottle},
	{"running", "It is on a CPU, or wants to be", running},
	{"vfork", "It waits for a child that shares its memory", vfork},
	{"kernel-lock-queue", "It is uninterruptible, in the queue of a mutex or a rwsem", uninterruptibleLock},
	{"userfault", "It waits for the handler of a userfaultfd", userFault},
	{"writeback", "It waits for dirty pages to be written", writeback},
	{"frozen-filesystem", "It writes to a frozen filesystem", frozenFilesystem},
	{"file-lock", "It waits in flock or fcntl, or for a lease", fileLock},
	{"kernel-lock-frames", "Its kernel stack shows a lock that was not found in the kernel's structs", kernelLockByFrames},
	{"fuse", "It waits for a FUSE server", fuse},
	{"nfs", "It waits for an NFS server", nfs},
	{"block-io", "It waits for a disk", blockIO},
	{"runtime-thread", "Its runtime says what it waits for", runtimeThread},
	{"server-lock", "Its frames show a lock in the shared memory of a server that was not read", serverLock},
	{"terminal", "It reads or writes a terminal", terminal},
	{"pipe", "It opens, reads or writes a pipe", pipe},
	{"socket", "It accepts, connects, reads or writes on a socket", socket},
	{"eventfd", "It reads an eventfd", eventFD},
	{"semaphore", "It waits on a System V semaphore", semaphore},
	{"message-queue", "It sends or receives on a System V or POSIX queue", messageQueue},
	{"io-uring", "It waits for a completion of an io_uring", ioUring},
	{"poll", "It is in poll, select or epoll", poll},
	{"join", "It joins a thread", join},
	{"libc-lock", "It waits for a mutex or a rwlock of the C library", libcLock},
	{"futex", "It waits on any other futex", futex},
	{"child", "It waits for a child", child},
	{"sleep", "It sleeps until a time", sleep},
	{"events", "It waits for a signal, or for events from the kernel", events},
	{"kernel-lock-killable", "It is interruptible, in the queue of a mutex or a rwsem", interruptibleLock},
}

// processRules give the waits that are no one thread's. Each is applied, after the threads have their waits.
var processRules = []Rule{
	{"hidden-tasks", "Its runtime has tasks that were not read", hiddenTasks},
	{"tasks", "Its runtime has tasks that wait without a thread", runtimeTasks},
	{"garbage", "Its heap is nearly full, and it does little but collect garbage", collectsGarbage},
	{"mailbox", "Messages pile up behind one of its tasks", mailboxes},
	{"unserved", "Connections or requests lie in its queues", unserved},
	{"unanswered", "It has read requests, and not answered them", unanswered},
	{"asked", "Someone waits at the other end of the connection by which it was found", asked},
	{"descriptor-limit", "It is at its limit of file descriptors", descriptorLimit},
	{"retry", "It repeats a call that fails", retries},
	{"end-of-file", "It spins on a descriptor that has nothing more to give", endOfFile},
	{"failing-command", "It runs a command again and again, which fails", failingCommand},
	{"upstream", "Its event loop has sent requests to others", upstreams},
	{"relayed", "Its event loop has sent clients something that they have not read", relayed},
	{"shutdown", "It takes no new clients, and waits for those that it has to leave", shutdown},
	{"listener", "It has a listener on which none of its threads waits", listenerWithoutThread},
	{"descendants", "It has children for which none of its threads waits", descendants},
}

// Rules returns every rule.
func Rules() []Rule { return append(threadRules[:len(threadRules):len(threadRules)], processRules...) }

func (v view) applyRule(rule Rule) []*Wait {
	if rule.Name == v.Without {
		return nil
	}
	found := rule.apply(v)
	for _, w := range found {
		w.Rule = rule.Name
	}
	return found
}

func (v view) classify() []*Wait {
	for _, rule := range threadRules {
		if found := v.applyRule(rule); len(found) > 0 {
			return found
		}
	}
	return v.applyRule(Rule{Name: "unknown", apply: unknown})
}
