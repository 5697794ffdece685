package kinds

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/observe"
)

// gotOn reports whether a task whose wait says little has been seen in another. Its thread's call is then out of date.
func (v view) gotOn(task *observe.Task) bool {
	now := task.Wait.State
	if task.Wait.Moving || v.p.FirstRuntime == nil {
		return task.Wait.Moving
	}
	then := v.tasksOf(v.p.FirstRuntime).byID[task.ID]
	return then != nil && (then.Wait.State != now || then.Wait.Moving) && v.moved() &&
		(now == observe.TaskSleeps || now == observe.TaskUnknown || now == observe.TaskInThread)
}

// ripenTask keeps the wait of a task only if it lasts. A task has no switch counter, so it must be found in the
// same wait twice.
func (v view) ripenTask(w *Wait, task *observe.Task) *Wait {
	seen := task.Wait.Age
	if v.p.FirstRuntime != nil {
		then := v.tasksOf(v.p.FirstRuntime).byID[task.ID]
		if then == nil || !sameTaskWait(then, task) || v.tookTurns(then, task) {
			moves := v.works(Moves)
			moves.Waiters, moves.Task = w.Waiters, task
			return moves
		}
		seen = max(seen, v.p.Readings.Find(observe.RuntimeTasks).At-v.p.FirstRuntimeAt)
	}
	w.For = max(w.For, seen)
	// The first in a long line has waited long, though the line moves.
	if v.p.FirstRuntime == nil && v.World.Patience >= ripeAfter {
		seen = min(seen, ripeAfter/2)
	}
	return v.ripen(w, seen)
}

// tookTurns reports whether the holder of a task's lock has changed places with one in its queue. A turn can be an
// address, which a later wait may be given again.
func (v view) tookTurns(then, now *observe.Task) bool {
	if now.Wait.State != observe.TaskLocked || len(then.Wait.Holders) != 1 || len(now.Wait.Holders) != 1 {
		return false
	}
	queues := func(r *observe.Runtime, id observe.TaskID) bool {
		task := v.tasksOf(r).byID[id]
		return task != nil && task.Wait.State == observe.TaskLocked && task.Wait.Object == now.Wait.Object
	}
	old, next := then.Wait.Holders[0].Task, now.Wait.Holders[0].Task
	return old != next && queues(&v.p.Runtime, old) && queues(v.p.FirstRuntime, next)
}

func sameTaskWait(then, now *observe.Task) bool {
	x, y := then.Wait, now.Wait
	return x.State == y.State && x.Object == y.Object && x.Turn == y.Turn && slices.Equal(then.Frames, now.Frames)
}

// rechecks reports whether a thread waits for a lock in a way that makes it run now and then.
func (v view) rechecks() bool {
	task := v.TaskOn(v.p, v.t.TID)
	return task != nil && task.Wait.Rechecks && task.Wait.State == observe.TaskLocked
}

// taskGetsOn reports whether a thread that has run was only caught in a call between the waits that its runtime
// knows: it was then somewhere else, or it wakes more often than any timeout would make it.
func (v view) taskGetsOn() bool {
	const fastestPoll = 20 * time.Millisecond
	task := v.TaskOn(v.p, v.t.TID)
	if task == nil || task.Wait.State != observe.TaskInThread {
		return false
	}
	glance, looked := v.p.Again[v.t.TID]
	return !v.call.Known || !v.sameTurn() || looked && glance.Switches-v.t.Switches > 1+uint64(v.p.AgainAfter/fastestPoll)
}

// sameTurn reports whether a thread's runtime has it in the very wait in which it was first found.
func (v view) sameTurn() bool {
	const firstRechecks = 4 // they begin quickly, and slow down
	if glance, looked := v.p.Again[v.t.TID]; looked && v.rechecks() &&
		glance.Switches-v.t.Switches > firstRechecks+uint64(v.p.AgainAfter/resendPeriod) {
		return false
	}
	if v.p.FirstRuntime == nil {
		return true
	}
	then := v.tasksOf(v.p.FirstRuntime).byTID[v.t.TID]
	return then != nil && sameTaskWait(then, v.TaskOn(v.p, v.t.TID))
}
