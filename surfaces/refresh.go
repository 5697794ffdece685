package surfaces

import (
	"context"
	"math/rand/v2"
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	// Of more than fewThreads, only stacksOfAPlace at each place have their stacks read.
	fewThreads, stacksOfAPlace = 24, 3
	// mapsLast is how long a memory map serves, unless a stack lies outside it.
	mapsLast = time.Second
)

// RefreshOrder says how much of a process to read again.
type RefreshOrder struct {
	EBPF bool
	// Brief leaves out descriptors and native stacks. Running adds the stacks of threads that run.
	Brief, Running bool
	// TIDs are threads whose stacks must be among those that are read.
	TIDs []int
	// Others are the other processes that the reader keeps, whose files one helper has open with this one's.
	Others []*Target
}

// Refreshed says of which threads a look knows less than it seems to.
type Refreshed struct {
	// Borrowed have the stack of another thread at the same place. Moved went elsewhere while their frames were read, and
	// Returned ran and came back to their place.
	Borrowed, Moved, Returned map[int]bool
}

// Refresh reads a process that is kept from one look to the next, in place of what was read before. It keeps what does
// not change, such as its open binaries and the stacks of threads that have not run.
func (r *Reader) Refresh(ctx context.Context, w *observe.World, t *Target, order RefreshOrder) Refreshed {
	clear(r.stacks)
	r.stackBytes, r.shared.cgroups, r.upcoming = 0, nil, order.Others
	defer func() { r.upcoming = nil }()
	t.Quick, t.Kept = true, true
	t.Stacks = StackOptions{EBPF: func() bool { return order.EBPF }, SampleFor: checkEvery + samplePeriod}
	r.Context(ctx, w, t)
	if maps := t.Readings.Find(observe.Maps); maps == nil || Now().Monotonic-maps.At > mapsLast {
		r.Read(ctx, w, t, observe.Need{Surface: observe.Maps})
	}
	if t.binaries == nil {
		t.binaries = newBinaries(t)
	}
	if t.binaries.endExe == nil {
		t.binaries.endExe = stopwatch(observe.Exe, t.path("exe"))
	}
	found := Refreshed{Borrowed: map[int]bool{}, Moved: map[int]bool{}, Returned: map[int]bool{}}
	r.refreshThreads(ctx, t, order.EBPF, order.Running, &found)
	if !order.Brief {
		r.Stacks(ctx, t, t.chooseStacks(order.TIDs), &found)
	}
	t.lendStacks(&found)
	if t.binaries.suspect() {
		r.Read(ctx, w, t, observe.Need{Surface: observe.RuntimeTasks})
	}
	if !order.Brief {
		r.findMoved(ctx, t, &found)
		r.forgetChanging(ctx, w, t)
	}
	return found
}

// refreshThreads reads the threads. Sampling those that run takes time, so it comes before the read that counts.
func (r *Reader) refreshThreads(ctx context.Context, t *Target, useEBPF, sample bool, found *Refreshed) {
	reread := func(keeps func(then, now *observe.Thread) bool) {
		before := observe.Process{Threads: t.Threads}
		if useEBPF {
			_ = r.ThreadsWithEBPF(ctx, t) // what it leaves unread is read from /proc
		} else {
			r.ListThreads(ctx, t)
		}
		r.Threads(ctx, t)
		for i := range t.Threads {
			if now, then := &t.Threads[i], before.Thread(t.Threads[i].TID); then != nil && keeps(then, now) {
				now.UserStack, now.Run = then.UserStack, then.Run
			}
		}
	}
	stood := func(then, now *observe.Thread) bool {
		return now.State != 'R' && then.Switches == now.Switches && then.Activity == "" && !t.state.borrowed[now.TID]
	}
	reread(stood)
	if sample && slices.ContainsFunc(t.Threads, func(thread observe.Thread) bool { return thread.State == 'R' }) {
		if scratch, err := newScratch(); err == nil {
			defer scratch.Close()
			_, running := t.planStacks()
			sampleRunning(&read{Reader: r, ctx: ctx, target: t}, t.binaries, scratch, running)
			reread(func(then, now *observe.Thread) bool { return stood(then, now) || then.State == 'R' && now.State == 'R' })
		}
	}
	t.LookedAt, t.state.borrowed = Now().Monotonic, found.Borrowed
}

// chooseStacks returns some threads of each place at random, and all that are wanted.
func (t *Target) chooseStacks(wanted []int) (tids []int) {
	atPlace := map[uint64]int{}
	for _, i := range rand.Perm(len(t.Threads)) {
		thread := &t.Threads[i]
		place := observe.SamplePlace(thread)
		if atPlace[place]++; thread.UserStack == nil && (len(t.Threads) <= fewThreads || atPlace[place] <= stacksOfAPlace || slices.Contains(wanted, thread.TID)) {
			tids = append(tids, thread.TID)
		}
	}
	return tids
}

// Stacks reads the stacks of some blocked threads of a process that has been refreshed.
func (r *Reader) Stacks(ctx context.Context, t *Target, tids []int, found *Refreshed) {
	if len(tids) == 0 {
		return
	}
	if t.outgrewMaps() {
		r.Read(ctx, &observe.World{}, t, observe.Need{Surface: observe.Maps})
	}
	scratch, err := newScratch()
	if err != nil {
		return
	}
	defer scratch.Close()
	blocked, _ := t.planStacks()
	blocked = slices.DeleteFunc(blocked, func(s *snapshot) bool { return !slices.Contains(tids, s.thread.TID) })
	for _, s := range blocked {
		s.thread.UserStack = nil
		delete(found.Borrowed, s.thread.TID)
	}
	r.unwindBlocked(ctx, t, t.binaries, scratch, slices.Clone(blocked), t.Stacks.EBPF)
	for _, s := range blocked {
		if s.sp != s.thread.Call.SP || s.pc != s.thread.Call.PC { // it was copied in a later wait
			s.thread.UserStack = nil
		}
		found.Returned[s.thread.TID] = found.Returned[s.thread.TID] || s.switches != s.thread.Switches
	}
}

// lendStacks gives a thread whose stack was not read the last one that was read at its place. The readers of runtimes
// and the rules go by its innermost frames, which are the same.
func (t *Target) lendStacks(found *Refreshed) {
	const mostPlaces = 1024
	if t.state.stackAt == nil || len(t.state.stackAt) > mostPlaces {
		t.state.stackAt = map[uint64]*evidence.Stack{}
	}
	for i := range t.Threads {
		if thread := &t.Threads[i]; thread.UserStack != nil && thread.State != 'R' {
			t.state.stackAt[observe.SamplePlace(thread)] = thread.UserStack
		}
	}
	for i := range t.Threads {
		if thread := &t.Threads[i]; thread.UserStack == nil {
			thread.UserStack = t.state.stackAt[observe.SamplePlace(thread)]
			found.Borrowed[thread.TID] = thread.UserStack != nil
		}
	}
}

// findMoved finds the blocked threads that ran before their runtime had been read.
func (r *Reader) findMoved(ctx context.Context, t *Target, found *Refreshed) {
	var tids []int
	for i := range t.Runtime.Tasks {
		if thread := t.Thread(t.Runtime.Tasks[i].TID); thread != nil && thread.State != 'R' {
			tids, found.Moved[thread.TID] = append(tids, thread.TID), true
		}
	}
	take := func(now *observe.Thread) {
		if then := t.Thread(now.TID); found.Moved[now.TID] && observe.SamplePlace(now) == observe.SamplePlace(then) {
			found.Moved[now.TID], found.Returned[now.TID] = false, found.Returned[now.TID] || now.Switches != then.Switches
		}
	}
	switch { // a thread that cannot be read counts as moved
	case len(tids) == 0:
	case t.state.viaEBPF:
		_ = r.tasks(ctx, t, bpf.Query{Registers: true, Brief: true}, func(record *taskRecord) { take(&record.Thread) })
	default:
		slices.Sort(tids)
		_ = ask(ctx, r, t, execLock, threadsJob, helper.Call[threadsRequest, threadRecord]{
			Surface: observe.SecondLook, Files: []*os.File{t.pin.Dir}, Request: threadsRequest{t.PID, tids, threadFileIndex("stack")},
			Each: func(record threadRecord) { take(&record.Thread) },
		})
	}
}

// forgetChanging reads the descriptors again, and drops whatever else can have changed, which the analysis asks for if
// it still needs it.
func (r *Reader) forgetChanging(ctx context.Context, w *observe.World, t *Target) {
	for _, s := range sources {
		if s.when != onDemand || s.follows != "" || s.forget == nil && s.changes == never {
			continue
		}
		if s.forget != nil {
			s.forget(t)
		}
		t.Readings = slices.DeleteFunc(t.Readings, func(reading observe.Reading) bool { return reading.ID == s.id })
	}
	t.Sockets = nil
	if r.Read(ctx, w, t, observe.Need{Surface: observe.FDs}); len(t.Control.Quotas) > 0 {
		r.Read(ctx, w, t, observe.Need{Surface: observe.CgroupCounters})
	}
	r.UpdateHoldings(ctx, w, t)
}

// UpdateHoldings brings what the search for holders found in a process up to the last read of its descriptors.
func (r *Reader) UpdateHoldings(ctx context.Context, w *observe.World, t *Target) {
	if holding := w.Holdings.Find(t.PID); holding != nil {
		w.Holdings = w.Holdings.With(map[int][]observe.Descriptor{t.PID: r.stillHeld(ctx, t, holding.Descriptors)})
	}
}
