package collector

import (
	"fmt"
	"slices"
	"sync"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// processes analyses one process or thread, or the few that have a socket open which was asked about. It returns the
// bundle of the one whose verdict says most.
func (j *job) processes(request Request, pids []int, asked observe.Socket) (bundle *evidence.Bundle, err error) {
	var seeds []*seed
	for _, request.PID = range pids {
		var s *seed
		if s, bundle, err = j.newSeed(request); s != nil {
			seeds = append(seeds, s)
		}
	}
	if len(seeds) == 0 {
		return bundle, err
	}
	session, reader := j.newReader()
	g := newGraph(j, reader, j.readSeeds(reader, seeds), seeds)
	defer g.close()
	g.asked, g.world.Asked = asked, asked.Inode
	g.follow()
	session.Rest() // the helpers end while the identities are read again
	analysis, err := g.analyse()
	leaks := session.Close()
	if err != nil {
		return nil, err
	}
	if len(seeds) > 1 {
		chosen := analysis.MostTelling()
		g.seeds = slices.DeleteFunc(seeds, func(s *seed) bool { return s.id() != chosen })
	}
	g.conclude(analysis, leaks, func(b *evidence.Bundle) { bundle = b })
	return bundle, nil
}

// readSeeds reads the seeds, and the host meanwhile. The helper that reads the host goes on to open the binaries.
func (j *job) readSeeds(reader *surfaces.Reader, seeds []*seed) observe.Host {
	finishHost := sync.OnceValue(reader.Host(j.reading))
	// The search for leases on debug files reads the locks too, and need not wait if it comes soon after.
	const slowToRead = 3000 // threads
	beginLocks := sync.OnceFunc(func() { reader.BeginLocks(j.reading) })
	if seeds[0].pin.Process.ThreadCount < slowToRead {
		beginLocks()
	}
	if j.options.Engine != EngineProcfs { // even one thread may have a stack that needs a register which /proc lacks
		reader.BeginEBPF(j.reading)
	}
	for _, s := range seeds {
		s.alone = len(seeds) == 1
		s.readContext(j, reader)
	}
	if beginLocks(); j.options.Timeout < 3*j.options.SurfaceTimeout { // a stall in the rest could leave no time for it
		finishHost()
	}
	for _, s := range seeds {
		s.readRest(j, reader)
	}
	return finishHost()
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
