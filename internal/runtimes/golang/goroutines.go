package golang

import (
	"cmp"
	"errors"
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/runtimes"
)

// The values of g.atomicstatus.
const (
	statusIdle, statusRunnable, statusRunning, statusSyscall, statusWaiting = 0, 1, 2, 3, 4
	statusDead, statusLeaked, statusDeadExtra, statusScanBit                = 6, 10, 11, 0x1000
)

const (
	maxStackCopy = 64 << 10
	mainID       = 1
)

var errTooMany = errors.New("the list of goroutines is longer than the limit, or damaged")

// goroutine is one that is alive. There may be millions, so it is small.
type goroutine struct {
	addr, id      uint64
	sp, pc, top   uint64
	since         int64 // g.waitsince
	status        uint32
	reason, turns uint8
	system        bool
	tid, rank     int32 // rank is its place in a line
	trace         *trace
	wait          *wait
	// object is the lock or the channel, or the descriptor. place is the sudog with which it is queued there.
	object, place uint64
}

// reading is one pass over the goroutines.
type reading struct {
	*program
	target *runtimes.Target
	// mem reads what must be there, and probe what is only guessed to be a pointer.
	mem, probe *memory.View
	all        []goroutine
	stack      []byte
	elements   map[uint64]string
	ownLive    int
}

// Read implements runtimes.Instance.
func (p *program) Read(t *runtimes.Target) (observe.Runtime, error) {
	r := &reading{
		program: p, target: t, mem: memory.NewView(t.Memory), probe: memory.NewView(t.Memory),
		stack: make([]byte, maxStackCopy), elements: map[uint64]string{},
	}
	r.list()
	// In this order each page of the stacks is fetched once.
	slices.SortFunc(r.all, func(x, y goroutine) int { return cmp.Compare(x.sp, y.sp) })
	threads := t.ThreadsByNSTID()
	if p.waits == nil {
		p.waits = map[wait]*wait{}
	}
	for i := range r.all {
		if g := &r.all[i]; !r.recall(g) {
			r.examine(g, threads)
		}
	}
	tasks := r.tasks()
	p.before = r.all
	return observe.Runtime{Name: "Go", Version: p.version, Tasks: tasks, Covers: len(tasks) > 0}, r.mem.Err()
}

// Lasts implements runtimes.Lasting.
func (*program) Lasts() {}

func (r *reading) list() {
	const step = 4096
	array, count := r.mem.U64(r.allgs), r.mem.U64(r.allgs+8)
	if count > maxGoroutines {
		r.mem.Fail(errTooMany)
		count = maxGoroutines
	}
	r.all = make([]goroutine, 0, min(count, uint64(len(r.before))+step))
	record, l := make([]byte, r.layout.size), &r.layout
	word := func(at uint64) uint64 { return le.Uint64(record[at:]) }
	for done := uint64(0); done < count; done += step {
		batch := r.mem.Words(array+8*done, int(min(step, count-done)))
		if batch == nil {
			return
		}
		for _, addr := range batch {
			if !r.mem.Read(addr, record) {
				continue
			}
			g := goroutine{
				addr: addr, id: word(l.id), sp: word(l.sp), pc: word(l.pc), top: word(l.stack + 8), since: int64(word(l.since)),
				status: le.Uint32(record[l.status:]) &^ statusScanBit, reason: record[l.reason], turns: record[l.turn],
			}
			if g.status == statusIdle || g.status == statusDead || g.status == statusDeadExtra || g.id == 0 {
				continue
			}
			if word(l.syscallSP) != 0 {
				g.sp, g.pc = word(l.syscallSP), word(l.syscallPC)
			}
			if g.status == statusRunning || g.status == statusSyscall {
				g.tid = int32(r.probe.U64(word(l.thread) + l.tid))
			}
			g.system = r.isSystem(word(l.startPC))
			r.all = append(r.all, g)
		}
	}
}

func (r *reading) isSystem(start uint64) bool {
	s := r.code.site(start)
	return s.GoFunc != nil && (s.Name == "os/signal.loop" || strings.HasPrefix(s.Name, "unique.") ||
		strings.HasPrefix(s.Name, "runtime.") && s.Name != "runtime.main" && s.Name != "runtime.corostart")
}

// copyStack returns the part of a stack that is in use, or the innermost part of that. The next call reuses it.
func (r *reading) copyStack(g *goroutine) []byte {
	if g.sp == 0 || g.sp >= g.top {
		return nil
	}
	stack := r.stack[:min(g.top-g.sp, maxStackCopy)&^7]
	if !r.probe.Read(g.sp, stack) {
		return nil
	}
	return stack
}

// recall spares the read of a stack whose goroutine has not run since the last reading. Stacks are most of the cost.
func (r *reading) recall(g *goroutine) bool {
	for len(r.before) > 0 && r.before[0].sp < g.sp {
		r.before = r.before[1:]
	}
	if len(r.before) == 0 || g.status != statusWaiting {
		return false
	}
	then := &r.before[0]
	if then.id != g.id || then.sp != g.sp || then.status != g.status || then.turns != g.turns || then.reason != g.reason ||
		then.wait.state == observe.TaskUnknown {
		return false
	}
	g.trace, g.wait, g.object, g.place = then.trace, then.wait, then.object, then.place
	return true
}

func (r *reading) examine(g *goroutine, threads map[int]*runtimes.Thread) {
	thread := threads[int(g.tid)]
	if g.tid = 0; thread != nil {
		g.tid = int32(thread.TID)
	}
	var stack []byte
	if g.status == statusRunning {
		g.trace = r.sampled(g, thread)
	} else {
		stack = r.copyStack(g)
		// One that has not begun is at the first instruction of its function.
		fresh := g.status == statusRunnable && r.code.site(g.pc-1).GoFunc == nil
		g.trace = r.code.unwind(g.pc, stack, fresh, 0)
	}
	if g.trace == nil {
		g.trace = noTrace
	}
	w := r.classify(g, stack)
	if g.wait = r.waits[w]; g.wait == nil {
		g.wait = new(w)
		r.waits[w] = g.wait
	}
}

var noTrace = &trace{}

// sampled returns the stack of a running goroutine, if a sample of its thread fell in it.
func (r *reading) sampled(g *goroutine, thread *runtimes.Thread) *trace {
	const linkRegister = 30
	if thread == nil {
		return nil
	}
	bottom := r.probe.U64(g.addr + r.layout.stack)
	for _, sample := range thread.Samples {
		sp, _ := sample.Regs.Get(unwind.Native().SP())
		link, _ := sample.Regs.Get(linkRegister)
		for _, copied := range sample.Stack {
			if (span{bottom, g.top}).holds(sp) && sp-copied.Addr < uint64(len(copied.Data)) {
				return r.code.unwind(sample.Regs.PC, copied.Data[sp-copied.Addr:], true, link)
			}
		}
	}
	return nil
}

// ages returns a lower bound on the age of a wait, by its g.waitsince.
//
// A garbage collection stamps a new wait with the end of the collection before it, when the goroutine may still have
// been running. It is only sure to have been waiting at the next later stamp that any goroutine has.
func (r *reading) ages() map[int64]time.Duration {
	ages := map[int64]time.Duration{}
	for i := range r.all {
		ages[r.all[i].since] = 0
	}
	now := r.target.Clock.Monotonic
	stamps := slices.DeleteFunc(slices.Sorted(maps.Keys(ages)), func(stamp int64) bool { return stamp <= 0 })
	// A stamp in the future shows that the process has a clock of its own.
	for i := 0; i+1 < len(stamps) && time.Duration(stamps[len(stamps)-1]) <= now; i++ {
		ages[stamps[i]] = now - time.Duration(stamps[i+1])
	}
	return ages
}
