package explain

import (
	"cmp"
	"fmt"
	"strings"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
)

// The words for a thread's state, for limits, and for waits inside the kernel.
var kernelWords = map[kinds.Situation]func(*kinds.Wait) phrase{
	kinds.Zombie: func(*kinds.Wait) phrase {
		return phrase{
			action: "exited, its exit status is unread", resource: "its exit status", relation: "parent is",
			one: "is its parent and has not reaped it", cause: "its parent has not reaped it",
			steps: []string{"A zombie holds nothing but its PID, and no signal removes it. It goes when its parent calls wait, or ends."},
		}
	},
	kinds.Traced: func(*kinds.Wait) phrase {
		return phrase{
			action: "stopped", resource: "under ptrace", relation: "traced by",
			one: "traces it and has not let it go on", cause: "a tracer that cannot be seen from here has stopped it",
			steps: []string{"The process goes on when its tracer resumes it, detaches or ends. SIGCONT has no effect."},
		}
	},
	kinds.Stopped: func(w *kinds.Wait) phrase {
		p := phrase{
			action: "stopped", resource: "by a signal", cause: "it got a stop signal, whose sender the kernel does not record",
			steps: []string{fmt.Sprintf("If nobody stopped it on purpose, resume it: kill -CONT %d", w.Of.PID)},
		}
		if w.Place != "" {
			p.cause = "it got a stop signal, and is a background job of the terminal " + w.Place + ", as after Ctrl-Z"
			p.steps = append([]string{"To resume it from its shell on " + w.Place + ": fg"}, p.steps...)
		}
		return p
	},
	kinds.InBackground: func(w *kinds.Wait) phrase {
		signal := "SIGTTOU"
		if strings.HasPrefix(w.Call, "read") {
			signal = "SIGTTIN"
		}
		return phrase{
			action: "stopped", resource: "by job control on " + w.Object,
			cause:     fmt.Sprintf("it is a background job and called %s on its terminal %s, so job control stopped it with %s", w.Call, w.Object, signal),
			falsifier: "It goes on after SIGCONT, while it is still in the background.",
			steps:     []string{"Bring it to the foreground with fg, or start it with stdin from /dev/null. SIGCONT would only stop it again."},
		}
	},
	kinds.Frozen: func(*kinds.Wait) phrase {
		return phrase{
			action: "frozen", resource: "by the freezer", cause: "it is frozen",
			falsifier: "No cgroup of the process is frozen, and the host is not suspending.",
		}
	},
	kinds.FrozenV1: func(w *kinds.Wait) phrase { return frozenCgroup(w, "THAWED") },
	kinds.FrozenV2: func(w *kinds.Wait) phrase { return frozenCgroup(w, "0") },
	kinds.FrozenFilesystem: func(w *kinds.Wait) phrase {
		p := phrase{
			action: doing(w) + ", filesystem is frozen", resource: object(w, "a file"), cause: "a filesystem that it writes to is frozen",
			falsifier: "Another process can write to the same filesystem.",
			steps:     []string{"A snapshot or backup freezes a filesystem, and the freeze outlives the program that asked for it."},
		}
		if w.Place != "" {
			p.cause = "the filesystem at " + w.Place + " is frozen"
			p.steps[0] += " If none is running, thaw it, in the mount namespace of the process: fsfreeze --unfreeze " + Quote(w.Place)
		}
		return suspended(w, p)
	},
	kinds.MemoryThrottle: func(w *kinds.Wait) phrase {
		return phrase{
			action: "throttled", resource: "memory limit of cgroup " + w.Object,
			cause:     "the cgroup " + w.Object + " is over its memory limit, and the kernel is holding it back",
			falsifier: "The high counter in the cgroup's memory.events does not rise.",
			steps:     []string{"Compare memory.current with memory.high in cgroup.counters. Raising the limit, or freeing memory in the cgroup, ends the throttling."},
		}
	},
	kinds.CPUThrottle: func(w *kinds.Wait) phrase {
		return phrase{
			action: "throttled", resource: "CPU quota of cgroup " + w.Object,
			cause:     fmt.Sprintf("the cgroup %s uses up its CPU quota of %s in %s", w.Object, w.Budget, w.Period),
			falsifier: "The process is no faster with the quota lifted.",
			steps:     []string{"Raise the quota (cpu.max, or CPUQuota= of the unit), or find what burns it: procwitness collect --cgroup " + Quote(w.Object)},
		}
	},
	kinds.Writeback: func(w *kinds.Wait) phrase {
		return suspended(w, phrase{
			resource: object(w, "dirty pages"), cause: "the kernel holds it back until dirty pages have been written out",
			falsifier: "The dirty pages of the host and of the cgroup are well under their limits.",
			steps:     []string{"See whether the backlog shrinks: grep -E '^(Dirty|Writeback):' /proc/meminfo"},
		})
	},
	kinds.BlockIO: func(w *kinds.Wait) phrase {
		device := cmp.Or(w.Source, "a block device")
		if w.Place != "" {
			device += " (" + w.Name + ", mounted at " + w.Place + ")"
		}
		return suspended(w, phrase{
			resource: object(w, "a page"), cause: "its I/O to " + device + " has not completed",
			falsifier: "The device completes other requests promptly while the thread stays in this wait.",
			steps:     []string{"See which devices have requests in flight, and which are suspended: grep . /sys/block/*/inflight /sys/block/*/dm/suspended"},
		})
	},
	kinds.FUSERequest: func(w *kinds.Wait) phrase {
		p := phrase{
			action: doing(w) + fuseRequestWords(w), resource: onMount(w, "FUSE"),
			relation: "served by", one: "is not answering", many: "are not answering",
			cause: "the FUSE server of " + cmp.Or(w.Place, "a mount") + " is not answering, and could not be found",
		}
		if w.Control != "" {
			p.steps = []string{"If the server cannot be revived, ending it or aborting the connection fails every request on the mount and frees every waiter: echo 1 > " + w.Control}
		}
		return p
	},
	kinds.NFSRequest: func(w *kinds.Wait) phrase {
		does := " is not answering"
		if kinds.Moved(w.Of, w.Threads[0]) { // a late answer wakes a thread as a retransmission does
			does = " is slow or not answering"
		}
		p := phrase{resource: onMount(w, "NFS"), cause: "an NFS server" + does}
		if w.Place != "" {
			p.cause = "the NFS server of " + w.Place + " (" + w.Source + ")" + does
		}
		if server, _, ok := strings.Cut(w.Source, ":/"); ok {
			p.steps = []string{"Check the server and the way to it: timeout 5 rpcinfo -t -- " + Quote(strings.Trim(server, "[]")) + " nfs"}
		}
		return p
	},
	kinds.KernelLockOwned:  ownedLockWords,
	kinds.KernelLockShared: sharedLockWords,
	kinds.MmapLock: func(w *kinds.Wait) phrase {
		return phrase{
			resource: "mmap_lock", cause: "it waits for the lock of an address space" + unnamedHolder(w),
			falsifier: "The cmdline of the process can be read while the thread stays in this wait.",
			steps:     []string{"Look for a thread that is blocked in a page fault or in mmap, or for a process reading this one's memory: procwitness scan"},
		}
	},
	kinds.KernelLock: func(w *kinds.Wait) phrase {
		lock := "a kernel lock taken in " + w.Object
		if w.Name != "" {
			lock = "a lock of the driver " + w.Name
		}
		return phrase{
			resource: lock, cause: "it waits for " + lock + unnamedHolder(w),
			falsifier: "No other thread is inside the code that this lock guards.",
			steps:     []string{"The holder is likely another thread in state D, further along the same code: procwitness scan"},
		}
	},
	kinds.Coredump: func(*kinds.Wait) phrase {
		return phrase{
			action: "dumping core", resource: "to kernel.core_pattern", relation: "read by",
			one:       "is the core dump handler, and has not read the dump to its end",
			cause:     "it has crashed, and its core dump is still being written",
			falsifier: "The process has no core file or core handler open.",
			steps:     []string{"See where the dump goes, and whether that program or disk keeps up: cat /proc/sys/kernel/core_pattern"},
		}
	},
	kinds.NamespaceExit: func(*kinds.Wait) phrase {
		return phrase{
			action: "exit", resource: "its PID namespace", relation: "kept alive by",
			one: "was killed with the PID namespace and has not ended", many: "were killed with the PID namespace and have not ended",
			cause:     "it is the init of a PID namespace, and waits for the rest of that namespace to be reaped",
			falsifier: "The namespace has no other process, alive or zombie.",
			steps:     []string{"Look for a process of that namespace that is stuck, or a zombie whose parent is outside it: procwitness scan --state DZ"},
		}
	},
	kinds.NamespaceUnreaped: unreapedWords,
	kinds.AwaitsChild:       childWords,
	kinds.Vfork: func(w *kinds.Wait) phrase {
		return phrase{
			action: doing(w) + ", until a child's exec or exit", resource: "a child's exec or exit", relation: "child is",
			one: "shares its memory and has neither run exec nor exited", cause: "it waits for a child that could not be identified",
			falsifier: "That child has memory of its own.",
		}
	},
}

func childWords(w *kinds.Wait) phrase {
	return phrase{
		action: doing(w) + ", for a child's exit", resource: "a child's exit", relation: "child is",
		one: "has not exited", many: "have not exited", cause: "it waits for a child that could not be identified",
	}
}

func frozenCgroup(w *kinds.Wait, thaw string) phrase {
	return phrase{
		action: "frozen", resource: "cgroup " + w.Object, cause: "the cgroup " + w.Object + " is frozen",
		steps: []string{"If no container pause, checkpoint or 'systemctl freeze' is meant to be in force, thaw it: echo " + thaw + " > " + Quote(w.Control)},
	}
}
