package collector

import (
	"errors"
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// seed is a process that a bundle will be about.
type seed struct {
	*assembly
	pin    *identity.Pin
	thread *observe.Thread // set if the bundle is about one thread
	ptrace bool
	alone  bool // no other seed shares its reader, so its memory map may be read early

	target *surfaces.Target
	engine engineChoice

	stackBytes int
}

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

// newSeed pins a process or a thread. If its identity cannot be read, it returns the bundle that says so instead.
func (j *job) newSeed(request Request) (*seed, *evidence.Bundle, error) {
	s := &seed{assembly: j.newAssembly(j.host.Subject), ptrace: request.Ptrace}
	pin, err := j.pin(request.PID, request.ExpectStartTicks)
	if pin == nil {
		return nil, nil, err
	}
	subject := pin.Subject(j.host)
	if err == nil && request.TID != 0 {
		s.thread = &observe.Thread{TID: request.TID}
		s.thread.StartTicks, err = pin.ThreadStartTicks(j.reading, request.TID)
		subject.Kind, subject.TID, subject.ThreadStartTicks = evidence.SubjectThread, request.TID, &s.thread.StartTicks
	}
	if err == nil {
		s.pin, s.bundle.Subject = pin, subject
		return s, nil, nil
	}
	defer pin.Close()
	if errors.Is(err, identity.ErrNoProcess) {
		return nil, nil, noTarget(err.Error())
	}
	return nil, s.unidentified(pin.Process, observe.OutcomeOf(err)), nil
}

func (s *seed) id() observe.Seed {
	return observe.Seed{PID: s.bundle.Subject.PID, TID: s.bundle.Subject.TID}
}

// readContext reads what can be had without the seed's memory and filesystems. That comes first, so that a stall
// costs as little as it can.
func (s *seed) readContext(j *job, r *surfaces.Reader) {
	s.target = r.Target(j.reading, s.pin)
	s.target.TID = s.id().TID
	s.engine = j.readThreads(r, s.target, s.alone)
	r.Context(j.reading, &observe.World{}, s.target)
}

// readRest reads the rest of the seed's own evidence, which comes before any search of the host.
func (s *seed) readRest(j *job, r *surfaces.Reader) {
	before := r.StackBytes()
	s.useReader(j, r)
	r.Seed(j.reading, &observe.World{}, s.target)
	s.stackBytes = r.StackBytes() - before
}

// useReader says which reader reads the seed's stacks.
func (s *seed) useReader(j *job, r *surfaces.Reader) {
	s.target.Stacks = surfaces.StackOptions{Ptrace: s.ptrace, EBPF: func() bool { return s.engine.fetchesRegisters(j, r) }}
}

// readThreads reads every thread, even for a seed that is one of them: what that one waits for is often held
// by another.
func (j *job) readThreads(r *surfaces.Reader, t *surfaces.Target, beginMaps bool) engineChoice {
	ctx := j.reading
	if r.HoldAddressSpace(ctx, &observe.World{}, t); beginMaps && t.ThreadCount >= ebpfPaysFrom {
		r.BeginMaps(ctx, t)
	}
	engine, useEBPF := j.wantsEBPF(t.ThreadCount)
	if useEBPF {
		engine.try(func() observe.Outcome { return r.ThreadsWithEBPF(ctx, t) })
	} else {
		r.ListThreads(ctx, t)
	}
	r.Threads(ctx, t)
	t.LookedAt = surfaces.Now().Monotonic
	return engine
}

// weight is about how many bytes of memory the seed's evidence takes.
func (s *seed) weight() (bytes int) {
	const perThread, perLine = 1024, 128
	p := s.pin.Process
	for _, reading := range p.Readings {
		bytes += len(reading.Artifact)
	}
	return bytes + s.stackBytes + perThread*len(p.Threads) + perLine*(len(p.Maps)+len(p.Descriptors)+len(p.Mounts))
}
