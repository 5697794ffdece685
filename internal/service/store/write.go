package store

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

const (
	tidyEvery      = time.Minute
	loadRetryEvery = time.Second
)

// write is a bundle on its way to the disk.
type write struct {
	entry Entry
	body  []byte // compressed
	done  chan error
}

// Put stores a sealed bundle, given as its bytes and as the value that they were made from. It
// returns nil only once the bundle would survive a power cut. After an error from a stuck disk the
// bundle waits in a bounded backlog, and is stored if the disk comes back.
func (s *Store) Put(b *evidence.Bundle, data []byte, origin string) error {
	return s.Begin(b, data, origin)()
}

// Begin is Put in two steps, so that a collection can go on while its bundles are written.
func (s *Store) Begin(b *evidence.Bundle, data []byte, origin string) (wait func() error) {
	w := &write{entry: Describe(b, len(data), origin), body: compress(data), done: make(chan error, 1)}
	done := w.done // w holds the body, which a waiter must not keep alive
	s.mu.Lock()
	defer s.mu.Unlock()
	switch size := diskSize(int64(len(w.body))); {
	case !isHex(w.entry.ID, idLength):
		done <- ErrBadID
	case s.stats.Backlog > 0 && s.backlogBytes+size > maxBacklogBytes:
		s.stats.Lost++
		done <- fmt.Errorf("%w: %d bundles are already waiting for the disk of %s", ErrUnavailable, s.stats.Backlog, s.dir)
	default:
		s.stats.Backlog++
		s.backlogBytes += size
		s.writes <- w
	}
	return func() error {
		s.mu.Lock()
		patience := s.deadline
		if s.isStalled() {
			patience = 0
		}
		s.mu.Unlock()
		if len(done) > 0 {
			return <-done
		}
		select {
		case err := <-done:
			return err
		case <-time.After(patience):
			return s.stalled()
		}
	}
}

// runWriter is the only goroutine that changes the directory.
func (s *Store) runWriter(ctx context.Context) {
	defer close(s.stopped)
	s.step(s.load)
	close(s.tried)
	for {
		s.step(s.tidy)
		pause := tidyEvery
		if s.folder == nil {
			pause = loadRetryEvery
		}
		for tick := time.After(pause); tick != nil; {
			select {
			case w := <-s.writes:
				s.finish(w)
			case <-tick:
				tick = nil
			case <-ctx.Done():
				for len(s.writes) > 0 {
					s.finish(<-s.writes)
				}
				if s.folder != nil {
					s.step(s.saveState)
					s.folder.Close()
				}
				return
			}
		}
	}
}

// step runs some disk work so that others can see it stall, and logs each new way of failing.
func (s *Store) step(work func() error) {
	s.mu.Lock()
	s.busySince = time.Now()
	s.mu.Unlock()
	err := work()
	s.mu.Lock()
	s.busySince = time.Time{}
	s.mu.Unlock()
	if err != nil {
		s.setErr(fmt.Errorf("%w: %w", ErrUnavailable, err))
	}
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

func (s *Store) finish(w *write) {
	var err error
	s.step(func() error {
		if err = s.load(); err == nil {
			err = s.commit(w)
		}
		return err
	})
	s.mu.Lock()
	s.stats.Backlog--
	s.backlogBytes -= diskSize(int64(len(w.body)))
	if err != nil {
		s.stats.Lost++
		err = fmt.Errorf("%w: %w", ErrUnavailable, err)
	}
	s.mu.Unlock()
	s.setErr(err)
	w.done <- err
	if s.folder != nil {
		s.step(s.expire)
	}
}

// commit lists a bundle only once it is durable, so no cursor points past what a crash leaves.
func (s *Store) commit(w *write) error {
	s.mu.Lock()
	_, have := s.byID[w.entry.ID]
	r := &record{Format: format, Seq: s.last + 1, Entry: w.entry}
	s.mu.Unlock()
	if have {
		return nil
	}
	r.Entry.StoredAt = time.Now().UTC()
	head, err := r.header()
	if err != nil {
		return err
	}
	r.size = diskSize(int64(len(head) + len(w.body)))
	if err := s.writeFile(s.path(r.Entry.ID), head, w.body); err != nil {
		// The rename may have happened, and the next bundle takes this sequence number.
		_ = os.Remove(s.path(r.Entry.ID))
		return err
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.last = r.Seq
	s.add(r)
	s.announce()
	return nil
}

// add and announce need mu.
func (s *Store) add(r *record) {
	s.records = append(s.records, r)
	s.byID[r.Entry.ID] = r
	s.stats.Bytes += r.size
}

func (s *Store) announce() {
	close(s.grown)
	s.grown = make(chan struct{})
}

func (s *Store) tidy() error {
	if err := s.load(); err != nil {
		return err
	}
	// The next bundle may be days away, so the state file tests whether a failing disk has recovered.
	if s.Stats().Err != nil {
		s.saved = math.MaxUint64
	}
	// Removals come first because they need no free space.
	err := errors.Join(s.removeTemporaries(), s.expire(), s.saveState())
	if err == nil {
		s.setErr(nil)
	}
	return err
}

// expire applies retention.
func (s *Store) expire() error {
	for {
		s.mu.Lock()
		if len(s.records) == 0 || !s.expired(s.records[0]) {
			s.mu.Unlock()
			return nil
		}
		oldest, only := s.records[0], len(s.records) == 1
		s.mu.Unlock()
		s.progress()
		// Without a bundle, only the state file remembers where the cursor stands.
		if only {
			if err := s.saveState(); err != nil {
				return err
			}
		}
		if err := os.Remove(s.path(oldest.Entry.ID)); err != nil && !errors.Is(err, fs.ErrNotExist) {
			return err
		}
		s.mu.Lock()
		s.records[0] = nil
		s.records = s.records[1:]
		delete(s.byID, oldest.Entry.ID)
		s.stats.Bytes -= oldest.size
		s.stats.Removed++
		s.mu.Unlock()
	}
}

// expired needs mu.
func (s *Store) expired(r *record) bool {
	keep := s.retention
	// The newest bundle stays whatever its size: it has just been acknowledged.
	return (keep.MaxBytes > 0 && s.stats.Bytes > keep.MaxBytes && len(s.records) > 1) ||
		(keep.MaxBundles > 0 && len(s.records) > keep.MaxBundles) ||
		(keep.MaxAge > 0 && time.Since(r.Entry.StoredAt) > keep.MaxAge)
}
