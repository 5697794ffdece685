package collector

import (
	"errors"
	"maps"
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

// maxFollowRounds is a backstop: each round reads something that was not read before, and diagnose
// caps how much there is.
const maxFollowRounds = 64

// graph reads a subject, and the other processes that diagnose asks for.
type graph struct {
	job     *job
	reader  *surfaces.Reader
	world   *observe.World
	subject *surfaces.Target
	targets map[int]*surfaces.Target
	readAt  map[int]time.Time // when the threads of each were read
}

func newGraph(j *job, reader *surfaces.Reader, subject *surfaces.Target, tid int) *graph {
	subject.TID = tid
	return &graph{
		job: j, reader: reader, subject: subject, targets: map[int]*surfaces.Target{subject.PID: subject}, readAt: map[int]time.Time{},
		world: &observe.World{Subject: subject.Process, TID: tid, Related: map[int]*observe.Process{}, Leaders: map[int]int{}, Gone: map[int]bool{}},
	}
}

func (g *graph) close() {
	for _, t := range g.targets {
		t.Close()
	}
}

// readThreads reads every thread, even for a subject that is one of them: what that one waits for is
// often held by another.
func (g *graph) readThreads(t *surfaces.Target) (list observe.Outcome, engine engineChoice) {
	ctx := g.job.reading
	list = g.reader.ListThreads(ctx, t)
	engine, useEBPF := g.job.wantsEBPF(len(t.Threads))
	if useEBPF && len(t.Threads) > 0 {
		engine.try(func() observe.Outcome { return g.reader.ThreadsWithEBPF(ctx, t) })
	}
	g.reader.Threads(ctx, t)
	g.readAt[t.PID] = time.Now()
	return list, engine
}

// follow reads what diagnose needs until it needs no more. Past the deadline each read fails at once,
// which records it as a gap, so the loop still ends with every need answered.
func (g *graph) follow() {
	ctx, r := g.job.reading, g.reader
	for range maxFollowRounds {
		needs := diagnose.Wants(g.world)
		if needs.None() {
			return
		}
		for pid, fds := range needs.Descriptors {
			r.MoreDescriptors(ctx, g.targets[pid], fds)
		}
		for pid, inodes := range needs.Sockets {
			r.Sockets(ctx, g.targets[pid], g.world, inodes, needs.Abroad)
		}
		for _, pid := range needs.Children {
			r.Children(ctx, g.targets[pid])
		}
		for _, pid := range needs.Maps {
			r.Maps(ctx, g.targets[pid])
		}
		for pid, ids := range needs.HostIDs {
			r.HostIDs(ctx, g.targets[pid], ids)
		}
		if needs.Holders {
			r.Holders(ctx, g.world, os.Getpid())
		}
		for _, pid := range needs.Processes {
			g.relate(pid)
		}
		for pid, ranges := range needs.Memory {
			r.WaitMemory(ctx, g.targets[pid], ranges)
		}
		if len(needs.LookAgain) > 0 {
			g.lookAgain(needs)
		}
	}
}

// relate pins and reads another process. Its memory and binaries are left alone unless a wait needs them.
func (g *graph) relate(pid int) {
	ctx := g.job.reading
	g.world.Related[pid] = nil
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
	t := g.reader.Target(ctx, pin)
	g.targets[pid], g.world.Related[pid] = t, t.Process
	g.reader.HoldAddressSpace(ctx, t)
	_, _ = g.readThreads(t) // only the subject has a universe; a failure shows in the thread surfaces
	g.reader.Context(ctx, t)
}

// lookAgain is the second look. For a cycle the order is what makes it a proof: first what the
// processes hold, and only then whether their threads have run.
func (g *graph) lookAgain(needs diagnose.Needs) {
	ctx := g.job.reading
	var latest time.Time
	for _, pid := range needs.LookAgain {
		if g.readAt[pid].After(latest) {
			latest = g.readAt[pid]
		}
	}
	// User stacks are still to come, and in a selection other members, so a look never takes much of the
	// time that is left. A reread is sound without a pause, and gets none in the second half.
	left := time.Until(g.job.deadline)
	pause := min(time.Until(latest.Add(needs.Gap)), left/4)
	if needs.Confirm && left < g.job.options.Timeout/2 {
		pause = 0
	}
	select {
	case <-time.After(pause):
	case <-ctx.Done():
	}
	if needs.Confirm {
		g.rereadHoldings(needs.LookAgain)
	}
	for _, pid := range needs.LookAgain {
		g.reader.LookAgain(ctx, g.targets[pid])
		g.targets[pid].AgainAfter = time.Since(g.readAt[pid])
	}
}

func (g *graph) rereadHoldings(pids []int) {
	ctx, w := g.job.reading, g.world
	earlier := *w
	earlier.Earlier, earlier.Related, earlier.Holdings = nil, maps.Clone(w.Related), slices.Clone(w.Holdings)
	for _, pid := range pids {
		t := g.targets[pid]
		then := *t.Process
		then.Memory, then.Readings = maps.Clone(then.Memory), slices.Clone(then.Readings)
		if t == g.subject {
			earlier.Subject = &then
		} else {
			earlier.Related[pid] = &then
		}
		g.reader.RereadHoldings(ctx, t, w)
	}
	g.reader.Locks(ctx, w)
	w.Earlier, w.Confirmed, w.Rereads = &earlier, pids, w.Rereads+1
}

// recheck reads every identity again, and sums up the threads, which will not be read any more.
func (g *graph) recheck(thread *observe.Thread) {
	g.subject.Pin().Recheck(g.job.closing, thread)
	for _, t := range g.targets {
		if t != g.subject {
			t.Pin().Recheck(g.job.closing, nil)
		}
		t.SumUpThreads()
	}
	surfaces.KeepHolders(g.world)
}
