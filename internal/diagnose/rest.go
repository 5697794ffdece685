package diagnose

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// ofSleep judges a wait for a time. One that ends soon may be the pause between two tries, which only a watch shows.
func (j *judge) ofSleep(step Step) Finding {
	j.sleepers = append(j.sleepers, step)
	if len(step.Threads) > 0 && j.wakesUnseen(step, progress.Soon) || len(step.Threads) == 0 && j.taskWakesUnseen(step) {
		return ending(CannotTell, step)
	}
	return resting(AtRest, step)
}

// taskWakesUnseen is wakesUnseen for a task, for which a thread of its runtime wakes. That thread is to be watched,
// unless it is already seen to work.
func (j *judge) taskWakesUnseen(task Step) bool {
	soon := progress.Soon
	if inServersBackground(task) {
		soon = progress.Lasting
	}
	for _, w := range task.Of.Select(taskTimers) {
		if j.a.Progress(w).Moved {
			continue
		}
		if thread := j.stepOf(w, waits.Actor{}); j.wakesUnseen(thread, soon) {
			j.sleepers = add(j.sleepers, thread)
			return true
		}
	}
	return false
}

// wakesUnseen reports whether a thread's sleep ends soon, and no watch saw it wake. There may have been no time for a
// watch, or no CPU for the thread during one.
func (j *judge) wakesUnseen(step Step, soon time.Duration) bool {
	n := step.Of
	if len(n.Watched.Woke)+len(n.Watched.Tries) > 0 {
		return false
	}
	due, isKnown := j.a.firstDue(step)
	if !isKnown { // one that has run since the first look is likely to run again as soon
		_, ran := n.Changed[step.Waiter.TID]
		return ran
	}
	length, hasLength := j.a.sleepLength(step)
	return due <= soon || hasLength && length <= soon
}

// inServersBackground reports whether a sleeper is a server's, and not its main thread. Every server has such a thread
// that is about to wake, so a triage waits less for it.
func inServersBackground(sleeper Step) bool { return !sleeper.IsMain() && takesWork(sleeper.Of) }

// timesTasks reports whether a thread's timeout may be the next of those that its runtime keeps for tasks.
func timesTasks(w *waits.Wait) bool {
	return w.Wakers.Timer && (w.Role == waits.Housekeeping && !w.Chore || w.Role != waits.Housekeeping && w.Wants == waits.Work && w.Loop)
}

// sleepsUnseen reports whether a process has sleepers for which a thread of its runtime wakes.
func sleepsUnseen(n *waits.Node) bool {
	return n.Language.Callbacks || n.Any(hiddenTasks) || n.Any(sleepingTasks)
}

func hidesTasks(w *waits.Wait) bool {
	_, hidden := w.Resource.(waits.HiddenTasks)
	return hidden
}

// ofWork judges a wait for work, which is rest only if there is somewhere for work to come from.
func (j *judge) ofWork(step Step) Finding {
	if timesTasks(step.Wait) && sleepsUnseen(step.Of) {
		j.sleepers = append(j.sleepers, step)
		if step.Of.Language.Callbacks && j.wakesUnseen(step, progress.Lasting) { // no task stands for its timers
			timer := *step.Wait
			timer.Wants, timer.Resource = waits.Time, waits.Timer{}
			return ending(CannotTell, Step{&timer, step.Waiter})
		}
	}
	if step.IsSource() || j.canGetInput(step) {
		if step.IsMain() && step.Task != nil && !step.Wakers.Outside && !step.Loop { // as on a latch
			j.noteMaybeIdle(step)
		}
		return resting(AtRest, step)
	}
	f := ending(Waiting, step)
	if givers := j.a.Responsible(step.Wait); len(givers) > 0 && j.followed[step.Wait] && !j.canWake(step) {
		if through := j.ofWakers(step, givers, j.ofWhole); through.Outcome == Deadlocked { // as when its parent waits for its end
			return behind(step, through)
		}
	}
	f.Left = j.a.Progress(step.Wait).Left(progress.Lasting)
	if !j.canWake(step) && step.IsMain() && step.Wakers.Siblings {
		f.noWayOut = true
		return blame(f, waits.NothingLeft, step.Waiter.Process())
	}
	return f
}

// hasOtherWork reports whether a process has a source of work, or a main thread that rests or gets on. Its runtime knows
// most waits for work, so one whose purpose it does not know takes a source, and a signal is none for that.
func (j *judge) hasOtherWork(step Step) bool {
	n := step.Of
	if step.Wants == waits.WakeUp && n.Any(hiddenTasks) { // it is one of those tasks that waits, for what cannot be told
		return true
	}
	if _, inRuntime := step.Resource.(waits.Object); inRuntime {
		return takesWork(n)
	} else if hasSource(n) || step.IsMain() {
		return hasSource(n)
	}
	return slices.ContainsFunc(n.WaitsOf(n.Main), func(w *waits.Wait) bool {
		// A thread that waits to be woken says nothing of a process whose main thread waits for something in particular.
		return w.Wants == waits.Time || w.Wants == waits.Work && j.canGetInput(Step{w, n.Main}) || j.a.Progress(w).Moved ||
			step.Wants == waits.WakeUp && w.Wants >= waits.End && !slices.Contains(w.Wakers.Actors, step.Waiter)
	})
}

// mayRest reports whether a healthy process can be in a wait all day, if it has other things to do. The main thread's
// is one only if it has no known waker, as when it waits on a latch for the end.
func mayRest(w *waits.Wait) bool {
	switch w.Wants {
	case waits.WakeUp:
		_, onListener := w.Resource.(waits.Listener)
		return !onListener
	case waits.Output, waits.Data, waits.Person:
		return !w.HoldsOthersUp && !w.Clients && !w.Draining
	default:
		return w.Role == waits.Background && !w.HoldsOthersUp
	}
}
