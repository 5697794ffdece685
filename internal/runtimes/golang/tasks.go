package golang

import (
	"cmp"
	"hash/fnv"
	"slices"
	"strconv"
	"time"

	"github.com/procwitness/procwitness/internal/observe"
)

// maxObjects caps the locks, channels or descriptors that are told apart for one stack.
const maxObjects = 256

// poolTasks is above the ID of any goroutine.
const poolTasks = 1 << 52

type kind struct {
	trace *trace
	wait  *wait
}

type likeness struct {
	kind
	object uint64
	alone  uint64 // the ID of a goroutine that is like no other
	leaked bool
}

// group is goroutines that are alike. The one that has waited longest stands for them.
type group struct {
	first *goroutine
	count int
}

func (r *reading) tasks() []observe.Task {
	lines := r.lines()
	r.findCandidates(lines)
	named := r.named(lines)
	groups, objects := map[likeness]*group{}, map[kind]int{}
	for i := range r.all {
		g := &r.all[i]
		key := likeness{kind: kind{g.trace, g.wait}, object: g.object, leaked: g.leaked}
		if g.pool != nil {
			key.object = g.pool.addr
		} else if g.leaked && g.wait.state != observe.TaskLocked && (lines.of(g) == nil || !lines.of(g).awaited) {
			key.object = 0
		}
		if g.id == mainID || g.tid != 0 || named[g] {
			key.alone = g.id
		} else if groups[key] == nil && objects[key.kind] >= maxObjects {
			key.object = ^uint64(0)
		}
		if groups[key] == nil {
			groups[key] = &group{first: g}
			objects[key.kind]++
		}
		gr := groups[key]
		if gr.count += 1 + g.alike; byAge(g, gr.first) < 0 {
			gr.first = g
		}
	}
	ages, tasks := r.ages(), make([]observe.Task, 0, len(groups))
	for key, gr := range groups {
		g := gr.first
		task := observe.Task{
			ID: observe.TaskID(g.id), TID: g.tid, Name: "goroutine " + strconv.FormatUint(g.id, 10), Alike: gr.count - 1,
			Main: g.id == mainID, Frames: g.trace.frames, Wait: r.taskWait(g, lines.of(g)), OwesReply: g.trace.inCall,
		}
		// Those who wait for a pool may time out and be replaced, while the pool stays as it is.
		if g.pool != nil && key.alone == 0 {
			task.ID = observe.TaskID(poolTasks + digest(key.object, g.trace.digest))
		}
		if g.wait.reason != "" {
			task.Wait.Age = ages[g.since]
		}
		if g.wait.reason == "sleep" && key.alone != 0 {
			task.Wait.Due = time.Duration(r.probe.U64(r.probe.U64(g.addr+r.layout.timer) + r.layout.due))
		}
		tasks = append(tasks, task)
	}
	slices.SortFunc(tasks, func(x, y observe.Task) int { return cmp.Compare(x.ID, y.ID) })
	return tasks
}

// named returns the goroutines that a wait may name as its holders.
func (r *reading) named(all lines) map[*goroutine]bool {
	named, pools := map[*goroutine]bool{}, map[*pool]bool{nil: true}
	name := func(goroutines ...*goroutine) {
		for _, g := range goroutines {
			named[g] = true
		}
	}
	name(r.ownBusy...)
	for _, l := range all {
		name(l.writer)
		name(l.candidates...)
	}
	for i := range r.all {
		g := &r.all[i]
		if !pools[g.pool] {
			pools[g.pool] = true
			name(g.pool.holders...)
		}
		if g.trace.isTest() && !g.trace.awaitsTest() && len(r.tests) < maxCandidates {
			r.tests, named[g] = append(r.tests, g), true
		}
		if g.leaked && g.id == r.leaks.blocker {
			r.blocker, g.awaited, named[g] = g, true, true
		}
	}
	return named
}

func (r *reading) taskWait(g *goroutine, l *line) observe.TaskWait {
	w := observe.TaskWait{State: g.wait.state, What: g.wait.what, Timed: g.wait.timed}
	switch {
	case g.pool != nil:
		w = g.pool.wait()
	case g.id == mainID && g.trace.awaitsTest() && len(r.tests) > 0:
		slices.SortFunc(r.tests, func(x, y *goroutine) int { return cmp.Compare(x.id, y.id) })
		w = observe.TaskWait{State: observe.TaskJoins, What: "the end of a test", Holders: refs(r.tests...), Certainty: observe.Deduced, Turn: r.turn(g)}
	case w.State == observe.TaskOnDescriptor:
		w.FD, w.Writing, w.Turn = int(g.object), g.wait.writing, uint64(g.turns)+1
	case l != nil:
		// Those at the back of a long line stand still while it moves.
		if l.turn == 0 {
			l.turn = r.turn(l.head)
		}
		state, holders := r.inLine(g, l)
		w.State, w.Holders, w.Object, w.Turn, w.Certainty = state, refs(holders...), g.object, l.turn, observe.Candidates
		if l.writer != nil && l.writer != g {
			w.Holders, w.Certainty = refs(l.writer), observe.Deduced
		}
		if state == observe.TaskPuts {
			w.What, w.Size = "a channel", g.wait.size
		}
	case w.State == observe.TaskUnknown || w.State >= observe.TaskJoins:
		w.Turn = r.turn(g)
	}
	if g.leaked {
		r.ofLeak(g, l, &w)
	} else if r.leaks.timed.stillHolds(g) && w.State != observe.TaskLocked {
		if w.Timed = true; w.State >= observe.TaskAwaitsResult && len(w.Holders) == 0 { // a function that the timer runs may end it
			w.State, w.What = observe.TaskUnknown, g.wait.what
		}
	}
	return w
}

// turn changes whenever a goroutine runs. The runtime's count of that has only 8 bits, so the stack is taken in too,
// apart from pointers into itself, which change when a garbage collection moves it.
func (r *reading) turn(g *goroutine) uint64 {
	hash, stack := fnv.New64a(), r.copyStack(g)
	for at := 0; at < len(stack); at += 8 {
		if mayBePointer := le.Uint64(stack[at:])>>32-g.sp>>32+1 <= 2; mayBePointer {
			le.PutUint64(stack[at:], 0)
		}
	}
	_, _ = hash.Write(stack) // a hash takes whatever it is given
	// So few bits of the hash say nothing of the values.
	return g.id<<24 | hash.Sum64()>>48<<8 | uint64(g.turns)
}
