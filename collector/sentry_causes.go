package collector

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
)

// A waiter that was stuck, and of which it can no longer be told, keeps its cause for this long. On a busy host one
// reading may well be unsure.
const doubtLasts = time.Minute

// standing returns the causes in which nothing has moved. It makes the waiters of the others due, and those of the
// causes that have just gone, as one look can fall between two tries of a loop.
func (s *Sentry) standing(due map[int]bool) map[string]bool {
	standing := map[string]bool{}
	for _, cause := range s.causes {
		parties := slices.Concat(cause.Waiters, cause.Culprits)
		standing[cause.ID] = !s.unread[cause.ID] && !slices.ContainsFunc(parties, func(party evidence.Party) bool {
			one := s.of(party)
			return one == nil || one.last != one.judged
		})
	}
	for _, cause := range slices.Concat(s.causes, s.lapsed) {
		for _, party := range cause.Waiters {
			if !standing[cause.ID] && s.of(party) != nil {
				due[party.PID] = true
			}
		}
	}
	return standing
}

// merge joins what was found with the causes that stand, and with those whose waiters could not be read again.
func (s *Sentry) merge(sifter *sifter, causes []evidence.Cause, standing map[string]bool, unsure map[int]bool, unread map[string]bool) {
	pass, now := sifter.pass, time.Now()
	for i, cause := range causes {
		for _, party := range cause.Culprits {
			if one := s.of(party); one != nil {
				one.judged = one.last
			}
		}
		causes[i].ForMS = max(cause.ForMS, s.stillFor(cause, now).Milliseconds())
		if sifter.cutShort() && !s.bearsOut(pass, cause) {
			unread[cause.ID] = true
		}
	}
	unjudged := func(party evidence.Party) bool {
		p := pass.byPID[party.PID]
		if p == nil {
			return !pass.reading.IsOK()
		}
		if one := s.of(party); one != nil && unsure[p.PID] && now.Sub(one.stuckAt) < doubtLasts {
			return true
		}
		// The first look knows nothing yet of the work that stays in sockets.
		suspect := diagnose.Suspect(p) > diagnose.Doubtful || s.lookedAt.IsZero()
		return (p.Stalled || p.StartTicks == party.StartTicks) && suspect && (!sifter.judged[p.PID] || sifter.cutShort())
	}
	s.lapsed = nil
	for _, old := range s.causes {
		if standing[old.ID] {
			old.ForMS += now.Sub(s.lookedAt).Milliseconds()
		}
		switch i := slices.IndexFunc(causes, func(c evidence.Cause) bool { return c.ID == old.ID }); {
		case i >= 0 && standing[old.ID]:
			causes[i] = withWaiters(old, causes[i])
		case i >= 0:
		case standing[old.ID]:
			causes = append(causes, old)
		case slices.ContainsFunc(old.Waiters, unjudged):
			causes, unread[old.ID] = append(causes, old), true
		default:
			s.lapsed = append(s.lapsed, old)
		}
	}
	slices.SortStableFunc(causes, func(x, y evidence.Cause) int { return y.Waiting - x.Waiting })
	s.causes, s.unread, s.lookedAt = causes, unread, now
}

// bearsOut reports whether a cause can be believed although the time to judge it ran out: it was found before, and a
// waiter's pulse alone shows trouble. An idle shell, half read, looks like a program stuck at a prompt.
func (s *Sentry) bearsOut(pass *pulses, cause evidence.Cause) bool {
	return slices.ContainsFunc(s.causes, func(old evidence.Cause) bool { return old.ID == cause.ID }) &&
		slices.ContainsFunc(cause.Waiters, func(party evidence.Party) bool {
			p := pass.byPID[party.PID]
			return p != nil && diagnose.Suspect(p) == diagnose.Likely
		})
}

// stillFor returns for how long the looks have seen no change in the first waiter of a cause, nor in its culprits.
func (s *Sentry) stillFor(cause evidence.Cause, now time.Time) time.Duration {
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
