package surfaces

import (
	"context"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/observe"
)

// sources is the table of surfaces, in the order read. A new surface is one file and one line here.
var sources []*source

// A helper takes over here rather than in main, so that any program which can collect is its own helper.
func init() {
	sources = []*source{
		&addressSpaceSource,
		&descriptorsSource,
		&mountsSource,
		&cgroupSource,
		limitsFile.source(forEvery),
		ioFile.source(forEvery).changing(whenItRuns),
		// These two need mmap_lock, and come last so that everything else is in hand if they stall.
		mapsFile.source(forSeeds),
		&cmdlineSource,
		&userStackSource,
		&sourceLinesSource,
		&runtimeSource,

		&locksSource,
		&pressureSource,
		&kernelLogSource,

		&childrenSource,
		&socketsSource,
		&boundSource,
		&hostIDsSource,
		&namespaceMembersSource,
		&waitMemorySource,
		&holdersSource,
		&callsSource,
		&timersSource,
		&ipcSource,
		&cgroupLimitsSource,
		&inotifyLimitsSource,
		&kernelWaitsSource,
		&fuseChannelsSource,
		&suspendedSource,
		&agesSource,
		&secondLookSource,
	}
	// The threads and the list of processes are what the surfaces are read for.
	jobs := []helper.Servable{filesJob, beginFileJob, beginLoadJob, openJob, threadListJob, threadsJob, tasksJob, processesJob, scanJob,
		summaryJob, procSummaryJob, samplerJob, waitedFilesJob, hostSocketsJob, peerSocketsJob, ownersJob, tcpDetailsJob, containersJob, diskContainersJob}
	for _, s := range sources {
		jobs = append(jobs, s.jobs...)
	}
	helper.Serve(jobs...)
}

// occasion says when a surface is read without the analysis asking for it.
type occasion uint8

const (
	onDemand occasion = iota
	forEvery          // process that is pinned
	forSeeds
	forHost
)

// changes says when what a source reads can be different at a later look.
type changes uint8

const (
	never changes = iota // or not so as to matter to a verdict
	whenItRuns
	always
)

// A source says how one surface is read. The runner times it, and records how it ended.
type source struct {
	id string
	// from is what is read, in the words of the bundle. "PID" stands for the process.
	from string
	when occasion
	// after names the surfaces that it cannot do without.
	after []string
	// follows names the surface right after which it is read, for a process that applies accepts.
	follows string
	applies func(*Target) bool
	// blocks is the target's locks that the read can wait on.
	blocks lock
	// userOnly marks a surface that says nothing about a zombie or a kernel thread.
	userOnly bool
	// changes has each look repeat the read. A source that is read in parts has forget instead, after which the
	// analysis asks again for the parts that it still needs.
	changes changes
	forget  func(*Target)
	// dependsOnOthers, if set, reports whether it can have changed in a process that has not run.
	dependsOnOthers func(*Target) bool
	// adds says that a later read adds to the artifact of an earlier one, and does not replace it.
	adds bool
	// whyEmpty is the reason for an empty artifact. A surface without one has facts alone.
	whyEmpty string
	// jobs are its work in a helper, and read is its side in the collector: it runs them and parses the results.
	jobs []helper.Servable
	read func(*read) observe.Outcome
}

func (s *source) changing(when changes) *source {
	s.changes = when
	return s
}

// read is one read of a surface, under way.
type read struct {
	*Reader
	*source
	ctx    context.Context
	world  *observe.World
	target *Target // nil for a surface of the host
	need   observe.Need
	// out takes the artifact and the facts.
	out observe.Reading
}

// run does a job for a read, which can wait on the locks that its source names.
func run[Req, Rec any](rd *read, job helper.Job[Req, Rec], call helper.Call[Req, Rec]) helper.Result {
	call.Surface = rd.id
	return ask(rd.ctx, rd.Reader, rd.target, rd.blocks, job, call)
}

// Read reads a surface, or the part of it that is needed. t is nil for a surface of the host.
func (r *Reader) Read(ctx context.Context, w *observe.World, t *Target, need observe.Need) {
	s := sources[slices.IndexFunc(sources, func(s *source) bool { return s.id == need.Surface })]
	readings, from, reason := &w.Readings, s.from, ""
	if t != nil {
		readings, from = &t.Readings, strings.Replace(from, "PID", strconv.Itoa(t.PID), 1)
		reason, _ = t.noUserSide()
	}
	for _, id := range s.after {
		if readings.Find(id) == nil {
			r.Read(ctx, w, t, observe.Need{Surface: id})
		}
	}
	rd := &read{Reader: r, source: s, ctx: ctx, world: w, target: t, need: need, out: observe.Reading{ID: s.id, Source: from}}
	started, outcome := time.Now(), observe.Empty(reason)
	if reason == "" || !s.userOnly {
		outcome = s.read(rd)
	}
	out := &rd.out
	if out.Outcome = worse(outcome, out.Outcome); out.At == 0 {
		out.Duration, out.At = time.Since(started), Now().Monotonic
	}
	if earlier := readings.Find(s.id); earlier != nil && s.adds {
		if len(earlier.Artifact) > 0 {
			out.Artifact = slices.Concat(earlier.Artifact, out.Artifact)
		}
		if out.Duration += earlier.Duration; !earlier.IsOK() {
			out.Outcome = worse(earlier.Outcome, out.Outcome)
		}
	}
	if s.whyEmpty != "" {
		attach(out, out.Artifact, s.whyEmpty)
	}
	readings.Put(*out)
	for _, next := range sources {
		if next.follows == s.id && next.applies(t) {
			r.Read(ctx, w, t, observe.Need{Surface: next.id})
		}
	}
}

func (r *Reader) readAll(ctx context.Context, w *observe.World, t *Target, when occasion) {
	for _, s := range sources {
		if s.when == when && (t == nil || t.Readings.Find(s.id) == nil) {
			r.Read(ctx, w, t, observe.Need{Surface: s.id})
		}
	}
}

// ReadAll reads what an analysis needs. Where several processes need the same surface, they share the work.
func (r *Reader) ReadAll(ctx context.Context, w *observe.World, targets map[int]*Target, needs []*observe.Need) {
	var sockets []*Target
	opens, later := []*Target{}, map[*Target][]*observe.Need{}
	for _, need := range needs {
		switch t := targets[need.PID]; need.Surface {
		case observe.Sockets:
			sockets = append(sockets, t)
		case observe.UserStack, observe.RuntimeTasks:
			if later[t] = append(later[t], need); len(later[t]) == 1 {
				opens = append(opens, t)
				r.Maps(ctx, t)
			}
		default:
			r.Read(ctx, w, t, *need)
		}
	}
	r.readSocketsOf(ctx, w, sockets)
	r.Together(ctx, opens, func(t *Target) {
		for _, need := range later[t] {
			r.Read(ctx, w, t, *need)
		}
	})
}

// Context reads what it takes to understand the waits of a process. It touches no memory.
func (r *Reader) Context(ctx context.Context, w *observe.World, t *Target) {
	r.readAll(ctx, w, t, forEvery)
}

// Maps reads the memory map of a process, unless that has been done.
func (r *Reader) Maps(ctx context.Context, t *Target) {
	if t.Readings.Find(observe.Maps) == nil {
		r.Read(ctx, &observe.World{}, t, observe.Need{Surface: observe.Maps})
	}
}

// Seed reads the rest of what there is to know of a process that a bundle is about.
func (r *Reader) Seed(ctx context.Context, w *observe.World, t *Target) {
	if r.Maps(ctx, t); t.Readings.Outcome(observe.Maps).IsOK() && t.outgrewMaps() {
		r.Read(ctx, w, t, observe.Need{Surface: observe.Maps})
	}
	r.readAll(ctx, w, t, forSeeds)
}

// Locks reads the host's list of locks.
func (r *Reader) Locks(ctx context.Context, w *observe.World) {
	r.Read(ctx, w, nil, observe.Need{Surface: observe.Locks})
}

// HostHealth reads the surfaces of the host that go into a bundle, and on which no verdict rests.
func (r *Reader) HostHealth(ctx context.Context, w *observe.World) {
	r.readAll(ctx, w, nil, forHost)
}

// Host starts on every surface of the host, and returns the function that finishes them. They are read beside the
// caller's own reads where there is room for that.
func (r *Reader) Host(ctx context.Context) (finish func() observe.Host) {
	var w, health observe.World
	wait := r.session.Beside(ctx, func(session *helper.Session) {
		NewReader(session, r.host, r.program, func(string) {}).HostHealth(ctx, &health)
	})
	return func() observe.Host {
		r.Locks(ctx, &w)
		wait()
		health.Locks, health.Readings = w.Locks, slices.Concat(w.Readings, health.Readings)
		return health.Host
	}
}
