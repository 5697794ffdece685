package episode

import (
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

// news returns the events that lead from a record to the next state of its episode.
func news(before *record, after *evidence.Episode) (events []EventName) {
	isNew := before.Revision == 0
	if isNew {
		events = append(events, Began)
	}
	if !after.Open && (isNew || before.Episode.Open) {
		events = append(events, Ended)
	}
	return events
}

// untold returns the oldest event that the webhook is still to be told. If there is none, it returns a channel that is
// closed when there may be.
func (h *History) untold() (*Event, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var (
		oldest *Event
		at     time.Time
	)
	for _, e := range h.entries {
		if e.shown == nil || len(e.latest.Untold) == 0 {
			continue
		}
		name, happened := e.latest.Untold[0], e.shown.Episode.BeganAt
		if name == Ended {
			happened = e.shown.Episode.EndedAt // zero until the end is visible
		}
		if !happened.IsZero() && (oldest == nil || happened.Before(at)) {
			oldest, at = &Event{Event: name, Episode: e.shown.Episode}, happened
		}
	}
	if oldest == nil {
		return nil, h.changed
	}
	return oldest, nil
}

// told notes that the event which untold returned needs no more tries.
func (h *History) told(event *Event) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e := h.entries[event.Episode.ID]; e != nil && len(e.latest.Untold) > 0 {
		next := *e.latest
		next.Untold = next.Untold[1:]
		e.latest = &next
		h.poke()
	}
}
