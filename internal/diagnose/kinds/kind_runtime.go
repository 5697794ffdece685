package kinds

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a runtime that is not read.
const (
	HiddenTasks Situation = "hidden_tasks"
	HiddenLock  Situation = "hidden_lock" // a wait that may be for a lock, or for work
	SharedLock  Situation = "shared_lock"
)

// hiddenTasks stands for the goroutines or coroutines of a process, any of which may be stuck.
func hiddenTasks(v view, n *Node) []*Wait {
	unread := v.program().hides != hidesNothing && v.p.Runtime.Name != ""
	if v.program().hides < hidesTasks && !unread || v.p.Runtime.Covers {
		return nil
	}
	w := v.task(evidence.KindUnclassified, HiddenTasks, graph.Unsure, 0).cite(observe.UserStack, observe.Maps)
	w.Name, w.Agency = v.program().runtime, graph.Free
	if !slices.ContainsFunc(n.Waits, func(own *Wait) bool { return own.Posture < graph.Awaits }) { // no thread is left to run one
		w.Agency = graph.Parked
	}
	return []*Wait{w}
}

// runtimeLock finds a wait for a lock that a program keeps in its own shared memory.
func runtimeLock(v view) *Wait {
	if v.meaning() != takesSharedLock || v.p.Runtime.Covers {
		return nil
	}
	w := v.wait(evidence.KindRuntimeLock, SharedLock, graph.Locked).cite(observe.UserStack).infer(graph.Inferred, "")
	w.Name, w.Fault = v.known().name, graph.OfNobody
	return w
}

// inRuntime amends a wait that only another thread or a timer can end, where a runtime may have put it there.
func (v view) inRuntime(w *Wait) *Wait {
	task := v.TaskOn(v.p, v.t.TID)
	switch p := v.program(); {
	case w.Role == Chore:
	case v.p.Runtime.Covers && task != nil && task.OwnsThread:
		// The program has called into a library, which waits for something that its runtime knows nothing of.
		if w.Situation == AwaitsWakeUp && w.Role == NoRole && task.Wait.State == observe.TaskInThread && len(task.Frames) > 0 {
			w.as(UnknownFutex, graph.Unsure).Kind = evidence.KindUnclassified
		}
	case p.hides == hidesThreads:
		// Its threads come and go with its tasks, for which hiddenTasks stands.
		w.atRest(AwaitsWakeUp, graph.Rests).Agency = graph.Housekeeping
		w.Role = NoRole
	case p.hides != hidesNothing && w.Role != Sleeper && !v.p.Runtime.Covers:
		w.Kind, w.Name = evidence.KindUnclassified, p.runtime
		w.as(HiddenLock, graph.Unsure)
	}
	return w
}
