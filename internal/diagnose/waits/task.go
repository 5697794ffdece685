package waits

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Object is a lock, a queue, a future or the like, as a runtime tells of it.
type Object struct {
	Runtime string
	observe.TaskWait
}

// ID implements Resource.
func (o Object) ID() ID {
	id := ID{Kind: evidence.KindRuntimeLock, Number: o.Object, Name: o.What}
	if o.State == observe.TaskJoins && len(o.Holders) > 0 && o.Holders[0].PID != 0 {
		id.Kind = evidence.KindChild
	}
	return id
}

// OnPoolOrQueue reports whether the wait is for a member of a pool, or for room in a queue of its process.
func (w *Wait) OnPoolOrQueue() bool {
	o, _ := w.Resource.(Object)
	return o.State == observe.TaskBorrows || o.State == observe.TaskPuts
}

// DoubtCandidates is for holders that a runtime does not record, and that a search of memory found.
const DoubtCandidates Doubt = "candidates"

// runsProgram reports whether the thread runs code of the program, as far as its runtime says.
func (v view) runsProgram() bool {
	task := v.p.taskByTID[v.t.TID]
	return task != nil && task.Wait.State != observe.TaskChore && (len(task.Frames) > 0 || task.Main)
}

// isRuntimeThread reports whether a runtime keeps the thread for its tasks, which have waits of their own.
func (v view) isRuntimeThread() bool {
	if v.t == nil {
		return false
	}
	if v.p.Main.Task != 0 && v.calls(pollCalls...) { // the event loop of those tasks
		return true
	}
	return (v.p.Language.Hides == known.HidesThreads || v.p.Language.Callbacks && !v.isMain()) && !v.runsProgram()
}

// runtimeThread classifies a thread by what its runtime says of it, unless that leaves the answer to the kernel.
func runtimeThread(v view) []*Wait {
	task := v.p.taskByTID[v.t.TID]
	if task == nil || !task.OwnsThread {
		return nil
	}
	switch state := task.Wait.State; {
	case task.Wait.Moving && v.calls("futex", "futex_time64"):
		return v.wait(Nothing, CPU{}).one()
	case state == observe.TaskInThread, state == observe.TaskRunnable, state == observe.TaskOnDescriptor:
		return nil
	case state == observe.TaskSleeps:
		return v.asleep()
	}
	w := v.taskWait(task)
	if c, isFutex := v.futexCall(); isFutex && w.Wants <= WakeUp && !v.isPrivate(c) { // as on a queue that processes share
		w.Wakers.Unknown = true
	}
	if d, isKnown := v.file(); isKnown && v.calls("accept", "accept4") { // as for the tools that attach to a JVM
		w.reads = []uint64{d.Inode}
	}
	return w.one()
}

// runtimeTasks gives each task that has no thread a wait of its own.
func runtimeTasks(v view) (found []*Wait) {
	for i := range v.p.Runtime.Tasks {
		if task := &v.p.Runtime.Tasks[i]; !task.OwnsThread && task.Wait.State != observe.TaskInThread {
			w := v.taskWait(task)
			w.Waiters, w.Task = []Actor{v.p.actorOf(task)}, task
			found = append(found, w)
		}
	}
	return found
}

// withLibrary returns the wait of a task, with the purpose that a library's frame gives it. What a reader has seen of
// a pool or a queue says more than that.
func withLibrary(task *observe.Task) observe.TaskWait {
	tw, row := task.Wait, known.OfTask(task)
	switch {
	case row.Meaning == known.AwaitsWork:
		tw.State = observe.TaskAwaitsWork
	case tw.State >= observe.TaskLocked, tw.State == observe.TaskOnDescriptor, tw.State == observe.TaskRunnable:
	case row.Meaning == known.TakesLock:
		tw.State, tw.What, tw.Holders = observe.TaskLocked, "a lock of "+row.Library, nil
	case row.Meaning == known.Borrows:
		tw.State, tw.What, tw.Holders = observe.TaskBorrows, "the "+row.Library+" pool", nil
	case row.Meaning == known.Puts:
		tw.State, tw.What, tw.Holders = observe.TaskPuts, "a queue", nil
	}
	return tw
}

func (v view) taskWait(task *observe.Task) *Wait {
	tw := withLibrary(task)
	w := v.wait(WakeUp, Object{cmp.Or(task.Runtime, v.p.Runtime.Name), tw}).cite(observe.RuntimeTasks).timed(tw.Timed)
	w.Age, w.Stamp = tw.Age, Stamp{Count: tw.Turn, Exact: tw.Turn != 0, Rechecks: tw.Rechecks}
	switch tw.State {
	case observe.TaskRunnable:
		return v.onCPU(nil)
	case observe.TaskChore:
		w.Wants, w.Role = Work, Housekeeping
	case observe.TaskAwaitsWork:
		w.bySiblings().Wants = Work
	case observe.TaskAwaitsEnd:
		w.Wants, w.Resource = Work, Signal{}
	case observe.TaskServes:
		w.fromOutside().Wants = Work
	case observe.TaskSleeps:
		w.timed(true).Wants, w.Resource = Time, Timer{}
	case observe.TaskOnDescriptor:
		return v.taskOnDescriptor(task)
	case observe.TaskJoins, observe.TaskAwaitsResult, observe.TaskLocked, observe.TaskBorrows, observe.TaskPuts:
		v.addTaskWakers(w, tw)
	default:
		w.bySiblings()
	}
	if task.OwesReply && (w.Wants == WakeUp || w.Wants == Answer) { // it is not at rest
		w.Wants, w.Role = Answer, Foreground
	}
	return w.asLeak(task)
}

var taskWants = map[observe.TaskState]Want{
	observe.TaskJoins: End, observe.TaskAwaitsResult: Answer, observe.TaskLocked: Share, observe.TaskBorrows: Share, observe.TaskPuts: Room,
}

func (v view) addTaskWakers(w *Wait, tw observe.TaskWait) {
	w.Wants, w.Wakers.All = taskWants[tw.State], !tw.AnyHolder && tw.State < observe.TaskBorrows
	for _, ref := range tw.Holders {
		switch holder := v.p.taskByID[ref.Task]; {
		case ref.PID != 0:
			v.addPID(w, v.hostID(ref.PID))
		case holder == nil:
			w.Wakers.Missing++
		default:
			v.addWaker(w, v.p.actorOf(holder))
		}
		if w.Wants == Share && tw.Certainty != observe.Candidates {
			w.Stamp.Owners = append(w.Stamp.Owners, ref.PID+int(ref.Task))
		}
	}
	w.Wakers.Unread = slices.DeleteFunc(w.Wakers.Unread, func(pid int) bool { return pid == v.p.PID })
	switch {
	case tw.Elsewhere && len(w.Wakers.Actors) == 0:
		w.Wakers.Unknown = true
	case tw.Abandoned, w.Wants == Answer && len(tw.Holders) == 0:
		w.bySiblings().Fault = NothingLeft
	case w.Wants == End && len(tw.Holders) == 0:
		w.bySiblings().Wants = WakeUp
	case len(tw.Holders) == 0:
		w.bySiblings()
	case tw.Certainty == observe.Candidates:
		if w.bySiblings().infer(Inferred, DoubtCandidates); w.Wants == Answer {
			w.Role = Background
		}
	case tw.State >= observe.TaskBorrows && len(tw.Holders) != tw.Size: // others may have a member, or take an item
		w.bySiblings().infer(Inferred, "")
	case tw.Certainty == observe.Deduced:
		w.infer(Inferred, "")
	}
}

func (v view) taskOnDescriptor(task *observe.Task) *Wait {
	watch := observe.Watch{FD: task.Wait.FD, Events: eventIn}
	if task.Wait.Writing {
		watch.Events = eventOut
	}
	d, _ := v.descriptor(watch.FD)
	w := v.descriptorWait(d, watch)
	switch {
	case task.Wait.Unasked && (w == nil || !w.IsSource()):
		return v.wait(Work, Futex{}).bySiblings().timed(task.Wait.Timed).cite(observe.RuntimeTasks)
	case w == nil && (d.IsPipe() || v.p.Sockets[d.Inode].Protocol != ""): // the other end is its own
		w = v.wait(Work, Futex{}).bySiblings()
	case w == nil:
		w = v.wait(Work, Events{d.Target}).fromOutside()
	case w.Wants == Answer && task.Main:
		w.Role = Foreground
	}
	// Another task can close the descriptor under it.
	w.bySiblings().Loop, w.Stamp.Count = true, w.Stamp.Count+task.Wait.Turn
	return w.timed(task.Wait.Timed).cite(observe.RuntimeTasks)
}

// HiddenTasks is the goroutines, coroutines or locks of a runtime that were not read.
type HiddenTasks struct{ Runtime string }

// ID implements Resource.
func (HiddenTasks) ID() ID { return ID{Kind: evidence.KindUnclassified, Name: "tasks"} }

func hiddenTasks(v view) []*Wait {
	hides := v.p.Language.Hides
	if hides == known.HidesLocks && (v.p.Runtime.Name != "" || v.p.Has(func(w *Wait) bool { return w.Wants == WakeUp })) {
		hides = known.HidesTasks
	}
	if hides < known.HidesTasks || v.p.Runtime.Covers {
		return nil
	}
	w := v.ofProcess(v.wait(Unknown, HiddenTasks{cmp.Or(v.p.Language.Name, v.p.Runtime.Name)})).cite(observe.UserStack, observe.Maps)
	// They can run only while a thread is left to run them.
	w.bySiblings().Wakers.Unknown = v.p.Has(func(own *Wait) bool { return own.Wants < End })
	return w.one()
}

// ServerLock is a lock that a server keeps in its own shared memory.
type ServerLock struct{ Server string }

// ID implements Resource.
func (l ServerLock) ID() ID { return ID{Kind: evidence.KindRuntimeLock, Name: l.Server} }

func serverLock(v view) []*Wait {
	if v.meaning() != known.TakesServerLock || v.p.Runtime.Covers {
		return nil
	}
	w := v.wait(Share, ServerLock{v.library().Library}).cite(observe.UserStack).infer(Inferred, "")
	w.Wakers.Unknown, w.Stamp.Rechecks = true, true // it wakes to look for a deadlock
	return w.one()
}
