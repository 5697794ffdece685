package collector

import (
	"errors"
	"slices"
	"sync"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/holds"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	maxMembers = 1024
	// membersAtOnce is small, so that a selection leaves most of the leak budget to others.
	membersAtOnce = 4
	// One analysis takes this many members, or fewer if their evidence weighs this much. The next starts when
	// their bundles have been handed on.
	maxBatch, maxBatchBytes = 64, 16 << 20
)

// members collects the processes of a selection, and emits their bundles in order.
type members struct {
	*job
	host  *assembly
	facts *selectionFacts
	emit  Emit
	// pin returns no seed, and maybe no error, for a process that cannot be collected.
	pin func(pid int) (*seed, error)

	causes explain.Causes
	holds  map[int][]evidence.Hold // along the chain of each member that waits for a cause
	// The search for holders is the one read whose cost grows with the host, so the batches share it.
	search     observe.Reading
	holdings   *observe.Holdings
	searchedAt time.Time
}

func (m *members) collect() error {
	matched := m.facts.Matched
	queue := matched[:min(len(matched), maxMembers)]
	for len(queue) > 0 && m.reading.Err() == nil {
		var seeds []*seed
		seeds, queue = m.readBatch(queue)
		if err := m.analyse(seeds); err != nil {
			return err
		}
	}
	m.facts.Missed = slices.Concat(m.facts.Missed, queue, matched[min(len(matched), maxMembers):])
	return nil
}

// readBatch reads the first members of a queue, a few at a time so that one that stalls holds up no other.
func (m *members) readBatch(queue []int) (seeds []*seed, rest []int) {
	var (
		mu            sync.Mutex
		readers       sync.WaitGroup
		taken, weight int
		found         [maxBatch]*seed
		errs          [maxBatch]error
	)
	next := func(last *seed) (i int, ok bool) {
		mu.Lock()
		defer mu.Unlock()
		if last != nil {
			weight += last.weight()
		}
		// Near the deadline a batch is small, so that its waits can still be followed.
		late := taken >= membersAtOnce && time.Until(m.deadline) < m.options.Timeout/4
		if taken == min(len(queue), maxBatch) || batchIsFull(weight, maxBatchBytes) || late || m.reading.Err() != nil {
			return 0, false
		}
		taken++
		return taken - 1, true
	}
	for range readersAtOnce() {
		readers.Go(func() {
			for i, ok := next(nil); ok; i, ok = next(found[i]) {
				if found[i], errs[i] = m.pin(queue[i]); found[i] != nil {
					session, reader := m.newReader()
					found[i].readContext(m.job, reader)
					found[i].readRest(m.job, reader)
					found[i].addLeaks(session.Close())
				}
			}
		})
	}
	readers.Wait()
	for i, pid := range queue[:taken] {
		switch {
		case found[i] != nil:
			seeds = append(seeds, found[i])
		case errors.Is(errs[i], ErrNoTarget):
			m.facts.Gone = append(m.facts.Gone, pid)
		default:
			m.facts.Missed = append(m.facts.Missed, pid)
		}
	}
	return seeds, queue[taken:]
}

func (m *members) analyse(seeds []*seed) (failure error) {
	if len(seeds) == 0 {
		return nil
	}
	session, reader := m.newReader()
	host := reader.Host(m.reading, true)()
	if m.holdings != nil && time.Since(m.searchedAt) < max(time.Second, 10*m.search.Duration) {
		host.Holdings, host.Readings = m.holdings, append(host.Readings, m.search)
	}
	g := newGraph(m.job, reader, host, seeds)
	defer g.close()
	g.follow()
	if search := g.world.Readings.Find(observe.Holders); search != nil && host.Holdings == nil {
		m.search, m.holdings, m.searchedAt = *search, g.world.Holdings, time.Now()
	}
	leaks := session.Close()
	analysis, err := g.analyse()
	if err != nil {
		return err
	}
	for _, s := range seeds {
		m.causes.Add(analysis, s.id())
	}
	g.conclude(analysis, leaks, func(b *evidence.Bundle) {
		if failure == nil {
			failure = m.hand(b, g.world.Processes[b.Subject.PID])
		}
	})
	return failure
}

// hand emits the bundle of a member, and links the host's to it.
func (m *members) hand(b *evidence.Bundle, p *observe.Process) error {
	subject := b.Subject
	if m.causes.Waits(p.PID) {
		m.holds[p.PID] = holds.Of(b, b.Chain())
	}
	digest, err := m.emit(b) // first, as it can cut the bundle
	m.facts.Collected = append(m.facts.Collected, subject.PID)
	if evidence.BuiltinContract().Completeness(b) == evidence.Partial {
		m.facts.Partial = append(m.facts.Partial, subject.PID)
		m.causes.Unjudged(evidence.Party{PID: p.PID, StartTicks: p.StartTicks, Name: evidence.EscapeText(p.Name)}, "its bundle is partial")
	}
	if err == nil && digest != "" {
		m.host.bundle.Links = append(m.host.bundle.Links, evidence.Link{Relation: "member", Digest: digest, Subject: subject})
	}
	return err
}
