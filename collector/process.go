package collector

import (
	"errors"
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// pin holds a process. A pin that comes with an error could not be read, and says why.
func (j *job) pin(pid int, startTicks *uint64) (*identity.Pin, error) {
	j.options.Progress(observe.Stat)
	pin, err := j.direct.Pin(j.reading, j.host, pid, j.options.SurfaceTimeout)
	switch {
	case errors.Is(err, identity.ErrNoProcess):
		return nil, noTarget(err.Error())
	case err == nil && startTicks != nil && *startTicks != pin.Process.StartTicks:
		defer pin.Close()
		return nil, noTarget(fmt.Sprintf("PID %d has start ticks %d, not %d: it is another process", pid, pin.Process.StartTicks, *startTicks))
	}
	return pin, err
}

// process collects one process or thread. If wanted is set, the pinned process must satisfy it.
func (j *job) process(request Request, wanted func(*observe.Process) bool) (*evidence.Bundle, error) {
	a := j.newAssembly(j.host.Subject)
	pin, err := j.pin(request.PID, request.ExpectStartTicks)
	if pin == nil {
		return nil, err
	}
	defer pin.Close()
	if err == nil && wanted != nil && !wanted(pin.Process) {
		return nil, noTarget(fmt.Sprintf("PID %d is no longer selected", request.PID))
	}
	subject, selector := pin.Subject(j.host), fmt.Sprint("pid=", request.PID)
	var thread *observe.Thread
	if err == nil && request.TID != 0 {
		thread = &observe.Thread{TID: request.TID}
		if thread.StartTicks, err = pin.ThreadStartTicks(j.reading, request.TID); errors.Is(err, identity.ErrNoProcess) {
			return nil, noTarget(err.Error())
		}
		subject.Kind, subject.TID, subject.ThreadStartTicks = evidence.SubjectThread, request.TID, &thread.StartTicks
		selector += fmt.Sprint(" tid=", request.TID)
	}
	if err != nil {
		return a.unidentified(pin.Process, observe.OutcomeOf(err)), nil
	}
	a.bundle.Subject = subject

	session, reader := j.newReader()
	g := newGraph(j, reader, reader.Target(j.reading, pin), request.TID)
	defer g.close()
	list, engine := g.read(request.Ptrace)
	a.bundle.LeakedHelpers = session.Close()
	g.recheck(thread)

	a.addProcess(g.world, selector, list)
	engine.record(a)
	a.finish()
	diagnose.Conclude(g.world, a.bundle)
	return a.bundle, nil
}

// read reads the subject and whatever its waits lead to. What can be had without the subject's locks
// and filesystems comes first, so that a stall costs as little as it can.
func (g *graph) read(ptrace bool) (list observe.Outcome, engine engineChoice) {
	ctx, r, t := g.job.reading, g.reader, g.subject
	finishHost := r.Host(ctx)
	r.HoldAddressSpace(ctx, t)
	list, engine = g.readThreads(t)
	r.Process(ctx, t)
	finishHost(g.world)
	g.follow()

	r.UserStacks(ctx, t, surfaces.StackOptions{Ptrace: ptrace, EBPF: func() bool {
		if g.job.options.Engine == EngineAuto && engine.reading == nil && engine.try(func() observe.Outcome { return r.LoadEBPF(ctx) }) {
			engine.used, engine.reason = EngineEBPF, "a user stack needed a register that /proc lacks"
		}
		return engine.used == EngineEBPF
	}})
	g.follow() // a user stack can tell a lock from a condition variable
	return list, engine
}

// unidentified is the bundle for a process whose identity could not be read. Without start ticks there
// is no process to be its subject, so the host is.
func (a *assembly) unidentified(p *observe.Process, why observe.Outcome) *evidence.Bundle {
	for _, reading := range p.Readings {
		a.addSurface(reading)
	}
	a.setUniverse(fmt.Sprint("pid=", p.PID), new(1), 0, why)
	a.finish()
	summary := fmt.Sprintf("The identity of PID %d could not be read, so nothing else was tried: %s", p.PID, why.Detail)
	diagnose.ConcludeWith(evidence.KindUnclassified, summary, fmt.Sprint("procwitness collect ", p.PID), a.bundle)
	return a.bundle
}
