package trigger

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"github.com/hashicorp/go-hclog"
	"golang.org/x/time/rate"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/monitor"
)

const (
	maxQueued = 64 // for each rule
	// forgetAfter bounds the memory of threads that incomplete lists keep missing.
	forgetAfter = 10 * time.Minute
)

// Engine runs rules over lists. One goroutine calls Observe; the other methods are for anyone.
type Engine struct {
	// Wake is called when Next may have something. It must not wait.
	Wake func()
	// Covers, if set before the first list of threads, reports whether a process is captured by other means no later than a rule
	// with this "for" would.
	Covers func(p Process, within time.Duration) bool

	capture Capture
	log     hclog.Logger
	memo    string
	busy    atomic.Bool           // a capture is under way
	threads map[threadID]progress // only Observe uses it

	mu        sync.Mutex
	memoStale bool
	rules     []*rule
	turn      int // counts through the rules
	unstored  []unstored
	stuck     map[evidence.WaitKind]int
	// recalled is what an earlier daemon had captured, by rule, until Configure hands it out.
	recalled map[string]map[threadID]uint64
}

// progress is what the lists have shown of one thread.
type progress struct {
	switches    uint64
	moved, seen time.Time
}

// New returns an engine without rules. memo is a file in which it notes what it has captured, so
// that a restart does not capture the same hangs again.
func New(capture Capture, memo string, log hclog.Logger) *Engine {
	e := &Engine{capture: capture, log: log, memo: memo, Wake: func() {}, threads: map[threadID]progress{}}
	e.recalled = e.readMemo()
	return e
}

// Configure replaces the rules. One that keeps its name keeps its history and its memory of
// captures, and gets another chance if it was disabled.
func (e *Engine) Configure(rules []Rule, capturesPerMinute int) {
	e.mu.Lock()
	defer e.mu.Unlock()
	next := make([]*rule, len(rules))
	for i, spec := range rules {
		r := newRule()
		maps.Copy(r.handled, e.recalled[spec.Name])
		if old := slices.IndexFunc(e.rules, func(r *rule) bool { return r.Name == spec.Name }); old >= 0 {
			r = e.rules[old]
		}
		if r.When.String() != spec.When.String() || !r.active() {
			clear(r.since)
		}
		if r.captures == nil || r.captures.Burst() != capturesPerMinute {
			r.captures = rate.NewLimiter(rate.Limit(capturesPerMinute)/60, capturesPerMinute)
		}
		if r.When.String() != spec.When.String() || r.Keep.String() != spec.Keep.String() {
			r.whenErr, r.keepErr = nil, nil
		}
		r.Rule, r.failures, r.disabled = spec, 0, ""
		_, r.neverFires = spec.WhyNeverFires()
		next[i] = r
	}
	e.rules, e.recalled = next, nil
}

// States returns the thread states that the next list of threads must cover. D is always among them, for
// the count of stuck threads.
func (e *Engine) States() string {
	e.mu.Lock()
	defer e.mu.Unlock()
	letters := []byte("D")
	for _, r := range e.rules {
		if !r.active() {
			continue
		}
		if r.States == "all" {
			return "all"
		}
		letters = append(letters, r.States...)
	}
	slices.Sort(letters)
	return string(slices.Compact(letters))
}

// Observe runs every rule over a list of threads and queues the captures that are due. It never waits for one.
func (e *Engine) Observe(ctx context.Context, now time.Time, listed monitor.ThreadList) {
	whole := listed.Status == evidence.StatusOK
	threads, stuck := e.track(now, listed.Samples, whole)
	e.mu.Lock()
	e.stuck = stuck
	e.settle(now)
	rules := e.rules
	e.mu.Unlock()
	for _, r := range rules {
		e.mu.Lock()
		spec, active, resume := r.Rule, r.active(), r.resumeAfter
		e.mu.Unlock()
		if !active {
			continue
		}
		// A slow predicate must not hold the lock that health checks and metrics take.
		result := spec.evaluate(ctx, threads, resume)
		result.covered = e.covered(spec, result.matches)
		if ctx.Err() != nil {
			return
		}
		e.mu.Lock()
		e.decide(now, r, result, whole)
		e.mu.Unlock()
	}
}

func (e *Engine) track(now time.Time, samples []monitor.Sample, whole bool) ([]sighting, map[evidence.WaitKind]int) {
	threads, stuck := make([]sighting, len(samples)), map[evidence.WaitKind]int{}
	for i := range samples {
		s := sighting{Sample: &samples[i]}
		p, known := e.threads[s.thread()]
		s.progressed = known && (p.switches != s.Switches || s.State == "R")
		if !known || s.progressed {
			p.moved = now
		} else if s.State == "D" {
			stuck[s.Kind]++
		}
		p.switches, p.seen, s.still = s.Switches, now, now.Sub(p.moved)
		e.threads[s.thread()], threads[i] = p, s
	}
	maps.DeleteFunc(e.threads, func(_ threadID, p progress) bool {
		return !p.seen.Equal(now) && (whole || now.Sub(p.seen) > forgetAfter)
	})
	return threads, stuck
}

// decide needs mu.
func (e *Engine) decide(now time.Time, r *rule, result evaluation, whole bool) {
	switch {
	case result.err != nil:
		e.failed(now, r, result.err)
	case result.tried > 0:
		r.failures = 0
	}
	r.whenErr, r.resumeAfter = result.err, result.stoppedAt
	found := r.sort(now, result, e.threads, whole)
	due := found.due
	for len(due) > 0 && len(r.jobs) < maxQueued && r.captures.AllowN(now, 1) {
		e.enqueue(r, due[:1], false)
		due = due[1:]
	}
	capped := pids(due)
	r.behind = 0
	if len(due) > 0 {
		r.behind = now.Sub(r.waiting[due[0].process])
	}
	// A process that has had its turn and failed is owed a bundle of its own.
	due = slices.DeleteFunc(due, func(h hang) bool { return r.retries[h.process] != retry{} })
	// The matches of a rule with "keep" are only candidates: they wait for their turn, unsummarised.
	if len(due) > 0 && r.Keep == nil && len(r.jobs) <= maxQueued && r.storms.AllowN(now, 1) {
		e.enqueue(r, due, true)
	}
	if found.unfinished == 0 && len(r.underWay) == 0 {
		r.captureErr = nil // the hangs that it was about have ended
	}
	for _, run := range []Run{
		{Outcome: Pending, PIDs: found.pending},
		{Outcome: Suppressed, Reason: reasonUnchanged, PIDs: found.unchanged},
		{Outcome: Suppressed, Reason: reasonEpisode, PIDs: found.covered},
		{Outcome: Suppressed, Reason: reasonCooldown, PIDs: found.cooling},
		{Outcome: Suppressed, Reason: reasonRateCap, PIDs: capped},
	} {
		if len(run.PIDs) > 0 {
			slices.Sort(run.PIDs)
			run.PIDs = slices.Compact(run.PIDs)
			e.record(now, r, run)
		}
	}
}

// failed and record need mu.
func (e *Engine) failed(now time.Time, r *rule, err error) {
	e.record(now, r, Run{Outcome: Failed, Reason: err.Error()})
	if r.fail(now, err) {
		e.record(now, r, Run{Outcome: Disabled, Reason: r.disabled})
	}
}

func (e *Engine) record(now time.Time, r *rule, run Run) {
	run.At = now.UTC()
	if !r.add(run) {
		return
	}
	level := hclog.Debug
	switch run.Outcome {
	case Captured, Summarised:
		level = hclog.Info
	case Failed, Disabled:
		level = hclog.Error
	case Pending, Suppressed, Discarded:
	}
	run = r.runs[len(r.runs)-1]
	e.log.Log(level, "rule "+string(run.Outcome), "rule", r.Name, "processes", run.Processes, "pids", run.PIDs, "bundle", run.Bundle, "reason", run.Reason)
}

// Status describes every rule.
func (e *Engine) Status() []Status {
	e.mu.Lock()
	defer e.mu.Unlock()
	list := make([]Status, len(e.rules))
	for i, r := range e.rules {
		list[i] = Status{
			Name: r.Name, States: r.States, When: r.When.String(), Keep: r.Keep.String(), For: r.For.String(), Cooldown: r.Cooldown.String(),
			Enabled: r.active(), DisabledReason: r.disabled, Problem: r.problem(),
			Runs: slices.Clone(r.runs), Totals: maps.Clone(r.totals),
		}
	}
	return list
}

// Stuck counts, by kind, the threads in state D that did not run between the last two lists.
func (e *Engine) Stuck() map[evidence.WaitKind]int {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.stuck)
}
