package waits

import (
	"fmt"
	"slices"
	"strconv"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// KernelLock is a mutex or a rwsem of the kernel.
type KernelLock struct {
	Guards observe.Guards
	Object string // what it guards
	// Waiters counts its queue in all processes, and Readers those who have it for reading.
	Waiters, Readers int

	// These are set for a lock that is known by the stack alone.
	Taker  *evidence.Frame // the function that asked for it
	Unseen string          // why the kernel's structs could not be read
}

// ID implements Resource.
func (l KernelLock) ID() ID {
	id := ID{Kind: evidence.KindKernelLock, Name: l.Object}
	if l.Guards == observe.GuardsAddressSpace {
		id.Kind = evidence.KindMmapLock
	}
	return id
}

// The doubts about who has a kernel lock.
const (
	DoubtReaders     Doubt = "readers"
	DoubtKernelOwner Doubt = "kernel_owner"
)

func uninterruptibleLock(v view) []*Wait { return v.queuedOnLock('D') }

func interruptibleLock(v view) []*Wait { return v.queuedOnLock('S') }

func (v view) queuedOnLock(state byte) []*Wait {
	if v.t.State != state || v.kernelWait().Lock == nil {
		return nil
	}
	lock := v.kernelWait().Lock
	w := v.wait(Share, KernelLock{Guards: lock.Guards, Object: v.lockObject(lock), Waiters: lock.Waiters, Readers: lock.Readers})
	w.cite(observe.KernelWaits).Wakers = Wakers{All: true, Searched: true}
	switch {
	case lock.Readers > 0:
		// The lock has moved on if it has both a new first waiter and a new last reader.
		w.Stamp.Owners = []int{-lock.Next, lock.Owner.TID}
		for _, candidate := range lock.Candidates {
			v.addThread(w, candidate)
		}
		w.guess(DoubtReaders)
	case lock.Owner.TID != 0:
		w.Stamp.Owners = []int{lock.Owner.TID}
		v.addThread(w, lock.Owner)
	default:
		w.Stamp.Owners = []int{-lock.Next}
	}
	return w.one()
}

// rtnlTakers ask for RTNL. They name it on the kernels that do not know the names of their variables.
var rtnlTakers = []string{"rtnl_*", "rtnetlink_*", "devinet_ioctl", "dev_ioctl", "dev_ifconf", "dev_ethtool", "__dev_ethtool"}

func (v view) lockObject(lock *observe.KernelLock) string {
	taker, _ := v.lockTaker()
	switch {
	case lock.Process != 0:
		return strconv.Itoa(lock.Process)
	case lock.Variable != "":
		return lock.Variable
	case lock.Guards == observe.GuardsGlobal && known.MatchKernel(taker.Function, rtnlTakers...):
		return "rtnl_mutex"
	case lock.Guards == observe.GuardsPipe && lock.File.Path == "":
		return fmt.Sprintf("pipe:[%d]", lock.File.Inode)
	}
	return v.p.NameOf(lock.File)
}

// addThread adds a waker that is one thread. The only thread of a process goes by the name of its process.
func (v view) addThread(w *Wait, thread observe.Seed) {
	p := v.Look.Process(thread.PID)
	if p == nil {
		v.addPID(w, thread.PID)
		return
	}
	t := p.Thread(thread.TID)
	if now, changed := p.Changed[thread.TID]; changed {
		t = &now
	}
	switch {
	case t == nil || t.Dead():
		w.Wakers.Changed = true
		return
	case t.State == 'S' && slices.Contains(callsAtRest, t.Call.Name):
		w.guess(DoubtKernelOwner) // a few locks outlive the call that took them, and go on naming its thread
	}
	if len(p.Threads) == 1 {
		thread.TID = 0
	}
	v.addWaker(w, ActorOf(p, thread.TID))
}

// callsAtRest are those in which a thread sleeps with no lock of the kernel.
var callsAtRest = []string{
	"nanosleep", "clock_nanosleep", "pause", "futex", "wait4", "waitid", "poll", "ppoll", "select", "pselect6",
	"epoll_wait", "epoll_pwait", "epoll_pwait2", "rt_sigsuspend", "rt_sigtimedwait",
}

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
	i := slices.IndexFunc(frames, func(f evidence.Frame) bool { return !known.MatchKernel(f.Function, lockFrames...) })
	if v.t.State != 'D' || len(frames) == 0 {
		return taker, false
	}
	if i < 0 {
		return frames[0], true
	}
	return frames[i], slices.ContainsFunc(frames[:i], func(f evidence.Frame) bool { return !known.MatchKernel(f.Function, "schedule*") })
}

func kernelLockByFrames(v view) []*Wait {
	taker, shown := v.lockTaker()
	lock := KernelLock{Taker: &taker, Object: taker.Function}
	switch {
	case taker.Module == "kernel" && known.MatchKernel(taker.Function, mmapLockTakers...):
		lock.Guards = observe.GuardsAddressSpace
	case !shown && !known.MatchKernel(taker.Function, inodeLockTakers...):
		return nil
	}
	if outcome := v.p.Readings.Outcome(observe.KernelWaits); !outcome.IsOK() {
		lock.Unseen = outcome.Detail
	}
	return v.wait(Share, lock).fromFrames().one()
}
