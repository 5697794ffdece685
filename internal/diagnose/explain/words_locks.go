package explain

import (
	"cmp"
	"fmt"
	"math"
	"syscall"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	"github.com/procwitness/procwitness/internal/observe"
)

// The words for locks, and for loops that try again.
var lockWords = map[kinds.Situation]func(*kinds.Wait) phrase{
	kinds.FileLock: fileLockWords,
	kinds.FileLockUnseen: func(w *kinds.Wait) phrase {
		p := fileLockWords(w)
		p.cause = "it waits for a lock on " + p.resource +
			" that no visible descriptor holds; a mapping, a descriptor in transit or a process out of sight can keep one"
		return p
	},
	kinds.Mutex: mutexWords,
	kinds.MutexOrphaned: func(w *kinds.Wait) phrase {
		p := mutexWords(w)
		p.cause = fmt.Sprintf("it waits%s for a mutex whose owner, thread %d, has exited or was left behind by fork", calledFrom(w), w.Count)
		return p
	},
	kinds.SharedMutexOrphan: func(w *kinds.Wait) phrase {
		p := mutexWords(w)
		p.cause = fmt.Sprintf("it waits for a mutex whose owner, thread %d, is in no process that shares it: it has exited, or is in another PID namespace", w.Count)
		return p
	},
	kinds.OwnerlessLock: func(w *kinds.Wait) phrase {
		return phrase{
			action: "lock", resource: "futex " + w.Object,
			cause:     "it waits" + calledFrom(w) + " for a lock in user space that does not record its owner",
			falsifier: "The thread's user stack is in no locking function.",
			steps:     []string{"Compare the user stacks of the other threads: one of them took the lock."},
		}
	},
	kinds.ReadLocked: func(w *kinds.Wait) phrase {
		p := mutexWords(w)
		p.cause = "it waits" + calledFrom(w) + " for " + p.resource + ", which is held by readers that it does not record"
		p.steps = []string{"Compare the user stacks of the threads: one of them took a read lock, and has not released it."}
		return p
	},
	kinds.Joins: func(w *kinds.Wait) phrase {
		return phrase{
			action: "join", resource: fmt.Sprint("thread ", w.Count), one: "has not ended",
			falsifier: "The thread's user stack is not in pthread_join.",
		}
	},
	kinds.AllParked: func(*kinds.Wait) phrase {
		return phrase{
			action: "futex", resource: "locks or semaphores in user space",
			cause:     "every thread waits for another to wake it, and none is left to do so",
			falsifier: "A signal handler wakes one of the threads, or a later collection shows that one has run.",
			steps:     []string{"Compare the user stacks: these locks do not record their owners."},
		}
	},
	kinds.SharedLock: func(w *kinds.Wait) phrase {
		return phrase{
			action: "lock", resource: "a lock of " + w.Name, cause: "it waits for a lock of " + w.Name + ", whose holder was not read",
			falsifier: "The server does not list the process as waiting for a lock.",
			steps:     []string{fmt.Sprintf("Ask the server who blocks it: psql -c 'select pg_blocking_pids(%d)'", innerPID(w.Of))},
		}
	},
	kinds.RetriesLock: func(w *kinds.Wait) phrase {
		p := fileLockWords(w)
		p.action = retrying(w)
		return p
	},
	kinds.RetriesConnect: func(w *kinds.Wait) phrase {
		p := retryWords(w)
		if w.Err == syscall.ECONNREFUSED || w.Err == syscall.ENOENT {
			p.cause += ", as nothing listens there"
		}
		return p
	},
	kinds.RetriesBind: func(w *kinds.Wait) phrase {
		p := retryWords(w)
		p.relation, p.one, p.many = "bound by", "has the address "+w.Object, "have the address "+w.Object
		return p
	},
	kinds.RetriesCreate: func(w *kinds.Wait) phrase {
		p := retryWords(w)
		p.relation, p.one, p.many = "opened by", "has the lock file "+w.Object+" open", "have the lock file "+w.Object+" open"
		if w.Unopened {
			p.cause += ", and no process has that file open: its maker may have left it behind, or may use it without keeping it open"
		} else {
			p.cause += ", and it is not known who has that file"
		}
		p.falsifier = "The file stays after that process has ended."
		return p
	},
	kinds.RetriesCall: retryWords,
}

func fileLockWords(w *kinds.Wait) phrase {
	p := phrase{
		action: doing(w), resource: cmp.Or(w.Object, "a file"), relation: "held by",
		cause: "it waits for a file lock whose holder could not be found",
		steps: []string{"Do not delete the lock file: that frees no waiter, and lets a second holder in."},
	}
	switch l := w.Lock; {
	case l == nil:
	case w.Object == "":
		p.resource = fmt.Sprintf("inode %d on %s", l.Inode, l.Device)
	case l.End != math.MaxInt64:
		p.action += fmt.Sprintf(", bytes %d to %d", l.Start, l.End)
	case l.Start != 0:
		p.action += fmt.Sprintf(", bytes %d to the end", l.Start)
	}
	p.one, p.many = "holds the lock on "+p.resource, "hold the lock on "+p.resource
	return p
}

func mutexWords(w *kinds.Wait) phrase {
	name, kind := "mutex "+w.Object, "pthread_mutex_t"
	if w.Name == kinds.RWLock {
		name, kind = "rwlock "+w.Object, "pthread_rwlock_t"
	}
	return phrase{
		action: around("", where(w), " ") + "lock", resource: name, relation: "held by", one: "holds " + name, many: "hold " + name,
		falsifier: "The futex is not part of a " + kind + ", or the owner's stack shows no sign of holding it.",
	}
}

// retrying words the call that a loop keeps making.
func retrying(w *kinds.Wait) string {
	action := fmt.Sprintf("retries %s, which failed with %s %s", w.Call, errorWords(w.Err), times(w.Count))
	if w.Name != "" {
		action += " in its child " + w.Name
	}
	return action
}

func retryWords(w *kinds.Wait) phrase {
	return phrase{
		action: retrying(w), resource: object(w, "a system call"),
		cause: fmt.Sprintf("it keeps calling %s%s, which fails with %s", w.Call, around(" on ", w.Object, ""), errorWords(w.Err)),
	}
}

// innerPID returns the PID that a process knows itself by.
func innerPID(p *observe.Process) int {
	if len(p.NSPIDs) == 0 {
		return p.PID
	}
	return p.NSPIDs[len(p.NSPIDs)-1]
}
