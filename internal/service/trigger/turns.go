package trigger

import (
	"slices"
	"strings"
	"time"
)

// A process whose capture failed is tried again after a pause that doubles between these.
const (
	firstRetry   = time.Second
	longestRetry = 10 * time.Second
)

// retry is the state of a process whose capture failed.
type retry struct {
	pause time.Duration
	at    time.Time
}

func (r retry) next(now time.Time) retry {
	pause := min(max(2*r.pause, firstRetry), longestRetry)
	return retry{pause, now.Add(pause)}
}

// inTurn puts the processes that have been due the longest first, so none waits behind others that
// keep coming back.
func (r *rule) inTurn(now time.Time, due []hang, sawAll bool) []hang {
	waiting := make(map[processID]time.Time, len(due))
	for _, h := range due {
		since, ok := r.waiting[h.process]
		if !ok {
			since = now
		}
		waiting[h.process] = since
	}
	if !sawAll {
		// A process that was not looked at keeps its place for a while.
		for id, since := range r.waiting {
			if now.Sub(since) < forgetAfter {
				waiting[id] = since
			}
		}
	}
	r.waiting, due = waiting, diverse(due)
	slices.SortStableFunc(due, func(a, b hang) int { return waiting[a.process].Compare(waiting[b.process]) })
	return due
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

// nextJob lets the rules take turns, so that one with many captures does not hold up the others.
func (e *Engine) nextJob() (job, bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	for range e.rules {
		r := e.rules[e.turn%len(e.rules)]
		e.turn++
		if len(r.jobs) > 0 {
			j := r.jobs[0]
			r.jobs = slices.Delete(r.jobs, 0, 1)
			return j, true
		}
	}
	return job{}, false
}
