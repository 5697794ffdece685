package collector

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/holds"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/internal/monitor"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

const (
	// The helper of the passes is kept from one to the next, if the leak budget has at least this many slots.
	slotsToKeepOne = 8
	// After a reading has run out of time, the next gets this many times as much.
	morePatience = 3
	// maxKept caps the bundles of one reading. The other causes are collected afterwards.
	maxKept = 8
)

// monitorHost does the reading for the daemon's monitor.
type monitorHost struct {
	collector *Collector
	options   func() Options

	// These serve the passes.
	session *helper.Session
	reader  *surfaces.Reader
	helper  atomic.Int64 // its PID
}

// close ends the helper of the passes.
func (h *monitorHost) close() {
	if h.session != nil {
		h.session.Close()
	}
}

// inPass runs one of the reads that come every second.
func (h *monitorHost) inPass(ctx context.Context, read func(context.Context, Options)) error {
	options := h.options().withDefaults()
	if h.session == nil {
		j, err := h.collector.begin(ctx, options)
		if err != nil {
			return err
		}
		j.cancel()
		h.session, h.reader = j.newReader()
		h.session.Spare = nil // it keeps a helper of its own
	}
	ctx, cancel := context.WithTimeout(ctx, options.Timeout)
	defer cancel()
	h.session.Renew(options.SurfaceTimeout, time.Now().Add(options.Timeout+time.Second))
	if read(ctx, options); h.collector.config.LeakBudget < slotsToKeepOne {
		h.session.Close()
	}
	h.helper.Store(int64(h.session.Helper()))
	return nil
}

// Pass implements monitor.Host.
func (h *monitorHost) Pass(ctx context.Context, into *observe.Pass) {
	if err := h.inPass(ctx, func(ctx context.Context, o Options) { h.reader.Pass(ctx, o.Engine != EngineProcfs, into) }); err != nil {
		*into = observe.Pass{Reading: observe.Reading{Outcome: observe.OutcomeOf(err)}}
	}
}

// Sockets implements monitor.Host.
func (h *monitorHost) Sockets(ctx context.Context, of []int) (found []observe.SocketMark, through []int, outcome observe.Outcome) {
	var reading observe.Reading
	if err := h.inPass(ctx, func(ctx context.Context, _ Options) { found, through, reading = h.reader.HostSockets(ctx, 0, of) }); err != nil {
		return nil, nil, observe.OutcomeOf(err)
	}
	return found, through, reading.Outcome
}

// Owners implements monitor.Host.
func (h *monitorHost) Owners(ctx context.Context, sockets []observe.SocketMark) (owners map[uint64][]int) {
	_ = h.inPass(ctx, func(ctx context.Context, _ Options) { owners, _ = h.reader.Owners(ctx, sockets) }) // the pass has reported it
	return owners
}

// CPU implements monitor.Host.
func (h *monitorHost) CPU() (sum time.Duration) {
	for _, who := range []int{unix.RUSAGE_SELF, unix.RUSAGE_CHILDREN} {
		var usage unix.Rusage
		_ = unix.Getrusage(who, &usage) // it fails only for another who
		sum += time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
	}
	return sum + h.collector.spare.CPUTime() + procfile.CPUTime(int(h.helper.Load())) // one that has ended counts as a child
}

// Follow implements monitor.Host.
func (h *monitorHost) Follow(party evidence.Party) (killed func() bool) {
	return identity.Follow(party.PID)
}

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
	if order.Glance {
		j.glance(order.Suspects, &report)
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

// glance reads the tasks of some processes once, and follows no wait.
func (j *job) glance(suspects []*observe.ProcessSummary, report *monitor.Report) {
	for len(suspects) > 0 && j.reading.Err() == nil {
		b := j.suspectBatch(suspects)
		b.wantsRest, b.glance = nil, true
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

// Check implements monitor.Host. A cause stays unless those behind it are gone or have let go, or nothing could ever show that.
func (h *monitorHost) Check(ctx context.Context, causes []evidence.Cause, gone func(pid int) bool) []monitor.Doubt {
	var (
		later holds.Later
		pids  []int
	)
	for i := range causes {
		for _, pid := range later.Lacks(&causes[i]) {
			if gone(pid) {
				later.AddGone(pid)
			} else if !slices.Contains(pids, pid) {
				pids = append(pids, pid)
			}
		}
	}
	partial, doubts := h.readAgain(ctx, pids[:min(len(pids), maxSuspects)], &later), make([]monitor.Doubt, len(causes))
	for i := range causes {
		cause := &causes[i]
		found := later.Check(cause)
		unread := len(later.Lacks(cause)) > 0 || slices.ContainsFunc(new(holds.Later).Lacks(cause), func(pid int) bool { return partial[pid] })
		switch {
		case found.Change == evidence.ChangePersists:
			doubts[i] = monitor.Doubt{State: monitor.Held, Why: found.Detail}
		case found.Change != "" && unread:
			doubts[i] = monitor.Doubt{State: monitor.Unread, Why: found.Detail}
		case found.Change != "":
			doubts[i] = monitor.Doubt{State: monitor.Unconfirmed, Why: found.Detail}
		}
	}
	return doubts
}

// readAgain collects some processes, and returns those that it could read only in part.
func (h *monitorHost) readAgain(ctx context.Context, pids []int, later *holds.Later) (partial map[int]bool) {
	if len(pids) == 0 {
		return nil
	}
	partial = map[int]bool{}
	// After any other error some are not read, which keeps their causes.
	err := h.collector.Collect(ctx, Request{Options: h.options(), PIDs: pids}, func(b *evidence.Bundle) (string, error) {
		later.Add(b)
		partial[b.Subject.PID] = slices.ContainsFunc(b.Surfaces, isGap)
		if selection, ok := evidence.FactsOf[selectionFacts](b, observe.Selection); ok {
			later.AddGone(selection.Gone...)
		}
		return "", nil
	})
	if errors.Is(err, ErrNoTarget) {
		later.AddGone(pids...)
	}
	return partial
}

// isGap is true of a read that could hide what a process holds. Without root some others always fail.
func isGap(surface evidence.Surface) bool {
	needed := slices.Contains([]string{observe.ThreadState, observe.Syscall, observe.FDs, observe.RuntimeTasks}, surface.ID)
	switch surface.Status {
	case evidence.StatusTimeout, evidence.StatusUnreapedHelper, evidence.StatusSelfError:
		return true
	case evidence.StatusTruncated, evidence.StatusIOError, evidence.StatusPermissionDenied:
		return needed
	default:
		return false
	}
}
