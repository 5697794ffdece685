package collector

import (
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/watch"
)

// A process that keeps running can get stuck where the cheap pass does not see it, as inside a runtime. So it is read
// again after a while, which grows each time that it is found healthy.
const firstRecheck, lastRecheck = 20 * time.Second, 5 * time.Minute

// recheckAt returns the while that a process of some age would have come to, had it been watched from its start. So a
// daemon that starts does not read an old host again and again.
func recheckAt(age time.Duration) time.Duration { return min(max(age, firstRecheck), lastRecheck) }

func ageOf(p *observe.ProcessSummary) time.Duration {
	const tick = 10 * time.Millisecond
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_BOOTTIME, &now) // every supported kernel has this clock
	if p.StartTicks == 0 {                           // it could not be read
		return 0
	}
	return time.Duration(now.Nano()) - time.Duration(p.StartTicks)*tick
}

type processKey struct {
	pid   int
	start uint64
}

// fingerprint is what of a summary can show that a process has changed.
type fingerprint struct{ places, sockets, acute, switches uint64 }

type trackedProcess struct {
	last  fingerprint
	since time.Time // of the first look that found this fingerprint
	// judged is its fingerprint when it was last read, and healthy some of the places in which it was then found well.
	judged  fingerprint
	healthy []uint64
	// firm says that two looks had found that fingerprint. A wait that has only just begun is not called stuck.
	firm bool
	// retry asks for one more reading, after one that was cut short or left a likely suspect in doubt.
	retry bool
	// blocked says that the last two looks found a thread in one wait that a healthy thread soon leaves.
	blocked bool
	readAt  time.Time
	recheck time.Duration
}

func fingerprintOf(p *observe.ProcessSummary) fingerprint {
	now := fingerprint{places: p.Places, sockets: p.Sockets, switches: p.Switches()}
	for _, group := range p.Groups {
		if diagnose.Acute(group) {
			now.acute += group.Switches + 1
		}
	}
	return now
}

// sort returns the processes that are due to be read. In a round, those are all that have moved.
func (s *Monitor) sort(at time.Time, pass *hostPass, round bool, findings *watch.Findings) (due map[int]bool) {
	due = map[int]bool{}
	known := make(map[processKey]*trackedProcess, len(pass.all))
	for _, p := range pass.all {
		key, now := processKey{p.PID, p.StartTicks}, fingerprintOf(p)
		one := s.known[key]
		if one == nil {
			one = &trackedProcess{recheck: recheckAt(ageOf(p)), since: at}
		} else if one.isDue(now, round) {
			due[p.PID] = true
		}
		if now != one.last {
			one.since = at
		}
		if !due[p.PID] && (now.acute != 0 && one.last.acute == 0 || s.known == nil) {
			findings.Unsettled = true
		}
		one.blocked = now.acute != 0 && now.acute == one.last.acute
		one.last, known[key] = now, one
	}
	s.known = known
	return due
}

// narrow leaves only the likely suspects due, if there are any, so that on a host which lacks CPU they get all of
// one look's time.
func narrow(pass *hostPass, due map[int]bool) bool {
	likely := func(p *observe.ProcessSummary) bool { return due[p.PID] && diagnose.Suspect(p) == diagnose.Likely }
	if !slices.ContainsFunc(pass.all, likely) {
		return false
	}
	for _, p := range pass.all {
		due[p.PID] = likely(p)
	}
	return true
}

func (s *Monitor) of(party evidence.Party) *trackedProcess {
	return s.known[processKey{party.PID, party.StartTicks}]
}

func (one *trackedProcess) isDue(now fingerprint, round bool) bool {
	switch {
	case one.readAt.IsZero(), one.retry, now.sockets != one.judged.sockets && now.sockets != 0:
		return true
	case now == one.judged:
		return !one.firm
	case now.acute != 0 && now.acute == one.last.acute && now.acute != one.judged.acute:
		return true
	case now.places == one.last.places && !slices.Contains(one.healthy, now.places):
		return true
	}
	return time.Since(one.readAt) >= one.recheck || round && time.Since(one.readAt) >= firstRecheck
}

// remember notes what was judged. A process that was due and is no suspect needs no reading.
func (s *Monitor) remember(at time.Time, analysis *hostAnalysis, due, unsure map[int]bool, suspects []*observe.ProcessSummary) {
	const placesKept = 8
	read := map[int]bool{}
	for _, p := range suspects {
		read[p.PID] = true
	}
	for _, p := range analysis.pass.all {
		one := s.known[processKey{p.PID, p.StartTicks}]
		if due[p.PID] {
			doubt := unsure[p.PID] && diagnose.Suspect(p) == diagnose.Likely || read[p.PID] && analysis.cutShort()
			one.retry = doubt && !one.retry
		}
		switch stuck := analysis.causes.Waits(p.PID); {
		case !due[p.PID] && !stuck, read[p.PID] && !analysis.judged[p.PID] && analysis.missed > 0:
			continue
		case stuck:
			one.healthy, one.recheck = nil, firstRecheck
		case read[p.PID] && (!analysis.judged[p.PID] || analysis.cutShort()):
			// What could not be read is not known to be healthy, and is tried again after a while.
			one.judged, one.readAt, one.recheck = fingerprint{}, at, min(2*one.recheck, lastRecheck)
			one.judged.acute, one.judged.sockets, one.healthy = one.last.acute, one.last.sockets, []uint64{p.Places}
			continue
		default:
			if !one.readAt.IsZero() {
				one.recheck = min(2*one.recheck, lastRecheck)
			}
			one.healthy = append(one.healthy[max(0, len(one.healthy)-placesKept):], p.Places)
		}
		one.judged, one.readAt, one.firm = one.last, at, one.since.Before(at)
	}
}
