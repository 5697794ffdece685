package surfaces

import (
	"context"
	"os"
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxRounds caps how often one stack is copied and unwound, with more memory or registers each time.
const maxRounds = 6

// StackOptions says what the read of user stacks may use.
type StackOptions struct {
	// EBPF is asked, once a stack needs a register that /proc lacks, whether the iterator may fetch it.
	EBPF   func() bool
	Ptrace bool
	// SampleFor, if set, shortens the time for which running threads are sampled.
	SampleFor time.Duration
}

var userStackSource = source{
	id: observe.UserStack, from: "/proc/PID/mem", when: forSeeds, after: []string{observe.Maps},
	jobs: []helper.Servable{copyJob, binariesJob, samplesJob, ptraceJob}, read: readUserStacks,
}

// readUserStacks reads the build ID of the executable and the user stack of every thread.
func readUserStacks(rd *read) observe.Outcome {
	ctx, r, t, options := rd.ctx, rd.Reader, rd.target, rd.target.Stacks
	if t.binaries == nil {
		t.binaries = newBinaries(t)
	}
	binaries := t.binaries
	binaries.endExe = stopwatch(observe.Exe, t.path("exe"))
	if reason, none := t.noUserSide(); none {
		binaries.recordExe("", observe.Empty(reason))
	}
	pending, running := t.planStacks()
	scratch, err := newScratch()
	if err != nil {
		binaries.outcome, running = observe.OutcomeOf(err), nil
	} else {
		defer scratch.Close()
		r.unwindAlike(ctx, t, binaries, scratch, pending, options.EBPF)
		running = unwindAwake(rd, binaries, scratch, running, pending)
	}
	if options.Ptrace {
		r.unwindRunning(ctx, t, binaries, scratch, running)
	}
	binaries.readExe(ctx, r)

	surface := threadSurface{id: observe.UserStack, stack: func(t *observe.Thread) *evidence.Stack { return t.UserStack }}
	rd.out = surface.reading(t.Only(t.TID), rd.out.Source, 0, worse(t.state.list, binaries.outcome))
	return rd.out.Outcome
}

// planStacks returns the threads whose registers are known, and those that were running. Every other
// gets its reason.
func (t *Target) planStacks() (blocked, running []*snapshot) {
	threads := t.Only(t.TID)
	size := min(max(copyBudget()/max(len(threads), 1), minFirstCopy), maxFirstCopy)
	all := make([]snapshot, len(threads))
	memory := t.mapsOutcome()
	if outcome, stalled := t.behind(execLock | mmapLock); stalled {
		memory = outcome
	}
	for i := range threads {
		s := &all[i]
		s.thread, s.size = &threads[i], size
		registers, _ := s.thread.Gap(observe.Syscall)
		if registers.Stalled() {
			registers = observe.Behind(observe.Syscall)
		}
		switch reason, skip := doesNotApply(s.thread, observe.UserStack); {
		case t.Zombie:
			s.fail(observe.Fail(evidence.StatusNotFound, observe.ReasonZombie, "a zombie has no memory, and so no stack"))
		case skip:
			s.fail(observe.Empty(reason))
		case !registers.IsOK():
			s.fail(registers)
		case !memory.Usable():
			s.fail(memory)
		case s.thread.Call.Compat:
			s.fail(outcome32Bit)
		case !s.thread.Call.Known:
			s.fail(observe.Fail(evidence.StatusUnsupported, observe.ReasonRunning, "the thread was running, and was not sampled"))
			running = append(running, s)
		default:
			s.planCopy(t.state.fullRegs[s.thread.TID])
			blocked = append(blocked, s)
		}
	}
	return blocked, running
}

func (s *snapshot) planCopy(full registers) {
	// Whatever ends the work early, the thread is never left without a reason.
	s.fail(observe.Fail(evidence.StatusSelfError, "not_unwound", "the stack was copied and not unwound"))
	s.setRegs(s.thread, full)
}

// unwindAwake samples the threads that were running, and those that ran each time their stack was copied. One that
// mostly sleeps is then read as a blocked thread. It returns what is left of the running ones.
func unwindAwake(rd *read, b *binaries, scratch *os.File, running, blocked []*snapshot) []*snapshot {
	awake := slices.Clone(running)
	for _, s := range blocked {
		if gap, _ := s.thread.Gap(observe.UserStack); gap.Reason == string(evidence.EndThreadRan) {
			awake = append(awake, s)
		}
	}
	if len(awake) == 0 {
		return running
	}
	asleep := readAsleep(rd, sampleRunning(rd, b, scratch, awake))
	var pending []*snapshot
	for _, s := range asleep {
		if s.thread.Call.Compat {
			s.fail(outcome32Bit)
		} else {
			s.planCopy(nil)
			pending = append(pending, s)
		}
	}
	rd.unwindBlocked(rd.ctx, rd.target, b, scratch, pending, rd.target.Stacks.EBPF)
	return slices.DeleteFunc(running, func(s *snapshot) bool { return s.thread.Call.Known && s.thread.UserStack != nil })
}

// unwindAlike is unwindBlocked for a process that may have many threads in the same place. One of each is read first,
// which tells how much to copy of the others. One that needs more after all is copied again, as usual.
func (r *Reader) unwindAlike(ctx context.Context, t *Target, b *binaries, scratch *os.File, pending []*snapshot, mayUseEBPF func() bool) {
	const manyThreads, leastAlike, margin = 256, 8, 64
	type place struct{ pc, depth uint64 }
	var first, rest, like []*snapshot
	firstAt := map[place]*snapshot{}
	for _, s := range pending {
		stack, _ := observe.MappingAt(t.Maps, s.sp)
		if at := (place{s.pc, stack.End - s.sp}); firstAt[at] == nil {
			firstAt[at], first = s, append(first, s)
		} else {
			rest, like = append(rest, s), append(like, firstAt[at])
		}
	}
	if len(pending) >= manyThreads && len(first)*leastAlike <= len(pending) {
		r.unwindBlocked(ctx, t, b, scratch, first, mayUseEBPF)
		for i, s := range rest {
			if used := like[i].used; used > 0 {
				s.size = min(used+margin, maxStackBytes)
			}
		}
		pending = rest
	}
	r.unwindBlocked(ctx, t, b, scratch, pending, mayUseEBPF)
}

func (r *Reader) unwindBlocked(ctx context.Context, t *Target, b *binaries, scratch *os.File, pending []*snapshot, mayUseEBPF func() bool) {
	useEBPF := t.state.viaEBPF
	for round := 0; round < maxRounds && len(pending) > 0; round++ {
		var again, lackRegisters []*snapshot
		for len(pending) > 0 {
			var batch []*snapshot
			batch, pending = takeBatch(pending)
			b.unwind(ctx, r, scratch, r.copyStacks(ctx, t, scratch, batch, useEBPF), func(s *snapshot, result unwound) {
				grew := s.grow(t.Maps, result.Want)
				if result.NeedRegisters && !s.full {
					lackRegisters = append(lackRegisters, s)
				} else if grew {
					again = append(again, s)
				}
				s.grew = grew
			})
		}
		if len(lackRegisters) > 0 && (useEBPF || mayUseEBPF()) {
			useEBPF = true
			lackRegisters = r.reread(ctx, t, lackRegisters, true)
		} else {
			lackRegisters = slices.DeleteFunc(lackRegisters, func(s *snapshot) bool { return !s.grew })
		}
		pending = slices.Concat(again, lackRegisters)
	}
}

// takeBatch splits off as many snapshots as fit in memory together.
func takeBatch(pending []*snapshot) (batch, rest []*snapshot) {
	bytes, most := 0, copyBudget()
	for i, s := range pending {
		if bytes += s.size * (1 + len(s.also)); bytes > most && i > 0 {
			return pending[:i], pending[i:]
		}
	}
	return pending, nil
}

// grow widens the next copy to take in an address, and reports whether it could.
func (s *snapshot) grow(maps []observe.Mapping, want uint64) bool {
	const maxOtherStacks, growth, margin = 3, 8, 256
	mapping, mapped := observe.MappingAt(maps, want)
	if !mapped {
		return false
	}
	for _, piece := range s.copies {
		if from := piece.Span.Addr; from >= mapping.Start && from <= want && want-from < maxStackBytes {
			needed := int(want-from) + margin
			if needed <= s.size-margin || s.size == maxStackBytes {
				return false // it was asked for, and could not be read
			}
			s.size = min(max(s.size*growth, needed), maxStackBytes)
			return true
		}
	}
	if len(s.also) == maxOtherStacks {
		return false
	}
	s.also = append(s.also, max(mapping.Start, want-margin))
	return true
}
