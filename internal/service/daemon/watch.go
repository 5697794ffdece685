package daemon

import (
	"context"
	"errors"
	"fmt"
	"os"
	"runtime/debug"
	"strings"
	"sync"
	"time"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/service/episode"
	"github.com/procwitness/procwitness/internal/service/memory"
	"github.com/procwitness/procwitness/internal/service/store"
	"github.com/procwitness/procwitness/internal/service/trigger"
	"github.com/procwitness/procwitness/internal/watch"
)

const (
	// triageRule names the origin of an episode's bundle, so that "--origin rule" lists all that the daemon captured.
	triageRule = "triage"
	// Several captures run at once, so that one which stalls does not make the others late.
	capturesAtOnce = 3
	// On a large host on which nothing is stuck, looks are spaced out a little, to take this part of a core.
	passShare = 300
	// A look that is brought forward still waits for this part of the interval.
	earlyLookShare = 4
	// After a look has run out of time, as on a host that lacks CPU, the next gets this many times as much.
	morePatience = 3
)

// look is what the latest look at the host left for the other loops.
type look struct {
	began  time.Time
	states string
	err    error
}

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
	d.episodes = episode.NewTracker(d.history, evidence.EscapeText(host), store.BootID(), log)
}

// watchLoop has a goroutine of its own, as a look that reads a sick process must not delay the rules.
func (d *daemon) watchLoop(ctx context.Context) {
	var (
		monitor  *collector.Monitor
		captures sync.WaitGroup
		slots    = make(chan struct{}, capturesAtOnce)
		early    bool
		last     watch.Findings
	)
	defer captures.Wait()
	for d.history.AwaitLoad(); ctx.Err() == nil; {
		c, began := d.config.Load(), time.Now()
		interval, options := c.Episodes.Interval.Duration, c.Collect.Options()
		if last.Status == evidence.StatusTimeout {
			options.Timeout *= morePatience
		}
		d.mu.Lock()
		d.lookDue = began.Add(2*options.Timeout + 2*interval) // a look may also read culprits again
		d.mu.Unlock()
		next, inherited := began.Add(interval), d.episodes.Resume()
		if c.Episodes.Enabled {
			if monitor == nil {
				monitor = d.collector.NewMonitor(d.episodes.IsEpisode)
				d.history.Reserve()
			}
			monitor.Resume(inherited)
			last = d.look(ctx, options, monitor)
			if len(last.Causes) == 0 {
				next = began.Add(min(max(interval, last.PassCost*passShare), interval+interval/2))
			}
			// Something new gets a second look soon, so that a short stall is not missed. A host on which there is
			// always something new gets no more than twice the looks.
			early = last.Unsettled && !early
			if at := d.episodes.NextLook(); early {
				next = time.Time{}
			} else if !at.IsZero() && at.Before(next) {
				next = at
			}
			d.startCaptures(ctx, &captures, slots)
		} else {
			monitor = nil
			d.episodes.Abandon()
			d.noteLook(look{})
		}
		select {
		case <-time.After(max(time.Until(next), interval/earlyLookShare)):
		case <-d.rewatch:
		case <-ctx.Done():
		}
	}
}

func (d *daemon) look(ctx context.Context, options collector.Options, monitor *collector.Monitor) (findings watch.Findings) {
	began := time.Now()
	limited, done, err := d.recorder.Memory.Collect(ctx, memory.Rule)
	if err == nil {
		findings, err = monitor.Look(limited, options)
		done()
	}
	if ctx.Err() != nil {
		return watch.Findings{}
	}
	if err == nil {
		d.episodes.Observe(time.Now(), findings)
	}
	d.metrics.Look(findings.Status, findings.Read, err)
	if err == nil && findings.Status != evidence.StatusOK {
		err = fmt.Errorf("%s: %s", findings.Status, findings.Reason)
	}
	d.noteLook(look{began, findings.States, err})
	if findings.Read > 0 {
		debug.FreeOSMemory()
	}
	return findings
}

func (d *daemon) noteLook(l look) {
	if l.err != nil {
		l.err = fmt.Errorf("the look for root causes: %w", l.err)
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	if l.err != nil && d.lastLook.err == nil {
		d.log.Warn("looks are missing processes", "error", l.err)
	} else if l.err == nil && d.lastLook.err != nil {
		d.log.Info("looks see every process again")
	}
	d.lastLook = l
}

// nothingToScan reports that the latest look found no thread in the states of the rules, and that no rule is in such a
// hurry that it cannot wait for the next look.
func (d *daemon) nothingToScan(c *config.Config, states string) bool {
	interval := c.Episodes.Interval.Duration
	for _, rule := range c.Rules {
		if rule.Enabled && rule.For < 3*interval {
			return false
		}
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	l := d.lastLook
	fresh := l.err == nil && time.Since(l.began) < 2*interval
	return fresh && states != "all" && !strings.ContainsAny(l.states, states)
}

// startCaptures starts a worker for each capture that is due. A worker goes on for as long as there are more.
func (d *daemon) startCaptures(ctx context.Context, workers *sync.WaitGroup, slots chan struct{}) {
	due := func() (episode.Order, bool) {
		return d.episodes.Due(time.Now(), func(waiters []episode.Process, by time.Time) bool {
			return d.triggers.Expects(processes(waiters), by)
		})
	}
	for len(slots) < cap(slots) {
		order, ok := due()
		if !ok {
			return
		}
		slots <- struct{}{}
		workers.Go(func() {
			defer func() { <-slots }()
			for ; ok && ctx.Err() == nil; order, ok = due() {
				d.captureEpisode(ctx, order)
			}
		})
	}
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
	subject, rule, blind := order.Waiters[0], triageRule, false
	if name, ok := d.triggers.Yielding(processes(order.Waiters)); ok {
		rule = name
	}
	got, err := d.collect(ctx, trigger.Order{
		Rule: rule, PID: subject.PID, StartTicks: subject.StartTicks,
		Keep: func(b *evidence.Bundle) bool {
			blind = trigger.SawNothing(b)
			return !blind
		},
	})
	if ctx.Err() != nil {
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
		d.triggers.Credit(time.Now(), rule, subject.PID, got.Bundle)
	}
	d.episodes.Done(time.Now(), order, result)
}
