package server

import (
	"testing"
	"time"
)

func TestAFullOutboxDropsTheMostSilentReader(t *testing.T) {
	var (
		o         outbox
		deadlines [3]time.Time
	)
	admit := func(i int, size int64) *parcel {
		return o.admit(size, func(at time.Time) error { deadlines[i] = at; return nil })
	}
	reading, silent := admit(0, maxOutbox/2), admit(1, maxOutbox/2)
	if o.tryAdmit(&parcel{size: 1}) {
		t.Fatal("an answer was dropped as soon as it was begun")
	}
	reading.began, silent.began = time.Time{}, time.Time{}
	o.extend(reading)
	third := admit(2, 1)
	o.extend(silent)
	if now := time.Now(); !deadlines[0].After(now) || deadlines[1].IsZero() || deadlines[1].After(now) {
		t.Errorf("deadlines %v", deadlines)
	}
	for _, p := range []*parcel{reading, silent, third} {
		o.leave(p)
	}
	if o.held != 0 || !o.tryAdmit(&parcel{size: 2 * maxOutbox}) {
		t.Errorf("%d bytes are left, or a large answer cannot go alone", o.held)
	}
}
