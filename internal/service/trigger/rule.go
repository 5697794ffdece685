package trigger

import (
	"context"
	"errors"
	"fmt"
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

// Rule says which threads deserve a capture of their process.
type Rule struct {
	Name     string
	States   string // state letters, or "all"
	When     *Predicate
	Keep     *Predicate // nil keeps every capture
	For      time.Duration
	Cooldown time.Duration // between captures of one process
	Enabled  bool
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
	handled  map[threadID]uint64     // the switch count of each thread when it was captured
	cooling  map[processID]time.Time // when each process was captured
	captures *rate.Limiter
	storms   *rate.Limiter

	failures     int
	firstFailure time.Time
	disabled     string
}

func newRule() *rule {
	return &rule{
		history: history{totals: map[Outcome]uint64{}},
		since:   map[threadID]time.Time{}, handled: map[threadID]uint64{}, cooling: map[processID]time.Time{},
		storms: rate.NewLimiter(rate.Every(time.Minute), 1),
	}
}

func (r *rule) active() bool { return r.Enabled && r.disabled == "" }

// evaluation is the result of a rule's predicate over one census.
type evaluation struct {
	tried   int
	matches []sighting
	err     error // the first; one odd thread does not hide the others
}

func (r Rule) evaluate(ctx context.Context, threads []sighting) evaluation {
	ctx, cancel := context.WithTimeout(ctx, runLimit+time.Duration(len(threads))*perThreadLimit)
	defer cancel()
	var e evaluation
	for _, s := range threads {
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
	due                         []hang
	pending, unchanged, cooling []int
}

// sort applies "for", "cooldown" and the memory of earlier captures. known holds every thread that
// may still exist, and whole says that matches misses none.
func (r *rule) sort(now time.Time, matches []sighting, known map[threadID]progress, whole bool) sorted {
	since := make(map[threadID]time.Time, len(matches))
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
	var out sorted
	place := map[processID]int{}
	for _, s := range matches {
		began, ok := r.since[s.thread()]
		if !ok {
			began = now
		}
		since[s.thread()] = began
		_, handled := r.handled[s.thread()]
		_, cooling := r.cooling[s.process()]
		switch {
		case handled:
			out.unchanged = append(out.unchanged, s.PID)
		case now.Sub(began) < r.For:
			out.pending = append(out.pending, s.PID)
		case cooling:
			out.cooling = append(out.cooling, s.PID)
		default:
			i, ok := place[s.process()]
			if !ok {
				i, place[s.process()] = len(out.due), len(out.due)
				out.due = append(out.due, hang{process: s.process()})
			}
			out.due[i].threads = append(out.due[i].threads, s)
		}
	}
	r.since = since
	out.due = diverse(out.due)
	return out
}

// diverse puts one process of each kernel stack first, so that a storm's few captures show its
// different hangs.
func diverse(hangs []hang) []hang {
	seen := map[string]bool{}
	var first, rest []hang
	for _, h := range hangs {
		if stack := strings.Join(h.threads[0].KernelStack, " "); seen[stack] {
			rest = append(rest, h)
		} else {
			seen[stack] = true
			first = append(first, h)
		}
	}
	return slices.Concat(first, rest)
}

func (r *rule) remember(hangs []hang) {
	for _, h := range hangs {
		for _, s := range h.threads {
			r.handled[s.thread()] = s.Switches
		}
	}
}

func (r *rule) forget(hangs []hang) {
	for _, h := range hangs {
		delete(r.cooling, h.process)
		for _, s := range h.threads {
			delete(r.handled, s.thread())
		}
	}
}

func pids(hangs []hang) []int {
	list := make([]int, len(hangs))
	for i, h := range hangs {
		list[i] = h.process.pid
	}
	return list
}
