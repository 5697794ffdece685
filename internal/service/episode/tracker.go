package episode

import (
	"crypto/rand"
	"encoding/hex"
	"fmt"
	"slices"
	"sync"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/watch"
)

const (
	// shortest is how long a cause must have lasted to be an episode. Healthy programs wait for each other all day.
	shortest = 5 * time.Second
	// saveEvery is how far the last sighting of an open episode may lag on disk.
	saveEvery  = 30 * time.Second
	maxParties = 4096
	maxBundles = 32
	maxSummary = 1024
)

// Policy says which episodes are captured.
type Policy struct {
	Capture           bool
	After             time.Duration
	CapturesPerMinute int
}

// Process is an identity that survives the reuse of a PID.
type Process struct {
	PID        int
	StartTicks uint64
}

func processOf(p evidence.Party) Process { return Process{p.PID, p.StartTicks} }

// Tracker turns a monitor's findings into episodes. It is safe for concurrent use, and never waits for a disk.
type Tracker struct {
	history      *History
	host, bootID string
	log          hclog.Logger

	mu       sync.Mutex
	policy   Policy
	limiter  *rate.Limiter
	live     []*hang
	waiting  map[Process]*hang
	ended    map[string]time.Time // when each cause was last cleared, for a while
	captured []offer
}

// hang is a cause that is being followed. It has an ID once it is an episode.
type hang struct {
	evidence.Episode
	waiters     []evidence.Party // at the latest look, the best subject first
	began, seen time.Time        // these have a monotonic reading, unless they came from the disk
	missed      time.Time        // the first of the latest looks that did not find it
	inherited   bool             // an earlier daemon saw it, and this one has not yet
	doubt       watch.Doubt      // as of the latest look
	held        evidence.Cause   // while its waiters have given up
	savedAt     time.Time
	savedCause  string
	capture     captureState
}

// NewTracker returns a tracker that captures nothing until it is configured.
func NewTracker(history *History, host, bootID string, log hclog.Logger) *Tracker {
	return &Tracker{history: history, host: host, bootID: bootID, log: log, ended: map[string]time.Time{}}
}

// Configure replaces the policy.
func (t *Tracker) Configure(p Policy) {
	t.mu.Lock()
	defer t.mu.Unlock()
	if t.limiter == nil || p.CapturesPerMinute != t.policy.CapturesPerMinute {
		t.limiter = rate.NewLimiter(rate.Limit(p.CapturesPerMinute)/60, p.CapturesPerMinute)
	}
	t.policy = p
}

// Resume takes up the episodes that an earlier daemon left open, and returns their causes for the monitor to check.
func (t *Tracker) Resume() (causes []evidence.Cause) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, r := range t.history.inherit() {
		e := r.Episode
		h := &hang{Episode: e, waiters: e.Waiters, began: e.BeganAt, seen: e.LastSeenAt, inherited: true}
		h.capture.done = len(e.Bundles) > 0
		switch {
		case e.BootID != t.bootID:
			t.end(h, evidence.EndingReboot, h.seen)
		case slices.ContainsFunc(t.live, func(other *hang) bool { return other.Cause == e.Cause }):
			t.end(h, evidence.EndingUnobserved, h.seen) // the disk gave it too late
		default:
			t.live = append(t.live, h)
			causes = append(causes, evidence.Cause{
				ID: e.Cause, Kind: e.Kind, Summary: e.Summary, Cycle: e.Cycle, Waiters: e.Waiters, Culprits: e.Culprits,
				Chain: r.Chain, Holds: r.Holds,
			})
		}
	}
	t.index()
	return causes
}

// Abandon ends every episode, for when the host is no longer watched.
func (t *Tracker) Abandon() {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.live {
		t.end(h, evidence.EndingUnobserved, h.seen)
	}
	t.live, t.waiting = nil, nil
}

// Observe takes in a look that ended at now.
func (t *Tracker) Observe(now time.Time, findings watch.Findings) {
	t.mu.Lock()
	defer t.mu.Unlock()
	byCause, found := map[string]*hang{}, map[*hang]bool{}
	for _, h := range t.live {
		byCause[h.Cause] = h
	}
	for _, cause := range findings.Causes {
		if h := byCause[cause.ID]; h != nil {
			found[h] = true
		}
	}
	for _, cause := range findings.Causes {
		h := byCause[cause.ID]
		if h == nil {
			h = t.renamed(cause, found)
		}
		if doubt, ok := findings.Doubts[cause.ID]; ok {
			if h != nil {
				found[h] = true
				t.keep(now, h, cause, doubt)
			}
			continue
		}
		if h == nil {
			h = t.follow(now, cause)
		}
		found[h] = true
		t.update(now, h, cause)
	}
	t.live = slices.DeleteFunc(t.live, func(h *hang) bool { return !found[h] && !findings.Blind && t.miss(now, h, findings.Doubts[h.Cause]) })
	for cause, at := range t.ended {
		if now.Sub(at) > time.Hour {
			delete(t.ended, cause)
		}
	}
	t.index()
}

// renamed returns the hang of a cause whose ID is new, or nil. A cause gets another ID when one of its roots goes, and
// is then known by its waiters.
func (t *Tracker) renamed(cause evidence.Cause, taken map[*hang]bool) *hang {
	for _, party := range cause.Waiters {
		if h := t.waiting[processOf(party)]; h != nil && !taken[h] && h.Kind == cause.Kind {
			h.Cause = cause.ID
			return h
		}
	}
	return nil
}

// keep holds on to a hang that a look neither found nor showed to be over.
func (t *Tracker) keep(now time.Time, h *hang, cause evidence.Cause, doubt watch.Doubt) {
	changed := doubt.State != h.doubt.State
	if h.ID != "" && changed {
		t.log.Warn("an episode stays open", "episode", h.ID, "because", doubt.Why)
	}
	if h.doubt, h.missed = doubt, (time.Time{}); doubt.State != watch.Held {
		return
	}
	if h.waiters, h.seen, h.inherited, h.held = nil, now, false, cause; changed || now.Sub(h.savedAt) >= saveEvery {
		h.savedAt = now
		t.save(h)
	}
}

// IsEpisode reports whether a cause is that of an open episode.
func (t *Tracker) IsEpisode(cause string) bool {
	t.mu.Lock()
	defer t.mu.Unlock()
	return slices.ContainsFunc(t.live, func(h *hang) bool { return h.Cause == cause && h.ID != "" })
}

// Unread says why it cannot be told whether some open episodes go on, if that is so of any.
func (t *Tracker) Unread() error {
	t.mu.Lock()
	defer t.mu.Unlock()
	unread := slices.DeleteFunc(slices.Clone(t.live), func(h *hang) bool { return h.ID == "" || h.doubt.State != watch.Unread })
	if len(unread) == 0 {
		return nil
	}
	which := "episode " + unread[0].ID
	if len(unread) > 1 {
		which += fmt.Sprintf(" and %d more", len(unread)-1)
	}
	return fmt.Errorf("%s cannot be judged, and will stay open: %s", which, text.Clip(unread[0].doubt.Why, maxSummary))
}

func (t *Tracker) follow(now time.Time, cause evidence.Cause) *hang {
	h := &hang{began: now.Add(-time.Duration(cause.ForMS) * time.Millisecond)}
	if ended := t.ended[cause.ID]; ended.After(h.began) {
		h.began = ended
	}
	h.Episode = evidence.Episode{Host: t.host, BootID: t.bootID, Open: true, BeganAt: wall(h.began)}
	t.live = append(t.live, h)
	return h
}

func wall(t time.Time) time.Time { return t.UTC().Truncate(time.Millisecond) }

func (t *Tracker) update(now time.Time, h *hang, cause evidence.Cause) {
	before := h.Episode
	h.held = evidence.Cause{}
	h.waiters, h.seen, h.missed, h.inherited, h.doubt = cause.Waiters, now, time.Time{}, false, watch.Doubt{}
	h.Cause, h.Kind, h.Cycle, h.Summary = cause.ID, cause.Kind, cause.Cycle, text.Clip(cause.Summary, maxSummary)
	h.Waiters, h.Culprits = union(h.Waiters, cause.Waiters), union(h.Culprits, cause.Culprits)
	h.WaiterCount = max(h.WaiterCount, cause.WaiterCount)
	if h.ID == "" {
		if now.Sub(h.began) < t.shortest() {
			return
		}
		h.ID = newID()
		t.log.Warn("an episode began", "episode", h.ID, "kind", h.Kind, "waiters", h.WaiterCount, "summary", h.Summary)
		t.takeOffers(h)
	}
	grew := len(h.Waiters) > len(before.Waiters) || len(h.Culprits) > len(before.Culprits)
	if grew || h.Kind != before.Kind || h.Cause != h.savedCause || now.Sub(h.savedAt) >= saveEvery {
		h.savedAt = now
		t.save(h)
	}
}

func (t *Tracker) shortest() time.Duration { return min(shortest, t.policy.After) }

func newID() string {
	var id [8]byte
	_, _ = rand.Read(id[:]) // it never fails
	return hex.EncodeToString(id[:])
}

// union leaves the old list as it is, as the history shares it.
func union(old, more []evidence.Party) []evidence.Party {
	place := make(map[Process]int, len(old))
	for i, party := range old {
		place[processOf(party)] = i
	}
	all := slices.Clone(old)
	for _, party := range more {
		switch i, known := place[processOf(party)]; {
		case !known && len(all) < maxParties:
			all = append(all, party)
		case known && all[i].Container == "" && party.Pod+party.Container != "": // the names could not be read at first
			all[i].ContainerID, all[i].Pod, all[i].Container, all[i].Image = party.ContainerID, party.Pod, party.Container, party.Image
		}
	}
	return all
}

// miss reports whether a hang that a look did not find is over. An episode takes two such looks, since one may fall
// between two tries of a loop.
func (t *Tracker) miss(now time.Time, h *hang, doubt watch.Doubt) (over bool) {
	switch {
	case h.ID == "":
	case h.missed.IsZero():
		h.missed, h.doubt = now, doubt
		return false
	case h.inherited:
		t.end(h, evidence.EndingUnobserved, h.seen)
	case h.doubt.State == watch.Unconfirmed:
		t.end(h, evidence.EndingUnconfirmed, h.missed)
	default:
		t.end(h, evidence.EndingCleared, h.missed)
	}
	return true
}

func (t *Tracker) end(h *hang, how evidence.Ending, at time.Time) {
	if h.ID == "" {
		return
	}
	h.Open, h.End, h.EndedAt, h.held = false, how, h.after(at), evidence.Cause{}
	t.ended[h.Cause] = at
	t.log.Info("an episode ended", "episode", h.ID, "end", how, "lasted", text.Duration(h.Lasted(at)))
	t.save(h)
}

// after counts from the beginning, so that setting the host's clock does not change how long an episode lasted.
func (h *hang) after(at time.Time) time.Time { return wall(h.BeganAt.Add(max(at.Sub(h.began), 0))) }

func (t *Tracker) save(h *hang) {
	h.LastSeenAt, h.savedCause = h.after(h.seen), h.Cause
	t.history.put(h.Episode, h.held)
}

func (t *Tracker) index() {
	t.waiting = map[Process]*hang{}
	for _, h := range t.live {
		for _, party := range h.waiters {
			t.waiting[processOf(party)] = h
		}
	}
}

// NextLook returns when a look would next settle something: that a cause is an episode, is due for its capture, or is
// over. It returns the zero time if there is no such moment.
func (t *Tracker) NextLook() (next time.Time) {
	t.mu.Lock()
	defer t.mu.Unlock()
	for _, h := range t.live {
		var at time.Time
		switch due := h.began.Add(t.policy.After); {
		case h.doubt.State == watch.Unread || h.doubt.State == watch.Held:
			continue
		case h.ID == "":
			at = h.began.Add(t.shortest())
		case !h.missed.IsZero():
			at = h.missed
		case t.policy.Capture && !h.capture.done && h.seen.Before(due):
			at = due
		default:
			continue
		}
		if next.IsZero() || at.Before(next) {
			next = at
		}
	}
	return next
}
