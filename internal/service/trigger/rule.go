package trigger

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	"golang.org/x/time/rate"
)

// A rule is disabled after this many failed runs in a row, if they span this long.
const (
	disableAfterFailures = 3
	disableAfter         = time.Hour
)

// maxBehind is how long a process may wait for its turn before that is a problem of its rule.
const maxBehind = 15 * time.Minute

// Rule says which threads deserve a capture of their process.
type Rule struct {
	Name     string
	States   string // state letters, or "all"
	When     *Predicate
	Keep     *Predicate // nil keeps every capture
	For      time.Duration
	Cooldown time.Duration // between captures of one process
	Enabled  bool
	// Yields leaves to Engine.Covers the processes that it claims.
	Yields bool
}

// Identities that survive the reuse of a number.
type (
	threadID struct {
		tid   int
		start uint64
	}
	processID struct {
		pid   int
		start uint64
	}
)

func (s sighting) thread() threadID   { return threadID{s.TID, s.ThreadStartTicks} }
func (s sighting) process() processID { return processID{s.PID, s.StartTicks} }

// rule is a Rule and all that the engine remembers for it.
type rule struct {
	Rule
	history
	since    map[threadID]time.Time  // when each matching thread began to match
	owed     map[processID]time.Time // the same for each process, of its threads that are not captured
	handled  map[threadID]uint64     // the switch count of each thread when its capture was done
	cooling  map[processID]time.Time // when each process was captured
	waiting  map[processID]time.Time // since when each process has been due
	underWay map[processID]bool      // queued, being captured, or waiting for the disk
	retries  map[processID]retry
	jobs     []job
	captures *rate.Limiter
	storms   *rate.Limiter

	resumeAfter                  threadID      // where the last run ran out of time
	behind                       time.Duration // the longest wait for a turn
	whenErr, keepErr, captureErr error         // of the latest of each

	failures     int
	firstFailure time.Time
	disabled     string
	neverFires   error
}

func newRule() *rule {
	return &rule{
		history: history{totals: map[Outcome]uint64{}},
		since:   map[threadID]time.Time{}, handled: map[threadID]uint64{}, cooling: map[processID]time.Time{},
		underWay: map[processID]bool{}, retries: map[processID]retry{},
		storms: rate.NewLimiter(rate.Every(time.Minute), 1),
	}
}

func (r *rule) active() bool { return r.Enabled && r.disabled == "" }

func (r *rule) problem() string {
	switch err := cmp.Or(r.whenErr, r.captureErr, r.keepErr); {
	case !r.active():
	case r.neverFires != nil:
		return r.neverFires.Error()
	case err != nil:
		return strings.ToValidUTF8(err.Error(), "?")
	case r.behind > maxBehind:
		return fmt.Sprintf("a process has waited %v for its turn; narrow the rule, or raise scan.captures_per_minute",
			r.behind.Round(time.Minute))
	}
	return ""
}

// evaluation is the result of a rule's predicate over one list of threads.
type evaluation struct {
	tried   int
	matches []sighting
	err     error // the first; one odd thread does not hide the others
	// If the time ran out: at which thread, and those that were left.
	stoppedAt threadID
	untried   []sighting
	// covered holds the processes that the rule leaves to others.
	covered map[processID]bool
}

// evaluate begins after the thread at which the last run stopped, so that every thread gets its turn.
func (r Rule) evaluate(ctx context.Context, threads []sighting, after threadID) evaluation {
	ctx, cancel := context.WithTimeout(ctx, runLimit+time.Duration(len(threads))*perThreadLimit)
	defer cancel()
	var e evaluation
	if i := slices.IndexFunc(threads, func(s sighting) bool { return s.thread() == after }); i >= 0 {
		threads = slices.Concat(threads[i+1:], threads[:i+1])
	}
	for i, s := range threads {
		if r.States != "all" && (s.State == "" || !strings.Contains(r.States, s.State)) {
			continue
		}
		e.tried++
		match, err := r.When.eval(ctx, threadRecord(s))
		if match {
			e.matches = append(e.matches, s)
		}
		if err != nil && e.err == nil {
			e.err = fmt.Errorf("when: %w", err)
		}
		if errors.Is(err, errTimeLimit) {
			e.stoppedAt, e.untried = s.thread(), threads[i+1:]
			break
		}
	}
	return e
}

// fail counts a failed run, and reports whether it was the one that disables the rule.
func (r *rule) fail(now time.Time, err error) bool {
	if r.failures++; r.failures == 1 {
		r.firstFailure = now
	}
	if r.failures < disableAfterFailures || now.Sub(r.firstFailure) < disableAfter {
		return false
	}
	r.disabled = fmt.Sprintf("%d runs in a row failed since %s; the last: %v", r.failures, r.firstFailure.UTC().Format(time.RFC3339), err)
	return true
}

// hang is a process and those of its threads that are due for a capture.
type hang struct {
	process processID
	threads []sighting
}

// sorted is a rule's matches, by what becomes of their processes.
type sorted struct {
	due                                  []hang
	pending, unchanged, cooling, covered []int
	unfinished                           int // matches that are neither captured nor in a cooldown
}

// sort applies "for", "cooldown" and the memory of earlier captures. known holds every thread that
// may still exist, and whole says that the list of threads missed none.
func (r *rule) sort(now time.Time, result evaluation, known map[threadID]progress, whole bool) sorted {
	since := make(map[threadID]time.Time, len(result.matches))
	for _, s := range result.untried {
		if at, ok := r.since[s.thread()]; ok {
			since[s.thread()] = at
		}
	}
	for id, at := range r.since {
		// A thread that was not looked at may still match.
		if p, ok := known[id]; ok && !p.seen.Equal(now) && !whole {
			since[id] = at
		}
	}
	for id, switches := range r.handled {
		if p, ok := known[id]; !ok || p.switches != switches {
			delete(r.handled, id)
		}
	}
	for id, at := range r.cooling {
		if now.Sub(at) >= r.Cooldown {
			delete(r.cooling, id)
		}
	}
	maps.DeleteFunc(r.retries, func(_ processID, again retry) bool { return now.Sub(again.at) > forgetAfter })
	var out sorted
	place := map[processID]int{}
	r.owed = map[processID]time.Time{}
	for _, s := range result.matches {
		began, ok := r.since[s.thread()]
		if !ok {
			began = now
		}
		since[s.thread()] = began
		_, handled := r.handled[s.thread()]
		_, cooling := r.cooling[s.process()]
		if first, ok := r.owed[s.process()]; !handled && !cooling && (!ok || began.Before(first)) {
			r.owed[s.process()] = began
		}
		switch {
		case handled:
			out.unchanged = append(out.unchanged, s.PID)
		case now.Sub(began) < r.For:
			out.pending = append(out.pending, s.PID)
		case result.covered[s.process()]:
			out.covered = append(out.covered, s.PID)
		case cooling:
			out.cooling = append(out.cooling, s.PID)
		case r.underWay[s.process()], now.Before(r.retries[s.process()].at):
			out.unfinished++
		default:
			out.unfinished++
			i, ok := place[s.process()]
			if !ok {
				i, place[s.process()] = len(out.due), len(out.due)
				out.due = append(out.due, hang{process: s.process()})
			}
			out.due[i].threads = append(out.due[i].threads, s)
		}
	}
	r.since = since
	out.due = r.inTurn(now, out.due, whole && len(result.untried) == 0)
	return out
}

func pids(hangs []hang) []int {
	list := make([]int, len(hangs))
	for i, h := range hangs {
		list[i] = h.process.pid
	}
	return list
}
