package kinds

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
)

// The situations of the kernel's own locks.
const (
	MmapLock   Situation = "mmap_lock"
	KernelLock Situation = "kernel_lock"
)

// lockFrames are the kernel's sleeping locks. Many kernels count them as part of the scheduler and
// leave them out, so that a stack starts at the function which asked for the lock.
var lockFrames = []string{
	"rwsem_*", "call_rwsem_*", "down_read*", "down_write*", "__down*", "down", "mutex_lock*", "__mutex_lock*", "rt_mutex_*", "percpu_rwsem_wait",
	"percpu_down_write", "__percpu_down_read", "mmap_read_lock*", "mmap_write_lock*", "schedule*",
}

var mmapLockTakers = []string{
	"vm_mmap_pgoff", "__vm_munmap", "vm_munmap", "do_mprotect_pkey", "do_madvise", "madvise_lock", "__do_sys_brk", "__do_sys_mremap", "do_mremap",
	"do_user_addr_fault", "do_page_fault", "lock_mm_and_find_vma", "get_mmap_lock_carefully", "exit_mm", "dup_mmap", "dup_mm", "__mm_populate",
	"__access_remote_vm", "m_start", "acct_collect", "__vma_start_write",
}

// inodeLockTakers sleep on nothing but the lock of a file or a directory.
var inodeLockTakers = []string{
	"open_last_lookups", "path_openat", "walk_component", "lookup_slow", "iterate_dir", "do_unlinkat", "do_rmdir", "filename_create", "lock_rename",
	"do_truncate", "chmod_common", "chown_common", "ext4_buffered_write_iter", "xfs_ilock", "btrfs_inode_lock", "__fdget_pos", "fdget_pos",
}

// lockTaker returns the frame that asked for a lock, and whether the stack shows the lock itself.
func (v view) lockTaker() (taker evidence.Frame, shown bool) {
	frames := v.frames()
	i := slices.IndexFunc(frames, func(f evidence.Frame) bool { return !matches(f.Function, lockFrames...) })
	if v.t.State != 'D' || len(frames) == 0 {
		return taker, false
	}
	if i < 0 {
		return frames[0], true
	}
	return frames[i], slices.ContainsFunc(frames[:i], func(f evidence.Frame) bool { return !matches(f.Function, "schedule*") })
}

func mmapLock(v view) *Wait {
	if taker, _ := v.lockTaker(); taker.Module != "kernel" || !matches(taker.Function, mmapLockTakers...) {
		return nil
	}
	return v.wait(evidence.KindMmapLock, MmapLock, graph.Behind).ownFault().fromFrames()
}

func kernelLock(v view) *Wait {
	taker, shown := v.lockTaker()
	if !shown && !matches(taker.Function, inodeLockTakers...) {
		return nil
	}
	w := v.wait(evidence.KindKernelLock, KernelLock, graph.Behind).on(taker.Function, 0)
	if w.Fault = graph.OfNobody; taker.Module != "kernel" {
		w.Name = taker.Module
	}
	return w.fromFrames()
}
