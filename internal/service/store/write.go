package store

import (
	"context"
	"fmt"
	"os"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

const tidyEvery = 2 * time.Second

// queued is a bundle on its way to the disk.
type queued struct {
	entry Entry
	body  Packed
	write *Write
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
	case s.stats.Backlog > 0 && s.backlogBytes+size > maxBacklogBytes:
		s.stats.Lost++
		w.end(fmt.Errorf("%w: %d bundles are already waiting for the disk of %s", ErrUnavailable, s.stats.Backlog, s.dir))
	default:
		s.stats.Backlog++
		s.backlogBytes += size
		s.writes <- &queued{entry, body, w}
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
// bounded backlog, and is stored if the disk comes back.
func (w *Write) Wait() error {
	s := w.store
	s.mu.Lock()
	patience := s.deadline
	if s.isStalled() {
		patience = 0
	}
	s.mu.Unlock()
	select {
	case <-w.done:
	case <-time.After(patience):
	}
	if ended, err := w.Result(); ended {
		return err
	}
	return s.stalled()
}

// runWriter is the only goroutine that changes the directory or the index.
func (s *Store) runWriter(ctx context.Context) {
	defer close(s.stopped)
	s.step(func() error {
		err := s.load()
		if err == nil && s.key == nil {
			s.mendKeys()
		}
		return err
	})
	close(s.tried)
	s.step(s.tidy)
	tick := time.NewTicker(tidyEvery)
	defer tick.Stop()
	for {
		select {
		case q := <-s.writes:
			s.finish(q)
		case id := <-s.unreadable:
			s.step(func() error { return s.discard(id) })
		case <-tick.C:
			s.step(s.tidy)
		case <-ctx.Done():
			for len(s.writes) > 0 {
				s.finish(<-s.writes)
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
			err = s.commit(q)
		}
		if err != nil {
			return err
		}
		s.setErr(nil)
		return s.expire()
	})
	s.mu.Lock()
	s.stats.Backlog--
	s.backlogBytes -= diskSize(q.body.Held())
	if err != nil {
		s.stats.Lost++
		s.refused = min(q.body.Held(), maxProbe)
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	s.mu.Unlock()
	q.write.end(err)
}

// commit lists a bundle only once it and its number are durable. So no cursor points past what a crash
// leaves, and the loss of the file leaves a gap that can be counted.
func (s *Store) commit(q *queued) error {
	if s.byID[q.entry.ID] != nil {
		return nil
	}
	r := &record{
		Format: format, Seq: s.last + 1, Entry: q.entry, Mark: s.mark, Clock: s.clock.advanced().Time, Frame: q.body.Held(),
	}
	r.Entry.StoredAt = time.Now().UTC()
	head, err := r.header()
	if err != nil {
		return err
	}
	r.length = int64(len(head)) + r.Frame
	err = s.writeBundle(r, head, q.body)
	for isFull(err) && s.makeRoom(r.size()) {
		err = s.writeBundle(r, head, q.body)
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
