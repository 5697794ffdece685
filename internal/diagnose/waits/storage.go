package waits

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Storage is a file on a filesystem or a device that holds a thread back.
type Storage struct {
	Kind  evidence.WaitKind
	Path  string
	Mount observe.Mount // zero if it is not known which
	// Suspended names the device-mapper device that holds the I/O back.
	Suspended string
	// Limit is a cgroup's on the I/O to its device.
	Limit *observe.Limit
	// Request is the FUSE request that has no answer.
	Request *observe.FUSERequest
}

// ID implements Resource.
func (s Storage) ID() ID { return ID{Kind: s.Kind, Name: cmp.Or(s.Path, s.Mount.Point)} }

func (p place) storage(kind evidence.WaitKind) Storage {
	s := Storage{Kind: kind, Path: p.path}
	if len(p.mounts) == 1 {
		s.Mount = p.mounts[0]
	}
	return s
}

var placeSurfaces = []string{observe.FDs, observe.Mounts, observe.KernelWaits}

// onDevice is a wait for the device under a place.
func (v view) onDevice(kind evidence.WaitKind, at place) *Wait {
	v.hostLacks(observe.Suspended)
	s, names := at.storage(kind), []string{at.path, at.device}
	if at.sure {
		names = append(names, s.Mount.Device, s.Mount.Source)
	}
	for _, device := range v.Look.Suspended {
		if slices.ContainsFunc(names, func(name string) bool { return name != "" && slices.Contains(device.Stalls, name) }) {
			s.Suspended = cmp.Or(s.Suspended, device.Name)
		}
	}
	if at.sure && s.Mount.Type == "devtmpfs" {
		s.Mount = observe.Mount{Source: at.path}
	}
	if kind != evidence.KindFrozenFilesystem {
		s.Limit = v.ioLimit(s.Mount.Device)
	}
	return v.halted(s).cite(placeSurfaces...).fromFrames()
}

// A frozen filesystem has no flag to read. Its writers wait on a per-CPU semaphore, as only forks, exits, cgroup moves
// and file locks do besides. A device that is suspended freezes its filesystem too.
func frozenFilesystem(v view) []*Wait {
	others := []string{"cgroup_*", "__cgroup_*", "exit_signals", "copy_process", "begin_new_exec", "locks_*", "posix_lock_inode", "flock_lock_inode", "freeze_super"}
	if !v.in("percpu_rwsem_wait", "__percpu_down_read", "__sb_start_write") || v.in(others...) {
		return nil
	}
	at := v.place()
	return at.grade(v.onDevice(evidence.KindFrozenFilesystem, at)).one()
}

// The kernel wakes a throttled writer five times a second, and only the bytes that it gets to write are progress.
func writeback(v view) []*Wait {
	if !v.in("balance_dirty_pages*", "wb_wait_for_completion") {
		return nil
	}
	w := v.onDevice(evidence.KindWriteback, v.place())
	w.Stamp = Stamp{Count: v.p.IO.Written, Exact: true}
	return w.one()
}

var blockFrames = []string{
	"io_schedule*", "folio_wait_bit*", "folio_wait_writeback*", "__folio_lock*", "wait_on_page_bit*", "wait_on_page_writeback", "__lock_page*",
	"__wait_on_buffer", "__lock_buffer", "submit_bio_wait", "bio_await*", "blk_*", "__blkdev_*", "blkdev_*", "__bio_queue_enter", "rq_qos_wait",
	"__iomap_dio_rw", "iomap_dio_rw", "__blockdev_direct_IO", "do_blockdev_direct_IO", "jbd2_log_wait_commit", "wait_transaction_locked",
	"do_get_write_access", "xlog_*", "xfs_buf_iowait", "md_write_start", "swap_readpage", "swap_read_folio",
	// Where __wait_on_buffer ends in a jump to the scheduler, as on amd64, a stack starts at its caller.
	"ext4_wait_block_bitmap", "ext4_read_bh*", "ext4_bread*", "__ext4_find_entry", "__ext4_get_inode_loc", "ext4_read_inode_bitmap",
	"__ext4_sb_bread_gfp", "ext4_commit_super", "__sync_dirty_buffer", "__bread_gfp", "__bh_read", "jbd2_journal_commit_transaction",
	"jbd2_write_superblock", "sync_mapping_buffers",
	"xfs_buf_submit", "__xfs_buf_submit", "btrfs_start_ordered_extent*", "btrfs_wait_ordered_*", "btrfs_sync_log", "wait_for_commit",
	"wait_current_trans", "read_extent_buffer_pages", "write_all_supers", "wait_barrier", "raid5_get_active_stripe", "md_super_wait",
}

func blockIO(v view) []*Wait {
	if v.t.State != 'D' || !v.in(blockFrames...) {
		return nil
	}
	at := v.place()
	if len(at.mounts) == 1 && at.mounts[0].IsRemote() { // the same page waits, and no disk
		return nil
	}
	return v.onDevice(evidence.KindBlockIO, at).one()
}

func nfs(v view) []*Wait {
	inFrames := !v.p.Kernel && v.in("rpc_wait_bit_killable", "__rpc_execute", "nfs_*", "nfs3_*", "nfs4_*", "_nfs4_*", "__nfs_*", "nlmclnt_*")
	at, onNFS := v.placeOn(observe.Mount.IsNFS, inFrames)
	if !onNFS {
		return nil
	}
	w := at.grade(v.halted(at.storage(evidence.KindNFS)).cite(placeSurfaces...))
	w.Stamp.Rechecks = true // to send its request again
	return w.one()
}
