package kinds

import (
	"slices"
	"time"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a task, as its runtime tells them.
const (
	TaskLocked    Situation = "task_locked"
	TaskAwaits    Situation = "task_awaits"
	TaskLost      Situation = "task_lost" // all who could give the result have nothing to do
	TaskJoins     Situation = "task_joins"
	TaskAsleep    Situation = "task_asleep"
	TaskUnknown   Situation = "task_unknown"
	TaskAwaitsEnd Situation = "task_awaits_end"
)

// DoubtCandidates is for holders that a runtime does not record, and that a search of memory found.
const DoubtCandidates Doubt = "candidates"

// tasks is the tasks of a runtime by their IDs and by their threads.
type tasks struct {
	byID  map[observe.TaskID]*observe.Task
	byTID map[int]*observe.Task
}

func (s *Survey) tasksOf(r *observe.Runtime) tasks {
	found, known := s.index.tasks[r]
	if known {
		return found
	}
	found = tasks{map[observe.TaskID]*observe.Task{}, map[int]*observe.Task{}}
	for i := range r.Tasks {
		task := &r.Tasks[i]
		// A thread goes by the task that it is, and not by a coroutine that it runs just now.
		if found.byID[task.ID] = task; task.TID != 0 && (found.byTID[task.TID] == nil || task.OwnsThread) {
			found.byTID[task.TID] = task
		}
	}
	s.index.tasks[r] = found
	return found
}

// TaskOn returns the task that a thread is or runs, or nil.
func (s *Survey) TaskOn(p *observe.Process, tid int) *observe.Task {
	if len(p.Runtime.Tasks) == 0 {
		return nil
	}
	return s.tasksOf(&p.Runtime).byTID[tid]
}

// TaskOf returns the task behind an actor, or nil.
func (s *Survey) TaskOf(a graph.Actor) *observe.Task {
	switch p := s.World.Processes[a.Process.PID]; {
	case p == nil:
		return nil
	case a.Task != 0:
		return s.tasksOf(&p.Runtime).byID[observe.TaskID(a.Task)]
	default:
		return s.TaskOn(p, a.TID)
	}
}

// runtimeThread classifies a thread by what its runtime says of it, unless that leaves the answer to the kernel.
func runtimeThread(v view) *Wait {
	task := v.TaskOn(v.p, v.t.TID)
	if task == nil || !task.OwnsThread {
		return nil
	}
	if v.calls("futex", "futex_time64") && v.gotOn(task) {
		return v.works(Moves)
	}
	switch task.Wait.State {
	case observe.TaskInThread, observe.TaskRunnable, observe.TaskOnDescriptor:
		return nil
	case observe.TaskSleeps:
		return v.asleep()
	default:
		return v.taskWait(task)
	}
}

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

// runtimeTasks gives each task that has no thread a wait of its own.
func runtimeTasks(v view, n *Node) (waits []*Wait) {
	n.byTask = map[uint64]*Wait{}
	for i := range v.p.Runtime.Tasks {
		task := &v.p.Runtime.Tasks[i]
		if task.OwnsThread || task.Wait.State == observe.TaskInThread {
			continue
		}
		w := v.taskWait(task)
		waiter := ActorOf(v.p, 0)
		waiter.Task = uint64(task.ID)
		if w.Waiters, w.Task = []graph.Actor{waiter}, task; w.Posture.Stuck() || w.Situation == TaskAwaits || w.Situation == TaskUnknown {
			w = v.ripenTask(w, task)
		}
		waits, n.byTask[waiter.Task] = append(waits, w), w
	}
	return waits
}

// ripenTask keeps the wait of a task only if it lasts. A task has no switch counter, so it must be found in the
// same wait twice.
func (v view) ripenTask(w *Wait, task *observe.Task) *Wait {
	seen := task.Wait.Age
	if v.p.FirstRuntime != nil {
		then := v.tasksOf(v.p.FirstRuntime).byID[task.ID]
		if then == nil || !sameTaskWait(then, task) {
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

func sameTaskWait(then, now *observe.Task) bool {
	x, y := then.Wait, now.Wait
	return x.State == y.State && x.Object == y.Object && x.Turn == y.Turn && slices.Equal(then.Frames, now.Frames)
}

func (v view) taskWait(task *observe.Task) *Wait {
	tw := task.Wait
	w := v.wait(evidence.KindIdle, AwaitsWakeUp, graph.Rests).on(tw.What, tw.Object).cite(observe.RuntimeTasks).timed(tw.Timed)
	w.Name, w.For, w.Agency = v.p.Runtime.Name, tw.Age, agencyOf(tw.Timed, true)
	switch tw.State {
	case observe.TaskRunnable:
		return v.works(Moves)
	case observe.TaskChore:
		w.Role, w.Agency = Chore, max(w.Agency, graph.Housekeeping)
		if v.t != nil && !v.calls("futex", "futex_time64") { // something outside can wake it
			w.Agency = graph.Housekeeping
		}
	case observe.TaskAwaitsWork:
		w.Role = Receiver
	case observe.TaskAwaitsEnd:
		w.as(TaskAwaitsEnd, graph.Sleeps).Agency = graph.Free
	case observe.TaskServes:
		w.as(AwaitsOrders, graph.Serves).Agency = graph.Free
	case observe.TaskSleeps:
		return v.taskSleeps(w, task)
	case observe.TaskOnDescriptor:
		return v.taskOnDescriptor(task)
	case observe.TaskJoins:
		w.Kind, w.Aim = evidence.KindRuntimeLock, graph.Outlive
		v.addTaskHolders(w.as(TaskJoins, graph.Watches), tw)
	case observe.TaskAwaitsResult:
		w.Kind, w.Follow = evidence.KindRuntimeLock, graph.Listens
		if v.addTaskHolders(w.as(TaskAwaits, graph.Awaits), tw); len(tw.Holders) == 0 {
			w.Posture = graph.Blocked
		}
	case observe.TaskLocked:
		w.Kind, w.Follow = evidence.KindRuntimeLock, graph.Watches
		v.addTaskHolders(w.as(TaskLocked, graph.Locked), tw)
	default:
		w.as(TaskUnknown, graph.Unsure).Kind = evidence.KindUnclassified
	}
	return w
}

// taskSleeps is the sleep of a task that has no thread. What follows it shows only in the calls of the process.
func (v view) taskSleeps(w *Wait, task *observe.Task) *Wait {
	w.Role, w.Agency, w.Conduct = Sleeper, graph.Free, graph.Ticks
	switch woke := len(v.p.Watched.Woke) > 0; {
	case task.Main && woke:
		w.as(Ticks, graph.Sleeps)
	case task.Main:
		w.as(TaskAsleep, graph.Unsure).Kind = evidence.KindUnclassified
	default:
		w.Situation = TaskAsleep
	}
	return w
}

func (v view) taskOnDescriptor(task *observe.Task) *Wait {
	watch := observe.Watch{FD: task.Wait.FD, Events: eventIn}
	if task.Wait.Writing {
		watch.Events = eventOut
	}
	d, _ := v.descriptor(watch.FD)
	w := v.watchWait(d, watch)
	switch {
	case w == nil:
		w = v.wait(evidence.KindIdle, AwaitsWakeUp, graph.Rests)
	case w.Role == Client: // the request is being served by another task, or there is none
		w.atRest(AwaitsRequest, graph.Rests)
	case w.Kind == evidence.KindSocket && w.Posture <= graph.Awaits && !task.Main: // a connection that is kept for later
		w.atRest(AwaitsWakeUp, graph.Rests)
	}
	w.Escape, w.attends = max(w.Escape, graph.ByEvent), nil
	return w.timed(task.Wait.Timed).cite(observe.RuntimeTasks)
}

func (v view) addTaskHolders(w *Wait, tw observe.TaskWait) {
	if tw.AnyHolder {
		w.Release = graph.AnyHolder
	}
	if tw.Turn != 0 {
		w.Waking = Stamped
	}
	for _, ref := range tw.Holders {
		holder := v.tasksOf(&v.p.Runtime).byID[ref.Task]
		switch {
		case ref.PID != 0:
			// A process that waits for its client is at rest with the lock in its hand.
			w.Follow = graph.Awaits
			v.addPID(w, v.hostID(ref.PID))
		case holder == nil:
			w.Missing++
		case holder.OwnsThread || holder.TID != 0 && holder.Wait.State == observe.TaskInThread:
			v.addHolder(w, ActorOf(v.p, holder.TID))
		default:
			actor := ActorOf(v.p, 0)
			actor.Task = uint64(holder.ID)
			v.addHolder(w, actor)
		}
		if tw.State == observe.TaskLocked && tw.Certainty != observe.Candidates {
			w.Owners = append(w.Owners, ref.PID+int(ref.Task))
		}
	}
	w.Unread = slices.DeleteFunc(w.Unread, func(pid int) bool { return pid == v.p.PID })
	switch tw.Certainty {
	case observe.Candidates:
		w.infer(graph.Inferred, DoubtCandidates).onlyIfStuck().Escape = max(w.Escape, graph.ByEvent)
		w.Fault = graph.OfProcess
	case observe.Deduced:
		w.infer(graph.Inferred, "")
	default:
	}
	switch {
	case len(w.Holders) == 0 && tw.Elsewhere:
		w.Fault = graph.OfNobody
	case len(tw.Holders) == 0:
		w.Fault = graph.OfProcess
	}
}

// judgeTaskHolders amends a wait by what those do who might end it. A worker that has nothing to do does not owe a
// result, and if all are such the result is lost. One that works, or sleeps until a time, may yet give it.
func judgeTaskHolders(v view, w *Wait) {
	if w.Situation != TaskAwaits && w.Doubt != DoubtCandidates || len(w.Holders) == 0 {
		return
	}
	if w.Situation == TaskAwaits && w.Task.Wait.Certainty != observe.Candidates && !w.Task.Wait.Timed {
		owing := slices.DeleteFunc(slices.Clone(w.Holders), func(h graph.Holder) bool { return v.hasNoWork(h.Actor) })
		if len(owing) > 0 {
			w.Holders = owing
		} else if w.Missing == 0 {
			w.as(TaskLost, graph.Blocked).infer(graph.Inferred, "").Fault = graph.OfProcess
			w.Search = NoSearch
			return
		}
	}
	for _, h := range w.Holders {
		for _, theirs := range v.waitsOf(h.Actor) {
			if theirs.Posture == graph.Works || theirs.Conduct >= graph.Toils || w.Situation == TaskAwaits && theirs.Role == Sleeper {
				w.Fault = graph.OfNobody
			}
		}
	}
}

func (v view) waitsOf(a graph.Actor) []*Wait {
	switch n := v.Nodes[a.Process.PID]; {
	case n == nil:
		return nil
	case a.Whole():
		return n.Waits
	case a.Task == 0 && n.ByThread[a.TID] != nil:
		return []*Wait{n.ByThread[a.TID]}
	case n.byTask[a.Task] != nil:
		return []*Wait{n.byTask[a.Task]}
	}
	return nil
}

// hasNoWork reports whether an actor's runtime says that it waits for work, and it has not run since.
func (v view) hasNoWork(a graph.Actor) bool {
	return slices.ContainsFunc(v.waitsOf(a), func(w *Wait) bool {
		return w.Task != nil && w.Conduct == graph.Still && (w.Task.Wait.State == observe.TaskServes ||
			w.Task.Wait.State == observe.TaskAwaitsWork && !a.Whole())
	})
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
