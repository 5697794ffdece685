package episode

import (
	"fmt"

	"github.com/procwitness/procwitness/evidence"
)

// Version is an episode at one point of its life. A later one has a higher Revision.
type Version struct {
	Episode  evidence.Episode
	Revision int
}

// milestone changes when an episode is captured and when it ends. In between it is not worth another copy.
func milestone(destination string, e *evidence.Episode) string {
	return fmt.Sprint(destination, " ", e.Open, " ", len(e.Bundles))
}

// Unshipped returns the oldest episode with news for a destination. If there is none, it returns a channel that is
// closed when there may be.
func (h *History) Unshipped(destination string) (*Version, <-chan struct{}) {
	h.mu.Lock()
	defer h.mu.Unlock()
	var oldest *record
	for _, e := range h.entries {
		if r := e.shown; r != nil && e.latest.Shipped != milestone(destination, &r.Episode) {
			if oldest == nil || r.Episode.BeganAt.Before(oldest.Episode.BeganAt) {
				oldest = r
			}
		}
	}
	if oldest == nil {
		return nil, h.changed
	}
	return &Version{oldest.Episode, oldest.Revision}, nil
}

// Shipped notes that a version has arrived.
func (h *History) Shipped(destination string, v *Version) {
	h.mu.Lock()
	defer h.mu.Unlock()
	if e := h.entries[v.Episode.ID]; e != nil {
		next := *e.latest
		next.Shipped = milestone(destination, &v.Episode)
		e.latest = &next
		h.poke()
	}
}
