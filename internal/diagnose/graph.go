package diagnose

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// analysis is the wait graph of a world, as far as it has been read.
type analysis struct {
	world   *observe.World
	index   *index
	needs   *observe.Needs
	subject *observe.Process
	tid     int
	// earlier is the analysis of what was known before holdings were read anew, if they were.
	earlier *analysis
	// blind is set when nothing more will be read, so a classifier does the best that it can without.
	blind bool

	order []*observe.Process // the subject, then those that it leads to, nearest first
	nodes map[int]*node
	depth int // of the process being classified

	deadlocked map[*wait]bool
	stuck      map[*wait]bool // blocked itself, or behind something that is
}

// node is a process in the graph.
type node struct {
	waits    []*wait // those that are not idle, the one that matters most first
	distinct []*wait // every wait that a thread is in, once
	byThread map[int]*wait
	// active says that the process is not merely waiting for input: some thread runs or serves, or the
	// first one is asleep by its own choice.
	active  bool
	serving bool
	running *wait
}

func newAnalysis(w *observe.World, seed observe.Seed) *analysis {
	return &analysis{
		world: w, nodes: map[int]*node{}, order: []*observe.Process{w.Processes[seed.PID]},
		subject: w.Processes[seed.PID], tid: seed.TID, needs: &observe.Needs{},
		index: &index{own: map[int]map[uint64][]observe.Descriptor{}, threads: map[int]map[int]*observe.Thread{}},
	}
}

func analyse(w *observe.World, seed observe.Seed) *analysis {
	a := newAnalysis(w, seed)
	if w.Earlier != nil {
		a.earlier = analyse(w.Earlier, seed)
	}
	depths := map[int]int{seed.PID: 0}
	for i := 0; i < len(a.order); i++ {
		p := a.order[i]
		a.depth = depths[p.PID]
		n := a.classifyAll(p)
		a.nodes[p.PID] = n
		for _, w := range n.waits {
			if i > 0 && w.rank == rankBackground && w.open {
				continue // the event loops of other processes lead all over the host
			}
			if i > 0 && a.subject.Zombie && w.rank < rankBlocked {
				continue // a parent that is not stuck could reap
			}
			if w.pending && w.searches && a.world.Readings.Find(observe.Holders) == nil {
				a.needs.Read(observe.Holders, 0)
			}
			for _, h := range w.holders {
				_, known := depths[h.pid]
				if next := a.world.Process(h.pid); next == nil {
					a.pin(h.pid)
				} else if !known {
					depths[h.pid], a.order = a.depth+1, append(a.order, next)
				}
			}
		}
	}
	a.putHoldersFirst()
	a.excuseTurns()
	a.findDeadlocks()
	a.findStuck()
	return a
}

// putHoldersFirst lets a wait of several threads be named after one that others wait for, so that a
// chain reads on from line to line.
func (a *analysis) putHoldersFirst() {
	for _, p := range a.order {
		for _, w := range a.nodes[p.PID].waits {
			if len(w.holders) != 1 || w.holders[0].tid == 0 {
				continue
			}
			for _, next := range a.waitsOf(w.holders[0]) {
				i := slices.IndexFunc(next.threads, func(t *observe.Thread) bool { return t.TID == w.holders[0].tid })
				next.threads[0], next.threads[i] = next.threads[i], next.threads[0]
			}
		}
	}
}

// likeness is equal for threads that are sure to be in the same wait.
type likeness struct {
	state        byte
	moved        bool
	seldom       bool
	tracer, call int
	args         [6]uint64
	wchan        string
	kernel, user *evidence.Stack
	tid          int // set where the thread itself is part of the answer
}

func likenessOf(p *observe.Process, t *observe.Thread, sleeps sleeps) likeness {
	l := likeness{state: t.State, moved: moved(p, t), tracer: t.TracerPID, call: t.Call.Number, wchan: t.Wchan, kernel: t.KernelStack, user: t.UserStack}
	l.seldom = l.moved && seldomWakes(p, t)
	copy(l.args[:len(t.Call.Signature())], t.Call.Args[:])
	switch t.Call.Name {
	case "restart_syscall": // the registers are those of the call that it goes on with
		l.args = t.Call.Args
	case "vfork", "clone", "clone3":
		l.tid = t.TID
	case "nanosleep", "clock_nanosleep":
		l.args = [6]uint64{}
	case "futex": // in a pool each thread has a futex of its own, and which does not matter
		if plainSleep(t) && sleeps.of(t) != onLock {
			l.args = [6]uint64{3: min(t.Call.Args[3], 1)}
		}
	}
	return l
}

func (a *analysis) classifyAll(p *observe.Process) *node {
	n := &node{byThread: make(map[int]*wait, len(p.Threads))}
	alike, same, sleeps := map[likeness]*wait{}, map[string]*wait{}, sleeps{}
	for i := range p.Threads {
		t := &p.Threads[i]
		if t.State == 0 || t.Dead() && !p.Zombie {
			continue
		}
		key := likenessOf(p, t, sleeps)
		w := alike[key]
		if w == nil {
			w = n.place(settle(view{a, p, t}, key.moved), same)
			if w.process == nil {
				n.distinct = append(n.distinct, w)
			}
			w.process, alike[key] = p, w
		}
		w.threads, n.byThread[t.TID] = append(w.threads, t), w
	}
	if first := n.byThread[p.PID]; first != nil && first.rank == rankIdle && !first.housekeeping {
		n.active = true
	}
	if n.serving { // a server owes nothing to a client that is quiet, for whatever reason
		n.waits = slices.DeleteFunc(n.waits, func(w *wait) bool {
			if w.client {
				w.rank, w.holders = rankIdle, nil
			}
			return w.client
		})
	}
	if w := allParked(p, n, sleeps); w != nil {
		n.waits = append(n.waits, w)
	}
	slices.SortStableFunc(n.waits, func(x, y *wait) int { return cmp.Or(int(y.rank-x.rank), len(y.threads)-len(x.threads)) })
	n.waits = n.waits[:min(len(n.waits), maxFollowed)]
	return n
}

// place files a wait in the node, or returns the equal one that is there already.
func (n *node) place(w *wait, same map[string]*wait) *wait {
	switch {
	case w.kind == evidence.KindRunning:
		if n.active = true; n.running == nil || w.queued {
			n.running = w
		}
	case w.rank == rankIdle:
		n.active, n.serving = n.active || w.serving, n.serving || w.serving
	default:
		key := fmt.Sprint(w.kind, w.rank, w.open, w.action, "\x00", w.resource, "\x00", w.holders)
		if known := same[key]; known != nil {
			return known
		}
		same[key], n.waits = w, append(n.waits, w)
	}
	return w
}

// waitsOf returns the waits that can keep a holder from letting go.
func (a *analysis) waitsOf(h holder) []*wait {
	n := a.nodes[h.pid]
	switch {
	case n == nil:
		return nil
	case h.tid == 0:
		return n.waits
	case n.byThread[h.tid] != nil && n.byThread[h.tid].rank > rankIdle:
		return []*wait{n.byThread[h.tid]}
	}
	return nil
}
