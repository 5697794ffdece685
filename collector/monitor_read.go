package collector

import (
	"context"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/holds"
	"github.com/procwitness/procwitness/internal/monitor"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	// After a reading has run out of time, the next gets this many times as much.
	morePatience = 3
	// maxKept caps the bundles of one reading. The other causes are collected afterwards.
	maxKept = 8
)

// Read implements monitor.Host.
func (h *monitorHost) Read(ctx context.Context, order monitor.Order) monitor.Report {
	options := h.options().withDefaults()
	if order.Patient || order.Routine {
		options.Timeout *= morePatience
	}
	j, err := h.collector.begin(ctx, options)
	if err != nil {
		return monitor.Report{Outcome: observe.OutcomeOf(err)}
	}
	defer j.cancel()
	report := monitor.Report{Results: map[int]monitor.Result{}, Bundles: map[string]*evidence.Bundle{}, Outcome: observe.OK}
	if order.Routine { // fewer helpers cost less
		j.mostReaders = 1
	}
	if order.Quick {
		j.quickCheck(order.Suspects, &report)
		return report
	}
	parties := j.newAssembly(j.host.Subject)
	s := j.newHostAnalysis(order.All, parties.addParties)
	s.stands, s.judgedBatch = order.Stands, func(g *graph, analysis *diagnose.Analysis) {
		for _, one := range g.seeds {
			report.Results[one.target.PID] = resultOf(one.target.Process)
		}
		s.keepEvidence(g, analysis, order.Keeps, report.Bundles)
	}
	if err := s.judge(order.Suspects); err != nil {
		return monitor.Report{Outcome: observe.OutcomeOf(err)}
	}
	facts := s.causes.Facts(0, 0)
	j.nameParties(&evidence.CausesFacts{Causes: facts.Causes})
	if locks := s.host.Find(observe.Locks); locks != nil && len(facts.Causes) > 0 {
		parties.addSurface(*locks)
	}
	for i := range facts.Causes { // what its holders have now is compared with what they have once its waiters are gone
		facts.Causes[i].Holds = holds.Of(parties.bundle, facts.Causes[i].Chain)
	}
	report.Causes, report.CutShort = facts.Causes, j.reading.Err() != nil
	s.addResults(order.Suspects, &facts, &report)
	return report
}

func resultOf(p *observe.Process) (result monitor.Result) {
	if p.Raced || p.Readings.Gap() != nil {
		result.Unread = "it could be read only in part"
	}
	tasks := p.Readings.Find(observe.RuntimeTasks)
	result.TasksUnread = tasks != nil && !tasks.IsOK()
	result.HasTasks, result.Marks = diagnose.Marks(p)
	return result
}

// quickCheck reads the tasks of some processes once, and follows no wait.
func (j *job) quickCheck(suspects []*observe.ProcessSummary, report *monitor.Report) {
	for len(suspects) > 0 && j.reading.Err() == nil {
		b := j.suspectBatch(suspects)
		b.wantsRest, b.quick = nil, true
		j.readBatch(b).Close()
		for _, s := range b.found() {
			report.Results[s.target.PID] = resultOf(s.target.Process)
			s.target.Close()
		}
		suspects = suspects[len(b.seeds):]
	}
}

// keepEvidence makes the bundle of each new cause from the reading that found it, as its processes may be killed at any moment.
func (s *hostAnalysis) keepEvidence(g *graph, analysis *diagnose.Analysis, keeps func(string) bool, bundles map[string]*evidence.Bundle) {
	causes := map[int]string{}
	for _, cause := range s.causes.Facts(0, 0).Causes {
		if len(bundles)+len(causes) < maxKept && bundles[cause.ID] == nil && keeps(cause.ID) {
			causes[cause.Waiters[0].PID] = cause.ID
		}
	}
	g.seeds = slices.DeleteFunc(slices.Clone(g.seeds), func(one *seed) bool { return causes[one.target.PID] == "" })
	if len(g.seeds) == 0 || s.reading.Err() != nil {
		return
	}
	session, reader := s.newReader()
	reader.HostHealth(s.reading, g.world)
	s.leaks = append(s.leaks, session.Close()...)
	keep := s.fitted(func(b *evidence.Bundle) (string, error) {
		bundles[causes[b.Subject.PID]] = b
		return "", nil
	})
	g.conclude(analysis, s.leaks, func(b *evidence.Bundle) { _, _ = keep(b) }) // keep does not fail
}

// addResults says of each suspect whether it could be in a cause that was not found.
func (s *hostAnalysis) addResults(suspects []*observe.ProcessSummary, facts *evidence.CausesFacts, report *monitor.Report) {
	listed := map[int]bool{}
	for _, cause := range facts.Causes {
		for _, party := range cause.Waiters {
			listed[party.PID] = true
		}
	}
	for _, p := range suspects {
		result, why := report.Results[p.PID], s.causes.WhyUnjudged(p.PID)
		result.Waits, result.Unsure = s.causes.Waits(p.PID), why != ""
		switch {
		case s.missed[p.PID]:
			continue
		case result.Waits && !listed[p.PID]:
			result.Unread = "the reading found more than it can list"
		case why != "" && (!s.judged[p.PID] || result.Unread != "" || result.TasksUnread):
			result.Unread = why
		case report.CutShort:
			result.Unread = "the time ran out while its waits were followed"
		}
		report.Results[p.PID] = result
	}
	switch {
	case len(s.missed) > 0:
		report.Outcome = observe.Outcome{Status: evidence.StatusTimeout, Detail: fmt.Sprintf("there was no time to read %d processes", len(s.missed))}
	case report.CutShort:
		report.Outcome = observe.Outcome{Status: evidence.StatusTimeout, Detail: "the time ran out while waits were followed"}
	}
}
