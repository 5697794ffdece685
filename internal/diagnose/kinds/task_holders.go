package kinds

import (
	"slices"

	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// DoubtCandidates is for holders that a runtime does not record, and that a search of memory found.
const DoubtCandidates Doubt = "candidates"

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
