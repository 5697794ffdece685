package helper

import (
	"encoding/gob"
	"os"
	"sync"
	"time"

	"github.com/procwitness/procwitness/internal/kernel/procfile"
)

// Results wait this long, or until there are this many, before they are sent. The timer runs on another thread, so a
// read that blocks holds back nothing but itself.
const flushAfter, flushAt = 2 * time.Millisecond, 256

// flusher sends the results that have waited for flushAfter. The jobs of a helper share its timer: most take far less
// than that, and to set a timer wakes another thread.
type flusher struct {
	mu    sync.Mutex
	timer *time.Timer
	armed bool
	due   func() // sends what is waiting, or is nil if nothing is
}

// arm is called with the lock held.
func (f *flusher) arm() {
	switch {
	case f.armed:
	case f.timer != nil:
		f.timer.Reset(flushAfter)
	default:
		f.timer = time.AfterFunc(flushAfter, func() {
			f.mu.Lock()
			defer f.mu.Unlock()
			if f.armed = false; f.due != nil {
				f.due()
			}
		})
	}
	f.armed = true
}

// Stream is a job's way back to the parent.
type Stream[Rec any] struct {
	// Files came with the request, and are closed after the job.
	Files []*os.File
	// Bulk came with the request, and is overwritten after the job.
	Bulk []byte

	guard *memoryGuard
	*flusher
	wire    *wire
	pending report[Rec]
	eager   bool
	give    []*os.File
	err     error
}

// Dir returns one of Files as a directory.
func (s *Stream[Rec]) Dir(i int) procfile.Dir { return procfile.Dir(s.Files[i].Fd()) }

// Begin names the read that comes next. It counts as progress.
func (s *Stream[Rec]) Begin(step Step) {
	s.guard.claim(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.pending.Step = step
	s.schedule(s.eager)
}

// Send passes a result on. It must not be changed afterwards.
func (s *Stream[Rec]) Send(record Rec) { s.SendOrMerge(record, nil) }

// SendOrMerge is Send, unless the result before is still waiting and merge has made that stand for both.
func (s *Stream[Rec]) SendOrMerge(record Rec, merge func(last *Rec) bool) {
	s.guard.claim(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	if n := len(s.pending.Records); merge == nil || n == 0 || !merge(&s.pending.Records[n-1]) {
		s.pending.Records = append(s.pending.Records, record)
	}
	s.schedule(len(s.pending.Records) >= flushAt)
}

// SendBulk passes data on at once, so that its memory can be used again.
func (s *Stream[Rec]) SendBulk(data []byte) {
	s.guard.claim(0)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.flush(nil, data)
}

// Give hands open files to the parent when the job ends. The job closes none of them.
func (s *Stream[Rec]) Give(files ...*os.File) { s.give = append(s.give, files...) }

func (s *Stream[Rec]) schedule(now bool) {
	if now {
		s.flush(nil, nil)
	} else if s.due == nil {
		s.due = func() { s.flush(nil, nil) }
		s.arm()
	}
}

func (s *Stream[Rec]) flush(files []*os.File, bulk []byte) {
	if s.due = nil; s.err == nil {
		s.err = s.wire.sendWith(files, bulk, func(enc *gob.Encoder) error { return enc.Encode(&s.pending) })
	}
	s.pending.Records = s.pending.Records[:0]
}
