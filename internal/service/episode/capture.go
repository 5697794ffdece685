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
	// A rule that is about to capture a waiter is given this long to do so.
	ruleGrace = 15 * time.Second
	// A rule's bundle may come before its episode does, so the latest are remembered.
	maxOffers = 256
	// After a failure, the next try waits for this long.
	retryAfter = 10 * time.Second
)

type captureState struct {
	done, underWay bool
	stored         func() (ended bool, err error) // while its bundle waits for a stuck disk
	bundle         string
	failedAt       time.Time
	err            error
}

// Order asks for the one bundle of an episode.
type Order struct {
	// Waiters begins with the process to collect.
	Waiters []Process
	hang    *hang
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

// Due returns the next capture that is owed, if any. Each Order must be answered with Done. expected reports
// whether a rule will have captured one of some processes by a time.
func (t *Tracker) Due(now time.Time, expected func(waiters []Process, by time.Time) bool) (Order, bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.live {
		c, due := &h.capture, h.began.Add(t.policy.After)
		if c.stored != nil {
			t.settle(now, h)
		}
		ripe := h.ID != "" && !h.inherited && h.missed.IsZero() && len(h.waiters) > 0 && !h.seen.Before(due)
		if !t.policy.Capture || !ripe || c.done || c.underWay || now.Sub(c.failedAt) < retryAfter {
			continue
		}
		order := Order{hang: h}
		for _, party := range h.waiters {
			order.Waiters = append(order.Waiters, processOf(party))
		}
		if by := due.Add(ruleGrace); now.Before(by) && expected(order.Waiters, by) {
			continue
		}
		if !t.limiter.AllowN(now, 1) {
			break
		}
		c.underWay = true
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
	if h := t.waiting[of]; h != nil && h.ID != "" {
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
// lasted for patience.
func (t *Tracker) Covers(p Process, patience time.Duration) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	h := t.waiting[p]
	if h == nil || h.ID == "" || !t.policy.Capture {
		return false
	}
	return h.capture.done || h.capture.underWay || !h.inherited && h.capture.err == nil && t.policy.After <= patience
}

// Recapture owes another bundle to each open episode that has lost all of its own.
func (t *Tracker) Recapture(isStored func(id string) bool) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.live {
		h.capture.done = slices.ContainsFunc(h.Bundles, isStored)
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
