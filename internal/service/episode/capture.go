package episode

import (
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
)

const (
	// A rule's bundle may come before its episode does, so the latest are remembered.
	maxOffers = 256
	// After a failure, the next try waits for this long.
	retryAfter = 10 * time.Second
)

type captureState struct {
	done, underWay bool
	notBefore      time.Duration                  // of its age, for a stall that has a bundle from an earlier time
	inHand         *evidence.Bundle               // from the reading that found it
	stored         func() (ended bool, err error) // while its bundle waits for a stuck disk
	bundle         string
	failedAt       time.Time
	err            error
}

// Order asks for the one bundle of an episode.
type Order struct {
	// Waiters begins with the process to collect.
	Waiters []Process
	// Bundle is set if that has been done, and only the sealing is left.
	Bundle *evidence.Bundle
	hang   *hang
}

// Result is what an Order gave.
type Result struct {
	Bundle string
	Err    error
	// Stored is set if the bundle is not on disk yet, and says without waiting what has become of the write.
	Stored func() (ended bool, err error)
}

// offer is a bundle that a rule has stored.
type offer struct {
	of     Process
	bundle string
	at     time.Time
}

// isRipe reports whether a hang has been seen to last long enough to be captured.
func (t *Tracker) isRipe(h *hang) bool {
	return t.policy.Capture && !h.inherited && h.seen.Sub(h.began) >= max(t.policy.After, h.capture.notBefore)
}

// Keeps reports whether a reading that finds a cause should keep its evidence.
func (t *Tracker) Keeps(cause string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return t.policy.Capture && t.policy.After <= Stands && !slices.ContainsFunc(t.live, func(h *hang) bool { return h.Cause == cause })
}

// Due returns the next capture that is owed, if any. Each Order must be answered with Done.
func (t *Tracker) Due(now time.Time) (Order, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range slices.Concat(t.live, t.recent) {
		c := &h.capture
		if c.stored != nil {
			t.settle(now, h)
		}
		present := h.Open && !h.missed && len(h.waiters) > 0 && t.isRipe(h)
		if c.inHand == nil && !present || c.done || c.underWay || now.Sub(c.failedAt) < retryAfter {
			continue
		}
		if !t.limiter.AllowN(now, 1) {
			break
		}
		order := Order{Bundle: c.inHand, hang: h}
		for _, party := range h.waiters {
			order.Waiters = append(order.Waiters, processOf(party))
		}
		c.underWay, c.inHand = true, nil
		return order, true
	}
	return Order{}, false
}

// Done takes the result of an order.
func (t *Tracker) Done(now time.Time, order Order, result Result) {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := order.hang
	switch c := &h.capture; {
	case errors.Is(result.Err, collector.ErrNoTarget): // the next look names another waiter, or none
		*c = captureState{done: c.done, failedAt: now}
	case result.Stored != nil:
		c.stored, c.bundle = result.Stored, result.Bundle
	case result.Err != nil:
		t.failed(now, h, result.Err)
	default:
		t.attach(h, result.Bundle)
	}
}

func (t *Tracker) settle(now time.Time, h *hang) {
	if ended, err := h.capture.stored(); err != nil {
		t.failed(now, h, fmt.Errorf("not stored: %w", err))
	} else if ended {
		t.attach(h, h.capture.bundle)
	}
}

func (t *Tracker) failed(now time.Time, h *hang, err error) {
	if h.capture.err == nil {
		t.log.Error("an episode could not be captured, and will be tried again", "episode", h.ID, "error", err)
	}
	h.capture = captureState{done: h.capture.done, failedAt: now, err: err}
}

func (t *Tracker) attach(h *hang, bundle string) {
	h.capture = captureState{done: true}
	if len(h.Bundles) < maxBundles {
		h.Bundles = append(slices.Clip(h.Bundles), bundle)
		t.log.Info("an episode was captured", "episode", h.ID, "bundle", bundle)
		t.save(h)
	}
}

// Offer gives a bundle that a rule has stored to the episode in which its process waits, which then needs no other.
func (t *Tracker) Offer(now time.Time, of Process, bundle string) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if h := t.waiting[of]; h != nil {
		t.attach(h, bundle)
		return
	}
	t.captured = append(t.captured[max(0, len(t.captured)-maxOffers+1):], offer{of, bundle, now})
}

func (t *Tracker) takeOffers(h *hang) {
	t.captured = slices.DeleteFunc(t.captured, func(o offer) bool {
		waits := slices.ContainsFunc(h.waiters, func(p evidence.Party) bool { return processOf(p) == o.of })
		if waits && !o.at.Before(h.began) {
			t.attach(h, o.bundle)
		}
		return waits
	})
}

// Covers reports whether a process waits in an episode that has its bundle, or will have it by the time that it has
// lasted for limit.
func (t *Tracker) Covers(p Process, limit time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.waiting[p]
	if h == nil || !t.policy.Capture {
		return false
	}
	return h.capture.done || h.capture.underWay || h.capture.notBefore > 0 || !h.inherited && h.capture.err == nil && t.policy.After <= limit
}

// Recapture owes another bundle to each open episode that has lost all of its own.
func (t *Tracker) Recapture(isStored func(id string) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.live {
		if !slices.ContainsFunc(h.Bundles, isStored) {
			h.capture.done, h.capture.notBefore = false, 0
		}
	}
}

// Failure says why an open episode lacks its bundle, if one does through a fault.
func (t *Tracker) Failure() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.live {
		if err := h.capture.err; err != nil {
			return fmt.Errorf("episode %s is not captured: %w", h.ID, err)
		}
	}
	return nil
}
