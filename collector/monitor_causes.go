package collector

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/watch"
)

// standing returns the causes that need no reading: nothing has moved in them, or their next reading is not due. It
// makes the waiters of the others due.
func (s *Monitor) standing(now time.Time, due map[int]bool) map[string]bool {
	standing := map[string]bool{}
	for _, f := range s.causes {
		still := !f.lapsed && f.doubtSince.IsZero() && !slices.ContainsFunc(f.parties(), func(party evidence.Party) bool {
			one := s.of(party)
			return one == nil || one.last != one.judged
		})
		standing[f.ID] = still || s.postponed(f, now)
		for _, party := range f.Waiters {
			if !standing[f.ID] && s.of(party) != nil {
				due[party.PID] = true
			}
		}
	}
	return standing
}

// merge joins what was found with the causes that stand, and with those whose waiters could not be read again. It
// returns the episodes that nobody waits for any more, whose culprits are still to be checked.
func (s *Monitor) merge(analysis *hostAnalysis, facts *evidence.CausesFacts, standing map[string]bool) (quiet []*followed) {
	now := time.Now()
	var causes []*followed
	for _, cause := range facts.Causes {
		causes = append(causes, s.follow(analysis, cause, standing[cause.ID], now))
	}
	for _, f := range s.causes {
		if find(causes[:len(facts.Causes)], f.ID) != nil {
			continue
		}
		if standing[f.ID] {
			f.ForMS += now.Sub(s.lookedAt).Milliseconds()
			causes = append(causes, f)
			continue
		}
		why, isEpisode := s.unreadWaiter(analysis, facts, f), s.isEpisode(f.ID)
		switch {
		case s.renamed(f, facts.Causes):
			continue
		case why != "" && (isEpisode || !f.lapsed && (f.doubtSince.IsZero() || now.Sub(f.doubtSince) < doubtLasts)):
			s.setDoubt(f, now, watch.Doubt{State: watch.Unread, Why: why})
		case f.lapsed:
			continue
		case isEpisode:
			quiet = append(quiet, f)
		default:
			f.lapse(watch.Doubt{})
		}
		causes = append(causes, f)
	}
	slices.SortStableFunc(causes, func(x, y *followed) int { return y.Waiting - x.Waiting })
	s.causes, s.lookedAt = causes, now
	return quiet
}

// follow takes in a cause that a look has found.
func (s *Monitor) follow(analysis *hostAnalysis, cause evidence.Cause, stands bool, now time.Time) *followed {
	for _, party := range cause.Culprits {
		if one := s.of(party); one != nil {
			one.judged = one.last
		}
	}
	cause.ForMS = max(cause.ForMS, s.stillFor(cause, now).Milliseconds())
	f := &followed{Cause: cause, blocked: slices.ContainsFunc(cause.Waiters, func(party evidence.Party) bool {
		one := s.of(party)
		return one != nil && one.blocked
	})}
	old := find(s.causes, cause.ID)
	if old != nil && stands && old.doubtSince.IsZero() {
		f.Cause = withWaiters(old.Cause, cause)
		f.ForMS += now.Sub(s.lookedAt).Milliseconds()
	}
	if old != nil && old.Kind == f.Kind {
		f.blocked = f.blocked || old.blocked
	}
	if analysis.cutShort() && (old == nil || old.lapsed || !bearsOut(analysis.pass, cause)) {
		s.setDoubt(f, now, watch.Doubt{State: watch.Unread, Why: "the time ran out while its waits were followed"})
	}
	return f
}

// renamed reports whether a cause goes on under another ID, as it does when one of its roots goes.
func (s *Monitor) renamed(f *followed, found []evidence.Cause) bool {
	same := func(a, b []evidence.Party) bool {
		return slices.ContainsFunc(a, func(x evidence.Party) bool {
			return slices.ContainsFunc(b, func(y evidence.Party) bool { return x.PID == y.PID && x.StartTicks == y.StartTicks })
		})
	}
	return f.doubt.State != watch.Held && slices.ContainsFunc(found, func(next evidence.Cause) bool {
		return next.Kind == f.Kind && same(f.Waiters, next.Waiters) && (len(f.Culprits) == 0 || same(f.Culprits, next.Culprits)) && !s.isEpisode(next.ID)
	})
}

func find(causes []*followed, id string) *followed {
	if i := slices.IndexFunc(causes, func(f *followed) bool { return f.ID == id }); i >= 0 {
		return causes[i]
	}
	return nil
}

// report gives the causes that have not lapsed, and what is in doubt.
func (s *Monitor) report(findings *watch.Findings) {
	findings.Doubts = map[string]watch.Doubt{}
	for _, f := range s.causes {
		if !f.lapsed {
			findings.Causes = append(findings.Causes, f.Cause)
		}
		if f.doubt.State != watch.Certain {
			findings.Doubts[f.ID] = f.doubt
		}
	}
}

// bearsOut reports whether a cause that was found before can be believed although the time to judge it ran out: a
// waiter's summary alone shows trouble. An idle shell, half read, looks like a program stuck at a prompt.
func bearsOut(pass *hostPass, cause evidence.Cause) bool {
	return slices.ContainsFunc(cause.Waiters, func(party evidence.Party) bool {
		p := pass.byPID[party.PID]
		return p != nil && diagnose.Suspect(p) == diagnose.Likely
	})
}

// stillFor returns for how long the looks have seen no change in the first waiter of a cause, nor in its culprits.
func (s *Monitor) stillFor(cause evidence.Cause, now time.Time) time.Duration {
	var latest time.Time
	for _, party := range slices.Concat(cause.Waiters[:1], cause.Culprits) {
		one := s.of(party)
		if one == nil {
			return 0
		}
		if one.since.After(latest) {
			latest = one.since
		}
	}
	return now.Sub(latest)
}

// withWaiters adds to a cause the waiters that have come to it.
func withWaiters(cause, more evidence.Cause) evidence.Cause {
	cause.Waiters = slices.Clone(cause.Waiters)
	for _, party := range more.Waiters {
		if !slices.ContainsFunc(cause.Waiters, func(known evidence.Party) bool { return known.PID == party.PID }) {
			cause.Waiters, cause.WaiterCount, cause.Waiting = append(cause.Waiters, party), cause.WaiterCount+1, cause.Waiting+1
		}
	}
	return cause
}
