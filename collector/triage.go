package collector

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// maxShown caps the processes whose threads and surfaces enter the bundle of a triage.
const maxShown = 64

// Triage emits one bundle for the host, with the root causes of all that is stuck on it. One cheap pass picks the
// suspects, and only they are read.
func (c *Collector) Triage(ctx context.Context, options Options, emit Emit) error {
	if err := options.validate(); err != nil {
		return err
	}
	j, err := c.begin(ctx, options)
	if err != nil {
		return err
	}
	defer j.cancel()
	a := j.newAssembly(j.host.Subject)
	session, reader := j.newReader()
	pass := j.summariseHost(reader)
	sockets, queues := reader.HostSockets(j.reading, 0)
	if owners, outcome := reader.Owners(j.reading, sockets); outcome.Usable() {
		pass.markSockets(sockets, owners)
	} else {
		queues.Outcome = outcome
	}
	s := j.newHostAnalysis(pass, func(w *observe.World, pids []int) { a.addParties(w, pids) })
	suspects := s.choose(reader, func(*observe.ProcessSummary) bool { return true })
	a.addLeaks(session.Close())
	if err := s.judge(suspects); err != nil {
		return err
	}

	a.addLeaks(s.leaks)
	facts, ended := s.causes.Facts(len(pass.all), len(suspects)), pass.reading.Outcome
	if s.missed > 0 && ended.IsOK() {
		ended = observe.Ended(j.reading)
	}
	a.addContainers(&j.names, j.nameParties(&facts))
	for _, reading := range slices.Concat(observe.Readings{pass.reading, queues, causesReading(facts, a.bundle.StartedAt)}, s.host) {
		a.addSurface(reading)
	}
	a.setUniverse("triage", countIf(pass.reading.Outcome, len(pass.all)), len(pass.all)-s.missed, ended, observe.HostSummary, observe.Causes)
	j.noteLimits(a)
	a.finish()
	explain.ConcludeCauses(facts, "", "procwitness triage", a.bundle)
	_, err = j.fitted(emit)(a.bundle)
	return err
}

func causesReading(facts evidence.CausesFacts, started time.Time) observe.Reading {
	reading := observe.Reading{ID: observe.Causes, Source: "the wait graph", Outcome: observe.OK, Duration: time.Since(started)}
	observe.SetFacts(&reading, facts)
	return reading
}

// addParties adds the evidence of processes that have a part in a cause.
func (a *assembly) addParties(w *observe.World, pids []int) {
	for _, pid := range pids {
		shown := slices.ContainsFunc(a.bundle.Related, func(r evidence.Related) bool { return r.PID == pid })
		if p := w.Process(pid); p != nil && !shown && len(a.bundle.Related) < maxShown {
			a.addRelated(p)
		}
	}
}

// hostPass is the result of the cheap pass, without procwitness's own processes.
type hostPass struct {
	all     []*observe.ProcessSummary
	byPID   map[int]*observe.ProcessSummary
	reading observe.Reading
}

func (j *job) summariseHost(reader *surfaces.Reader) *hostPass {
	found, reading := reader.Summaries(j.reading, j.options.Engine != EngineProcfs)
	pass := &hostPass{byPID: make(map[int]*observe.ProcessSummary, len(found)), reading: reading}
	for i := range found {
		// A leaked helper is stuck for a cause that its target shows too.
		if p := &found[i]; p.PID != os.Getpid() && p.Name != helper.Name {
			pass.all, pass.byPID[p.PID] = append(pass.all, p), p
		}
	}
	pass.dropOwnWaiters()
	return pass
}

// dropOwnWaiters leaves out the shell that runs this command, and those above it. They wait for procwitness, and not
// for a stuck job that they have in the background.
func (pass *hostPass) dropOwnWaiters() {
	parent := pass.byPID[os.Getppid()]
	// A shell that has just started this command may not have reached its wait.
	starting := parent != nil && len(parent.Groups) == 1 && parent.Groups[0].State == 'R'
	for p := parent; p != nil && (diagnose.Reaps(p) || p == parent && starting); p = pass.byPID[p.PPID] {
		delete(pass.byPID, p.PID)
	}
	pass.all = slices.DeleteFunc(pass.all, func(p *observe.ProcessSummary) bool { return pass.byPID[p.PID] == nil })
}

func (pass *hostPass) markSockets(sockets []surfaces.SocketMark, owners map[uint64][]int) {
	for _, s := range sockets {
		for _, pid := range owners[s.Inode] {
			if p := pass.byPID[pid]; p != nil {
				p.Sockets += s.Mark | 1
			}
		}
	}
}
