package collector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/holds"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/watch"
)

const (
	// A cause that is no episode yet, and can no longer be read, is kept for this long.
	doubtLasts = time.Minute
	// A cause in doubt is read again after a quarter of the time that it has been so, and at least this often.
	slowestRetry = time.Minute
)

// followed is a cause that an earlier look has found.
type followed struct {
	evidence.Cause
	// blocked says that a waiter stayed in a wait that the cheap pass sees.
	blocked bool
	// lapsed says that the last look no longer found it. One look can fall between two tries of a loop.
	lapsed bool

	// doubt says why it is kept although it was not found again.
	doubt              watch.Doubt
	doubtSince, readAt time.Time
	alive              int // how many of its parties there were then
}

func (f *followed) parties() []evidence.Party { return slices.Concat(f.Waiters, f.Culprits) }

func (s *Monitor) countAlive(parties []evidence.Party) (alive int) {
	for _, party := range parties {
		if s.of(party) != nil {
			alive++
		}
	}
	return alive
}

func (s *Monitor) setDoubt(f *followed, now time.Time, doubt watch.Doubt) {
	if f.doubtSince.IsZero() {
		f.doubtSince = now
	}
	f.doubt, f.lapsed, f.readAt, f.alive = doubt, false, now, s.countAlive(f.parties())
}

// postponed reports that a cause in doubt is not to be read at this look. What could not be judged is often costly.
func (s *Monitor) postponed(f *followed, now time.Time) bool {
	return !f.doubtSince.IsZero() && f.alive == s.countAlive(f.parties()) &&
		now.Sub(f.readAt) < min(now.Sub(f.doubtSince)/4, slowestRetry)
}

// isGone reports whether the pass shows that a process has exited.
func (pass *hostPass) isGone(party evidence.Party) bool {
	p := pass.byPID[party.PID]
	if p == nil {
		return pass.reading.IsOK()
	}
	return !p.Stalled && party.StartTicks != 0 && p.StartTicks != party.StartTicks
}

// unreadWaiter says why a look that did not find a cause may have missed it, or nothing if no waiter can be in it.
func (s *Monitor) unreadWaiter(analysis *hostAnalysis, facts *evidence.CausesFacts, f *followed) string {
	pass := analysis.pass
	left := slices.DeleteFunc(slices.Clone(f.Waiters), pass.isGone)
	mayBeBlocked := func(party evidence.Party) bool {
		p := pass.byPID[party.PID]
		return p == nil || p.Stalled || slices.ContainsFunc(p.Groups, diagnose.Acute)
	}
	stays := func(party evidence.Party) bool { return !pass.isGone(party) }
	if f.blocked && !slices.ContainsFunc(left, mayBeBlocked) || len(f.Culprits) > 0 && !slices.ContainsFunc(f.Culprits, stays) {
		return ""
	}
	for _, party := range left {
		if why := s.unjudged(analysis, facts, party.PID); why != "" {
			return fmt.Sprintf("%s (%d): %s", party.Name, party.PID, why)
		}
	}
	return ""
}

// noteGaps notes the waiters of known causes that an analysis lacks a part of. One that was read whole is no longer in
// its cause if that was not found, even if it cannot be told what the process waits for now.
func (s *Monitor) noteGaps(w *observe.World) {
	for _, f := range s.causes {
		for _, party := range f.Waiters {
			p := w.Processes[party.PID]
			if p == nil {
				continue
			}
			tasks := p.Readings.Find(observe.RuntimeTasks)
			s.gaps[p.PID] = p.Raced || p.Readings.Gap() != nil || f.Kind == evidence.KindRuntimeLock && tasks != nil && !tasks.IsOK()
		}
	}
}

// unjudged says why a look has no verdict on a process, or nothing if it has one.
func (s *Monitor) unjudged(analysis *hostAnalysis, facts *evidence.CausesFacts, pid int) string {
	p, judged := analysis.pass.byPID[pid], analysis.judged[pid]
	i := slices.IndexFunc(facts.Unjudged, func(u evidence.Unjudged) bool { return u.PID == pid })
	switch {
	case p == nil:
		return "the pass over the host missed it"
	case i >= 0 && (!judged || s.gaps[pid]):
		return facts.Unjudged[i].Why
	case judged && s.gaps[pid]:
		return "it could be read only in part"
	case judged && analysis.cutShort():
		return "the time ran out while its waits were followed"
	case analysis.causes.Waits(pid) && !lists(facts.Causes, pid):
		return "the look found more than it can list"
	case judged, analysis.causes.Waits(pid):
		return ""
	}
	// The first look knows nothing yet of the work that stays in sockets.
	if diagnose.Suspect(p) > diagnose.Cleared || s.lookedAt.IsZero() {
		return "it was not read"
	}
	return ""
}

// lists reports whether a process is a waiter in one of some causes.
func lists(causes []evidence.Cause, pid int) bool {
	return slices.ContainsFunc(causes, func(cause evidence.Cause) bool {
		return slices.ContainsFunc(cause.Waiters, func(w evidence.Party) bool { return w.PID == pid })
	})
}

// checkCulprits reads those again who were behind the causes that nobody waits for now. A cause stays unless they are
// gone or have let go, or nothing could ever show that.
func (s *Monitor) checkCulprits(ctx context.Context, options Options, pass *hostPass, quiet []*followed, findings *watch.Findings) {
	var (
		later holds.Later
		pids  []int
	)
	for _, f := range quiet {
		for _, pid := range later.Lacks(&f.Cause) {
			if pass.isGone(evidence.Party{PID: pid}) {
				later.AddGone(pid)
			} else if !slices.Contains(pids, pid) {
				pids = append(pids, pid)
			}
		}
	}
	partial := s.readAgain(ctx, options, pids[:min(len(pids), maxSuspects)], &later)
	findings.Read += len(pids)
	for _, f := range quiet {
		found := later.Check(&f.Cause)
		unread := len(later.Lacks(&f.Cause)) > 0 || slices.ContainsFunc(new(holds.Later).Lacks(&f.Cause), func(pid int) bool { return partial[pid] })
		switch {
		case found.Change == evidence.ChangePersists:
			s.setDoubt(f, time.Now(), watch.Doubt{State: watch.Held, Why: found.Detail})
		case found.Change != "" && unread:
			s.setDoubt(f, time.Now(), watch.Doubt{State: watch.Unread, Why: found.Detail})
		case found.Change != "":
			f.lapse(watch.Doubt{State: watch.Unconfirmed, Why: found.Detail})
		default:
			f.lapse(watch.Doubt{})
		}
	}
}

func (f *followed) lapse(doubt watch.Doubt) {
	f.lapsed, f.doubt, f.doubtSince = true, doubt, time.Time{}
}

// readAgain collects some processes, and returns those that it could read only in part.
func (s *Monitor) readAgain(ctx context.Context, options Options, pids []int, later *holds.Later) (partial map[int]bool) {
	if len(pids) == 0 {
		return nil
	}
	partial = map[int]bool{}
	// After any other error some are not read, which keeps their causes.
	err := s.collector.Collect(ctx, Request{Options: options, PIDs: pids}, func(b *evidence.Bundle) (string, error) {
		later.Add(b)
		partial[b.Subject.PID] = slices.ContainsFunc(b.Surfaces, isGap)
		if selection, ok := evidence.FactsOf[selectionFacts](b, observe.Selection); ok {
			later.AddGone(selection.Gone...)
		}
		return "", nil
	})
	if errors.Is(err, ErrNoTarget) {
		later.AddGone(pids...)
	}
	return partial
}

// isGap is true of a read that could hide what a process holds. Without root some others always fail.
func isGap(surface evidence.Surface) bool {
	needed := slices.Contains([]string{observe.ThreadState, observe.Syscall, observe.FDs, observe.RuntimeTasks}, surface.ID)
	switch surface.Status {
	case evidence.StatusTimeout, evidence.StatusUnreapedHelper, evidence.StatusSelfError:
		return true
	case evidence.StatusTruncated, evidence.StatusIOError, evidence.StatusPermissionDenied:
		return needed
	default:
		return false
	}
}
