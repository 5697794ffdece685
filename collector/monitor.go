package collector

import (
	"context"
	"fmt"
	"slices"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/holds"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/watch"
	"github.com/procwitness/procwitness/surfaces"
)

// roundShare is the part of a core that may go into reading all such processes sooner than that.
const roundShare = 1000

// socketPassShare keeps the pass over the host's sockets to this part of the time, on a host that has very many.
const socketPassShare = 400

// Monitor keeps watch over a host. It finds what Triage would, and reads a process that it has judged healthy only
// when that may have changed. It serves the daemon, and one goroutine may use it.
type Monitor struct {
	collector           *Collector
	isEpisode           func(cause string) bool
	known               map[processKey]*trackedProcess
	causes              []*followed
	gaps                map[int]bool // the waiters that the last look read only in part
	overran             bool         // the last look ran out of time
	lookedAt, nextRound time.Time

	sockets     map[surfaces.SocketMark]bool // of the last pass
	lasting     []surfaces.SocketMark        // those that two passes have found
	owners      map[uint64][]int
	nextSockets time.Time
}

// NewMonitor returns a monitor that has judged nothing yet. It keeps a cause for which isEpisode is true until evidence
// shows that it is over.
func (c *Collector) NewMonitor(isEpisode func(cause string) bool) *Monitor {
	return &Monitor{collector: c, isEpisode: isEpisode}
}

// Resume adds causes that were found before this monitor was made. Each is unread until its waiters have been judged.
func (s *Monitor) Resume(causes []evidence.Cause) {
	for _, cause := range causes {
		s.causes = append(s.causes, &followed{Cause: cause})
		for _, party := range cause.Waiters {
			delete(s.known, processKey{party.PID, party.StartTicks})
		}
	}
}

// Look makes one cheap pass, and reads what has changed. A process is first read at the second look that finds it,
// so those that come and go cost nothing.
func (s *Monitor) Look(ctx context.Context, options Options) (watch.Findings, error) {
	if err := options.validate(); err != nil {
		return watch.Findings{}, err
	}
	j, err := s.collector.begin(ctx, options)
	if err != nil {
		return watch.Findings{}, err
	}
	defer j.cancel()
	before := cpuTime()
	session, reader := j.newReader()
	pass := j.summariseHost(reader)
	findings := watch.Findings{States: pass.states(), Status: evidence.StatusOK}
	findings.Note(pass.reading.Outcome)
	if findings.Blind = len(pass.all) == 0 && !pass.reading.IsOK(); findings.Blind {
		session.Close()
		return findings, nil
	}
	findings.Note(s.readSockets(j, reader))
	pass.markSockets(s.lasting, s.owners)
	now, spent := time.Now(), cpuTime()
	round := now.After(s.nextRound)
	due := s.sort(now, pass, round, &findings)
	standing := s.standing(now, due)
	narrowed := s.overran && narrow(pass, due)
	parties := j.newAssembly(j.host.Subject)
	var last *observe.World
	s.gaps = map[int]bool{}
	analysis := j.newHostAnalysis(pass, func(w *observe.World, pids []int) {
		if parties.addParties(w, pids); w != last {
			s.noteGaps(w)
			last = w
		}
	})
	suspects := analysis.choose(reader, func(p *observe.ProcessSummary) bool { return due[p.PID] })
	session.Close()
	findings.PassCost = cpuTime() - before
	if err := analysis.judge(suspects); err != nil {
		return watch.Findings{}, err
	}
	if round && len(suspects) > 0 {
		s.nextRound = now.Add(min((cpuTime()-spent)*roundShare, lastRecheck))
	}
	if analysis.missed > 0 {
		findings.Note(observe.Outcome{
			Status: evidence.StatusTimeout, Detail: fmt.Sprintf("there was no time to read %d processes", analysis.missed),
		})
	}
	if s.overran = !narrowed && analysis.cutShort(); narrowed {
		findings.Unsettled = true
	}
	if len(suspects) > 0 && analysis.cutShort() {
		findings.Note(observe.Outcome{Status: evidence.StatusTimeout, Detail: "the time ran out while waits were followed"})
	}
	facts, unsure := analysis.causes.Facts(0, 0), map[int]bool{}
	for _, u := range facts.Unjudged {
		unsure[u.PID] = true
	}
	j.nameParties(&evidence.CausesFacts{Causes: facts.Causes})
	s.remember(now, analysis, due, unsure, suspects)
	findings.Read = len(suspects)
	noteHolds(parties, analysis.host, facts.Causes)
	s.checkCulprits(ctx, options, pass, s.merge(analysis, &facts, standing), &findings)
	s.report(&findings)
	return findings, nil
}

// noteHolds gives each cause what its holders have now, to compare with once its waiters are gone.
func noteHolds(parties *assembly, host observe.Readings, causes []evidence.Cause) {
	if locks := host.Find(observe.Locks); locks != nil && len(causes) > 0 {
		parties.addSurface(*locks)
	}
	for i := range causes {
		causes[i].Holds = holds.Of(parties.bundle, causes[i].Chain)
	}
}

// cutShort reports that the time ran out, so that verdicts may rest on too little.
func (s *hostAnalysis) cutShort() bool { return s.reading.Err() != nil }

// cpuTime is that of this process and of the helpers that have ended.
func cpuTime() (sum time.Duration) {
	for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var usage unix.Rusage
		_ = unix.Getrusage(who, &usage) // it fails only for another who
		sum += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return sum
}

func (pass *hostPass) states() string {
	var letters []byte
	for _, p := range pass.all {
		if p.Stalled && !slices.Contains(letters, 'D') { // its state is unknown, and that is the likeliest
			letters = append(letters, 'D')
		}
		for _, group := range p.Groups {
			if !slices.Contains(letters, group.State) {
				letters = append(letters, group.State)
			}
		}
	}
	return string(letters)
}

// readSockets finds the sockets whose work has stayed in them since the last pass, and who has them.
func (s *Monitor) readSockets(j *job, reader *surfaces.Reader) observe.Outcome {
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
		s.owners, _ = reader.Owners(j.reading, s.lasting) // an owner that was missed is found by its own summary, or by a client's
	}
	return observe.OK
}
