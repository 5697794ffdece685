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
	"__do_page_fault", "proc_pid_cmdline_read", "__se_sys_brk", "__se_sys_mremap", "__x64_sys_brk", "__x64_sys_mremap", "__arm64_sys_brk",
	"__arm64_sys_mremap",
}

// inodeLockTakers sleep on nothing but the lock of a file, a folder or a pipe, if they sleep in state D.
var inodeLockTakers = []string{
	"open_last_lookups", "path_openat", "walk_component", "lookup_slow", "iterate_dir", "do_unlinkat", "do_rmdir", "filename_create", "lock_rename",
	"do_truncate", "chmod_common", "chown_common", "ext4_buffered_write_iter", "xfs_ilock", "btrfs_inode_lock", "__fdget_pos", "fdget_pos",
	"shmem_file_write_iter", "generic_file_write_iter", "do_renameat2", "lock_two_directories", "pipe_lock", "pipe_read", "pipe_write",
	"anon_pipe_read", "anon_pipe_write", "filename_rmdir", "filename_unlinkat", "start_dirop", "__start_dirop", "__start_renaming",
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

// onLockByFrames reports whether the stack alone shows that the thread waits for a lock.
func (v view) onLockByFrames() bool {
	taker, shown := v.lockTaker()
	return shown || matches(taker.Function, inodeLockTakers...)
}

// unseenLock is the wait for a lock that was not found in the kernel's structs.
func (v view) unseenLock(kind evidence.WaitKind, situation Situation) *Wait {
	w := v.wait(kind, situation, graph.Behind).fromFrames()
	w.Fault, w.Unseen = graph.OfNobody, v.kernelBlindness()
	return w
}

func mmapLock(v view) *Wait {
	if taker, _ := v.lockTaker(); taker.Module != "kernel" || !matches(taker.Function, mmapLockTakers...) {
		return nil
	}
	return v.unseenLock(evidence.KindMmapLock, MmapLock)
}

func kernelLock(v view) *Wait {
	if !v.onLockByFrames() {
		return nil
	}
	taker, _ := v.lockTaker()
	w := v.unseenLock(evidence.KindKernelLock, KernelLock).on(taker.Function, 0)
	if taker.Module != "kernel" {
		w.Name = taker.Module
	}
	return w
}
