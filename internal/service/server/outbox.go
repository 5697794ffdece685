package server

import (
	"slices"
	"sync"
	"time"
)

const (
	// maxOutbox is the memory of all answers that wait for their readers.
	maxOutbox = 96 << 20
	// No answer is dropped for another in its first moments, in which most readers finish.
	outboxGrace = time.Second
)

// outbox bounds the answers that are being sent, which hold no slot. When it is full, the reader that has
// been silent the longest is dropped.
type outbox struct {
	mu      sync.Mutex
	held    int64
	parcels []*parcel
}

type parcel struct {
	size         int64
	began, moved time.Time
	setDeadline  func(time.Time) error
	dropped      bool
}

// admit waits for room, which it makes within outboxGrace. An answer larger than the outbox goes alone.
func (o *outbox) admit(size int64, setDeadline func(time.Time) error) *parcel {
	p := &parcel{size: size, setDeadline: setDeadline}
	for !o.tryAdmit(p) {
		time.Sleep(10 * time.Millisecond)
	}
	return p
}

func (o *outbox) tryAdmit(p *parcel) bool {
	o.mu.Lock()
	defer o.mu.Unlock()
	for o.held > 0 && o.held+p.size > maxOutbox {
		old := slices.DeleteFunc(slices.Clone(o.parcels), func(p *parcel) bool { return time.Since(p.began) < outboxGrace })
		if len(old) == 0 {
			return false
		}
		slowest := slices.MinFunc(old, func(a, b *parcel) int { return a.moved.Compare(b.moved) })
		_ = slowest.setDeadline(time.Now()) // fails only if the connection is closed already
		o.drop(slowest)
	}
	p.began, p.moved = time.Now(), time.Now()
	o.held, o.parcels = o.held+p.size, append(o.parcels, p)
	return true
}

// extend gives a parcel's reader time for one more chunk.
func (o *outbox) extend(p *parcel) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !p.dropped {
		p.moved = time.Now()
		_ = p.setDeadline(p.moved.Add(writeTimeout))
	}
}

func (o *outbox) leave(p *parcel) {
	o.mu.Lock()
	defer o.mu.Unlock()
	if !p.dropped {
		o.drop(p)
	}
}

// drop needs mu.
func (o *outbox) drop(p *parcel) {
	p.dropped, o.held = true, o.held-p.size
	o.parcels = slices.DeleteFunc(o.parcels, func(other *parcel) bool { return other == p })
}
