package collector

import (
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
)

// process collects one process or thread: an analysis with one seed.
func (j *job) process(request Request) (bundle *evidence.Bundle, err error) {
	s, unidentified, err := j.newSeed(request)
	if s == nil {
		return unidentified, err
	}
	session, reader := j.newReader()
	finishHost := reader.Host(j.reading)
	s.readContext(j, reader)
	host := finishHost()
	s.readRest(j, reader)

	g := newGraph(j, reader, host, []*seed{s})
	defer g.close()
	g.follow()
	leaks := session.Close()
	analysis, err := g.analyse()
	if err != nil {
		return nil, err
	}
	g.conclude(analysis, leaks, func(b *evidence.Bundle) { bundle = b })
	return bundle, nil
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
	explain.ConcludeWith(evidence.KindUnclassified, summary, fmt.Sprint("procwitness collect ", p.PID), a.bundle)
	return a.bundle
}
