package collector

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// maxFollowRounds is a backstop: each round reads something that was not read before, and diagnose
// caps how much there is.
const maxFollowRounds = 64

// graph is one analysis: it reads whatever the waits of its seeds lead to.
type graph struct {
	job     *job
	reader  *surfaces.Reader
	world   *observe.World
	seeds   []*seed
	targets map[int]*surfaces.Target
	readAt  map[int]time.Time // when the threads of each were read
	asked   observe.Socket    // by which the seeds were found, if they were
}

// newGraph takes over seeds that have been read.
func newGraph(j *job, reader *surfaces.Reader, host observe.Host, seeds []*seed) *graph {
	g := &graph{
		job: j, reader: reader, world: observe.NewWorld(host), seeds: seeds,
		targets: map[int]*surfaces.Target{}, readAt: map[int]time.Time{},
	}
	for _, s := range seeds {
		g.world.Seeds = append(g.world.Seeds, s.id())
		g.add(s.target, s.readAt)
		s.useReader(j, reader)
	}
	return g
}

func (g *graph) add(t *surfaces.Target, readAt time.Time) {
	g.targets[t.PID], g.world.Processes[t.PID], g.readAt[t.PID] = t, t.Process, readAt
}

func (g *graph) close() {
	for _, t := range g.targets {
		t.Close()
	}
}

// follow reads what diagnose needs until it needs no more. Past the deadline each read fails at once,
// which records it as a gap, so the loop still ends with every need answered.
func (g *graph) follow() {
	for range maxFollowRounds {
		g.world.Patience, g.world.Clock = g.job.patience(), surfaces.Now()
		needs := diagnose.Wants(g.world)
		if needs.None() {
			return
		}
		for _, need := range needs.Reads {
			g.reader.Read(g.job.reading, g.world, g.targets[need.PID], *need)
		}
		for _, pid := range needs.Processes {
			g.relate(pid)
		}
		if needs.Look != nil {
			g.lookAgain(*needs.Look)
		}
	}
}

// patience is how long the collection may still wait for something to happen: about a third of its time, and
// none in its second half, which a large selection can reach.
func (j *job) patience() time.Duration {
	left := time.Until(j.deadline)
	if left < j.options.Timeout*2/5 || j.reading.Err() != nil {
		return 0
	}
	return min(j.options.Timeout*7/20, left/2, cmp.Or(j.longestWait, left))
}

// relate pins and reads another process. Its memory and binaries are left alone unless the verdict needs them.
func (g *graph) relate(pid int) {
	ctx, r := g.job.reading, g.reader
	g.world.Processes[pid] = nil
	pin, err := g.job.direct.Pin(ctx, g.job.host, pid, g.job.options.SurfaceTimeout)
	if thread, ok := errors.AsType[*identity.ThreadError](err); ok { // a tracer is named by its thread
		g.world.Leaders[pid] = thread.PID
	}
	if pin == nil {
		g.world.Gone[pid] = errors.Is(err, identity.ErrNoProcess) && g.world.Leaders[pid] == 0
		return
	}
	if err != nil {
		for _, reading := range pin.Process.Readings {
			reading.ID = observe.RelatedID(reading.ID, pid)
			g.world.Readings.Put(reading)
		}
		pin.Close()
		return
	}
	t := r.Target(ctx, pin)
	_, engine := g.job.readThreads(r, t) // only a seed has a universe; a failure shows in the thread surfaces
	t.Stacks.EBPF = func() bool { return engine.fetchesRegisters(g.job, r) }
	g.add(t, time.Now())
	r.Context(ctx, g.world, t)
}

// lookAgain is the second look. For a cycle the order is what makes it a proof: first what the
// processes hold, and only then whether their threads have run.
func (g *graph) lookAgain(look observe.Look) {
	ctx := g.job.reading
	var latest time.Time
	for _, pid := range look.PIDs {
		if g.readAt[pid].After(latest) {
			latest = g.readAt[pid]
		}
	}
	// A look never takes much of the time that is left. A reread is sound without a pause.
	pause := min(max(time.Until(latest.Add(look.Gap)), look.Pause), time.Until(g.job.deadline)/3)
	if look.Confirm {
		pause = min(pause, g.world.Patience)
	}
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	if look.Confirm {
		g.reread(look.PIDs)
	}
	for _, pid := range look.PIDs {
		g.reader.Read(ctx, g.world, g.targets[pid], observe.Need{Surface: observe.SecondLook})
		g.targets[pid].AgainAfter = time.Since(g.readAt[pid])
	}
}

func (g *graph) reread(pids []int) {
	ctx, w := g.job.reading, g.world
	earlier, held := *w, map[int][]observe.Descriptor{}
	earlier.Earlier, earlier.Processes, earlier.Readings = nil, maps.Clone(w.Processes), slices.Clone(w.Readings)
	for _, pid := range pids {
		then := *w.Processes[pid]
		w.Processes[pid].KeepFirst()
		then.Peeks, then.Readings = maps.Clone(then.Peeks), slices.Clone(then.Readings)
		earlier.Processes[pid], held[pid] = &then, g.reader.Reread(ctx, w, g.targets[pid])
	}
	g.reader.Read(ctx, w, nil, observe.Need{Surface: observe.Locks})
	w.Holdings, w.Earlier, w.Confirmed, w.Rereads = w.Holdings.With(held), &earlier, pids, w.Rereads+1
}

// analyse reads every identity again, and returns the final analysis.
func (g *graph) analyse() (*diagnose.Analysis, error) {
	threads := map[int]*observe.Thread{}
	for _, s := range g.seeds {
		threads[s.target.PID] = s.thread
	}
	for pid, t := range g.targets {
		t.Pin().Recheck(g.job.closing, threads[pid])
		t.SumUpThreads()
	}
	g.job.meet(g.world)
	if out := g.job.options.Record; out != nil {
		if err := observe.Record(out, g.world); err != nil {
			return nil, fmt.Errorf("cannot write the recording: %w", err)
		}
	}
	return diagnose.Analyse(g.world), nil
}

// conclude hands on the bundle of each seed.
func (g *graph) conclude(analysis *diagnose.Analysis, leaks []evidence.LeakedHelper, each func(*evidence.Bundle)) {
	g.job.nameWorld(g.world)
	for _, s := range g.seeds {
		s.addLeaks(leaks)
		s.addProcess(g.world, s.id(), analysis.Related(s.id()), s.list)
		if facts, found := explain.Peers(analysis, s.id(), g.asked); found {
			reading := observe.Reading{ID: observe.Peers, Source: "sock_diag", Outcome: observe.OK}
			observe.SetFacts(&reading, g.translated(facts))
			s.addSurface(reading)
		}
		s.engine.record(s.assembly)
		s.addContainers(&g.job.names, nil)
		s.finish()
		explain.Conclude(analysis, s.id(), s.bundle)
		each(s.bundle)
		s.assembly = nil // a batch holds one bundle at a time
	}
}
