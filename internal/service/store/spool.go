package store

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/google/renameio/v2"
)

// maxSpoolBytes has room for the backlog of this daemon, and of one before it.
const maxSpoolBytes = 2 * maxBacklogBytes

// The spool is a directory in memory, which holds a copy of each bundle that waits for a stuck disk. The next daemon
// stores what this one has left there. Its files are like those of the store.

func (s *Store) spoolPath(id string) string { return filepath.Join(s.spool, id+suffix) }

// spill copies the backlog to the spool. It does not wait long, as the spool may be on the stuck disk after all.
func (s *Store) spill() {
	if s.spool == "" {
		return
	}
	s.mu.Lock()
	done, timeout := s.spilling, time.Until(s.spillBegan.Add(s.deadline/4))
	if done == nil {
		done, timeout = make(chan struct{}), s.deadline/4
		s.spilling, s.spillBegan = done, time.Now()
		go s.runSpill(done)
	}
	s.mu.Unlock()
	select {
	case <-done:
	case <-time.After(timeout):
	}
}

func (s *Store) runSpill(done chan struct{}) {
	defer close(done)
	_, used := s.spooled()
	for q := s.nextToSpill(); q != nil; q = s.nextToSpill() {
		err := errors.New("it is full")
		if used += diskSize(q.body.Held()); used <= maxSpoolBytes {
			err = s.writeSpooled(q)
		}
		if err != nil {
			s.log.Error("a bundle waits only in memory, and is lost if the daemon stops", "bundle", q.entry.ID, "spool", s.spool, "error", err)
		}
		if ended, _ := q.write.Result(); ended { // the writer came first, and found no copy to remove
			_ = os.Remove(s.spoolPath(q.entry.ID))
		}
	}
}

// nextToSpill returns the oldest bundle that has had no try yet. If there is none, the spill is over.
func (s *Store) nextToSpill() *queued {
	s.mu.Lock()
	defer s.mu.Unlock()
	i := slices.IndexFunc(s.backlog, func(q *queued) bool { return !q.spilled })
	if i < 0 {
		s.spilling = nil
		return nil
	}
	s.backlog[i].spilled = true
	return s.backlog[i]
}

func (s *Store) writeSpooled(q *queued) error {
	// The number only keeps their order. The store gives each bundle its own.
	r := &record{Format: format, Seq: uint64(uptime()/1000) + 1, Entry: q.entry, Frame: q.body.Held()}
	head, err := r.header()
	if err != nil {
		return err
	}
	if err := os.MkdirAll(s.spool, 0o700); err != nil {
		return err
	}
	return renameio.WriteFile(s.spoolPath(q.entry.ID), append(head, q.body.frame...), 0o600, renameio.WithTempDir(s.spool))
}

// spooled returns the IDs of the bundles in the spool, and the room that its files take.
func (s *Store) spooled() (ids []string, size int64) {
	files, _ := os.ReadDir(s.spool) // there is mostly none
	for _, file := range files {
		if info, err := file.Info(); err == nil {
			size += diskSize(info.Size())
		}
		if id, ok := strings.CutSuffix(file.Name(), suffix); ok && isHex(id, idLength) {
			ids = append(ids, id)
		}
	}
	return ids, size
}

// leftovers returns the bundles that an earlier daemon has left in the spool, and counts them in the backlog.
func (s *Store) leftovers() []string {
	ids, _ := s.spooled()
	s.mu.Lock()
	defer s.mu.Unlock()
	ids = slices.DeleteFunc(ids, func(id string) bool {
		return slices.ContainsFunc(s.backlog, func(q *queued) bool { return q.entry.ID == id })
	})
	s.leftOver = len(ids)
	return ids
}

// drain stores the leftovers, in their order. One that the disk does not take stays for the next try.
func (s *Store) drain() error {
	if s.drained {
		return nil
	}
	var found []*record
	for _, id := range s.leftovers() {
		switch r, err := loadRecord(s.spoolPath(id), id); {
		case err == nil:
			found = append(found, r)
		case errors.Is(err, ErrDamaged):
			s.noteMissing(1)
			_ = os.Remove(s.spoolPath(id))
		default:
			s.log.Warn("a bundle is left in the spool", "file", s.spoolPath(id), "error", err)
		}
	}
	slices.SortFunc(found, bySequence)
	for _, r := range found {
		s.progress()
		path := s.spoolPath(r.Entry.ID)
		data, err := os.ReadFile(path)
		if err == nil && int64(len(data)) == r.length {
			err = s.commit(r.Entry, Packed{data[r.length-r.Frame:], r.Entry.Bytes})
		}
		if err != nil && !errors.Is(err, fs.ErrNotExist) {
			return fmt.Errorf("%s: %w", path, err)
		}
		_ = os.Remove(path) // the store takes no bundle twice
	}
	s.leftovers()
	s.drained = true
	return nil
}
