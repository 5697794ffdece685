package store

import (
	"errors"
	"io/fs"
	"os"
	"slices"
	"time"
)

// Retention says what to keep. A zero field sets no limit.
type Retention struct {
	MaxBytes   int64 // on disk
	MaxBundles int
	MaxAge     time.Duration
}

// SetRetention changes the limits. They apply within seconds.
func (s *Store) SetRetention(r Retention) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.retention = r
}

func (s *Store) limits() Retention {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.retention
}

// Shipped lets age and count remove the bundles up to a cursor, but not from the one named inHand on.
func (s *Store) Shipped(cursor, inHand string) {
	s.awaitLoad()
	s.mu.Lock()
	defer s.mu.Unlock()
	s.shipped, _, _ = s.position(cursor) // a cursor that means nothing here is at the start
	if r := s.byID[inHand]; r != nil {
		s.shipped = min(s.shipped, r.Seq-1)
	}
}

// expire applies retention.
func (s *Store) expire() error {
	s.mu.Lock()
	keep, shipped, now := s.retention, s.shipped, s.clock.advanced().Time
	s.mu.Unlock()
	tooOld := func(r *record) bool {
		return keep.MaxAge > 0 && r.Seq <= shipped && now.Sub(r.storedBy(s.clock)) > keep.MaxAge
	}
	tooLarge := func(bytes int64) bool { return keep.MaxBytes > 0 && bytes > keep.MaxBytes }
	tooMany := func(count int) bool { return keep.MaxBundles > 0 && count > keep.MaxBundles }
	if !tooLarge(s.stats.Bytes) && !tooMany(len(s.records)) && !slices.ContainsFunc(s.records, tooOld) {
		return nil
	}
	var (
		victims []*record
		left    = shares{shipped: shipped}
	)
	for _, r := range s.records {
		if tooOld(r) {
			victims = append(victims, r)
		} else {
			left.add(r)
		}
	}
	// The newest bundle stays whatever its size: it is about to be acknowledged.
	for tooLarge(left.bytes) && left.count > 1 {
		victims = append(victims, left.takeForSize(s.last))
	}
	for tooMany(left.count) {
		r := left.takeForCount()
		if r == nil {
			break
		}
		victims = append(victims, r)
	}
	err := s.remove(victims)
	if len(victims) > 0 {
		s.peakBytes = s.stats.Bytes
	}
	return err
}

func (s *Store) remove(victims []*record) (err error) {
	if len(victims) == 0 {
		return nil
	}
	// The state comes first, or a crash would make these look lost. A full disk may refuse even that.
	if err := s.writeState(s.last, len(s.records)-len(victims)); err != nil && !isFull(err) {
		return err
	}
	s.forget(victims)
	for _, r := range victims {
		s.progress()
		if failure := os.Remove(s.path(r.Entry.ID)); failure != nil && !errors.Is(failure, fs.ErrNotExist) {
			err = failure
		}
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.stats.Removed += uint64(len(victims))
	return err
}

// forget takes records out of the index.
func (s *Store) forget(records []*record) {
	if len(records) == 0 {
		return
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, r := range records {
		delete(s.byID, r.Entry.ID)
		s.stats.Bytes -= r.size()
		r.gone = true
	}
	s.records = slices.DeleteFunc(s.records, func(r *record) bool { return r.gone })
}
