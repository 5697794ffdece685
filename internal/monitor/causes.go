package monitor

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	// A cause whose processes keep running is read again after a quarter of its age, and at least this often. So is
	// one in doubt.
	slowestRecheck = 45 * time.Second
	// One reading can fall between two tries of a loop, so a cause is over only when a second, this many passes later,
	// does not find it either.
	passesBetweenMisses = 2
	// A cause that has not been reported yet, and can no longer be read, is kept for this long.
	doubtLasts = time.Minute
	// maxFollowed caps the waiters of one cause of which it is told whether they were killed.
	maxFollowed = 8
)

// followed is a cause that a reading has found.
type followed struct {
	Cause
	reported, over bool
	underWay       bool
	// blocked says that a waiter stayed in a wait that the pass sees.
	blocked bool

	readAt, doubtSince time.Time
	then               fingerprint // of its processes, when it was last read
	fates              map[evidence.Party]func() (killed bool)
}

// fingerprint stands for where the threads of some processes stand, and counts their switches.
type fingerprint struct {
	standing, switches uint64
	alive              int
}

func (m *Monitor) of(party evidence.Party) *process {
	if p := m.table.processes[int32(party.PID)]; p != nil && (p.StartTicks == party.StartTicks || p.StartTicks == 0 || party.StartTicks == 0) {
		return p
	}
	return nil
}

func (m *Monitor) fingerprintOf(cause *evidence.Cause) (s fingerprint) {
	for _, parties := range [][]evidence.Party{cause.Waiters, cause.Culprits} {
		for _, party := range parties {
			if p := m.of(party); p != nil {
				s.standing, s.switches, s.alive = s.standing+p.standing+p.Sockets, s.switches+p.Switches, s.alive+1
				if slices.ContainsFunc(p.Groups, func(g observe.ThreadGroup) bool { return g.State == 'R' }) {
					s.switches += m.table.passes
				}
			}
		}
	}
	return s
}

// resume adds causes that an earlier monitor has found. Each is unread until its waiters have been judged.
func (m *Monitor) resume(causes []evidence.Cause) {
	for _, cause := range causes {
		m.causes = append(m.causes, &followed{Cause: Cause{Cause: cause, Was: cause.ID}, reported: true})
	}
}

// confirmCauses knows without a reading that a cause goes on, if none of its processes has run.
func (m *Monitor) confirmCauses(now time.Time) {
	for _, f := range m.causes {
		if f.isCertain() && m.fingerprintOf(&f.Cause.Cause) == f.then {
			f.Seen = now
		}
	}
}

func (f *followed) isCertain() bool {
	return !f.Seen.IsZero() && f.Missed.IsZero() && f.Doubt.State == Certain
}

func (m *Monitor) isDue(now time.Time, f *followed) bool {
	s, waited, soon := m.fingerprintOf(&f.Cause.Cause), now.Sub(f.readAt), m.settings.Interval
	switch {
	case f.underWay, f.over:
		return false
	case !f.Missed.IsZero():
		return waited >= passesBetweenMisses*soon
	case f.readAt.IsZero(), s.alive != f.then.alive:
		return true
	case f.Doubt.State != Certain: // what could not be judged is often costly
		return waited >= min(max(now.Sub(f.doubtSince)/4, soon), slowestRecheck) && (f.Doubt.State == Unread || s != f.then || waited >= slowestRecheck)
	case s == f.then:
		return false
	}
	crosses := func(age time.Duration) bool { return f.Seen.Sub(f.Began) < age && now.Sub(f.Began) >= age }
	pause := now.Sub(f.Began) / 4
	if s.standing != f.then.standing {
		pause /= 8
	}
	return waited >= min(max(pause, soon), slowestRecheck) || waited >= soon/2 && slices.ContainsFunc(m.settings.Confirm, crosses)
}

// dueCauses returns the causes that are to be read again, and their waiters.
func (m *Monitor) dueCauses(now time.Time) (causes []*recheck, waiters []*process) {
	for _, f := range m.causes {
		busy := func(party evidence.Party) bool { return m.of(party) != nil && m.of(party).underWay }
		if !m.isDue(now, f) || slices.ContainsFunc(f.Waiters, busy) {
			continue
		}
		f.underWay, causes = true, append(causes, &recheck{of: f, cause: f.Cause.Cause, blocked: f.blocked, reported: f.reported})
		for i, party := range f.Waiters {
			// A parent that only waits for its child is joined to that one's cause.
			if p := m.of(party); p != nil && (i == 0 || !party.Inferred || diagnose.Suspect(p.ProcessSummary) > diagnose.Cleared) && !slices.Contains(waiters, p) {
				waiters = append(waiters, p)
			}
		}
	}
	return causes, waiters
}

// mergeCauses joins what a reading found with what was known.
func (m *Monitor) mergeCauses(now time.Time, r *reading) {
	found := map[*followed]bool{}
	for _, cause := range r.report.Causes {
		f := m.find(cause, r)
		if f == nil {
			f = &followed{Cause: Cause{Was: cause.ID}}
			m.causes = append(m.causes, f)
		}
		found[f] = true
		m.sawCause(now, f, cause, r)
	}
	for _, check := range r.causes {
		f := check.of
		if f.underWay = false; !found[f] && !f.Seen.After(r.began) {
			m.missedCause(now, f, check.doubt)
		}
	}
	slices.SortStableFunc(m.causes, func(x, y *followed) int { return y.Waiting - x.Waiting })
}

// find returns what is known of a cause. It gets another ID when one of its roots goes, and is then known by its waiters.
func (m *Monitor) find(cause evidence.Cause, r *reading) *followed {
	overlap := func(a, b []evidence.Party) bool {
		return slices.ContainsFunc(a, func(x evidence.Party) bool { return has(b, x) })
	}
	i := slices.IndexFunc(m.causes, func(f *followed) bool { return f.ID == cause.ID && !f.over })
	if i < 0 {
		i = slices.IndexFunc(m.causes, func(f *followed) bool {
			foundToo := slices.ContainsFunc(r.report.Causes, func(other evidence.Cause) bool { return other.ID == f.ID })
			return !f.over && !foundToo && f.Doubt.State != Held && f.Kind == cause.Kind && overlap(f.Waiters, cause.Waiters) &&
				(len(f.Culprits) == 0 || overlap(f.Culprits, cause.Culprits))
		})
	}
	if i < 0 {
		return nil
	}
	return m.causes[i]
}

func has(parties []evidence.Party, party evidence.Party) bool {
	return slices.ContainsFunc(parties, func(p evidence.Party) bool { return p.PID == party.PID && p.StartTicks == party.StartTicks })
}

func (m *Monitor) sawCause(now time.Time, f *followed, cause evidence.Cause, r *reading) {
	isBlocked := func(party evidence.Party) bool {
		p := r.order.All[party.PID]
		return p != nil && slices.ContainsFunc(p.Groups, diagnose.Acute)
	}
	known, stays := f.ID != "", slices.ContainsFunc(cause.Waiters, isBlocked)
	f.blocked = stays && r.lane == forBlocked || f.blocked && f.Kind == cause.Kind
	if whole := slices.ContainsFunc(r.causes, func(c *recheck) bool { return c.of == f }); known && !whole && f.isCertain() {
		cause = withWaiters(f.Cause.Cause, cause) // only some of its waiters were read
	}
	f.Cause.Cause, f.Missed, f.readAt, f.then = cause, time.Time{}, now, m.fingerprintOf(&cause)
	// An idle shell, half read, looks like a program stuck at a prompt.
	if r.report.CutShort && (!known || !stays) {
		f.setDoubt(now, Doubt{Unread, "the time ran out while its waits were followed"})
		return
	}
	if began := now.Add(-time.Duration(cause.ForMS) * time.Millisecond); f.Began.IsZero() {
		f.Began = began
	}
	f.Seen, f.Doubt, f.doubtSince = now, Doubt{}, time.Time{}
	if bundle := r.report.Bundles[cause.ID]; bundle != nil {
		f.Bundle = bundle
	}
	for _, party := range cause.Waiters {
		if f.fates == nil {
			f.fates = map[evidence.Party]func() bool{}
		}
		if f.fates[party] == nil && len(f.fates) < maxFollowed {
			f.fates[party] = m.host.Follow(party)
		}
	}
}

// withWaiters adds to a cause the waiters that have come to it.
func withWaiters(cause, more evidence.Cause) evidence.Cause {
	cause.ID, cause.Waiters = more.ID, slices.Clone(cause.Waiters)
	for _, party := range more.Waiters {
		if !has(cause.Waiters, party) {
			cause.Waiters, cause.WaiterCount, cause.Waiting = append(cause.Waiters, party), cause.WaiterCount+1, cause.Waiting+1
		}
	}
	return cause
}

func (f *followed) setDoubt(now time.Time, doubt Doubt) {
	if f.doubtSince.IsZero() {
		f.doubtSince = now
	}
	f.Doubt, f.Missed = doubt, time.Time{}
}

func (m *Monitor) missedCause(now time.Time, f *followed, doubt Doubt) {
	f.readAt, f.then = now, m.fingerprintOf(&f.Cause.Cause)
	switch {
	case doubt.State == Held:
		f.setDoubt(now, doubt)
		f.Seen = now
	case doubt.State == Unread && (f.reported || f.doubtSince.IsZero() || now.Sub(f.doubtSince) < doubtLasts):
		f.setDoubt(now, doubt)
	case f.reported && f.Missed.IsZero():
		f.Missed, f.Doubt, f.doubtSince = now, doubt, time.Time{}
	default:
		f.over = true
	}
	m.noteFates(f)
}

// noteFates finds out how the waiters that are gone have ended. Nothing but a signal ends one that is deadlocked.
func (m *Monitor) noteFates(f *followed) {
	for party, killed := range f.fates {
		gone := m.of(party) == nil
		if !gone && !f.over {
			continue
		}
		if delete(f.fates, party); (killed() || gone && f.Cycle && has(f.Culprits, party) && !slices.ContainsFunc(f.Culprits, m.isAlive)) && !has(f.Killed, party) {
			f.Killed = append(slices.Clip(f.Killed), party)
		}
	}
}

func (m *Monitor) isAlive(party evidence.Party) bool { return m.of(party) != nil }

// findings returns the causes that have lasted, and those of them that are over.
func (m *Monitor) findings() (found Findings) {
	m.causes = slices.DeleteFunc(m.causes, func(f *followed) bool {
		f.reported = f.reported || f.isCertain() && f.Seen.Sub(f.Began) >= m.settings.Stands
		switch {
		case !f.reported:
			return f.over
		case f.over:
			found.Ended = append(found.Ended, f.Cause)
		default:
			found.Causes = append(found.Causes, f.Cause)
		}
		f.Bundle = nil
		return f.over
	})
	return found
}

func (m *Monitor) forgetCauses() {
	for _, f := range m.causes {
		f.over = true
		m.noteFates(f)
	}
	m.causes = nil
}
