package golang

import (
	"cmp"
	"maps"
	"slices"

	"github.com/procwitness/procwitness/internal/observe"
)

const (
	// maxSearched caps the goroutines whose stacks are searched for a lock, and maxCandidates those named for one.
	maxSearched, maxCandidates = 4096, 4
	// maxAround is how far before a WaitGroup a pointer to the structure that holds it may point.
	maxAround = 64
)

// line is the goroutines that wait for one lock, WaitGroup or channel.
type line struct {
	head    *goroutine
	members []*goroutine
	// writer has announced itself on a RWMutex, and waits for its readers to leave. All others wait for it.
	writer *goroutine
	// candidates have its address in their stacks. Go records no holder, and a slot of a stack can be stale.
	candidates []*goroutine
	// awaited says that another goroutine waits for one of its members.
	awaited bool
	// searched says that candidates lacks no goroutine that could have been found.
	searched bool
}

type lines map[uint64]*line

// lines finds who is first in each line, and numbers the others.
func (r *reading) lines() lines {
	all := lines{}
	for i := range r.all {
		if g := &r.all[i]; g.wait.queue != noQueue {
			if all[g.object] == nil {
				all[g.object] = &line{}
			}
			l := all[g.object]
			if l.members = append(l.members, g); g.trace.waitsIn == knownFrames[writeLock] {
				l.writer = g
			}
		}
	}
	for _, l := range all {
		if l.head = l.members[0]; len(l.members) > 1 {
			r.number(l.members)
			l.head = slices.MinFunc(l.members, func(x, y *goroutine) int {
				return cmp.Or(cmp.Compare(x.rank, y.rank), cmp.Compare(x.id, y.id))
			})
		}
	}
	return all
}

// number follows the links between the sudogs of a line.
func (r *reading) number(members []*goroutine) {
	slices.SortFunc(members, func(x, y *goroutine) int { return cmp.Compare(x.place, y.place) })
	next, follows := make([]int, len(members)), make([]bool, len(members))
	for i, g := range members {
		link := r.layout.waitLink
		if g.wait.queue == ofSenders {
			link = r.layout.next
		}
		j, found := slices.BinarySearchFunc(members, r.probe.U64(g.place+link), func(g *goroutine, place uint64) int {
			return cmp.Compare(g.place, place)
		})
		if next[i] = -1; found && !follows[j] {
			next[i], follows[j] = j, true
		}
	}
	for i := range members {
		for j, rank := i, int32(0); !follows[i] && j >= 0; j, rank = next[j], rank+1 {
			members[j].rank = rank
		}
	}
}

// before reports whether x has probably waited longer than y.
func before(x, y *goroutine) bool {
	return cmp.Or(cmp.Compare(x.rank, y.rank), cmp.Compare(uint64(x.since-1), uint64(y.since-1)), cmp.Compare(x.id, y.id)) < 0
}

// findCandidates searches the stacks for the objects that are waited for, and returns the goroutines that it names.
func (r *reading) findCandidates(all lines) map[*goroutine]bool {
	named := map[*goroutine]bool{}
	if len(all) == 0 {
		return named
	}
	targets := r.targets(all)
	searched, perKind, whole := 0, map[kind]int{}, true
	for i := range r.all {
		g := &r.all[i]
		if g.wait.state == observe.TaskChore {
			continue
		}
		if g.id != mainID && g.trace.own || g.status == statusRunning {
			r.ownLive++
		}
		// A crowd must not use up the search.
		if perKind[kind{g.trace, g.wait}]++; perKind[kind{g.trace, g.wait}] > maxObjects || searched == maxSearched {
			whole = false
			continue
		}
		searched++
		used := *g
		if g.status == statusRunning { // its stack pointer is not known
			used.sp = max(r.probe.U64(g.addr+r.layout.stack), g.top-min(g.top, maxStackCopy))
		}
		for stack := r.copyStack(&used); len(stack) > 0; stack = stack[8:] {
			l := targets[le.Uint64(stack)]
			if l != nil && all.of(g) != l && !slices.Contains(l.candidates, g) && len(l.candidates) < maxObjects {
				l.candidates = append(l.candidates, g)
			}
		}
	}
	for _, l := range all {
		if l.searched = whole; l.writer != nil {
			named[l.writer] = true
		}
		// One that waits for work is the least likely to have a lock in its hand.
		slices.SortFunc(l.candidates, func(x, y *goroutine) int { return cmp.Or(cmp.Compare(rests(x), rests(y)), cmp.Compare(x.id, y.id)) })
		l.candidates = l.candidates[:min(len(l.candidates), maxCandidates)]
		for _, g := range l.candidates {
			named[g] = true
			if theirs := all.of(g); theirs != nil && l.head.wait.queue == ofSemaphore {
				theirs.awaited = true
			}
		}
	}
	return named
}

func (all lines) of(g *goroutine) *line {
	if g.wait.queue == noQueue {
		return nil
	}
	return all[g.object]
}

// targets returns the lines by the addresses that stand for their objects.
func (r *reading) targets(all lines) lines {
	const maxLines = 4096
	targets := lines{}
	for addr, l := range all {
		if l.head.wait.what == waitGroup && len(all) <= maxLines {
			for back := uint64(8); back <= maxAround; back += 8 {
				if around := addr&^7 - back; r.pointsTo(l.head, around) {
					targets[around] = l
				}
			}
		}
	}
	maps.Copy(targets, all)
	return targets
}

func (r *reading) pointsTo(g *goroutine, addr uint64) bool {
	for stack := r.copyStack(g); len(stack) > 0; stack = stack[8:] {
		if le.Uint64(stack) == addr {
			return true
		}
	}
	return false
}

func rests(g *goroutine) int {
	if g.wait.state == observe.TaskAwaitsWork || g.wait.state == observe.TaskAwaitsEnd {
		return 1
	}
	return 0
}

// judge says what it means that a goroutine stands in a line, and who may end that. ownLive counts the goroutines
// besides main that are in the program's own code.
func (l *line) judge(g *goroutine, ownLive int) (state observe.TaskState, holders []observe.TaskRef) {
	var busy []observe.TaskRef
	onlyWorkers := len(l.candidates) > 0
	for _, c := range l.candidates {
		ref := observe.TaskRef{Task: observe.TaskID(c.id)}
		if holders = append(holders, ref); rests(c) == 0 && c.wait.state != observe.TaskJoins {
			busy = append(busy, ref)
		}
		onlyWorkers = onlyWorkers && c.wait.reason == "chan receive"
	}
	switch state = g.wait.state; {
	case g.wait.queue == ofSenders && (g.id == mainID || g.trace.inRequest || l.awaited):
		return state, busy
	case g.wait.queue == ofSenders: // a generator waits like this all day, and so does a goroutine that has leaked
		return observe.TaskUnknown, nil
	case state != observe.TaskJoins:
		return state, holders
	case onlyWorkers: // their channel may be fed for ever, and may be one that nobody closed
		return observe.TaskUnknown, nil
	case len(holders) > 0:
		return state, holders
	}
	if g.id != mainID {
		ownLive--
	}
	switch {
	case ownLive > 0 && !g.trace.inRequest: // the address of a global, or of a field, need not be in any stack
		return state, nil
	case ownLive > 0 || !l.searched || g.trace.ownFunction() == "main.main": // there it is also a way to wait for ever
		return observe.TaskUnknown, nil
	}
	return observe.TaskAwaitsResult, nil
}
