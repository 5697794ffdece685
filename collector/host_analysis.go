package collector

import (
	"errors"
	"maps"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/monitor"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// One analysis takes this many suspects, or fewer if their evidence weighs this much.
const maxSuspects, maxSuspectBytes = 256, 48 << 20

// hostAnalysis reads suspects, and gathers the causes that they lead to.
type hostAnalysis struct {
	*job
	all monitor.Snapshot
	// show is given the processes that have a part in a cause, while their evidence is in hand.
	show func(w *observe.World, pids []int)
	// stands, if set, is for how long a cause is watched, and judgedBatch is then given each analysis.
	stands      time.Duration
	judgedBatch func(*graph, *diagnose.Analysis)

	causes explain.Causes
	// missed are those that there was no time to read.
	judged, missed map[int]bool
	host           observe.Readings
	leaks          []evidence.LeakedHelper
}

func (j *job) newHostAnalysis(all monitor.Snapshot, show func(*observe.World, []int)) *hostAnalysis {
	j.longestWait = 2500 * time.Millisecond // somewhere on a host, something is always about to wake
	return &hostAnalysis{job: j, all: all, show: show, judged: map[int]bool{}, missed: map[int]bool{}}
}

// judge reads some suspects, the first first. One that is not reached counts as not judged.
func (s *hostAnalysis) judge(suspects []*observe.ProcessSummary) error {
	crowds, first := s.findCrowds(suspects)
	err := s.judgeInTurn(first)
	if err == nil {
		err = s.judgeInTurn(s.joinCrowds(crowds))
	}
	s.joinParents()
	return err
}

func (s *hostAnalysis) judgeInTurn(queue []*observe.ProcessSummary) error {
	// A later analysis is begun only if there is time to follow its waits.
	for len(queue) > 0 && s.reading.Err() == nil && (len(s.judged) == 0 || time.Until(s.deadline) > s.options.Timeout/4) {
		b := s.suspectBatch(queue)
		session := s.readBatch(b)
		for i, p := range queue[:len(b.seeds)] {
			if b.seeds[i] == nil && !errors.Is(b.errs[i], ErrNoTarget) {
				s.causes.Unjudged(partyOf(p), "its identity could not be read")
			}
		}
		queue, s.leaks = queue[len(b.seeds):], append(s.leaks, b.leaks...)
		if err := s.analyse(session, b.found()); err != nil {
			return err
		}
	}
	for _, p := range queue {
		s.missed[p.PID] = true
		s.causes.Unjudged(partyOf(p), "there was no time to read it")
	}
	return nil
}

// suspectBatch is the first of some suspects. It leaves time for their stacks, and to follow their waits and look again.
func (j *job) suspectBatch(queue []*observe.ProcessSummary) *batch {
	return &batch{
		most: min(len(queue), maxSuspects), maxBytes: maxSuspectBytes, until: time.Now().Add(time.Until(j.deadline) / 6),
		wantsRest: func(i int) bool { return !diagnose.Reaps(queue[i]) },
		pin: func(i int) (*seed, error) {
			request := Request{PID: queue[i].PID, ExpectStartTicks: &queue[i].StartTicks}
			if queue[i].Stalled {
				request.ExpectStartTicks = nil
			}
			suspect, _, err := j.newSeed(request)
			return suspect, err
		},
	}
}

// analyse closes the session.
func (s *hostAnalysis) analyse(session *helper.Session, seeds []*seed) error {
	if len(seeds) == 0 {
		session.Close()
		return nil
	}
	g := newGraph(s.job, s.readerIn(session), observe.Host{}, seeds)
	// The monitor reads the host's health only for a bundle, which few of its readings end in.
	if g.reader.Locks(s.reading, g.world); s.judgedBatch == nil && s.host == nil {
		g.reader.HostHealth(s.reading, g.world)
	}
	defer g.close()
	g.world.WholeHost = true
	g.follow()
	stood := g.confirm(s.stands)
	s.leaks = append(s.leaks, session.Close()...)
	analysis, err := g.analyse()
	if err != nil {
		return err
	}
	for _, suspect := range seeds {
		id := suspect.id()
		if gap := unread(suspect.target.Process); gap != "" && analysis.Verdict(id).Outcome < diagnose.Stuck {
			s.causes.Unjudged(partyOf(s.all[id.PID]), "it could not be read: "+gap)
			continue
		}
		s.judged[id.PID] = true
		s.show(g.world, s.causes.Add(analysis, id, stood[id]))
	}
	if s.judgedBatch != nil {
		s.judgedBatch(g, analysis)
	}
	if s.host == nil {
		s.host = slices.DeleteFunc(slices.Clone(g.world.Readings), func(r observe.Reading) bool {
			return r.ID != observe.Locks && r.ID != observe.Pressure && r.ID != observe.KernelLog && r.ID != observe.KernelLogControl
		})
	}
	return nil
}

// unread returns why something that a verdict rests on was not read, or nothing.
func unread(p *observe.Process) string {
	for _, id := range []string{observe.ThreadState, observe.Syscall, observe.FDs, observe.UserStack} {
		switch outcome := p.Readings.Outcome(id); outcome.Status {
		case evidence.StatusTimeout, evidence.StatusUnreapedHelper, evidence.StatusPermissionDenied, evidence.StatusSelfError:
			return outcome.Detail
		default:
		}
	}
	return ""
}

// joinParents adds to a cause the processes that only wait for a child which waits for it.
func (s *hostAnalysis) joinParents() {
	children := map[int][]int{}
	for _, p := range s.all {
		children[p.PPID] = append(children[p.PPID], p.PID)
	}
	for _, pid := range slices.Sorted(maps.Keys(s.all)) {
		for parent := s.all[s.all[pid].PPID]; s.causes.Waits(pid) && parent != nil && diagnose.Reaps(parent); parent = s.all[parent.PPID] {
			if s.causes.Waits(parent.PID) || !s.causes.Join(partyOf(parent), children[parent.PID]...) {
				break
			}
		}
	}
}

func partyOf(p *observe.ProcessSummary) evidence.Party {
	return evidence.Party{PID: p.PID, StartTicks: p.StartTicks, Name: text.Escape(p.Name)}
}
