package kinds

import (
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

// tasks is the tasks of a runtime by their IDs and by their threads.
type tasks struct {
	byID  map[observe.TaskID]*observe.Task
	byTID map[int]*observe.Task
	// holders are those that may have a lock which another waits for.
	holders map[observe.TaskID]bool
}

func (s *Survey) tasksOf(r *observe.Runtime) tasks {
	found, known := s.index.tasks[r]
	if known {
		return found
	}
	found = tasks{map[observe.TaskID]*observe.Task{}, map[int]*observe.Task{}, map[observe.TaskID]bool{}}
	for i := range r.Tasks {
		task := &r.Tasks[i]
		// A thread goes by the task that it is, and not by a coroutine that it runs just now.
		if found.byID[task.ID] = task; task.TID != 0 && (found.byTID[task.TID] == nil || task.OwnsThread) {
			found.byTID[task.TID] = task
		}
		for _, holder := range task.Wait.Holders {
			found.holders[holder.Task] = found.holders[holder.Task] || task.Wait.State == observe.TaskLocked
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
	case v.tasksOf(&v.p.Runtime).holders[task.ID]:
		// Who spoke last is not known within one tick of the clock. The peer's own runtime tells whether it is stuck.
		for _, h := range w.Holders {
			if peer := v.World.Process(h.Process.PID); peer != nil && peer.Readings.Find(observe.UserStack) == nil {
				v.Needs.Read(observe.UserStack, peer.PID)
			}
		}
	case w.Kind == evidence.KindSocket && w.Posture <= graph.Awaits && !task.Main: // a connection that is kept for later
		w.atRest(AwaitsWakeUp, graph.Rests)
	}
	w.Escape, w.attends = max(w.Escape, graph.ByEvent), nil
	return w.timed(task.Wait.Timed).cite(observe.RuntimeTasks)
}
