package surfaces

import (
	"context"
	"os"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/bpf"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
)

const (
	// maxCopyBytes bounds the stack memory that is held at one time, for all threads together.
	maxCopyBytes = 24 << 20
	// A first copy is as large as that allows, within these bounds. A stack that needs more is copied
	// again, up to maxStackBytes.
	minFirstCopy, maxFirstCopy = 2 << 10, 64 << 10
	maxStackBytes              = 2 << 20
	// maxCopyTries is how often a thread may run during its copy before it is given up.
	maxCopyTries = 3
)

// copyBudget is maxCopyBytes, or less in a cgroup that is short of memory.
func copyBudget() int { return headroom.Share(maxCopyBytes, 16) }

// snapshot is the work on one thread's user stack.
type snapshot struct {
	thread   *observe.Thread
	regs     registers
	sp, pc   uint64
	full     bool   // regs has more than SP and PC
	switches uint64 // when regs were read
	size     int
	also     []uint64 // other stacks that the frames lead to, as from a signal stack
	copies   []copied
	used     int  // the bytes of its copy that the unwinder needed, or 0 if that is not known
	grew     bool // the last round showed that a larger copy would help
}

// copied locates a piece of the target's memory in the scratch file. That file passes from one helper
// to the next, so the collector itself never holds raw stack memory.
type copied struct {
	Span   span
	Offset int64
}

func (s *snapshot) spans(maps []observe.Mapping) (spans []span) {
	arch := unwind.Native()
	for _, addr := range append([]uint64{s.sp}, s.also...) {
		if m, ok := observe.MappingAt(maps, addr); ok {
			if one, ok := spanAt(maps, max(m.Start, addr-min(addr, arch.RedZone())), s.size); ok {
				spans = append(spans, one)
			}
		}
	}
	return spans
}

// copyStacks returns the snapshots whose copy is sound: the thread's switch counters prove that it
// did not run between the reading of its registers and the end of the copy.
func (r *Reader) copyStacks(ctx context.Context, t *Target, scratch *os.File, batch []*snapshot, useEBPF bool) (sound []*snapshot) {
	offset := int64(0)
	for try := 1; len(batch) > 0; try++ {
		var plan []copied
		tids := make([]int, len(batch))
		for i, s := range batch {
			tids[i] = s.thread.TID
			first := len(plan)
			for _, one := range s.spans(t.Maps) {
				plan = append(plan, copied{one, offset})
				offset += int64(one.Len)
			}
			s.copies = plan[first:len(plan):len(plan)]
		}
		var lengths []int
		outcome := ask(ctx, r, t, execLock|mmapLock, copyJob, helper.Call[pieces, []int]{
			Surface: observe.UserStack, Files: []*os.File{t.live, scratch}, Request: plan,
			Each: func(got []int) { lengths = got },
		}).Outcome
		var counted map[int]observe.ThreadCounters
		if outcome.IsOK() && len(lengths) == len(plan) {
			for _, s := range batch {
				for i := range s.copies {
					s.copies[i].Span.Len, lengths = lengths[0], lengths[1:]
				}
			}
			counted, outcome = r.counters(ctx, t, observe.UserStack, tids)
		}
		var moved []*snapshot
		for _, s := range batch {
			switch counters, seen := counted[s.thread.TID]; {
			case !seen:
				s.fail(outcome)
			case counters.Gone:
				s.thread.Activity = evidence.ActivityExited
				s.fail(observe.Empty(observe.ReasonExited))
			case counters.Running || counters.Switches != s.switches:
				s.thread.Activity = evidence.ActivityRan
				s.fail(observe.Fail(evidence.StatusProviderAmbiguous, string(evidence.EndThreadRan), "the thread ran each time that its stack was copied"))
				moved = append(moved, s)
			case len(s.copies) == 0:
				s.fail(observe.Fail(evidence.StatusNotFound, "stack_unmapped", "the stack pointer is in no mapping, as during exec or exit"))
			default:
				sound = append(sound, s)
			}
		}
		if try == maxCopyTries || offset > 2*maxCopyBytes {
			break
		}
		batch = r.reread(ctx, t, moved, useEBPF)
	}
	return sound
}

// fail records why there is no stack, unless an earlier round gave one.
func (s *snapshot) fail(outcome observe.Outcome) {
	if s.thread.UserStack == nil {
		s.thread.SetGap(observe.UserStack, outcome)
	}
}

// reread takes the registers of threads anew, and returns those that are still blocked.
func (r *Reader) reread(ctx context.Context, t *Target, snapshots []*snapshot, useEBPF bool) (blocked []*snapshot) {
	if len(snapshots) == 0 {
		return nil
	}
	byTID := make(map[int]*snapshot, len(snapshots))
	tids := make([]int, len(snapshots))
	for i, s := range snapshots {
		byTID[s.thread.TID], tids[i] = s, s.thread.TID
	}
	take := func(now *observe.Thread, regs registers) {
		if s := byTID[now.TID]; s != nil && now.Call.Known && !now.Call.Compat && now.StartTicks == s.thread.StartTicks {
			if s.setRegs(now, regs); now.Switches != s.thread.Switches {
				s.thread.Activity = evidence.ActivityRan
			}
			blocked = append(blocked, s)
		}
	}
	var outcome observe.Outcome
	if useEBPF {
		query := bpf.Query{Registers: true}
		if len(tids) == 1 {
			query.TID = tids[0]
		}
		outcome = r.tasks(ctx, t, query, func(record *taskRecord) { take(&record.Thread, record.Regs) })
	} else {
		slices.Sort(tids)
		outcome = ask(ctx, r, t, execLock, threadsJob, helper.Call[threadsRequest, threadRecord]{
			Surface: observe.UserStack, Files: []*os.File{t.pin.Dir}, Request: threadsRequest{t.PID, tids, threadFileIndex("stack")},
			Each: func(record threadRecord) { take(&record.Thread, nil) },
		}).Outcome
	}
	if !outcome.IsOK() {
		return nil // each keeps the stack or the reason that it has
	}
	return blocked
}

func (s *snapshot) setRegs(at *observe.Thread, full registers) {
	s.regs, s.full, s.switches, s.sp, s.pc = full, full != nil, at.Switches, at.Call.SP, at.Call.PC
	if !s.full {
		regs := unwind.FromSyscall(unwind.Native(), s.sp, s.pc)
		if at.Call.Number >= 0 {
			regs.SetArguments(unwind.Native(), at.Call.Args)
		}
		s.regs = pack(&regs)
	}
}
