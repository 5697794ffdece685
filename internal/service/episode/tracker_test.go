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
	"github.com/procwitness/procwitness/internal/monitor"
)

// bench drives a tracker by hand, on a clock of its own.
type bench struct {
	*Tracker
	now    time.Time
	orders int
	result Result
}

func newBench(inherited ...evidence.Episode) *bench {
	h := NewHistory(HistoryConfig{Tells: always})
	for _, e := range inherited {
		h.inherited = append(h.inherited, &record{Episode: e})
	}
	b := &bench{Tracker: NewTracker(h, "db1", "boot", hclog.NewNullLogger()), now: epoch, result: Result{Bundle: "own"}}
	b.Configure(Policy{Capture: true, After: Stands, CapturesPerMinute: 20})
	return b
}

// cause returns one that began some time before now, and has just been found.
func (b *bench) cause(id string, lasted time.Duration, pids ...int) monitor.Cause {
	c := monitor.Cause{Was: id, Began: b.now.Add(-lasted), Seen: b.now}
	c.ID, c.Kind, c.WaiterCount, c.Chain = id, evidence.KindFileLock, len(pids), []evidence.Wait{{Resource: "/srv/" + id[:1]}}
	for _, pid := range pids {
		c.Waiters = append(c.Waiters, evidence.Party{PID: pid})
	}
	return c
}

func (b *bench) observe(findings monitor.Findings) {
	b.Observe(b.now, findings)
	if order, ok := b.Due(b.now); ok {
		b.orders++
		b.Done(b.now, order, b.result)
	}
}

// lasts has the monitor report a cause each second, for some seconds.
func (b *bench) lasts(seconds int, c monitor.Cause) monitor.Cause {
	for range seconds {
		if b.now = b.now.Add(time.Second); c.Doubt.State != monitor.Unread {
			c.Seen = b.now
		}
		b.observe(monitor.Findings{Causes: []monitor.Cause{c}})
		c.Bundle = nil
	}
	return c
}

func (b *bench) ends(c monitor.Cause) {
	c.Missed, b.now = b.now, b.now.Add(2*time.Second)
	b.observe(monitor.Findings{Ended: []monitor.Cause{c}})
}

func (b *bench) undelivered() []EventName {
	b.history.mu.Lock()
	defer b.history.mu.Unlock()
	for _, e := range b.history.entries {
		return e.latest.Undelivered
	}
	return nil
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
	c := b.lasts(1, b.cause("a", time.Second, 1, 2))
	if e := b.only(t); b.orders != 1 || !e.Brief || len(b.undelivered()) > 0 {
		t.Errorf("after 2 s it must be kept, and page nobody: %d captures, %v: %+v", b.orders, b.undelivered(), e)
	}
	if c = b.lasts(3, c); b.only(t).Brief || !slices.Equal(b.undelivered(), []EventName{Began}) {
		t.Errorf("after 5 s it must page: %v", b.undelivered())
	}
	c.ID, c.Waiters = "renamed", []evidence.Party{{PID: 2}, {PID: 3}}
	c = b.lasts(96, c)
	c.Killed = c.Waiters[1:]
	b.ends(c)
	e := b.only(t)
	if b.orders != 1 || e.End != evidence.EndingCleared || len(e.Waiters) != 3 || e.WaiterCount != 2 || len(e.Bundles) != 1 || e.Cause != "renamed" ||
		e.BeganAt.Sub(epoch) != -time.Second || e.EndedAt.Sub(epoch) != 100*time.Second || !slices.Equal(e.Killed, c.Killed) {
		t.Errorf("%d captures: %+v", b.orders, e)
	}
	if said := worded(Event{Event: Ended, Episode: e}).Text; !strings.Contains(said, "kill") {
		t.Error(said)
	}
}

func TestTheEvidenceThatFoundACauseIsKeptThoughItsProcessesHaveGone(t *testing.T) {
	b := newBench()
	c := b.cause("a", Stands, 1)
	c.Bundle = &evidence.Bundle{}
	b.Observe(b.now, monitor.Findings{Causes: []monitor.Cause{c}})
	c.Missed = b.now
	b.Observe(b.now, monitor.Findings{Ended: []monitor.Cause{c}})
	if order, ok := b.Due(b.now); !ok || order.Bundle != c.Bundle {
		t.Fatalf("%+v", order)
	} else {
		b.Done(b.now, order, b.result)
	}
	if e := b.only(t); e.Open || len(e.Bundles) != 1 || len(b.undelivered()) > 0 {
		t.Errorf("%v: %+v", b.undelivered(), e)
	}
}

func TestAStallThatRecursIsOneEntryWithOneBundle(t *testing.T) {
	b := newBench()
	for run := range 100 { // each time with other processes
		b.ends(b.lasts(2, b.cause(fmt.Sprint("a", run), time.Second, 100+run)))
		b.now = b.now.Add(time.Minute)
	}
	e := b.only(t)
	if e.Count != 100 || b.orders != 1 || len(e.Waiters) > maxEarlier+1 || !e.FirstBeganAt.Equal(epoch.Add(-time.Second)) || len(b.undelivered()) > 0 {
		t.Errorf("%d captures, %v: %+v", b.orders, b.undelivered(), e)
	}
	c := b.lasts(100, b.cause("a-for-good", time.Second, 7))
	if e := b.only(t); !e.Open || b.orders != 2 || !slices.Equal(b.undelivered(), []EventName{Began}) {
		t.Errorf("one that lasts must page and be captured: %d captures, %v: %+v", b.orders, b.undelivered(), e)
	}
	b.ends(c)
	b.lasts(2, b.cause("a-again", time.Second, 8))
	b.lasts(2, b.cause("b", time.Second, 9))
	if n := len(b.history.entries); n != 3 {
		t.Errorf("a long hang and another file each keep their own entry, and there are %d", n)
	}
}

func TestAStallRecursWhetherOrNotItsParentWasRead(t *testing.T) {
	b := newBench()
	first, second := b.cause("a1", time.Second, 1, 2), b.cause("a2", time.Second, 3)
	first.Waiters[0].Name, first.Chain[0].Kind, first.Chain[0].Waiter.PID = "cron", first.Kind, 2
	first.Chain = slices.Insert(first.Chain, 0, evidence.Wait{Kind: evidence.KindChild, Resource: "a child"})
	b.ends(b.lasts(2, first))
	if b.lasts(2, second); b.only(t).Count != 2 {
		t.Errorf("%+v", b.only(t))
	}
}

func TestACauseThatCannotBeReadEndsAndConfirmsNothing(t *testing.T) {
	b := newBench()
	c := b.lasts(1, b.cause("a", time.Second, 1))
	c.Doubt = monitor.Doubt{State: monitor.Unread, Why: "it is too large"}
	c = b.lasts(90, c)
	if e := b.only(t); !e.Open || !e.Brief || !strings.Contains(fmt.Sprint(b.Unread()), "too large") {
		t.Errorf("%v: %+v", b.Unread(), e)
	}
	c.Doubt = monitor.Doubt{}
	if b.lasts(1, c); b.Unread() != nil {
		t.Error(b.Unread())
	}
}

func TestAnEpisodeWithoutWaitersIsClearedOnlyOnEvidence(t *testing.T) {
	b := newBench()
	c := b.lasts(9, b.cause("a", time.Second, 1))
	c.Doubt = monitor.Doubt{State: monitor.Held}
	c = b.lasts(90, c)
	if e := b.only(t); !e.Open || b.Unread() != nil || b.now.Sub(e.LastSeenAt) > saveEvery {
		t.Errorf("%+v", e)
	}
	c.Doubt = monitor.Doubt{State: monitor.Unconfirmed}
	b.ends(c)
	if e := b.only(t); e.End != evidence.EndingUnconfirmed || strings.Contains(worded(Event{Event: Ended, Episode: e}).Text, "Cleared") {
		t.Errorf("%+v", e)
	}
}

func TestAFailedOrLostCaptureIsMadeAgain(t *testing.T) {
	b := newBench()
	hang := b.cause("a", time.Minute, 1)
	b.result = Result{Bundle: "lost", Stored: func() (bool, error) { return true, errors.New("full") }}
	b.lasts(2, hang)
	if b.Failure() == nil || b.Covers(Process{PID: 1}, time.Hour) {
		t.Error("a failed capture counts")
	}
	b.result = Result{Bundle: "own"}
	b.lasts(30, hang)
	b.Recapture(func(string) bool { return false })
	b.lasts(30, hang)
	if e := b.only(t); !slices.Equal(e.Bundles, []string{"own", "own"}) || b.Failure() != nil {
		t.Errorf("%+v", e)
	}
}

func TestARulesBundleServesTheEpisode(t *testing.T) {
	for name, secondsBefore := range map[string]int{"before the episode": 0, "before it is due": 4} {
		b := newBench()
		b.Configure(Policy{Capture: true, After: 30 * time.Second, CapturesPerMinute: 20})
		c := b.lasts(secondsBefore, b.cause("a", time.Second, 1, 2))
		b.Offer(b.now, Process{PID: 2}, "rule's")
		b.lasts(90, c)
		if e := b.only(t); !slices.Equal(e.Bundles, []string{"rule's"}) || !b.Covers(Process{PID: 1}, 0) {
			t.Errorf("%s: %+v", name, e)
		}
	}
}

func TestARebootEndsAnEpisodeWhenItWasLastSeen(t *testing.T) {
	old := evidence.Episode{ID: "e", BootID: "earlier", Open: true, BeganAt: epoch.Add(-time.Hour), LastSeenAt: epoch.Add(-time.Minute)}
	b := newBench(old)
	if causes, e := b.Resume(), b.only(t); len(causes) > 0 || e.End != evidence.EndingReboot || !e.EndedAt.Equal(old.LastSeenAt) {
		t.Errorf("%+v", e)
	}
}
