package collector

import (
	"context"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// A process that keeps running can get stuck where the cheap pass does not see it, as inside a runtime. So it is read
// again after a while, which grows each time that it is found healthy.
const firstRecheck, lastRecheck = 20 * time.Second, 5 * time.Minute

// socketPassShare keeps the pass over the host's sockets to this part of the time, on a host that has very many.
const socketPassShare = 400

// Sentry keeps watch over a host. It finds what Triage would, and reads a process that it has judged healthy only
// when that may have changed. One goroutine may use it.
type Sentry struct {
	collector *Collector
	known     map[processKey]*acquaintance
	causes    []evidence.Cause

	sockets     map[surfaces.SocketMark]bool // of the last pass
	lasting     []surfaces.SocketMark        // those that two passes have found
	owners      map[uint64][]int
	nextSockets time.Time
}

type processKey struct {
	pid   int
	start uint64
}

// signs is what of a pulse can show that a process has changed.
type signs struct{ places, sockets, acute, switches uint64 }

type acquaintance struct {
	last signs
	// judged is its signs when it was last read, and healthy some of the places in which it was then found well.
	judged  signs
	healthy []uint64
	readAt  time.Time
	recheck time.Duration
}

// Findings is the result of one look at the host.
type Findings struct {
	// Causes are ranked as by Triage. A cause that could not be read again is still among them.
	Causes []evidence.Cause
	// States holds the letter of each state that some thread is in.
	States string
	// Read counts the processes that were read.
	Read int
	// Status is ok only if every process was seen; otherwise Reason says what went wrong.
	Status evidence.Status
	Reason string
}

// NewSentry returns a sentry that has judged nothing yet.
func (c *Collector) NewSentry() *Sentry { return &Sentry{collector: c} }

// Look makes one cheap pass, and reads what has changed. A process is first read at the second look that finds it,
// so those that come and go cost nothing.
func (s *Sentry) Look(ctx context.Context, options Options) (Findings, error) {
	if err := options.validate(); err != nil {
		return Findings{}, err
	}
	j, err := s.collector.begin(ctx, options)
	if err != nil {
		return Findings{}, err
	}
	defer j.cancel()
	session, reader := j.newReader()
	pass := j.takePulses(reader)
	findings := Findings{Causes: s.causes, Status: pass.reading.Status, Reason: evidence.EscapeText(pass.reading.Detail), States: pass.states()}
	if len(pass.all) == 0 {
		session.Close()
		return findings, nil
	}
	s.readSockets(j, reader)
	pass.markSockets(s.lasting, s.owners)
	standing, due := s.sort(pass)
	sifter := j.newSifter(pass, func(*observe.World, []int) {})
	suspects := sifter.choose(reader, func(p *observe.Pulse) bool { return due[p.PID] })
	session.Close()
	if err := sifter.sift(suspects); err != nil {
		return Findings{}, err
	}
	s.remember(pass, sifter, due, suspects)
	s.causes = s.merge(pass, sifter, standing)
	findings.Causes, findings.Read = s.causes, len(suspects)
	return findings, nil
}

func (pass *pulses) states() string {
	var letters []byte
	for _, p := range pass.all {
		for _, stance := range p.Stances {
			if !slices.Contains(letters, stance.State) {
				letters = append(letters, stance.State)
			}
		}
	}
	return string(letters)
}

// readSockets finds the sockets whose work has stayed in them since the last pass, and who has them.
func (s *Sentry) readSockets(j *job, reader *surfaces.Reader) {
	if time.Now().Before(s.nextSockets) {
		return
	}
	found, reading := reader.HostSockets(j.reading, 0)
	s.nextSockets = time.Now().Add(min(reading.Duration*socketPassShare, firstRecheck))
	before := s.sockets
	s.sockets, s.lasting = make(map[surfaces.SocketMark]bool, len(found)), nil
	strange := false
	for _, socket := range found {
		if s.sockets[socket] = true; before[socket] {
			_, owned := s.owners[socket.Inode]
			s.lasting, strange = append(s.lasting, socket), strange || !owned
		}
	}
	if strange {
		s.owners, _ = reader.Owners(j.reading, s.lasting) // an owner that was missed is found by its own pulse, or by a client's
	}
}

func signsOf(p *observe.Pulse) signs {
	now := signs{places: p.Places, sockets: p.Sockets, switches: p.Switches()}
	for _, stance := range p.Stances {
		if diagnose.Acute(stance) {
			now.acute += stance.Switches + 1
		}
	}
	return now
}

// sort returns the causes in which nothing has moved, and the processes that are due to be read.
func (s *Sentry) sort(pass *pulses) (standing map[string]bool, due map[int]bool) {
	standing, due = map[string]bool{}, map[int]bool{}
	known := make(map[processKey]*acquaintance, len(pass.all))
	for _, p := range pass.all {
		key, now := processKey{p.PID, p.StartTicks}, signsOf(p)
		one := s.known[key]
		if one == nil {
			one = &acquaintance{recheck: firstRecheck}
		} else if one.isDue(now) {
			due[p.PID] = true
		}
		one.last, known[key] = now, one
	}
	s.known = known
	for _, cause := range s.causes {
		parties := slices.Concat(cause.Waiters, cause.Culprits)
		standing[cause.ID] = !slices.ContainsFunc(parties, func(party evidence.Party) bool {
			one := known[processKey{party.PID, party.StartTicks}]
			return one == nil || one.last != one.judged
		})
	}
	for _, cause := range s.causes {
		for _, party := range cause.Waiters {
			if !standing[cause.ID] {
				due[party.PID] = true
			}
		}
	}
	return standing, due
}

func (one *acquaintance) isDue(now signs) bool {
	switch {
	case one.readAt.IsZero(), now.sockets != one.judged.sockets && now.sockets != 0:
		return true
	case now == one.judged:
		return false
	case now.acute != 0 && now.acute == one.last.acute && now.acute != one.judged.acute:
		return true
	case now.places == one.last.places && !slices.Contains(one.healthy, now.places):
		return true
	}
	return time.Since(one.readAt) >= one.recheck
}

// remember notes what was judged. A process that was due and is no suspect needs no reading.
func (s *Sentry) remember(pass *pulses, sifter *sifter, due map[int]bool, suspects []*observe.Pulse) {
	const placesKept = 8
	read := map[int]bool{}
	for _, p := range suspects {
		read[p.PID] = true
	}
	for _, p := range pass.all {
		one := s.known[processKey{p.PID, p.StartTicks}]
		switch stuck := sifter.causes.Waits(p.PID); {
		case !due[p.PID] && !stuck, read[p.PID] && !sifter.judged[p.PID] && sifter.missed > 0:
			continue
		case stuck:
			one.healthy, one.recheck = nil, firstRecheck
		default:
			if !one.readAt.IsZero() {
				one.recheck = min(2*one.recheck, lastRecheck)
			}
			one.healthy = append(one.healthy[max(0, len(one.healthy)-placesKept):], p.Places)
		}
		one.judged, one.readAt = one.last, time.Now()
	}
}

// merge joins what was found with the causes that stand, and with those whose waiters could not be read again.
func (s *Sentry) merge(pass *pulses, sifter *sifter, standing map[string]bool) []evidence.Cause {
	causes := sifter.causes.Facts(0, 0).Causes
	for _, cause := range causes {
		for _, party := range cause.Culprits {
			if one := s.known[processKey{party.PID, party.StartTicks}]; one != nil {
				one.judged = one.last
			}
		}
	}
	for _, old := range s.causes {
		first := pass.byPID[old.Waiters[0].PID]
		unread := first != nil && first.StartTicks == old.Waiters[0].StartTicks && !sifter.judged[first.PID] && diagnose.Suspect(first) > diagnose.Doubtful
		switch i := slices.IndexFunc(causes, func(c evidence.Cause) bool { return c.ID == old.ID }); {
		case i < 0 && (standing[old.ID] || unread):
			causes = append(causes, old)
		case i >= 0 && standing[old.ID]:
			causes[i] = withWaiters(old, causes[i])
		}
	}
	slices.SortStableFunc(causes, func(x, y evidence.Cause) int { return y.Waiting - x.Waiting })
	return causes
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
