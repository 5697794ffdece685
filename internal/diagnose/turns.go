package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// takesTurns reports whether a lock is only the right to wait for work. Then its holder waits for work, or in turn for
// such a lock, and is a worker like the waiter: two processes share the source of that work, and two threads the
// code that takes the lock.
func (j *judge) takesTurns(waiter, holder Step) bool {
	if holder.Wants != waits.Share {
		return holder.Wants == waits.Work && holder.Role != waits.Housekeeping && holder.Resource != (waits.Signal{}) && workAlike(waiter, holder)
	}
	return j.followed[holder.Wait] && workAlike(waiter, holder) &&
		!slices.ContainsFunc(j.path, func(s Step) bool { return s.Wait == holder.Wait }) && j.ofWait(holder).Outcome == AtRest
}

// goesByTask reports whether the frames of a runtime, and not the native ones, say where a step waits.
func goesByTask(step Step) bool {
	_, inRuntime := step.Resource.(waits.Object)
	task := step.Of.TaskOf(step.Waiter)
	return inRuntime || task != nil && len(task.Frames) > 0
}

func workAlike(waiter, holder Step) bool {
	if waiter.Of != holder.Of && holder.Wants == waits.Work {
		return waiter.Of.ExePath == holder.Of.ExePath && waiter.Of.HasOpen(holder.ID().Number)
	}
	mine, theirs := waiter.Of.TaskOf(waiter.Waiter), holder.Of.TaskOf(holder.Waiter)
	if goesByTask(waiter) {
		if mine == nil || theirs == nil {
			return false
		}
		own, other := mine.OwnFrame(), theirs.OwnFrame()
		return own.Function != "" && own.Function == other.Function && own.File == other.File && !own.Library
	}
	own, other := waiter.Of.Thread(waiter.Waiter.TID), holder.Of.Thread(holder.Waiter.TID)
	related := waiter.Of == holder.Of || waiter.Of.PPID == holder.Of.PPID && waiter.Of.ExePath == holder.Of.ExePath
	return own != nil && other != nil && related && insideSameCall(known.ProgramFrames(own.UserStack), known.ProgramFrames(other.UserStack))
}

// comparedFrames is how many frames of a locker insideSameCall looks at.
const comparedFrames = 3

// insideSameCall reports whether the function that asks for a lock, or the one that called it to, is in another stack
// too. One that has no name, or may be how every thread starts, must have been called from the same place.
func insideSameCall(locker, other []evidence.Frame) bool {
	for i, mine := range locker[:min(len(locker), 2)] {
		for k, theirs := range other {
			sameCaller := i+1 < len(locker) && k+1 < len(other) && !known.InLibc(locker[i+1]) &&
				locker[i+1].Module == other[k+1].Module && locker[i+1].Offset == other[k+1].Offset
			named := mine.Function != "" && mine.Function == theirs.Function && !known.InInterpreter(mine.Function)
			if named && (i == 0 || sameCaller) || i == 0 && mine.Function+theirs.Function == "" && sameCaller && !known.InLibc(locker[min(i+2, len(locker)-1)]) {
				return true
			}
		}
	}
	return false
}
