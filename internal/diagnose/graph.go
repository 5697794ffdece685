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
	world *observe.World
	needs Needs
	// blind is set when nothing more will be read, so a classifier does the best that it can without.
	blind bool

	order  []*observe.Process // the subject, then those that it leads to, nearest first
	nodes  map[int]*node
	depth  int  // of the process being classified
	capped bool // a holder was left unread because of a cap

	deadlocked map[*wait]bool
}

// node is a process in the graph.
type node struct {
	waits    []*wait // those that are not idle, the one that matters most first
	byThread map[int]*wait
	// active says that some thread runs or serves, so the process is not merely waiting for input.
	active  bool
	running *wait
	idle    *wait
}

func analyse(w *observe.World) *analysis {
	a := &analysis{world: w, nodes: map[int]*node{}, order: []*observe.Process{w.Subject}}
	depths := map[int]int{w.Subject.PID: 0}
	for i := 0; i < len(a.order); i++ {
		p := a.order[i]
		a.depth = depths[p.PID]
		n := a.classifyAll(p)
		a.nodes[p.PID] = n
		for _, w := range n.waits {
			if i > 0 && w.rank == rankBackground && w.open {
				continue // the event loops of other processes lead all over the host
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
	a.findDeadlocks()
	return a
}

// likeness is equal for threads that are sure to be in the same wait.
type likeness struct {
	state        byte
	moved        bool
	tracer, call int
	args         [6]uint64
	wchan        string
	kernel, user *evidence.Stack
	tid          int // set where the thread itself is part of the answer
}

func likenessOf(p *observe.Process, t *observe.Thread) likeness {
	l := likeness{state: t.State, moved: moved(p, t), tracer: t.TracerPID, call: t.Call.Number, wchan: t.Wchan, kernel: t.KernelStack, user: t.UserStack}
	copy(l.args[:len(t.Call.Signature())], t.Call.Args[:])
	if t.State == 'D' {
		l.tid = t.TID
	}
	return l
}

// moved reports whether a thread is known to have run since it was read.
func moved(p *observe.Process, t *observe.Thread) bool {
	glance, looked := p.Again[t.TID]
	return t.Activity != "" || looked && glance.Moved(t)
}

func (a *analysis) classifyAll(p *observe.Process) *node {
	n := &node{byThread: make(map[int]*wait, len(p.Threads))}
	alike, same := map[likeness]*wait{}, map[string]*wait{}
	for i := range p.Threads {
		t := &p.Threads[i]
		if t.State == 0 || t.Dead() && !p.Zombie {
			continue
		}
		key := likenessOf(p, t)
		w := alike[key]
		if w == nil {
			w = n.place(settle(view{a, p, t}, key.moved), same)
			w.process, alike[key] = p, w
		}
		w.threads, n.byThread[t.TID] = append(w.threads, t), w
	}
	if w := allParked(a, p, n); w != nil {
		n.waits = append(n.waits, w)
	}
	slices.SortStableFunc(n.waits, func(x, y *wait) int { return cmp.Or(int(y.rank-x.rank), len(y.threads)-len(x.threads)) })
	return n
}

// settle keeps "waits" apart from "is stuck": a thread that has run since it was read is making
// progress, whatever it was seen waiting for.
func settle(v view, moved bool) *wait {
	if moved {
		blind := *v.analysis // nothing needs to be read to explain a wait that is over
		blind.blind, blind.needs = true, Needs{}
		if w := classify(view{&blind, v.p, v.t}); w.rank <= rankBackground && !w.recurs {
			w.rank, w.parked = rankIdle, false
			return w
		} else if !w.recurs {
			return &wait{kind: evidence.KindRunning, action: w.action + " " + w.resource}
		}
	}
	return classify(v)
}

// place files a wait in the node, or returns the equal one that is there already.
func (n *node) place(w *wait, same map[string]*wait) *wait {
	switch {
	case w.kind == evidence.KindRunning:
		n.active, n.running = true, cmp.Or(n.running, w)
	case w.rank == rankIdle:
		if n.active = n.active || w.serving; n.idle == nil || w.serving {
			n.idle = w
		}
	default:
		key := fmt.Sprint(w.kind, w.rank, w.open, w.action, "\x00", w.resource, "\x00", w.holders)
		if known := same[key]; known != nil {
			return known
		}
		same[key], n.waits = w, append(n.waits, w)
	}
	return w
}

// weight is a wait's rank in the light of where it leads and of what else its process is doing.
func (a *analysis) weight(w *wait) rank {
	switch {
	case a.deadlocked[w]:
		return rankKernel + 1
	case w.rank >= rankBlocked:
		return w.rank
	case a.leadsToStuck(w, map[*wait]bool{}):
		return rankBlocked
	case a.nodes[w.process.PID].active:
		return rankBackground
	}
	return w.rank
}

func (a *analysis) leadsToStuck(w *wait, seen map[*wait]bool) bool {
	if seen[w] {
		return false
	}
	seen[w] = true
	stuck := 0
	for _, h := range w.holders {
		if slices.ContainsFunc(a.waitsOf(h), func(next *wait) bool {
			return next.kind != evidence.KindZombie && (next.rank >= rankBlocked || a.deadlocked[next] || a.leadsToStuck(next, seen))
		}) {
			stuck++
		}
	}
	return stuck > 0 && (!w.anyOne || stuck == len(w.holders)+w.more)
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

// principal returns the wait that matters most, if it weighs at least as much as floor.
func (a *analysis) principal(waits []*wait, floor rank) (best *wait) {
	for _, w := range waits {
		if weight := a.weight(w); weight >= floor {
			best, floor = w, weight+1
		}
	}
	return best
}
