package golang

import (
	"cmp"
	"hash/fnv"
	"slices"
	"strconv"

	"github.com/procwitness/procwitness/internal/observe"
)

// maxObjects caps the locks, channels or descriptors that are told apart for one stack.
const maxObjects = 256

type kind struct {
	trace *trace
	wait  *wait
}

type likeness struct {
	kind
	object uint64
	alone  uint64 // the ID of a goroutine that is like no other
}

// group is goroutines that are alike. The one that has waited longest stands for them.
type group struct {
	first *goroutine
	count int
}

func (r *reading) tasks() []observe.Task {
	lines := r.lines()
	named := r.findCandidates(lines)
	groups, objects := map[likeness]*group{}, map[kind]int{}
	for i := range r.all {
		g := &r.all[i]
		key := likeness{kind: kind{g.trace, g.wait}, object: g.object}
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
		if gr.count++; before(g, gr.first) {
			gr.first = g
		}
	}
	ages, tasks := r.ages(), make([]observe.Task, 0, len(groups))
	for _, gr := range groups {
		g := gr.first
		task := observe.Task{
			ID: observe.TaskID(g.id), TID: int(g.tid), Name: "goroutine " + strconv.FormatUint(g.id, 10), Alike: gr.count - 1,
			Main: g.id == mainID, Frames: g.trace.frames, Wait: r.taskWait(g, lines[g.object]),
		}
		if g.wait.reason != "" {
			task.Wait.Age = ages[g.since]
		}
		tasks = append(tasks, task)
	}
	slices.SortFunc(tasks, func(x, y observe.Task) int { return cmp.Compare(x.ID, y.ID) })
	return tasks
}

func (r *reading) taskWait(g *goroutine, l *line) observe.TaskWait {
	w := observe.TaskWait{State: g.wait.state, What: g.wait.what, Timed: g.wait.timed}
	switch {
	case w.State == observe.TaskOnDescriptor:
		w.FD, w.Writing, w.Turn = int(g.object), g.wait.writing, uint64(g.turns)+1
	case g.wait.queue != noQueue && l != nil:
		// Those at the back of a long line stand still while it moves.
		w.Object, w.Turn, w.Certainty = g.object, r.turn(l.head), observe.Candidates
		w.State, w.Holders = l.judge(g, r.ownLive)
		if l.writer != nil && l.writer != g {
			w.Holders, w.Certainty = []observe.TaskRef{{Task: observe.TaskID(l.writer.id)}}, observe.Deduced
		}
	case w.State == observe.TaskUnknown || w.State >= observe.TaskJoins:
		w.Turn = r.turn(g)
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
