package collector

import (
	"cmp"
	"errors"
	"fmt"
	"os"
	"slices"
	"sync"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// maxFollowRounds is a backstop: each round reads something that was not read before, and diagnose
// caps how much there is.
const maxFollowRounds = 64

// roundBytes is about what one round takes, where memory is so short that few threads were read.
const roundBytes = 4 << 20

// graph is one analysis: it reads whatever the waits of its seeds lead to.
type graph struct {
	job     *job
	reader  *surfaces.Reader
	world   *observe.World
	seeds   []*seed
	targets map[int]*surfaces.Target
	asked   observe.Socket // by which the seeds were found, if they were
}

// newGraph takes over seeds that have been read.
func newGraph(j *job, reader *surfaces.Reader, host observe.Host, seeds []*seed) *graph {
	g := &graph{
		job: j, reader: reader, world: observe.NewWorld(host), seeds: seeds,
		targets: map[int]*surfaces.Target{},
	}
	g.world.Collector, g.world.Outputs = os.Getpid(), outputs()
	for _, s := range seeds {
		g.world.Seeds = append(g.world.Seeds, s.id())
		g.add(s.target)
		s.useReader(j, reader)
	}
	return g
}

// outputs goes by the links, as stat could wait for a filesystem.
var outputs = sync.OnceValue(func() (inodes []uint64) {
	for _, fd := range []string{"1", "2"} {
		link, _ := os.Readlink("/proc/self/fd/" + fd) // one that is closed has no reader
		for _, form := range []string{"pipe:[%d]", "socket:[%d]"} {
			var inode uint64
			if _, err := fmt.Sscanf(link, form, &inode); err == nil {
				inodes = append(inodes, inode)
			}
		}
	}
	return inodes
})

func (g *graph) add(t *surfaces.Target) {
	g.targets[t.PID], g.world.Processes[t.PID] = t, t.Process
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
		headroom.MakeRoom(roundBytes) // the analysis of the round before is garbage
		began := time.Now()
		g.world.Clock = surfaces.Now()
		needs := diagnose.Wants(g.world, g.job.timeLeft())
		if needs.None() {
			break
		}
		g.reader.ReadAll(g.job.reading, g.world, g.targets, needs.Reads)
		for _, pid := range needs.Processes {
			g.relate(pid)
		}
		if needs.Look != nil {
			g.lookAgain(needs.Look.PIDs, began.Add(needs.Look.Pause))
		}
	}
	g.world.Cut = len(g.world.Earlier) > 0 && g.job.reading.Err() != nil
}

// confirm looks again at what is stuck, until that has lasted for some time. It returns for how long each seed that was
// stuck has been watched.
func (g *graph) confirm(lasts time.Duration) (watched map[observe.Seed]time.Duration) {
	if lasts == 0 {
		return nil
	}
	analysis, since := diagnose.Analyse(g.world), map[observe.Seed]time.Time{}
	var (
		pids  []int
		until time.Time
	)
	for _, id := range g.world.Seeds {
		v := analysis.Verdict(id)
		if v.Outcome < diagnose.Stuck {
			continue
		}
		if since[id] = time.Now().Add(-analysis.Age(v)); time.Since(since[id]) >= lasts {
			continue
		}
		if since[id].Add(lasts).After(until) {
			until = since[id].Add(lasts)
		}
		for _, n := range v.Reach {
			if !slices.Contains(pids, n.PID) {
				pids = append(pids, n.PID)
			}
		}
	}
	if len(pids) > 0 && time.Until(until) < g.job.timeLeft().Pause {
		g.lookAgain(pids, until)
		g.follow()
	}
	watched = map[observe.Seed]time.Duration{}
	for id, began := range since {
		watched[id] = time.Since(began)
	}
	return watched
}

func (g *graph) lookAgain(pids []int, at time.Time) {
	select {
	case <-time.After(time.Until(at)):
	case <-g.job.reading.Done():
		return
	}
	var targets []*surfaces.Target
	for _, pid := range pids {
		targets = append(targets, g.targets[pid])
	}
	g.reader.LookAgain(g.job.reading, g.world, targets)
}

// timeLeft is how long the collection may still wait for something to happen. It keeps back the time for the look that
// follows, and waits for a sleeper only in its first half, which a large selection can pass.
func (j *job) timeLeft() (b diagnose.Budget) {
	deadline, _ := j.reading.Deadline()
	if left := time.Until(deadline); j.reading.Err() == nil && !j.oneLook {
		if b.Pause = left * 2 / 3; time.Until(j.deadline) >= j.options.Timeout*2/5 {
			b.Sleep = min(j.options.Timeout*7/20, b.Pause, cmp.Or(j.longestWait, left))
		}
	}
	return b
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
	engine := g.job.readThreads(r, t, false)
	t.Stacks.EBPF = func() bool { return engine.fetchesRegisters(g.job, r) }
	g.add(t)
	r.Context(ctx, g.world, t)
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
		s.addProcess(g.world, s.id(), analysis.Related(s.id()), s.target.Listed())
		if facts, found := explain.Peers(analysis, s.id(), g.asked); found {
			reading := observe.Reading{ID: observe.Peers, Source: "sock_diag", Outcome: observe.OK}
			observe.SetFacts(&reading, facts)
			s.addSurface(reading)
		}
		if analysis.Verdict(s.id()).Node != nil {
			reading := observe.Reading{ID: observe.Verdict, Source: "the wait graph", Outcome: observe.OK}
			observe.SetFacts(&reading, explain.Trace(analysis, s.id()))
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
