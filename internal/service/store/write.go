package store

import (
	"cmp"
	"context"
	"fmt"
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

const tidyEvery = 2 * time.Second

// queued is a bundle on its way to the disk.
type queued struct {
	entry Entry
	body  Packed
	write *Write
	// spilled says that the spool may have a copy. It needs mu.
	spilled bool
}

// Write is the fate of one bundle. It does not keep the bundle in memory.
type Write struct {
	store *Store
	done  chan struct{}
	err   error
}

// Begin starts to store a sealed bundle, given as its bytes and as the value that they were made from.
func (s *Store) Begin(b *evidence.Bundle, body Packed, origin string) *Write {
	w := &Write{store: s, done: make(chan struct{})}
	entry := Describe(b, int(body.Size()), origin)
	s.mu.Lock()
	defer s.mu.Unlock()
	switch size := diskSize(body.Held()); {
	case !isHex(entry.ID, idLength):
		w.end(ErrBadID)
	case len(s.backlog) > 0 && s.backlogBytes+size > maxBacklogBytes:
		s.stats.Lost++
		w.end(fmt.Errorf("%w: %d bundles are already waiting for the disk of %s", ErrUnavailable, len(s.backlog), s.dir))
	default:
		q := &queued{entry: entry, body: body, write: w}
		s.backlog, s.backlogBytes = append(s.backlog, q), s.backlogBytes+size
		s.writes <- q
	}
	return w
}

func (w *Write) end(err error) {
	w.err = err
	close(w.done)
}

// Result never waits. A write has ended well once the bundle would survive a power cut.
func (w *Write) Result() (ended bool, err error) {
	select {
	case <-w.done:
		return true, w.err
	default:
		return false, nil
	}
}

// Wait returns nil once the write has ended well. After an error from a stuck disk the bundle stays in a
// bounded backlog and in the spool, and is stored if the disk comes back.
func (w *Write) Wait() error {
	s := w.store
	s.mu.Lock()
	timeout, lockedOut := s.deadline, s.lockedOut()
	if s.isStalled() || lockedOut != nil {
		timeout = 0
	}
	s.mu.Unlock()
	select {
	case <-w.done:
	case <-time.After(timeout):
	}
	if ended, err := w.Result(); ended {
		return err
	}
	s.spill()
	return cmp.Or(lockedOut, s.stalled())
}

// runWriter is the only goroutine that changes the directory or the index.
func (s *Store) runWriter(ctx context.Context) {
	defer close(s.stopped)
	s.step(func() error {
		s.leftovers()
		err := s.load()
		if err == nil && s.key == nil {
			s.repairKeys()
		}
		return err
	})
	close(s.tried)
	s.step(s.tidy)
	tick := time.NewTicker(tidyEvery)
	defer tick.Stop()
	for {
		writes := s.writes
		s.mu.Lock()
		if s.lockedOut() != nil {
			writes = nil // they wait, as for a frozen disk
		}
		s.mu.Unlock()
		select {
		case q := <-writes:
			s.finish(q)
		case id := <-s.unreadable:
			s.step(func() error { return s.discard(id) })
		case <-tick.C:
			s.step(s.tidy)
		case <-ctx.Done():
			for len(writes) > 0 {
				s.finish(<-writes)
			}
			if s.folder != nil {
				if s.id != "" {
					s.step(s.saveState)
				}
				s.folder.Close()
			}
			return
		}
	}
}

// step runs some disk work so that others can see it stall, and logs each new way of failing.
func (s *Store) step(work func() error) {
	s.progress()
	err := work()
	s.mu.Lock()
	s.busySince = time.Time{}
	s.mu.Unlock()
	if err != nil {
		s.setErr(fmt.Errorf("%w: %w", ErrUnavailable, err))
	}
}

// progress keeps many quick operations in one step from looking like a stall.
func (s *Store) progress() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busySince = time.Now()
}

func (s *Store) setErr(err error) {
	s.mu.Lock()
	was := s.stats.Err
	s.stats.Err = err
	s.mu.Unlock()
	switch {
	case err != nil && was == nil:
		s.log.Error("bundles cannot be stored", "error", err)
	case err == nil && was != nil:
		s.log.Info("the store works again")
	}
}

func (s *Store) finish(q *queued) {
	var err error
	s.step(func() error {
		if err = s.prepare(); err == nil {
			err = s.commit(q.entry, q.body)
		}
		if err != nil {
			return err
		}
		s.setErr(nil)
		return s.expire()
	})
	s.mu.Lock()
	s.backlog = slices.Delete(s.backlog, 0, 1)
	s.backlogBytes -= diskSize(q.body.Held())
	if err != nil {
		s.stats.Lost++
		s.refused = min(q.body.Held(), maxProbe)
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	q.write.end(err)
	spilled := q.spilled
	s.mu.Unlock()
	if spilled {
		_ = os.Remove(s.spoolPath(q.entry.ID)) // the store takes no bundle twice
	}
}

// commit lists a bundle only once it and its number are durable. So no cursor points past what a crash
// leaves, and the loss of the file leaves a gap that can be counted.
func (s *Store) commit(entry Entry, body Packed) error {
	if s.byID[entry.ID] != nil {
		return nil
	}
	r := &record{
		Format: format, Seq: s.last + 1, Entry: entry, Mark: s.mark, Clock: s.clock.advanced().Time, Frame: body.Held(),
	}
	r.Entry.StoredAt = time.Now().UTC()
	head, err := r.header()
	if err != nil {
		return err
	}
	r.length = int64(len(head)) + r.Frame
	err = s.writeBundle(r, head, body)
	for isFull(err) && s.makeRoom(r.size()) {
		err = s.writeBundle(r, head, body)
	}
	if err != nil {
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = r.Seq
	s.add(r)
	s.announce()
	return nil
}

func (s *Store) writeBundle(r *record, head []byte, body Packed) error {
	err := s.writeFile(s.path(r.Entry.ID), head, body.frame)
	if err == nil {
		s.free = s.room()
		err = s.writeState(r.Seq, len(s.records)+1)
	}
	if err != nil {
		// The rename may have happened, and the next bundle takes this sequence number.
		_ = os.Remove(s.path(r.Entry.ID))
	}
	return err
}

// add and announce need mu.
func (s *Store) add(r *record) {
	s.records = append(s.records, r)
	s.byID[r.Entry.ID] = r
	s.stats.Bytes += r.size()
	s.peakBytes = max(s.peakBytes, s.stats.Bytes)
}

func (s *Store) announce() {
	close(s.grown)
	s.grown = make(chan struct{})
}
