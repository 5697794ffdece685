package diagnose

import "github.com/procwitness/procwitness/evidence"

// A frozen filesystem has no flag to read. Its writers wait on a per-CPU semaphore, as only forks,
// exits, cgroup moves and file locks do besides.
func frozenFilesystem(v view) *wait {
	if !v.in("percpu_rwsem_wait", "__percpu_down_read", "__sb_start_write") ||
		v.in("cgroup_*", "__cgroup_*", "exit_signals", "copy_process", "begin_new_exec", "locks_*", "posix_lock_inode", "flock_lock_inode", "freeze_super") {
		return nil
	}
	at := v.place()
	w := &wait{
		kind: evidence.KindFrozenFilesystem, rank: rankKernel, action: v.action() + ", filesystem is frozen", resource: at.name("a file"),
		cause: "a filesystem that it writes to is frozen",
		steps: []string{"A snapshot or backup freezes a filesystem, and the freeze outlives the program that asked for it."},
	}
	if len(at.mounts) == 1 {
		w.cause = "the filesystem at " + at.mountName() + " is frozen"
		w.steps[0] += " If none is running, thaw it, in the mount namespace of the process: fsfreeze --unfreeze " + Quote(at.mountName())
	}
	return at.grade(w.fromFrames("Another process can write to the same filesystem."))
}
