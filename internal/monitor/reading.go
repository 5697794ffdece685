package monitor

import (
	"context"
	"time"

	"github.com/procwitness/procwitness/internal/observe"
)

// lane is a kind of reading. Each has its own turn, so that none waits for a slower kind.
type lane uint8

const (
	forBlocked lane = iota
	forCauses
	forChanged
	forPaused
	forRest
	lanes
)

// atOnce is how many readings of each lane may be under way.
var atOnce = [lanes]int{forBlocked: 2, forCauses: 1, forChanged: 2, forPaused: 1, forRest: 1}

// reading is one order, on its way and back.
type reading struct {
	lane  lane
	order Order
	asked map[*process]askedFor
	// causes are those that it is to find again, and whole says that the last pass missed no process.
	causes []*recheck
	whole  bool

	began  time.Time
	report Report
	cost   time.Duration
}

// askedFor is a process as it was when its reading was ordered.
type askedFor struct {
	due     urgency
	summary *observe.ProcessSummary
}

// startReadings gives each free lane its next order.
func (m *Monitor) startReadings(ctx context.Context) {
	now := time.Now()
	free := func(l lane) bool { return m.underWay[l] < atOnce[l] }
	if free(forCauses) {
		causes, waiters := m.dueCauses(now)
		m.start(ctx, &reading{lane: forCauses, causes: causes}, waiters)
	}
	if free(forBlocked) {
		m.start(ctx, &reading{lane: forBlocked}, m.take(now, blocked, false))
	}
	if free(forChanged) && m.forChanges.has(now) {
		m.start(ctx, &reading{lane: forChanged}, m.take(now, changed, false))
	}
	if free(forPaused) && m.forPaused.has(now) {
		m.start(ctx, &reading{lane: forPaused}, m.take(now, changed, true))
	}
	if free(forRest) && len(m.quickChecks) > 0 {
		var next []*process
		for ; len(m.quickChecks) > 0 && len(next) < maxOrder; m.quickChecks = m.quickChecks[1:] {
			if p := m.quickChecks[0]; !p.underWay && m.table.processes[p.record.PID] == p {
				next = append(next, p)
			}
		}
		m.start(ctx, &reading{lane: forRest, order: Order{Quick: true}}, next)
	}
	if free(forRest) && m.forRoutine.has(now) {
		m.start(ctx, &reading{lane: forRest}, m.takeRoutine(now))
	}
}

func (m *Monitor) start(ctx context.Context, r *reading, processes []*process) {
	if len(processes)+len(r.causes) == 0 {
		return
	}
	order := &r.order
	order.All, order.Stands, order.Keeps = m.table.Snapshot(), m.settings.Stands, m.users.Keeps
	order.Patient, order.Routine = !m.failedAt.IsZero(), r.lane == forRest
	r.asked, r.began, r.whole = make(map[*process]askedFor, len(processes)), time.Now(), m.table.whole
	for _, p := range processes {
		if order.All[p.PID] != nil {
			r.asked[p], p.underWay = askedFor{p.urgency(), p.ProcessSummary}, true
			order.Suspects = append(order.Suspects, p.ProcessSummary)
		}
		if !order.Quick {
			p.due, p.forWait, p.readPass, p.readSockets = notDue, notDue, m.table.passes, p.Sockets
		}
	}
	m.underWay[r.lane]++
	m.readers.Go(func() {
		spent := m.host.CPU()
		if r.report.Outcome = observe.OK; len(r.order.Suspects) > 0 {
			r.report = m.host.Read(ctx, r.order)
		}
		r.settleCauses(ctx, m.host)
		r.cost = m.costSince(r.began, spent)
		select {
		case m.reports <- r:
		case <-ctx.Done():
		}
	})
}

// takeIn learns from a reading that has ended.
func (m *Monitor) takeIn(r *reading) {
	now := time.Now()
	m.underWay[r.lane]--
	switch m.read += len(r.asked); {
	case r.order.Quick:
		m.nextQuickCheck = m.nextQuickCheck.Add(max(0, r.cost*quickCheckShare-quickCheckEvery*time.Duration(len(r.asked))/time.Duration(len(r.asked)+len(m.quickChecks)+1)))
	case r.lane == forRest:
		m.forRoutine.left -= r.cost
	case len(r.report.Causes) > 0: // only what finds nothing is limited
	case r.lane == forChanged:
		m.forChanges.left -= r.cost
	case r.lane == forPaused:
		m.forPaused.left -= r.cost
	}
	if m.problem, m.failedAt = r.report.Outcome, (time.Time{}); !m.problem.IsOK() {
		m.failedAt = now
	}
	for p, asked := range r.asked {
		m.noteResult(now, p, asked, r)
	}
	if m.settings.Causes {
		m.mergeCauses(now, r)
	}
}
