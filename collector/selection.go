package collector

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/surfaces"
)

// selectionFacts accounts for every process that the selector matched.
type selectionFacts struct {
	Matched   []int `json:"matched"`
	Collected []int `json:"collected"`
	// Gone exited, or left the selection, before their turn. Missed were not reached in time.
	Gone    []int `json:"gone"`
	Missed  []int `json:"missed"`
	Partial []int `json:"partial"`
}

// selection emits a bundle for each selected process, and returns the host's, which links to them.
func (j *job) selection(request Request, emit Emit) (*evidence.Bundle, error) {
	a, started := j.newAssembly(j.host.Subject), time.Now()
	var rootTicks *uint64
	if request.Tree != 0 {
		pin, err := j.pin(request.Tree, request.ExpectStartTicks)
		if pin == nil {
			return nil, err
		}
		defer pin.Close()
		if err != nil {
			return a.unidentified(pin.Process, observe.OutcomeOf(err)), nil
		}
		rootTicks = &pin.Process.StartTicks
	}
	found, err := j.match(request)
	if err != nil {
		return nil, err
	}
	s, listed, skip, facts := found.selector, found.listed, found.helpers, selectionFacts{Matched: found.pids}
	a.bundle.LeakedHelpers = found.leaks
	for _, pid := range request.PIDs { // one that was named and is not there counts as gone
		if !slices.Contains(facts.Matched, pid) && !skip[pid] {
			facts.Matched = append(facts.Matched, pid)
		}
	}
	reading := observe.Reading{ID: observe.Selection, Source: "/proc/*/{status,cgroup}", Outcome: listed, Duration: time.Since(started)}

	m := &members{job: j, host: a, facts: &facts, emit: emit, holds: map[int][]evidence.Hold{}, pin: func(pid int) (*seed, error) {
		member := Request{PID: pid, Ptrace: request.Ptrace}
		if pid == request.Tree {
			member.ExpectStartTicks = rootTicks
		}
		pinned, _, err := j.newSeed(member)
		if pinned == nil {
			return nil, err
		}
		// The list is older than the pin, and a PID can have changed hands in between.
		p := pinned.pin.Process
		if !s.matches(listedOf(p.Identity)) && p.Readings.Outcome(observe.Cgroup).IsOK() {
			pinned.pin.Close()
			return nil, noTarget(fmt.Sprintf("PID %d is no longer selected", pid))
		}
		return pinned, nil
	}}
	if err := m.collect(); err != nil {
		return nil, err
	}
	ended := listed
	switch {
	case len(facts.Missed) == 0:
	case j.reading.Err() != nil:
		ended = observe.Ended(j.reading)
	case len(facts.Matched) > maxMembers:
		ended = observe.Fail(evidence.StatusTruncated, observe.ReasonLimit, fmt.Sprintf("only %d processes were collected", maxMembers))
	default:
		ended = observe.Fail(evidence.StatusIOError, "unidentified", "the identity of a process could not be read")
	}
	observe.SetFacts(&reading, facts)
	a.addSurface(reading)
	a.bundle.Universe.ExitedCount = len(facts.Gone)
	a.setUniverse(s.text, countIf(listed, len(facts.Matched)), len(facts.Collected)+len(facts.Gone), ended, observe.Selection)
	causes := m.causes.Facts(len(facts.Collected), len(facts.Collected))
	for i, cause := range causes.Causes {
		if len(cause.Chain) > 0 {
			causes.Causes[i].Holds = m.holds[cause.Waiters[0].PID]
		}
	}
	a.addContainers(&j.names, slices.Concat(j.nameParties(&causes), facts.Matched))
	a.addSurface(causesReading(causes, started))
	a.finish()
	lead := ""
	if len(facts.Gone)+len(facts.Missed) > 0 {
		lead = fmt.Sprintf("Of the %s that %s matched, %s", text.Plural(len(facts.Matched), "process"), s.flag, notCollected(len(facts.Gone), len(facts.Missed)))
	}
	explain.ConcludeCauses(causes, lead, "procwitness collect "+s.flag, a.bundle)
	return a.bundle, nil
}

// notCollected says what became of the processes that matched, and have no bundle.
func notCollected(gone, missed int) string {
	var parts []string
	if gone > 0 {
		parts = append(parts, fmt.Sprint(gone, " no longer existed"))
	}
	if missed > 0 {
		parts = append(parts, fmt.Sprint(missed, " could not be collected"))
	}
	return strings.Join(parts, " and ")
}

// matched is the processes that a selector matches, without the collector's own.
type matched struct {
	selector
	pids    []int
	listed  observe.Outcome
	helpers map[int]bool
	leaks   []evidence.LeakedHelper
}

func (j *job) match(request Request) (found matched, err error) {
	session, reader := j.newReader()
	all, listed := reader.Processes(j.reading, nil)
	onPort := map[int]bool{}
	if request.Port != 0 {
		listed = j.findPort(reader, request.Port, onPort, listed)
	}
	skip := j.helperPIDs()
	found.leaks = session.Close()
	s := newSelector(request, all, onPort)
	if request.Pod != "" || request.Container != "" {
		if s, err = j.containerSelector(request, all); err != nil {
			return found, err
		}
	}
	for _, p := range all {
		ours := skip[p.PID] || p.PID == os.Getpid() || p.PPID == os.Getpid() && p.Name == helper.Name
		if s.matches(p) && !ours {
			found.pids = append(found.pids, p.PID)
		}
	}
	if len(found.pids) == 0 && listed.IsOK() {
		return found, noTarget("no process matches " + s.flag + s.hint + suggest(request, all))
	}
	found.selector, found.listed, found.helpers = s, listed, skip
	return found, nil
}

// findPort marks the processes that serve a port, in any network namespace. It returns how whole the selection is.
func (j *job) findPort(reader *surfaces.Reader, port int, onPort map[int]bool, listed observe.Outcome) observe.Outcome {
	sockets, _, reading := reader.HostSockets(j.reading, port, nil)
	owners, outcome := reader.Owners(j.reading, sockets)
	for _, pids := range owners {
		for _, pid := range pids {
			onPort[pid] = true
		}
	}
	for _, one := range []observe.Outcome{reading.Outcome, outcome} {
		// Some processes are always out of reach, and matter only if a socket has no other owner.
		if orphan := len(sockets) > 0 && len(onPort) == 0; !one.Usable() || !one.IsOK() && orphan {
			return one
		}
	}
	return listed
}

// helperPIDs returns the helpers, live and leaked, of every collector that shares the budget.
func (c *Collector) helperPIDs() map[int]bool {
	state, _ := c.budget.State() // at worst a helper is taken for an ordinary process
	pids := map[int]bool{}
	for _, h := range slices.Concat(state.Live, state.Leaked) {
		pids[h.PID] = true
	}
	return pids
}
