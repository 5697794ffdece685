package store

import (
	"errors"

	"golang.org/x/sys/unix"
)

const (
	// slack is what a filesystem may need for a file besides its content.
	slack = 4 * blockSize
	// A store of no more than fewBundles gives up none of them to a disk that others have filled.
	fewBundles = 32
)

func isFull(err error) bool { return errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT) }

// room returns the free bytes of the store's disk. Without a free inode there are none.
func (s *Store) room() int64 {
	var disk unix.Statfs_t
	if unix.Fstatfs(int(s.folder.Fd()), &disk) != nil || (disk.Files > 0 && disk.Ffree < 2) {
		return 0
	}
	return int64(disk.Bavail) * disk.Bsize
}

// makeRoom removes old bundles for a new one of a size that the disk refused, and reports whether
// another try is worth it.
//
// Whoever else fills the disk takes all the room that is made, so the store never goes below half of
// the most that it has held.
func (s *Store) makeRoom(size int64) bool {
	if s.trimDamaged(0) {
		return true
	}
	s.mu.Lock()
	left := shares{shipped: s.shipped}
	s.mu.Unlock()
	for _, r := range s.records {
		left.add(r)
	}
	filledItself := s.free < size+slack
	if !filledItself && left.count <= fewBundles {
		return false
	}
	var victims []*record
	for goal := left.bytes - max(size-s.room(), 1); left.bytes > goal; {
		if left.count == 0 {
			return false
		}
		victims = append(victims, left.takeForSize(s.last))
	}
	// The new bundle may yet fail, so it counts only while the store is above its floor.
	if s.stats.Bytes < s.peakBytes/2 || left.bytes+size < s.peakBytes/2 {
		return false
	}
	if !s.cramped {
		s.cramped = true
		s.log.Warn("the disk is full before store.max_size is reached, so old bundles make room for new ones")
	}
	return s.remove(victims) == nil
}
