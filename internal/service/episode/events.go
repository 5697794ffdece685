package episode

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

// EventName is what has happened to an episode.
type EventName string

// The events.
const (
	Began EventName = "began"
	Ended EventName = "ended"
)

// endKept is how long the end of an episode waits for the receiver. Its start waits for as long as it is open.
const endKept = 24 * time.Hour

// news returns the events that are still to be told once a record has moved on to the next state of its episode.
// The end replaces a start that was not told, which is no longer true.
func news(before *record, after *evidence.Episode) []EventName {
	paged := before.Revision > 0 && !before.Episode.Brief
	switch {
	case after.Brief:
	case !after.Open && (!paged || before.Episode.Open):
		return []EventName{Ended}
	case after.Open && (!paged || !before.Episode.Open):
		return []EventName{Began}
	}
	return before.Undelivered
}

// event returns what the webhook is still to be told of an entry, once that is visible.
func (e *entry) event() (Event, bool) {
	if e.shown == nil || len(e.latest.Undelivered) == 0 || e.shown.Episode.Open != e.latest.Episode.Open || e.shown.Episode.Brief != e.latest.Episode.Brief {
		return Event{}, false
	}
	event := Event{Event: Ended, Episode: e.shown.Episode}
	if event.Episode.Open {
		event.Event = Began
	}
	return event, slices.Contains(e.latest.Undelivered, event.Event)
}

func (e *Event) happened() time.Time {
	if e.Event == Ended {
		return e.Episode.EndedAt
	}
	return e.Episode.BeganAt
}

// undelivered returns the events that the webhook is still to be told, oldest first, and a channel that is closed when
// they may have changed.
func (h *History) undelivered() (events []Event, changed <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range h.entries {
		switch event, ok := e.event(); {
		case !ok:
		case event.Event == Ended && time.Since(event.Episode.EndedAt) > endKept:
			h.giveUp(e)
		default:
			events = append(events, event)
		}
	}
	slices.SortFunc(events, func(a, b Event) int { return a.happened().Compare(b.happened()) })
	return events, h.changed
}

// markDelivered notes that an event needs no more tries.
func (h *History) markDelivered(event Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e := h.entries[event.Episode.ID]; e != nil && e.latest.Episode.Open == event.Episode.Open {
		h.clearUndelivered(e)
	}
}

// giveUp and clearUndelivered need mu.
func (h *History) giveUp(e *entry) {
	if len(e.latest.Undelivered) > 0 && h.Tells() {
		h.Log.Error("the webhook was not told of the end of an episode", "episode", e.latest.Episode.ID)
		h.dropped, h.droppedAt = h.dropped+1, time.Now()
	}
	h.clearUndelivered(e)
}

func (h *History) clearUndelivered(e *entry) {
	next := *e.latest
	next.Undelivered = nil
	e.latest = &next
	h.poke()
}

// givenUp counts the events that were never told, and says when the last one went.
func (h *History) givenUp() (uint64, time.Time) {
	h.mu.Lock()
	defer h.mu.Unlock()
	return h.dropped, h.droppedAt
}
