package episode

import (
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/watch"
)

// bench drives a tracker by hand, on a clock of its own.
type bench struct {
	*Tracker
	now      time.Time
	orders   int
	result   Result
	expected bool
}

func newBench(inherited ...evidence.Episode) *bench {
	h := NewHistory(HistoryConfig{Tells: always})
	for _, e := range inherited {
		h.inherited = append(h.inherited, &record{Episode: e})
	}
	b := &bench{Tracker: NewTracker(h, "db1", "boot", hclog.NewNullLogger()), now: epoch, result: Result{Bundle: "own"}}
	b.Configure(Policy{Capture: true, After: 30 * time.Second, CapturesPerMinute: 20})
	return b
}

func cause(id string, lasted time.Duration, pids ...int) watch.Findings {
	c := evidence.Cause{ID: id, Kind: evidence.KindFileLock, ForMS: lasted.Milliseconds(), WaiterCount: len(pids)}
	for _, pid := range pids {
		c.Waiters = append(c.Waiters, evidence.Party{PID: pid})
	}
	return watch.Findings{Causes: []evidence.Cause{c}}
}

// looks makes n looks, 10 s apart.
func (b *bench) looks(n int, findings watch.Findings) {
	for range n {
		b.now = b.now.Add(10 * time.Second)
		b.Observe(b.now, findings)
		if order, ok := b.Due(b.now, func([]Process, time.Time) bool { return b.expected }); ok {
			b.orders++
			b.Done(b.now, order, b.result)
		}
	}
}

func (b *bench) only(t *testing.T) evidence.Episode {
	t.Helper()
	b.history.mu.Lock()
	defer b.history.mu.Unlock()
	if n := len(b.history.entries); n != 1 {
		t.Fatalf("%d episodes", n)
	}
	for _, e := range b.history.entries {
		return e.latest.Episode
	}
	return evidence.Episode{}
}

func TestTheLifeOfAnEpisode(t *testing.T) {
	b := newBench()
	b.looks(1, cause("passing", time.Second, 9))
	b.looks(3, cause("a", 7*time.Second, 1, 2))
	if b.orders != 0 || !b.NextLook().Equal(epoch.Add(43*time.Second)) {
		t.Errorf("%d captures, and the next look at %v", b.orders, b.NextLook())
	}
	b.looks(1, watch.Findings{})
	b.looks(5, cause("renamed", 0, 2, 3))
	b.looks(2, watch.Findings{})
	e := b.only(t)
	if b.orders != 1 || e.End != evidence.EndingCleared || len(e.Waiters) != 3 || e.WaiterCount != 2 || len(e.Bundles) != 1 ||
		e.BeganAt.Sub(epoch) != 13*time.Second || e.LastSeenAt.Sub(epoch) != 100*time.Second || e.EndedAt.Sub(epoch) != 110*time.Second {
		t.Errorf("%d captures: %+v", b.orders, e)
	}
}

func TestALookThatSawNothingEndsAndConfirmsNothing(t *testing.T) {
	b, unread := newBench(), cause("a", 0, 1)
	unread.Doubts = map[string]watch.Doubt{"a": {State: watch.Unread, Why: "it is too large"}}
	b.looks(2, cause("a", 0, 1))
	b.looks(9, watch.Findings{Blind: true})
	for range 9 { // two looks must miss it in a row
		b.looks(1, watch.Findings{})
		b.looks(9, unread)
	}
	if e := b.only(t); !e.Open || b.orders != 0 || !strings.Contains(fmt.Sprint(b.Unread()), "too large") || !b.NextLook().IsZero() {
		t.Errorf("%d captures, %v: %+v", b.orders, b.Unread(), e)
	}
	if b.looks(1, cause("a", 0, 1)); b.Unread() != nil {
		t.Error(b.Unread())
	}
}

func TestAnEpisodeWithoutWaitersIsClearedOnlyOnEvidence(t *testing.T) {
	b, held := newBench(), cause("a", 0, 1)
	held.Doubts = map[string]watch.Doubt{"a": {State: watch.Held}}
	b.looks(2, cause("a", 0, 1))
	b.looks(9, held)
	if e := b.only(t); !e.Open || b.orders != 0 || b.Unread() != nil || b.now.Sub(e.LastSeenAt) > saveEvery {
		t.Errorf("%d captures: %+v", b.orders, e)
	}
	b.looks(1, watch.Findings{Doubts: map[string]watch.Doubt{"a": {State: watch.Unconfirmed}}})
	b.looks(1, watch.Findings{})
	if e := b.only(t); e.End != evidence.EndingUnconfirmed || strings.Contains(worded(Event{Event: Ended, Episode: e}).Text, "Cleared") {
		t.Errorf("%+v", e)
	}
}

func TestAFailedOrLostCaptureIsMadeAgain(t *testing.T) {
	b, hang := newBench(), cause("a", time.Minute, 1)
	b.result = Result{Bundle: "lost", Stored: func() (bool, error) { return true, errors.New("full") }}
	b.looks(2, hang)
	if b.Failure() == nil || b.Covers(Process{PID: 1}, time.Hour) {
		t.Error("a failed capture counts")
	}
	b.result = Result{Bundle: "own"}
	b.looks(3, hang)
	b.Recapture(func(string) bool { return false })
	b.looks(3, hang)
	if e := b.only(t); !slices.Equal(e.Bundles, []string{"own", "own"}) || b.Failure() != nil {
		t.Errorf("%+v", e)
	}
}

func TestARulesBundleServesTheEpisode(t *testing.T) {
	for name, looksBefore := range map[string]int{"before the episode": 1, "just after it is due": 4} {
		b := newBench()
		b.expected = true
		b.looks(looksBefore, cause("a", 0, 1, 2))
		b.Offer(b.now, Process{PID: 2}, "rule's")
		b.looks(9, cause("a", 0, 1, 2))
		if e := b.only(t); !slices.Equal(e.Bundles, []string{"rule's"}) || !b.Covers(Process{PID: 1}, 0) {
			t.Errorf("%s: %+v", name, e)
		}
	}
	b := newBench()
	b.expected = true
	if b.looks(6, cause("a", 0, 1)); b.orders != 1 {
		t.Error("a rule that never fires holds the capture back")
	}
}

func TestARebootEndsAnEpisodeWhenItWasLastSeen(t *testing.T) {
	old := evidence.Episode{ID: "e", BootID: "earlier", Open: true, BeganAt: epoch.Add(-time.Hour), LastSeenAt: epoch.Add(-time.Minute)}
	b := newBench(old)
	if causes, e := b.Resume(), b.only(t); len(causes) > 0 || e.End != evidence.EndingReboot || !e.EndedAt.Equal(old.LastSeenAt) {
		t.Errorf("%+v", e)
	}
}
