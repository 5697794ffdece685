package kinds

import (
	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
)

// The situations of a disk.
const (
	Writeback Situation = "writeback"
	BlockIO   Situation = "block_io"
)

func writeback(v view) *Wait {
	if !v.in("balance_dirty_pages*", "wb_wait_for_completion") {
		return nil
	}
	w := v.wait(evidence.KindWriteback, Writeback, graph.Stalled).ownFault()
	at := v.place()
	w.Waking, w.Suspended = Recurs, v.suspendedUnder(at)
	return at.describe(w).fromFrames()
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

func blockIO(v view) *Wait {
	if v.t.State != 'D' || !v.in(blockFrames...) {
		return nil
	}
	at := v.place()
	if len(at.mounts) == 1 && at.mounts[0].IsRemote() { // the same page waits, and no disk
		return nil
	}
	w := at.describe(v.wait(evidence.KindBlockIO, BlockIO, graph.Stalled).ownFault())
	w.Suspended = v.suspendedUnder(at)
	if len(at.mounts) == 1 {
		w.Name = at.mounts[0].Device
	}
	if at.sure && at.mounts[0].Type == "devtmpfs" {
		w.Source, w.Place = at.path, ""
	}
	return w.fromFrames()
}
