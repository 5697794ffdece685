package collector

import (
	"cmp"
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

const (
	// One analysis takes this many suspects, or fewer if their evidence weighs this much.
	maxSuspects, maxSuspectBytes = 256, 48 << 20
	// Of more than a few processes that wait in one call on one file, only some are read.
	crowdFrom, crowdRead = 16, 4
)

// hostAnalysis reads suspects, and gathers the causes that they lead to.
type hostAnalysis struct {
	*job
	pass *hostPass
	// show is given the processes that have a part in a cause, while their evidence is in hand.
	show   func(w *observe.World, pids []int)
	crowds [][]*observe.ProcessSummary

	causes explain.Causes
	judged map[int]bool
	missed int
	host   observe.Readings
	leaks  []evidence.LeakedHelper
}

func (j *job) newHostAnalysis(pass *hostPass, show func(*observe.World, []int)) *hostAnalysis {
	j.longestWait = 2500 * time.Millisecond // somewhere on a host, something is always about to wake
	return &hostAnalysis{job: j, pass: pass, show: show, judged: map[int]bool{}}
}

// crowdKey is equal for processes that wait alike.
type crowdKey struct {
	name, call, file string
	state            byte
	mount            int
	inode            uint64
	parent           int // where there is no file to go by
}

// choose returns the processes that are to be read, the likeliest first. Only those that due allows are.
func (s *hostAnalysis) choose(reader *surfaces.Reader, due func(*observe.ProcessSummary) bool) (suspects []*observe.ProcessSummary) {
	keyOf := func(p *observe.ProcessSummary) (key crowdKey) {
		group := p.Groups[0]
		key = crowdKey{call: group.Call, state: group.State, file: group.File.Target, mount: group.File.MountID, inode: group.File.Inode}
		if key.file == "" {
			key.name, key.parent = p.Name, p.PPID
		}
		return key
	}
	alone := func(p *observe.ProcessSummary) bool {
		return len(p.Groups) == 1 && p.Groups[0].Threads == 1 && diagnose.Suspect(p) != diagnose.Hidden
	}
	var candidates, unclear []*observe.ProcessSummary
	inCall := map[string]int{}
	for _, p := range s.pass.all {
		// A shell whose child sleeps may be between two tries.
		if parent := s.pass.byPID[p.PPID]; diagnose.Sleeps(p) && parent != nil && diagnose.Reaps(parent) && due(parent) {
			suspects = append(suspects, parent)
		}
		if diagnose.Suspect(p) > diagnose.Cleared && due(p) {
			if candidates = append(candidates, p); alone(p) {
				inCall[p.Groups[0].Call]++
			}
		}
	}
	for _, p := range candidates {
		if !p.Stalled && alone(p) && inCall[p.Groups[0].Call] >= crowdFrom {
			unclear = append(unclear, p)
		}
	}
	reader.WaitedFiles(s.reading, unclear)
	crowds := map[crowdKey][]*observe.ProcessSummary{}
	for _, p := range candidates {
		if alone(p) {
			crowds[keyOf(p)] = append(crowds[keyOf(p)], p)
		} else {
			suspects = append(suspects, p)
		}
	}
	for _, crowd := range crowds {
		if len(crowd) >= crowdFrom {
			s.crowds, crowd = append(s.crowds, crowd), sample(crowd)
		}
		suspects = append(suspects, crowd...)
	}
	slices.SortFunc(suspects, func(x, y *observe.ProcessSummary) int {
		return cmp.Or(cmp.Compare(diagnose.Suspect(y), diagnose.Suspect(x)), x.PID-y.PID)
	})
	return slices.Compact(suspects)
}

// sample returns a few of a crowd, from its first to its last.
func sample(crowd []*observe.ProcessSummary) (few []*observe.ProcessSummary) {
	for i := range crowdRead {
		few = append(few, crowd[i*(len(crowd)-1)/(crowdRead-1)])
	}
	return few
}

// judge reads the suspects, as many at a time as one analysis takes.
func (s *hostAnalysis) judge(queue []*observe.ProcessSummary) error {
	for len(queue) > 0 && s.reading.Err() == nil {
		var seeds []*seed
		seeds, queue = s.readSuspects(queue)
		if err := s.analyse(seeds); err != nil {
			return err
		}
	}
	for _, p := range queue {
		s.missed++
		s.causes.Unjudged(partyOf(p), "there was no time to read it")
	}
	s.joinCrowds()
	s.joinParents()
	return nil
}

// readSuspects reads the first suspects of a queue, a few at a time so that one that stalls holds up no other.
func (s *hostAnalysis) readSuspects(queue []*observe.ProcessSummary) (seeds []*seed, rest []*observe.ProcessSummary) {
	var (
		mu            sync.Mutex
		readers       sync.WaitGroup
		taken, weight int
		found         [maxSuspects]*seed
		gone          [maxSuspects]bool
	)
	// Their waits must still be followed, and looked at again.
	until := time.Now().Add(time.Until(s.deadline) * 2 / 5)
	next := func(last *seed) (i int, ok bool) {
		mu.Lock()
		defer mu.Unlock()
		if last != nil {
			weight += last.weight()
		}
		late := taken >= membersAtOnce && time.Now().After(until)
		if taken == min(len(queue), maxSuspects) || batchIsFull(weight, maxSuspectBytes) || late || s.reading.Err() != nil {
			return 0, false
		}
		taken++
		return taken - 1, true
	}
	// A helper is started for each few suspects, as that costs more than a suspect does.
	const perReader = 8
	for range min(readersAtOnce(), 1+len(queue)/perReader) {
		readers.Go(func() {
			session, reader := s.newReader()
			for i, ok := next(nil); ok; i, ok = next(found[i]) {
				found[i], gone[i] = s.readSuspect(reader, queue[i])
			}
			leaks := session.Close()
			mu.Lock()
			defer mu.Unlock()
			s.leaks = append(s.leaks, leaks...)
		})
	}
	readers.Wait()
	for i, p := range queue[:taken] {
		if found[i] == nil && !gone[i] {
			s.causes.Unjudged(partyOf(p), "its identity could not be read")
		}
	}
	return slices.DeleteFunc(found[:taken], func(one *seed) bool { return one == nil }), queue[taken:]
}

// readSuspect returns nil for a process that has gone, or whose identity cannot be read.
func (s *hostAnalysis) readSuspect(reader *surfaces.Reader, p *observe.ProcessSummary) (_ *seed, gone bool) {
	request := Request{PID: p.PID, ExpectStartTicks: &p.StartTicks}
	if p.Stalled {
		request.ExpectStartTicks = nil
	}
	suspect, _, err := s.newSeed(request)
	if suspect != nil {
		suspect.readContext(s.job, reader)
	}
	if suspect != nil && diagnose.NeedsStacks(p) {
		suspect.readRest(s.job, reader)
	}
	return suspect, errors.Is(err, ErrNoTarget)
}

func (s *hostAnalysis) analyse(seeds []*seed) error {
	if len(seeds) == 0 {
		return nil
	}
	session, reader := s.newReader()
	g := newGraph(s.job, reader, reader.Host(s.reading, true)(), seeds)
	defer g.close()
	g.world.WholeHost = true
	g.follow()
	s.leaks = append(s.leaks, session.Close()...)
	analysis, err := g.analyse()
	if err != nil {
		return err
	}
	for _, suspect := range seeds {
		id := suspect.id()
		if gap := unread(suspect.target.Process); gap != "" && analysis.Verdict(id).Outcome < diagnose.Stuck {
			s.causes.Unjudged(partyOf(s.pass.byPID[id.PID]), "it could not be read: "+gap)
			continue
		}
		s.judged[id.PID] = true
		s.show(g.world, s.causes.Add(analysis, id))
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

// joinCrowds gives the processes that were not read the cause of those that were, if these all have the same.
func (s *hostAnalysis) joinCrowds() {
	for _, crowd := range s.crowds {
		var read []int
		for _, p := range sample(crowd) {
			read = append(read, p.PID)
		}
		anyStuck := slices.ContainsFunc(read, s.causes.Waits)
		for _, p := range crowd {
			switch {
			case slices.Contains(read, p.PID):
			case s.causes.Join(partyOf(p), read...), !anyStuck && s.judged[read[0]]:
				s.judged[p.PID] = true
			default:
				s.causes.Unjudged(partyOf(p), "it waits like others that have no one cause, and was not read")
			}
		}
	}
}

// joinParents adds to a cause the processes that only wait for a child which waits for it.
func (s *hostAnalysis) joinParents() {
	children := map[int][]int{}
	for _, p := range s.pass.all {
		children[p.PPID] = append(children[p.PPID], p.PID)
	}
	for _, p := range s.pass.all {
		for parent := s.pass.byPID[p.PPID]; s.causes.Waits(p.PID) && parent != nil && diagnose.Reaps(parent); parent = s.pass.byPID[parent.PPID] {
			if s.causes.Waits(parent.PID) || !s.causes.Join(partyOf(parent), children[parent.PID]...) {
				break
			}
		}
	}
}

func partyOf(p *observe.ProcessSummary) evidence.Party {
	return evidence.Party{PID: p.PID, StartTicks: p.StartTicks, Name: evidence.EscapeText(p.Name)}
}
