package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/monitor"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/service/episode"
	"github.com/procwitness/procwitness/internal/service/memory"
	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/internal/service/trigger"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	// triageRule names the origin of an episode's bundle, so that "--origin rule" lists all that the daemon captured.
	triageRule     = "triage"
	capturesAtOnce = 4
	// longestInterval is how far their cost can space out the passes, and mostStretch by what factor, as a short
	// interval has been asked for.
	longestInterval, mostStretch = 10 * time.Second, 10
)

func (d *daemon) openHistory(stateDir, spool string) {
	log := d.log.Named("episode")
	url := func() string { return d.config.Load().Episodes.Webhook }
	d.history = episode.NewHistory(episode.HistoryConfig{
		Dir: episode.Dir(stateDir), Spool: episode.Dir(spool), Tells: func() bool { return url() != "" }, Log: log,
		Held: func() error {
			_, err := d.store.List(store.Query{Limit: 1}) // it has an index only while it has the lock
			return err
		},
	})
	d.webhook = episode.NewWebhook(d.history, url, log)
	host, _ := os.Hostname()
	d.episodes = episode.NewTracker(d.history, text.Escape(host), store.BootID(), log)
}

func policyOf(c *config.Config) episode.Policy {
	return episode.Policy{Capture: *c.Episodes.Capture, After: c.Episodes.For.Duration, CapturesPerMinute: c.Episodes.CapturesPerMinute}
}

// governedHost has the monitor's readings give way to those who have asked for a collection, when memory is short.
type governedHost struct {
	monitor.Host
	memory *memory.Governor
}

func (h governedHost) Read(ctx context.Context, order monitor.Order) monitor.Report {
	limited, done, err := h.memory.Collect(ctx, memory.Rule)
	if err != nil {
		return monitor.Report{Outcome: observe.OutcomeOf(err)}
	}
	defer done()
	return h.Host.Read(limited, order)
}

// newMonitor makes the rules, the episodes and the daemon's health the users of the monitor.
func (d *daemon) newMonitor(host monitor.Host) *monitor.Monitor {
	var clock scanClock
	return monitor.New(governedHost{host, d.recorder.Memory}, monitor.Users{
		Settings: d.monitorSettings, Resume: d.episodes.Resume, Keeps: d.episodes.Keeps,
		Looked: func(look monitor.Look) {
			d.noteLook(look)
			d.afterPass(&clock, look)
		},
		Found: func(findings monitor.Findings) {
			if d.episodes.Observe(time.Now(), findings); len(findings.Causes)+len(findings.Ended) > 0 {
				d.captures.Wake()
			}
		},
	})
}

func (d *daemon) monitorSettings() monitor.Settings {
	c := d.config.Load()
	s := monitor.Settings{Interval: c.Scan.Interval.Duration, Longest: longestInterval, Causes: c.Episodes.Enabled}
	for _, rule := range c.Rules {
		if rule.Enabled { // it must see a thread a few times before it is due
			s.Longest = min(s.Longest, max(rule.For/3, s.Interval))
		}
	}
	if s.Stands, s.Confirm = policyOf(c).Ages(); s.Causes {
		s.Interval = min(s.Interval, c.Episodes.Interval.Duration)
		d.history.Reserve()
	} else {
		d.episodes.Resume()
		d.episodes.Abandon()
	}
	s.Longest = min(s.Longest, mostStretch*s.Interval)
	d.mu.Lock()
	defer d.mu.Unlock()
	d.lookDue = time.Now().Add(3*c.Collect.Timeout.Duration + max(s.Interval, s.Longest)) // the threads, the sockets and their owners
	return s
}

func (d *daemon) noteLook(look monitor.Look) {
	var err error
	if d.config.Load().Episodes.Enabled {
		if d.metrics.Look(look.Outcome.Status, look.Read, nil); !look.Outcome.IsOK() {
			err = fmt.Errorf("the look for root causes: %s: %s", look.Outcome.Status, text.Escape(look.Outcome.Detail))
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if err != nil && d.lookErr == nil {
		d.log.Warn("looks are missing processes", "error", err)
	} else if err == nil && d.lookErr != nil {
		d.log.Info("looks see every process again")
	}
	if look.Slow != "" && d.slow == "" {
		d.log.Warn("without eBPF the passes cost more, so a hang can take longer to be noticed", "because", look.Slow, "at_most_every", longestInterval)
	}
	d.lookErr, d.slow = err, look.Slow
}

// nextEpisodeCapture is a monitor.Source.
func (d *daemon) nextEpisodeCapture() func(context.Context) {
	if order, ok := d.episodes.Due(time.Now()); ok {
		return func(ctx context.Context) { d.captureEpisode(ctx, order) }
	}
	return nil
}

func processes(waiters []episode.Process) []trigger.Process {
	list := make([]trigger.Process, len(waiters))
	for i, p := range waiters {
		list[i] = trigger.Process(p)
	}
	return list
}

// captureEpisode gives the bundle the origin of the built-in rule, where that rule has left the hang to the episode.
func (d *daemon) captureEpisode(ctx context.Context, order episode.Order) {
	rule, blind := triageRule, false
	if name, ok := d.triggers.Yielding(processes(order.Waiters)); ok {
		rule = name
	}
	var (
		got     trigger.Result
		err     error
		subject int
	)
	if b := order.Bundle; b != nil {
		var kept recorder.Result
		kept, err = d.recorder.Keep(b, "rule:"+rule)
		subject, got = b.Subject.PID, resultOf(kept)
		d.metrics.Collection("rule:"+rule, time.Since(b.StartedAt), err)
	} else {
		subject = order.Waiters[0].PID
		got, err = d.collect(ctx, trigger.Order{Rule: rule, PID: subject, StartTicks: order.Waiters[0].StartTicks, Keep: func(b *evidence.Bundle) bool {
			blind = trigger.SawNothing(b)
			return !blind
		}})
	}
	if ctx.Err() != nil && order.Bundle == nil {
		return // a capture that a stop has cut short is left for the next daemon
	}
	result := episode.Result{Bundle: got.Bundle, Err: err}
	switch {
	case err != nil:
	case blind || got.Bundle == "":
		result.Err = errors.New("procwitness could not read any thread")
	case got.StoreErr != nil:
		result.Stored = got.Stored
	case rule != triageRule:
		d.triggers.Credit(time.Now(), rule, subject, got.Bundle)
	}
	d.episodes.Done(time.Now(), order, result)
}
