package store

import (
	"errors"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

const (
	// Every thoroughEvery, a tidy looks at each file even if the folder has not changed.
	thoroughEvery = time.Minute
	// saveClockEvery is how much of the store's time a crash of the host can lose.
	saveClockEvery = time.Hour
	// Damaged files are kept for a person to look at, in this fraction of the store's size.
	damagedShare = 10
)

// prepare makes sure that there is an index, and a locked folder that it describes.
func (s *Store) prepare() error {
	if s.id == "" {
		return s.load()
	}
	fresh, err := s.hold()
	if fresh {
		return s.reconcile(true)
	}
	return err
}

// tidy finds and mends what others have done to the directory, and applies retention.
func (s *Store) tidy() error {
	if err := s.prepare(); err != nil {
		return err
	}
	info, err := s.folder.Stat()
	if err != nil {
		return err
	}
	thorough := time.Since(s.thoroughAt) > thoroughEvery
	if thorough {
		s.thoroughAt = time.Now()
	}
	if thorough || !info.ModTime().Equal(s.surveyed) {
		if err := s.reconcile(thorough); err != nil {
			return err
		}
		s.surveyed = info.ModTime()
	}
	// Removals come first because they need no free space.
	err = errors.Join(s.removeTemporaries(), s.setDamagedAside(), s.expire())
	s.repairKeys()
	err = errors.Join(err, s.drain())
	if _, statErr := fs.Stat(s.files(), stateFile); statErr != nil || s.stateIsStale() {
		err = errors.Join(err, s.saveState())
	}
	// The next bundle may be days away, so a test file shows whether a failing disk has recovered.
	if err == nil && s.Stats().Err != nil {
		probe := filepath.Join(s.dir, tempDir, ".probe")
		if err = s.writeFile(probe, make([]byte, max(s.refused, blockSize))); err == nil {
			err = os.Remove(probe)
		}
	}
	if err == nil {
		s.setErr(nil)
	}
	return err
}

func (s *Store) stateIsStale() bool {
	return s.saved.Last != s.last || s.saved.Bundles != len(s.records) ||
		s.clock.advanced().Time.Sub(s.saved.Clock.Time) > saveClockEvery
}

// reconcile brings the index in line with the folder.
func (s *Store) reconcile(thorough bool) error {
	found, err := s.scanFiles(thorough)
	if err != nil {
		return err
	}
	s.damaged = found.damaged
	s.forget(found.gone)
	s.noteMissing(len(found.gone))
	if len(found.added) > 0 {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.adopt(found.added)
	}
	return nil
}

// discard takes a bundle that a reader found deleted or damaged out of the index.
func (s *Store) discard(id string) error {
	r := s.byID[id]
	if r == nil {
		return nil
	}
	s.forget([]*record{r})
	s.noteMissing(1)
	s.damaged = append(s.damaged, id)
	return s.setDamagedAside()
}

func (s *Store) noteMissing(n int) {
	if n <= 0 {
		return
	}
	s.log.Error("stored bundles were deleted or damaged", "count", n, "directory", s.dir)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.peakBytes = s.stats.Bytes
	s.stats.Missing += uint64(n)
	s.stats.MissingAt = time.Now()
}

func (s *Store) setDamagedAside() error {
	if len(s.damaged) == 0 {
		return nil
	}
	dir := filepath.Join(s.dir, damagedDir)
	for _, id := range s.damaged {
		s.progress()
		err := os.MkdirAll(dir, 0o700)
		if err == nil {
			err = os.Rename(s.path(id), filepath.Join(dir, id+suffix))
		}
		if isFull(err) {
			err = os.Remove(s.path(id))
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
	}
	s.damaged = nil
	if limit := s.limits().MaxBytes; limit > 0 {
		s.trimDamaged(limit / damagedShare)
	}
	return nil
}

// trimDamaged keeps the newest damaged files that fit a size, and reports whether it removed any.
func (s *Store) trimDamaged(size int64) (removed bool) {
	dir := filepath.Join(s.dir, damagedDir)
	entries, _ := os.ReadDir(dir) // there is mostly none
	var files []fs.FileInfo
	for _, entry := range entries {
		if info, err := entry.Info(); err == nil && strings.HasSuffix(info.Name(), suffix) {
			files = append(files, info)
		}
	}
	slices.SortFunc(files, func(a, b fs.FileInfo) int { return b.ModTime().Compare(a.ModTime()) })
	for _, file := range files {
		if size -= diskSize(max(file.Size(), 1)); size < 0 {
			removed = os.Remove(filepath.Join(dir, file.Name())) == nil || removed
		}
	}
	return removed
}

// removeTemporaries clears away the writes that a crash cut short.
func (s *Store) removeTemporaries() error {
	dir := filepath.Join(s.dir, tempDir)
	left, err := os.ReadDir(dir)
	for _, file := range left {
		if strings.HasPrefix(file.Name(), ".") {
			err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name())))
		}
	}
	return err
}
