package explain

import (
	"cmp"
	"fmt"

	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// globalLocks has the names by which engineers know some of the kernel's variables.
var globalLocks = map[string]string{
	"rtnl_mutex":    "RTNL, the lock of the network configuration",
	"cgroup_mutex":  "cgroup_mutex, the lock of the cgroup tree",
	"namespace_sem": "namespace_sem, the lock of the mount tables",
}

func kernelLockName(w wait, l waits.KernelLock) string {
	switch l.Guards {
	case observe.GuardsFile:
		return "the lock of the file " + l.Object
	case observe.GuardsFolder:
		return "the lock of the folder " + l.Object
	case observe.GuardsPages:
		return "the lock of the cached pages of " + l.Object
	case observe.GuardsPosition:
		return "the lock of the file position in " + l.Object
	case observe.GuardsPipe:
		return "the lock of " + l.Object
	case observe.GuardsAddressSpace:
		return "the lock of the address space" + around(" of PID ", l.Object, "") + " (mmap_lock)"
	case observe.GuardsExec:
		return "the exec lock" + around(" of PID ", l.Object, "")
	case observe.GuardsRenames:
		return "the lock for renames across folders of " + l.Object
	case observe.GuardsMount:
		return "the lock of the filesystem at " + l.Object
	default:
		return cmp.Or(globalLocks[l.Object], around("the kernel's lock ", l.Object, ""), "a kernel lock"+around(" taken in ", w.Frame, ""))
	}
}

func kernelLockWords(w wait, l waits.KernelLock) phrase {
	if l.Taker != nil {
		return unseenLockWords(l)
	}
	lock := kernelLockName(w, l)
	p := phrase{
		action: doing(w.Wait), resource: lock, relation: "held by", one: "holds " + lock,
		cause: "it waits for " + lock + ", whose owner cannot be seen from here",
	}
	if l.Waiters > 1 {
		p.action += fmt.Sprintf(", %d threads wait for it", l.Waiters)
	}
	switch {
	case l.Readers > 0:
		p.relation, p.one = "may be held for reading by", "may hold "+lock+" for reading"
		p.cause = "it waits for " + lock + ", which is held by " + plural(l.Readers, "reader") + " that the kernel does not name"
		p.steps = []string{"A reader that keeps the lock is likely stuck itself, in a page fault or on a filesystem: procwitness scan"}
	case w.Doubt == waits.DoubtKernelOwner:
		p.one = "is named as the owner of " + lock + ", and may have let go of it"
	}
	return p
}

// unseenLockWords words a lock that is known by its frames alone.
func unseenLockWords(l waits.KernelLock) phrase {
	unseen := ", whose holder cannot be seen" + around(" (", l.Unseen, ")")
	if l.Guards == observe.GuardsAddressSpace {
		return phrase{
			resource: "mmap_lock", cause: "it waits for the lock of an address space" + unseen,
			falsifier: "The cmdline of the process can be read while the thread stays in this wait.",
			steps:     []string{"Look for a thread that is blocked in a page fault or in mmap, or for a process reading this one's memory: procwitness scan"},
		}
	}
	lock := "a kernel lock taken in " + l.Taker.Function
	if l.Taker.Module != "kernel" {
		lock = "a lock of the driver " + l.Taker.Module
	}
	return phrase{
		resource: lock, cause: "it waits for " + lock + unseen,
		falsifier: "No other thread is inside the code that this lock guards.",
		steps:     []string{"The holder is likely another thread in state D, further along the same code: procwitness scan"},
	}
}
