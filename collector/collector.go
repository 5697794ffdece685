// Package collector runs one collection: it pins the subject, reads its surfaces, follows its waits,
// rechecks its identity and assembles the raw bundle. Sealing is the caller's.
//
// A program that imports it becomes its own helper: it is started again from /proc/self/exe, and a
// package's init takes over before main runs. It imports the packages below it, and no server code.
package collector

import (
	"cmp"
	"context"
	"fmt"
	"sync/atomic"
	"time"

	"github.com/procwitness/procwitness/budget"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/surfaces"
)

const maxLeakBudget = 1024

// Config is what a Collector keeps from one collection to the next.
type Config struct {
	// RuntimeDir holds the leak budget, which every collector with the same directory shares. Empty
	// means DefaultRuntimeDir, or another private place if that cannot be used.
	RuntimeDir string
	LeakBudget int
	// Resident says that many collections will follow, so the eBPF engine is always worth loading, and a helper is kept
	// for some seconds after each.
	Resident bool
}

// Collector collects on this host. It is safe for concurrent use.
type Collector struct {
	config  Config
	budget  *budget.Budget
	direct  identity.Lane
	program surfaces.Program
	spare   *helper.Spare // nil unless it is resident
}

// DefaultRuntimeDir returns /run/procwitness for root, and a private directory for any other user.
func DefaultRuntimeDir() string { return budget.DefaultDir() }

// New returns a collector. It starts no process yet.
func New(config Config) (*Collector, error) {
	if config.LeakBudget < 0 || config.LeakBudget > maxLeakBudget {
		return nil, invalid(fmt.Sprintf("the leak budget is a number from 1 to %d", maxLeakBudget))
	}
	config.LeakBudget = cmp.Or(config.LeakBudget, DefaultLeakBudget)
	b, err := budget.Open(config.RuntimeDir, config.LeakBudget)
	if err != nil {
		return nil, err
	}
	c := &Collector{config: config, budget: b}
	if config.Resident {
		c.spare = new(helper.Spare)
	}
	return c, nil
}

// Close releases what the collector holds. No collection may be under way.
func (c *Collector) Close() {
	c.spare.Close()
	c.program.Close()
	c.budget.Close()
}

// Collect emits the bundle of a process, thread or connection, or for a selection the bundle of each
// member and then that of the host. When ctx ends it emits what it has.
func (c *Collector) Collect(ctx context.Context, request Request, emit Emit) error {
	if err := request.Validate(); err != nil {
		return err
	}
	j, err := c.begin(ctx, request.Options)
	if err != nil {
		return err
	}
	defer j.cancel()
	if request.From != nil {
		emit = linkedTo(request.From, emit)
	}
	emit = j.fitted(emit)
	var bundle *evidence.Bundle
	switch {
	case request.Watch != 0:
		bundle, err = j.watch(ctx, request)
	case request.Connection != "":
		bundle, err = j.connection(request)
	case request.PID != 0:
		bundle, err = j.processes(request, []int{request.PID}, observe.Socket{})
	case request.Peer != "":
		bundle, err = j.peer(request, emit)
	default:
		bundle, err = j.selection(request, emit)
	}
	if err != nil {
		return err
	}
	_, err = emit(bundle)
	return err
}

// job is one request under way.
type job struct {
	*Collector
	options Options
	host    identity.Host
	// reading ends early enough to leave time for what must follow it: ending the helpers, which is
	// done by deadline, the recheck, which closing bounds, and the caller's sealing.
	reading, closing context.Context
	deadline         time.Time
	cancel           func()
	// longestWait, if set, caps how long an analysis waits for something to happen.
	longestWait time.Duration
	// oneLook says that an analysis waits for nothing, and so takes no second look.
	oneLook bool
	// mostReaders, if set, caps the processes that a batch reads at once.
	mostReaders int
	names       names
	met         map[int]surfaces.Listed         // the processes that analyses have pinned
	gaveWay     atomic.Pointer[observe.Outcome] // of a read that a limit of our own cgroup ended
}

func (o Options) withDefaults() Options {
	o.Timeout, o.SurfaceTimeout = cmp.Or(o.Timeout, DefaultTimeout), cmp.Or(o.SurfaceTimeout, DefaultSurfaceTimeout)
	if o.Engine = cmp.Or(o.Engine, EngineAuto); o.Progress == nil {
		o.Progress = func(string) {}
	}
	return o
}

func (c *Collector) begin(ctx context.Context, options Options) (*job, error) {
	const maxReserve = 800 * time.Millisecond
	options = options.withDefaults()
	end, reserve := time.Now().Add(options.Timeout), min(options.Timeout/4, maxReserve)
	j := &job{Collector: c, options: options, deadline: end.Add(-reserve / 2)}
	// The host's identity and the recheck are what make a bundle, so an interrupt does not cut them off.
	var err error
	if j.host, err = c.direct.Host(context.WithoutCancel(ctx), max(options.SurfaceTimeout, DefaultSurfaceTimeout)); err != nil {
		return nil, fmt.Errorf("cannot read the host's identity; is /proc mounted? %w", err)
	}
	var endReading, endClosing func()
	j.reading, endReading = context.WithDeadline(ctx, end.Add(-reserve))
	j.closing, endClosing = context.WithDeadline(context.WithoutCancel(ctx), end.Add(-reserve/4))
	j.cancel = func() {
		endReading()
		endClosing()
	}
	return j, nil
}

func (j *job) newReader() (*helper.Session, *surfaces.Reader) {
	session := helper.NewSession(j.budget, j.options.SurfaceTimeout, j.deadline)
	session.Spare, session.GaveWay = j.spare, func(why observe.Outcome) { j.gaveWay.Store(&why) }
	return session, j.readerIn(session)
}

func (j *job) readerIn(session *helper.Session) *surfaces.Reader {
	reader := surfaces.NewReader(session, j.host, &j.program, j.options.Progress)
	reader.FullCommandLines = j.options.FullCommandLines
	return reader
}
