// Package memory shares the service's memory among the work that runs at once.
//
// What a collection needs depends on its target, and is not known before it runs. So the package measures
// what the daemon and its helpers use, keeps new work waiting while that is high, and cuts work short
// before it is too high. It imports no other package of the product.
package memory

import (
	"cmp"
	"context"
	"errors"
	"runtime"
	"slices"
	"sync"
	"time"
)

// The limits leave room, under the unit's MemoryMax of 1 GiB, for garbage and for sealing what was cut short.
const (
	crowded = 256 << 20 // past it, only one collection goes on
	full    = 640 << 20 // past it, none does
	// parseFactor is about how many times its size a bundle takes while it is parsed.
	parseFactor = 6
	lookEvery   = 20 * time.Millisecond
	// Most collections end within minRun, and need too little to be worth cutting.
	minRun      = 250 * time.Millisecond
	waitTimeout = 10 * time.Second
)

// ErrBusy is the error of work that found no room.
var ErrBusy = errors.New("large collections are using the daemon's memory")

// ErrGaveWay is the cause with which a collection ends that was cut short so that another could go on.
var ErrGaveWay = errors.New("it was cut short, because another collection needed the memory")

// Rank says whose work goes on when memory is short.
type Rank int

// The ranks, lowest first. A rule's capture never waits, so that clients cannot starve it.
const (
	Client Rank = iota
	Alert
	Rule
)

// Governor is safe for concurrent use.
type Governor struct {
	use func() int64
	// alone is held by whoever seals while memory is short.
	alone sync.Mutex

	mu       sync.Mutex
	tasks    []*task // oldest first
	watching bool
	short    bool // at the last look
	cuts     uint64
}

type task struct {
	rank     Rank
	began    time.Time
	expected int64
	cut      context.CancelCauseFunc // nil if it cannot be cut short, or has been
}

// New returns a governor of this process and its children.
func New() *Governor { return &Governor{use: measure} }

// Collect waits for room for a collection. Its context ends if the collection must be cut short.
func (g *Governor) Collect(ctx context.Context, rank Rank) (limited context.Context, done func(), err error) {
	limited, cancel := context.WithCancelCause(ctx)
	leave, err := g.admit(ctx, &task{rank: rank, cut: cancel})
	if err != nil {
		cancel(nil)
		return nil, nil, err
	}
	return limited, func() { cancel(nil); leave() }, nil
}

// Parse waits for room to parse a bundle of some size.
func (g *Governor) Parse(ctx context.Context, size int64) (done func(), err error) {
	return g.admit(ctx, &task{expected: size * parseFactor})
}

// Seal lets one collection seal at a time while memory is short.
func (g *Governor) Seal() (done func()) {
	g.mu.Lock()
	short := g.short
	g.mu.Unlock()
	if !short {
		return func() {}
	}
	g.alone.Lock()
	return g.alone.Unlock
}

// Cuts counts the collections that were cut short.
func (g *Governor) Cuts() uint64 {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.cuts
}

func (g *Governor) admit(ctx context.Context, t *task) (leave func(), err error) {
	ctx, cancel := context.WithTimeoutCause(ctx, waitTimeout, ErrBusy)
	defer cancel()
	for !g.tryAdmit(t) {
		select {
		case <-time.After(lookEvery):
		case <-ctx.Done():
			return nil, context.Cause(ctx)
		}
	}
	return func() { g.leave(t) }, nil
}

func (g *Governor) tryAdmit(t *task) bool {
	g.mu.Lock()
	defer g.mu.Unlock()
	var expected int64
	for _, running := range g.tasks {
		expected += running.expected
	}
	if t.rank != Rule && len(g.tasks) > 0 && (g.short || (expected > 0 && expected+t.expected > crowded)) {
		return false
	}
	t.began, g.tasks = time.Now(), append(g.tasks, t)
	if !g.watching {
		g.watching = true
		time.AfterFunc(lookEvery, g.look)
	}
	return true
}

func (g *Governor) leave(t *task) {
	g.mu.Lock()
	short := g.short
	g.mu.Unlock()
	if short {
		runtime.GC() // or the measure would still count what this work has let go
	}
	g.mu.Lock()
	defer g.mu.Unlock()
	g.tasks = slices.DeleteFunc(g.tasks, func(other *task) bool { return other == t })
}

// look repeats for as long as there is work.
func (g *Governor) look() {
	use := g.use()
	g.mu.Lock()
	defer g.mu.Unlock()
	g.watching = len(g.tasks) > 0
	g.short = g.watching && use > crowded
	if g.watching && use < crowded/4 { // there is time before that can matter
		time.AfterFunc(5*lookEvery, g.look)
	} else if g.watching {
		time.AfterFunc(lookEvery, g.look)
	}
	running := slices.DeleteFunc(slices.Clone(g.tasks), func(t *task) bool { return t.cut == nil })
	if !g.short || len(running) == 0 {
		return
	}
	first := slices.MaxFunc(running, func(a, b *task) int { return cmp.Compare(a.rank, b.rank) }) // the oldest of them
	for _, t := range running {
		switch {
		case t != first && (use > full || time.Since(t.began) > minRun):
			t.cut(ErrGaveWay)
		case use > full:
			t.cut(nil)
		default:
			continue
		}
		t.cut = nil
		g.cuts++
	}
}
