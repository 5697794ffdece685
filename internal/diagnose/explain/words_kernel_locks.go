package explain

import (
	"cmp"
	"fmt"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	"github.com/procwitness/procwitness/internal/observe"
)

// globalLocks has the names by which engineers know some of the kernel's variables.
var globalLocks = map[string]string{
	"rtnl_mutex":    "RTNL, the lock of the network configuration",
	"cgroup_mutex":  "cgroup_mutex, the lock of the cgroup tree",
	"namespace_sem": "namespace_sem, the lock of the mount tables",
}

func kernelLockName(w *kinds.Wait) string {
	switch w.Guards {
	case observe.GuardsFile:
		return "the lock of the file " + w.Object
	case observe.GuardsFolder:
		return "the lock of the folder " + w.Object
	case observe.GuardsPages:
		return "the lock of the cached pages of " + w.Object
	case observe.GuardsPosition:
		return "the lock of the file position in " + w.Object
	case observe.GuardsPipe:
		return "the lock of " + w.Object
	case observe.GuardsAddressSpace:
		return "the lock of the address space" + around(" of PID ", w.Object, "") + " (mmap_lock)"
	case observe.GuardsExec:
		return "the exec lock" + around(" of PID ", w.Object, "")
	case observe.GuardsRenames:
		return "the lock for renames across folders of " + w.Object
	case observe.GuardsMount:
		return "the lock of the filesystem at " + w.Object
	default:
		return cmp.Or(globalLocks[w.Object], around("the kernel's lock ", w.Object, ""), "a kernel lock"+around(" taken in ", w.Frame, ""))
	}
}

// inQueue gives the length of a lock's queue with what a waiter is doing.
func inQueue(w *kinds.Wait) string {
	if w.Count < 2 {
		return doing(w)
	}
	return fmt.Sprintf("%s, %d threads wait for it", doing(w), w.Count)
}

func ownedLockWords(w *kinds.Wait) phrase {
	lock := kernelLockName(w)
	p := phrase{
		action: inQueue(w), resource: lock, relation: "held by", one: "holds " + lock,
		cause: "it waits for " + lock + ", whose owner cannot be seen from here",
	}
	if w.Doubt == kinds.DoubtKernelOwner {
		p.one = "is named as the owner of " + lock + ", and may have let go of it"
		p.falsifier = "A later collection names another owner, or the lock has passed to a kernel thread."
	}
	return p
}

func sharedLockWords(w *kinds.Wait) phrase {
	lock := kernelLockName(w)
	return phrase{
		action: inQueue(w), resource: lock, relation: "may be held for reading by", one: "may hold " + lock + " for reading",
		cause:     "it waits for " + lock + ", which is held by " + plural(w.Limit, "reader") + " that the kernel does not name",
		falsifier: "The lock stays held after these threads have gone on. The kernel only counts its readers.",
		steps:     []string{"A reader that keeps the lock is likely stuck itself, in a page fault or on a filesystem: procwitness scan"},
	}
}

// unnamedHolder ends the cause of a wait for a lock that is known by its frames alone.
func unnamedHolder(w *kinds.Wait) string {
	return ", whose holder cannot be seen" + around(" (", w.Unseen, ")")
}

var fuseOpcodes = map[int]string{
	1: "LOOKUP", 3: "GETATTR", 4: "SETATTR", 5: "READLINK", 6: "SYMLINK", 8: "MKNOD", 9: "MKDIR", 10: "UNLINK", 11: "RMDIR",
	12: "RENAME", 13: "LINK", 14: "OPEN", 15: "READ", 16: "WRITE", 17: "STATFS", 18: "RELEASE", 20: "FSYNC", 21: "SETXATTR",
	22: "GETXATTR", 23: "LISTXATTR", 25: "FLUSH", 27: "OPENDIR", 28: "READDIR", 31: "GETLK", 32: "SETLK", 33: "SETLKW",
	34: "ACCESS", 35: "CREATE", 39: "IOCTL", 43: "FALLOCATE", 44: "READDIRPLUS", 45: "RENAME2", 52: "STATX",
}

// fuseRequestWords says what has become of a request, if that is known.
func fuseRequestWords(w *kinds.Wait) string {
	if w.Request == nil {
		return ""
	}
	name := cmp.Or(fuseOpcodes[w.Request.Opcode], fmt.Sprint("request ", w.Request.Opcode))
	if w.Request.Taken {
		return ", the server has taken its " + name
	}
	return ", the server has not read its " + name
}

// onMount names a file, and its mount where the path does not show that.
func onMount(w *kinds.Wait, kind string) string {
	if w.Place == "" || observe.Under(w.Object, w.Place) {
		return object(w, "a file") + " (" + kind + ")"
	}
	return object(w, "a file") + " (" + kind + ", mounted at " + w.Place + ")"
}

// suspended names the device-mapper device behind a wait, if there is one.
func suspended(w *kinds.Wait, p phrase) phrase {
	if w.Suspended != "" {
		p.cause += ": the device-mapper device " + w.Suspended + " is suspended"
		p.steps = []string{"If no snapshot, resize or path failover is under way, resume the device: dmsetup resume -- " + Quote(w.Suspended)}
	}
	return p
}
