// Package episode follows the root causes on a host over time: it opens and closes their episodes, captures those
// that last, keeps the history on disk, and tells a webhook.
//
// It reads nothing of the host itself.
package episode

import (
	"cmp"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/evidence"
)

const (
	// maxBytes bounds the history as JSON, and so its memory.
	maxBytes = 4 << 20
	// diskTimeout is how long a change stays hidden while it waits for the disk.
	diskTimeout = 2 * time.Second
)

// HistoryConfig describes a history. Only Spool may be left out.
type HistoryConfig struct {
	Dir string
	// Spool is a directory on another filesystem, in which episodes outlast the daemon while Dir is stuck.
	Spool string
	// Held returns nil once no other daemon can be using Dir.
	Held func() error
	// Tells reports whether a webhook is to be told of what happens now.
	Tells func() bool
	Log   hclog.Logger
}

// History is the record of episodes. A change becomes visible once it is safe on disk, or else marked as unsaved.
// It is safe for concurrent use, and only Run waits for the disk.
type History struct {
	HistoryConfig
	wake, tried chan struct{}
	disk        disk     // only Run uses this and the next
	spooled     []string // files of an earlier daemon

	mu        sync.Mutex
	entries   map[string]*entry
	limit     int
	inherited []*record
	loaded    bool
	inUse     bool
	changed   chan struct{} // closed and replaced whenever a change becomes visible
	busySince time.Time
	err       error
	lostAt    time.Time
	dropped   uint64 // events that the webhook was never told
	droppedAt time.Time
}

// entry is one episode. What its pointers lead to is never changed.
type entry struct {
	latest, shown *record
	saved         *record // nil if its file must be written
	hiddenSince   time.Time
	file          stamp
}

// NewHistory returns a history that is empty until Run has read it.
func NewHistory(c HistoryConfig) *History {
	return &History{
		HistoryConfig: c, disk: disk{dir: c.Dir}, entries: map[string]*entry{},
		wake: make(chan struct{}, 1), tried: make(chan struct{}), changed: make(chan struct{}),
	}
}

// SetLimit says how many episodes to keep. Until then none is removed.
func (h *History) SetLimit(episodes int) {
	h.mu.Lock()
	defer h.mu.Unlock()
	h.limit = episodes
	h.poke()
}

func (h *History) poke() {
	select {
	case h.wake <- struct{}{}:
	default:
	}
}

// put records the state of an episode, and what the culprits of its cause hold. Their lists must not be changed afterwards.
func (h *History) put(episode evidence.Episode, held evidence.Cause) {
	h.mu.Lock()
	defer h.mu.Unlock()
	e := h.entries[episode.ID]
	if e == nil {
		e = &entry{latest: &record{Format: format}}
		h.entries[episode.ID] = e
	}
	next := *e.latest
	if h.Tells() {
		next.Undelivered = news(e.latest, &episode)
	}
	next.Episode, next.Revision, next.Chain, next.Holds = episode, next.Revision+1, held.Chain, held.Holds
	if e.latest = &next; e.hiddenSince.IsZero() {
		e.hiddenSince = time.Now()
		time.AfterFunc(diskTimeout, h.showOverdue)
	}
	h.trim()
	h.poke()
}

// showOverdue keeps a sick disk from hiding a hang.
func (h *History) showOverdue() {
	h.mu.Lock()
	defer h.mu.Unlock()
	for _, e := range h.entries {
		if !e.hiddenSince.IsZero() && time.Since(e.hiddenSince) >= diskTimeout {
			unsaved := *e.latest
			unsaved.Episode.Unsaved = true
			h.show(e, &unsaved)
		}
	}
}

// show needs mu.
func (h *History) show(e *entry, r *record) {
	if r.Revision == e.latest.Revision {
		e.hiddenSince = time.Time{}
	}
	if e.shown != nil && e.shown.Revision > r.Revision {
		return
	}
	e.shown = r
	h.announce()
}

func (h *History) announce() {
	close(h.changed)
	h.changed = make(chan struct{})
}

// trim applies the bounds, and needs mu. Short stalls go first while they are the larger half, so that a flood of
// them leaves the hangs that lasted and were captured.
func (h *History) trim() {
	var stalls, hangs []*record
	size := 0
	for _, e := range h.entries {
		switch size += e.latest.weight(); {
		case e.latest.Episode.Open:
		case len(e.latest.Episode.Bundles) == 0, e.latest.Episode.Brief:
			stalls = append(stalls, e.latest)
		default:
			hangs = append(hangs, e.latest)
		}
	}
	over := func() bool { return h.limit > 0 && (len(h.entries) > h.limit || size > maxBytes) }
	if !over() {
		return
	}
	byEnd := func(a, b *record) int { return a.Episode.EndedAt.Compare(b.Episode.EndedAt) }
	slices.SortFunc(stalls, byEnd)
	slices.SortFunc(hangs, byEnd)
	for over() && len(stalls)+len(hangs) > 0 {
		from := &hangs
		if len(stalls) > len(hangs) {
			from = &stalls
		}
		size -= (*from)[0].weight()
		h.giveUp(h.entries[(*from)[0].Episode.ID])
		delete(h.entries, (*from)[0].Episode.ID)
		*from = (*from)[1:]
	}
}

// AwaitLoad covers the moment after the start. It gives up on a stuck disk.
func (h *History) AwaitLoad() {
	select {
	case <-h.tried:
	case <-time.After(diskTimeout):
	}
}

// inherit returns, once, the episodes that an earlier daemon left open.
func (h *History) inherit() (open []*record) {
	h.mu.Lock()
	defer h.mu.Unlock()
	open, h.inherited = h.inherited, nil
	return open
}

// Reserve asks for some room to be set aside, for the episodes of a time when the disk is full.
func (h *History) Reserve() {
	h.mu.Lock()
	defer h.mu.Unlock()
	if !h.inUse {
		h.inUse = true
		h.poke()
	}
}

// List returns the episodes that overlap a span, in the order in which they began. A zero time sets no limit.
func (h *History) List(since, until time.Time) (list []evidence.Episode) {
	h.mu.Lock()
	for _, e := range h.entries {
		if e.shown != nil {
			list = append(list, e.shown.Episode)
		}
	}
	h.mu.Unlock()
	return within(list, since, until)
}

func within(list []evidence.Episode, since, until time.Time) []evidence.Episode {
	list = slices.DeleteFunc(list, func(e evidence.Episode) bool {
		return !e.Open && e.EndedAt.Before(since) || !until.IsZero() && cmp.Or(e.FirstBeganAt, e.BeganAt).After(until)
	})
	slices.SortFunc(list, func(a, b evidence.Episode) int {
		return cmp.Or(a.BeganAt.Compare(b.BeganAt), cmp.Compare(a.ID, b.ID))
	})
	return list
}

// Open counts by kind the open episodes that are not brief.
func (h *History) Open() map[evidence.WaitKind]int {
	h.mu.Lock()
	defer h.mu.Unlock()
	open := map[evidence.WaitKind]int{}
	for _, e := range h.entries {
		if e.shown != nil && e.shown.Episode.Open && !e.shown.Episode.Brief {
			open[e.shown.Episode.Kind]++
		}
	}
	return open
}

// Condition is how the history's files are doing.
type Condition struct {
	Loaded bool
	Err    error     // why they cannot be read or written now
	LostAt time.Time // when damaged ones were found, of which there was no copy
}

// Condition never waits for the disk.
func (h *History) Condition() Condition {
	h.mu.Lock()
	defer h.mu.Unlock()
	c := Condition{h.loaded, h.err, h.lostAt}
	if !h.busySince.IsZero() && time.Since(h.busySince) > diskTimeout {
		c.Err = fmt.Errorf("the disk of %s did not answer within %v", h.Dir, diskTimeout)
	}
	if c.Err != nil {
		c.Err = fmt.Errorf("the history of episodes: %w", c.Err)
	}
	return c
}
