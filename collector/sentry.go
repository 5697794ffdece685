package collector

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// A process that keeps running can get stuck where the cheap pass does not see it, as inside a runtime. So it is read
// again after a while, which grows each time that it is found healthy.
const firstRecheck, lastRecheck = 20 * time.Second, 5 * time.Minute

// A waiter that was stuck, and of which it can no longer be told, keeps its cause for this long. On a busy host one
// reading may well be unsure.
const doubtLasts = time.Minute

// roundShare is the part of a core that may go into reading all such processes sooner than that.
const roundShare = 1000

// socketPassShare keeps the pass over the host's sockets to this part of the time, on a host that has very many.
const socketPassShare = 400

// Sentry keeps watch over a host. It finds what Triage would, and reads a process that it has judged healthy only
// when that may have changed. One goroutine may use it.
type Sentry struct {
	collector           *Collector
	known               map[processKey]*acquaintance
	causes              []evidence.Cause
	lapsed              []evidence.Cause // those that the last look no longer found
	unread              map[string]bool
	overran             bool // the last look ran out of time
	lookedAt, nextRound time.Time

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
	last  signs
	since time.Time // of the first look that found these signs
	// judged is its signs when it was last read, and healthy some of the places in which it was then found well.
	judged  signs
	healthy []uint64
	// firm says that two looks had found those signs. A wait that has only just begun is not called stuck.
	firm bool
	// retry asks for one more reading, after one that was cut short or left a likely suspect in doubt.
	retry   bool
	stuckAt time.Time
	readAt  time.Time
	recheck time.Duration
}

// Findings is the result of one look at the host.
type Findings struct {
	// Causes are ranked as by Triage. A cause that could not be read again is still among them, and its ID is in Unread.
	Causes []evidence.Cause
	Unread map[string]bool
	// Blind says that the pass saw no process at all, so that nothing follows from this look.
	Blind bool
	// Unsettled says that some process may have just got stuck, which another look would show.
	Unsettled bool
	// States holds the letter of each state that some thread is in.
	States string
	// Read counts the processes that were read.
	Read int
	// PassCost is the CPU time of the cheap pass.
	PassCost time.Duration
	// Status is ok only if every process was seen; otherwise Reason says what went wrong.
	Status evidence.Status
	Reason string
}

// NewSentry returns a sentry that has judged nothing yet.
func (c *Collector) NewSentry() *Sentry { return &Sentry{collector: c} }

// Resume adds causes that were found before this sentry was made. Each is unread until its waiters have been judged.
func (s *Sentry) Resume(causes []evidence.Cause) {
	s.causes = slices.Concat(s.causes, causes)
	for _, cause := range causes {
		for _, party := range cause.Waiters {
			delete(s.known, processKey{party.PID, party.StartTicks})
		}
	}
}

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
	before := cpuTime()
	session, reader := j.newReader()
	pass := j.takePulses(reader)
	findings := Findings{Causes: s.causes, Unread: map[string]bool{}, States: pass.states(), Status: evidence.StatusOK}
	findings.note(pass.reading.Outcome)
	if findings.Blind = len(pass.all) == 0 && !pass.reading.IsOK(); findings.Blind {
		session.Close()
		for _, cause := range s.causes {
			findings.Unread[cause.ID] = true
		}
		return findings, nil
	}
	findings.note(s.readSockets(j, reader))
	pass.markSockets(s.lasting, s.owners)
	now, spent := time.Now(), cpuTime()
	round := now.After(s.nextRound)
	due := s.sort(now, pass, round, &findings)
	standing := s.standing(due)
	narrowed := s.overran && narrow(pass, due)
	sifter := j.newSifter(pass, func(*observe.World, []int) {})
	suspects := sifter.choose(reader, func(p *observe.Pulse) bool { return due[p.PID] })
	session.Close()
	findings.PassCost = cpuTime() - before
	if err := sifter.sift(suspects); err != nil {
		return Findings{}, err
	}
	if round && len(suspects) > 0 {
		s.nextRound = now.Add(min((cpuTime()-spent)*roundShare, lastRecheck))
	}
	if sifter.missed > 0 {
		findings.note(observe.Outcome{
			Status: evidence.StatusTimeout, Detail: fmt.Sprintf("there was no time to read %d processes", sifter.missed),
		})
	}
	if s.overran = !narrowed && sifter.cutShort(); narrowed {
		findings.Unsettled = true
	}
	if len(suspects) > 0 && sifter.cutShort() {
		findings.note(observe.Outcome{Status: evidence.StatusTimeout, Detail: "the time ran out while waits were followed"})
	}
	facts, unsure := sifter.causes.Facts(0, 0), map[int]bool{}
	for _, u := range facts.Unjudged {
		unsure[u.PID] = true
	}
	s.remember(now, sifter, due, unsure, suspects)
	s.merge(sifter, facts.Causes, standing, unsure, findings.Unread)
	findings.Causes, findings.Read = s.causes, len(suspects)
	return findings, nil
}

// narrow leaves only the likely suspects due, if there are any, so that on a host which lacks CPU they get all of
// one look's time.
func narrow(pass *pulses, due map[int]bool) bool {
	likely := func(p *observe.Pulse) bool { return due[p.PID] && diagnose.Suspect(p) == diagnose.Likely }
	if !slices.ContainsFunc(pass.all, likely) {
		return false
	}
	for _, p := range pass.all {
		due[p.PID] = likely(p)
	}
	return true
}

// cutShort reports that the time ran out, so that verdicts may rest on too little.
func (s *sifter) cutShort() bool { return s.reading.Err() != nil }

// note keeps the first thing that went wrong.
func (f *Findings) note(outcome observe.Outcome) {
	if f.Status == evidence.StatusOK && !outcome.IsOK() {
		f.Status, f.Reason = outcome.Status, evidence.EscapeText(outcome.Detail)
	}
}

// cpuTime is that of this process and of the helpers that have ended.
func cpuTime() (sum time.Duration) {
	for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var usage unix.Rusage
		_ = unix.Getrusage(who, &usage) // it fails only for another who
		sum += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return sum
}

func (pass *pulses) states() string {
	var letters []byte
	for _, p := range pass.all {
		if p.Stalled && !slices.Contains(letters, 'D') { // its state is unknown, and that is the likeliest
			letters = append(letters, 'D')
		}
		for _, stance := range p.Stances {
			if !slices.Contains(letters, stance.State) {
				letters = append(letters, stance.State)
			}
		}
	}
	return string(letters)
}

// readSockets finds the sockets whose work has stayed in them since the last pass, and who has them.
func (s *Sentry) readSockets(j *job, reader *surfaces.Reader) observe.Outcome {
	if time.Now().Before(s.nextSockets) {
		return observe.OK
	}
	found, reading := reader.HostSockets(j.reading, 0)
	switch reading.Status {
	case evidence.StatusTimeout, evidence.StatusUnreapedHelper, evidence.StatusSelfError:
		return reading.Outcome // what was known stays, or a failure would clear the causes that rest on it
	default:
	}
	if s.sockets != nil {
		s.nextSockets = time.Now().Add(min(reading.Duration*socketPassShare, firstRecheck))
	}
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
	return observe.OK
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

// sort returns the processes that are due to be read. In a round, those are all that have moved.
func (s *Sentry) sort(at time.Time, pass *pulses, round bool, findings *Findings) (due map[int]bool) {
	due = map[int]bool{}
	known := make(map[processKey]*acquaintance, len(pass.all))
	for _, p := range pass.all {
		key, now := processKey{p.PID, p.StartTicks}, signsOf(p)
		one := s.known[key]
		if one == nil {
			one = &acquaintance{recheck: firstRecheck, since: at}
		} else if one.isDue(now, round) {
			due[p.PID] = true
		}
		if now != one.last {
			one.since = at
		}
		if !due[p.PID] && (now.acute != 0 && one.last.acute == 0 || s.known == nil) {
			findings.Unsettled = true
		}
		one.last, known[key] = now, one
	}
	s.known = known
	return due
}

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

func (s *Sentry) of(party evidence.Party) *acquaintance {
	return s.known[processKey{party.PID, party.StartTicks}]
}

func (one *acquaintance) isDue(now signs, round bool) bool {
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
func (s *Sentry) remember(at time.Time, sifter *sifter, due, unsure map[int]bool, suspects []*observe.Pulse) {
	const placesKept = 8
	read := map[int]bool{}
	for _, p := range suspects {
		read[p.PID] = true
	}
	for _, p := range sifter.pass.all {
		one := s.known[processKey{p.PID, p.StartTicks}]
		if due[p.PID] {
			doubt := unsure[p.PID] && diagnose.Suspect(p) == diagnose.Likely || read[p.PID] && sifter.cutShort()
			one.retry = doubt && !one.retry
		}
		switch stuck := sifter.causes.Waits(p.PID); {
		case !due[p.PID] && !stuck, read[p.PID] && !sifter.judged[p.PID] && sifter.missed > 0:
			continue
		case stuck:
			one.healthy, one.recheck, one.stuckAt = nil, firstRecheck, at
		case read[p.PID] && (!sifter.judged[p.PID] || sifter.cutShort()):
			// What could not be read is not known to be healthy, and is tried again after a while.
			one.judged, one.readAt, one.recheck = signs{}, at, min(2*one.recheck, lastRecheck)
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
