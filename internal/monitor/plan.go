package monitor

import (
	"maps"
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/observe"
)

// urgency is why a process is to be read. The later ones come first.
type urgency uint8

const (
	notDue  urgency = iota
	routine         // it has never been read, or has run for long since
	changed         // a thread stands where it has not stood before, or work stays in a socket
	blocked         // a thread stays in a wait that a healthy one soon leaves
)

const (
	// A process with tasks, or that computes, can get stuck where no pass sees that. So it gets a quick check this often
	// while it is busy, unless those would then take more than their share of a core.
	quickCheckEvery, quickCheckShare = 45 * time.Second, 100
	// busySwitches is how often a process must be switched between two rounds of quick checks to be busy.
	busySwitches = 40
	// Any other that has run is read again after rereadAfter.
	rereadAfter = 10 * time.Minute

	// One whose changes keep turning out healthy is read at once freeReadings times. Then the pause doubles.
	freeReadings, mostCounted = 3, 12
	longestPause, forgetAfter = 45 * time.Second, 10 * time.Minute
	// Its thread must then also stand for as many passes as the pause has seconds, up to this many.
	longestStand = 15
	// A shell that sleeps between its commands is costly to watch, and does so all day.
	longestShellPause = 5 * time.Minute
	// One that has been in a cause, or in a lock, is read at every change for this long, as it may get stuck in that very place.
	suspectFor = time.Hour

	maxOrder = 64 // processes, so that one reading is soon over
	maxMarks = 256
	// laterBurst is the CPU time that routine readings can save up, after the first reading of the host.
	laterBurst = 200 * time.Millisecond
)

// schedule is when a process is to be read.
type schedule struct {
	// due stays until it is read. A wait that calls for a reading does so only while it lasts.
	due, forWait urgency
	underWay     bool
	readAt       time.Time
	readPass     uint64 // the last whose waits have been read, or left to a routine reading
	// As they were when it was last read, or last had a quick check.
	readSwitches, checkedSwitches, readSockets uint64
	wasStanding                                uint64

	pauses       [blocked + 1]*pause
	shell        bool
	retried      bool
	suspectUntil time.Time
	hasTasks     bool
	marks        []uint64
}

// pause spaces out the readings that keep finding nothing.
type pause struct {
	healthy int
	last    time.Time
}

// recent counts the readings that found nothing. One is forgotten in each span without any.
func (p *pause) recent(now time.Time) int { return max(0, p.healthy-int(now.Sub(p.last)/forgetAfter)) }

func (p *pause) length(now time.Time) time.Duration {
	if p.recent(now) < freeReadings {
		return 0
	}
	return time.Second << (p.recent(now) - freeReadings)
}

func (p *pause) note(now time.Time, healthy bool) {
	if p.healthy, p.last = min(p.recent(now)+1, mostCounted), now; !healthy {
		p.healthy = 0
	}
}

// allowance is CPU time that builds up at one part in share, to at most a burst.
type allowance struct {
	share       int
	burst, left time.Duration
	at          time.Time
}

func (a *allowance) has(now time.Time) bool {
	a.left, a.at = min(a.left+now.Sub(a.at)/time.Duration(a.share), a.burst), now
	return a.left > 0
}

// planner chooses what is read.
type planner struct {
	passCost time.Duration
	// Blocked processes and causes are read whatever that costs. Others have an allowance, and those under a pause have
	// their own, so that they cannot delay a process that has given no false alarm.
	forChanges, forPaused, forRoutine allowance
	// New processes of one family share their pause, as a server that forks for each client has many.
	families map[family]*pause

	quickChecks    []*process // that are left of this round
	nextQuickCheck time.Time
}

func newPlanner(now time.Time) planner {
	return planner{
		forChanges: allowance{20, 5 * time.Second, 5 * time.Second, now},
		forPaused:  allowance{100, time.Second, time.Second, now},
		forRoutine: allowance{1000, 4 * time.Second, 4 * time.Second, now},
		families:   map[family]*pause{}, nextQuickCheck: now.Add(quickCheckEvery),
	}
}

// notePass makes the processes due that a pass calls for. One that has not run since it was read never is.
func (m *Monitor) notePass(now time.Time) {
	round := len(m.quickChecks) == 0 && !now.Before(m.nextQuickCheck)
	for _, p := range m.table.processes {
		if p.own || p.pass != m.table.passes {
			continue
		}
		due, ran := notDue, p.Switches != p.readSwitches
		switch p.forWait = p.arrived; {
		case p.forWait == blocked:
		case p.Sockets != p.readSockets && p.Sockets != 0, p.standing != p.wasStanding && now.Before(p.suspectUntil):
			due = changed
		case p.readAt.IsZero() && p.first == 1 && m.table.passes == 2: // all stand somewhere when the watch begins
			due, p.forWait, p.readPass = routine, notDue, m.table.passes
		case ran && (now.Sub(p.readAt) >= rereadAfter && !p.readAt.IsZero() || p.readAt.IsZero() && m.table.passes-p.first >= neverStood):
			due = routine
		}
		if p.wasStanding = p.standing; max(due, p.forWait) != notDue && diagnose.Suspect(p.ProcessSummary) == diagnose.Cleared && !p.shell {
			due, p.forWait = notDue, notDue
		}
		p.due = max(p.due, due)
		if parent := m.table.processes[int32(p.PPID)]; p.first == m.table.passes && parent != nil && pausesFor(p.ProcessSummary, parent.ProcessSummary) {
			parent.due, parent.shell = max(parent.due, changed), true
		}
		if round && p.isBusy() {
			m.quickChecks = append(m.quickChecks, p)
		}
		if round {
			p.checkedSwitches = p.Switches
		}
	}
	if round {
		m.nextQuickCheck = now.Add(quickCheckEvery)
		maps.DeleteFunc(m.families, func(_ family, p *pause) bool { return p.recent(now) == 0 })
	}
}

// neverStood is after how many passes a process is read although none of its threads has stood still.
const neverStood = 10

func (p *process) isBusy() bool {
	computes := slices.ContainsFunc(p.Groups, func(g observe.ThreadGroup) bool { return g.State == 'R' })
	return !p.Kernel && !p.readAt.IsZero() && (computes || p.hasTasks && p.Switches-p.checkedSwitches >= busySwitches)
}

// pauseOf returns the pause that a process is under, for one reason to read it.
func (m *Monitor) pauseOf(p *process, due urgency) *pause {
	if due == changed && p.readAt.IsZero() {
		key := familyOf(p.ProcessSummary)
		if m.families[key] == nil {
			m.families[key] = &pause{}
		}
		return m.families[key]
	}
	if p.pauses[due] == nil {
		p.pauses[due] = &pause{}
	}
	return p.pauses[due]
}

func (p *process) urgency() urgency { return max(p.due, p.forWait) }

// mayRead reports whether a process is not kept back by its pause, and whether it has one.
func (m *Monitor) mayRead(now time.Time, p *process) (may, paused bool) {
	if p.urgency() == routine {
		return true, false
	}
	pause, longest := m.pauseOf(p, p.urgency()), longestPause
	if p.shell {
		longest = longestShellPause
	}
	length := min(pause.length(now), longest)
	lasts := p.due >= p.forWait || p.stood >= min(uint64(length/time.Second), longestStand)
	return lasts && now.Sub(pause.last) >= length, length > 0
}

// take returns the processes that are due for a reason and may be read now, the likeliest first.
func (m *Monitor) take(now time.Time, due urgency, wantPaused bool) (chosen []*process) {
	var suspects []*observe.ProcessSummary
	for _, p := range m.table.processes {
		if p.urgency() != due || p.underWay {
			continue
		}
		if may, paused := m.mayRead(now, p); may && (paused == wantPaused || due == blocked) {
			suspects = append(suspects, p.ProcessSummary)
		}
	}
	if len(suspects) == 0 {
		return nil
	}
	turns := rank(suspects)
	for _, summary := range suspects {
		switch p := m.table.processes[int32(summary.PID)]; {
		case due == changed && turns[p.PID] >= 4*fewOfAFamily: // a crowd that has just started must not use up the allowance
			p.due, p.forWait, p.readPass = routine, notDue, m.table.passes
		case due == blocked || len(chosen) < maxOrder: // a crowd that is blocked is read as one
			chosen = append(chosen, p)
		}
	}
	return chosen
}

// takeRoutine is take for routine readings. Once the whole host has been read, they come a few at a time.
func (m *Monitor) takeRoutine(now time.Time) []*process {
	chosen := m.take(now, routine, false)
	if len(chosen) == 0 && m.table.passes > neverStood {
		m.forRoutine.burst = laterBurst
	}
	if m.forRoutine.burst == laterBurst {
		return chosen[:min(len(chosen), fewOfAFamily)]
	}
	return chosen
}

// noteResult takes in what a reading made of a process.
func (m *Monitor) noteResult(now time.Time, p *process, asked askedFor, r *reading) {
	result, reached := r.report.Results[p.PID]
	p.underWay = false
	if r.order.Quick {
		if p.hasTasks = result.HasTasks || !reached; slices.ContainsFunc(result.Marks, func(mark uint64) bool { return mark == diagnose.Alarming || !slices.Contains(p.marks, mark) }) {
			p.due = max(p.due, changed)
		}
		return
	}
	// A reading that was cut short, or left a blocked process in doubt, is tried once more.
	doubt := !reached || r.report.CutShort || asked.due == blocked && (result.Unsure || result.Unread != "")
	if p.retried = doubt && !p.retried; p.retried {
		p.due = max(p.due, asked.due)
	}
	if asked.due > routine {
		m.pauseOf(p, asked.due).note(now, !result.Waits)
	}
	if result.Waits || slices.Contains(result.Marks, diagnose.Alarming) {
		p.suspectUntil = now.Add(suspectFor)
	}
	p.readAt, p.readSwitches, p.hasTasks = now, asked.summary.Switches, result.HasTasks
	for _, mark := range result.Marks {
		if !slices.Contains(p.marks, mark) {
			p.marks = append(p.marks[max(0, len(p.marks)-maxMarks):], mark)
		}
	}
}
