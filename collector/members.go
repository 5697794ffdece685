package collector

import (
	"errors"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/holds"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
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
		session, seeds, rest := m.readMembers(queue)
		if err := m.analyse(session, seeds); err != nil {
			return err
		}
		queue = rest
	}
	m.facts.Missed = slices.Concat(m.facts.Missed, queue, matched[min(len(matched), maxMembers):])
	return nil
}

// readMembers reads the first members of a queue. Near the deadline they are few, so that their waits can still be followed.
func (m *members) readMembers(queue []int) (session *helper.Session, seeds []*seed, rest []int) {
	b := &batch{
		most: min(len(queue), maxBatch), maxBytes: maxBatchBytes, until: m.deadline.Add(-m.options.Timeout * 2 / 5),
		pin: func(i int) (*seed, error) { return m.pin(queue[i]) },
	}
	session = m.readBatch(b)
	for i, pid := range queue[:len(b.seeds)] {
		switch {
		case b.seeds[i] != nil:
			b.seeds[i].addLeaks(slices.DeleteFunc(slices.Clone(b.leaks), func(leak evidence.LeakedHelper) bool {
				return leak.Target.PID != pid && b.seeds[i].target.Readings.Gap() == nil
			}))
		case errors.Is(b.errs[i], ErrNoTarget):
			m.facts.Gone = append(m.facts.Gone, pid)
		default:
			m.facts.Missed = append(m.facts.Missed, pid)
		}
	}
	return session, b.found(), queue[len(b.seeds):]
}

// analyse closes the session.
func (m *members) analyse(session *helper.Session, seeds []*seed) (failure error) {
	if len(seeds) == 0 {
		session.Close()
		return nil
	}
	var w observe.World
	reader := m.readerIn(session)
	reader.Locks(m.reading, &w)
	reader.HostHealth(m.reading, &w)
	host := w.Host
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
		m.causes.Add(analysis, s.id(), 0)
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
		m.causes.Unjudged(evidence.Party{PID: p.PID, StartTicks: p.StartTicks, Name: text.Escape(p.Name)}, "its bundle is partial")
	}
	if err == nil && digest != "" {
		m.host.bundle.Links = append(m.host.bundle.Links, evidence.Link{Relation: "member", Digest: digest, Subject: subject})
	}
	return err
}
