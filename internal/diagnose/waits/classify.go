package waits

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// groupKey is equal for threads that are sure to be in the same waits, so that the rules run once for all of them.
type groupKey struct {
	state        byte
	tracer, call int
	args         [6]uint64
	wchan        string
	kernel, user *evidence.Stack
	inKernel     kernelKey
	task         observe.TaskState
	object       uint64
	frame        observe.SourceFrame
	tid          int // set where the thread itself is part of the answer
}

func (v view) groupKey() groupKey {
	t := v.t
	l := groupKey{
		state: t.State, tracer: t.TracerPID, call: t.Call.Number, wchan: t.Wchan, kernel: t.KernelStack, user: t.UserStack,
		inKernel: v.kernelKey(),
	}
	copy(l.args[:len(v.call.Signature())], v.call.Args[:])
	switch v.call.Name {
	case "vfork", "clone", "clone3":
		l.tid = t.TID
	case "nanosleep", "clock_nanosleep":
		l.args = [6]uint64{}
	case "futex": // in a pool each thread has a futex of its own, and which does not matter
		if v.isPlainFutex() {
			l.args = [6]uint64{3: min(v.call.Args[3], 1)}
		}
	}
	if task := v.p.taskByTID[t.TID]; task != nil {
		if l.task, l.frame = task.Wait.State+1, task.OwnFrame(); task.Wait.State >= observe.TaskJoins {
			l.object = task.Wait.Object
		}
	}
	if v.isMain() || t.Run != nil || len(v.p.tries[t.TID]) > 0 {
		l.tid = t.TID
	}
	return l
}

// threadGroup is threads that have one key, and so share their waits.
type threadGroup struct {
	waits []*Wait
	count int
}

// classifyThreads gives each thread its waits. It counts the threads of each wait before it lists them, as there may be
// ten thousand.
func (s *Survey) classifyThreads(n *Node) {
	var (
		groups = map[groupKey]*threadGroup{}
		last   groupKey
		group  *threadGroup
	)
	for i := range n.Current {
		t := &n.Current[i]
		if t.State == 0 || t.Dead() && !n.Zombie {
			continue
		}
		v := s.view(n, t)
		if key := v.groupKey(); key != last { // the key is large, and mostly that of the thread before
			last, group = key, groups[key]
		}
		if group == nil {
			group = &threadGroup{waits: v.waitsOfThread()}
			groups[last] = group
		}
		n.ofThread[i], group.count = group.waits, group.count+1
	}
	for _, group := range groups {
		for _, w := range group.waits {
			w.Threads, w.Waiters = slices.Grow(w.Threads, group.count), slices.Grow(w.Waiters, group.count)
		}
	}
	for i, waits := range n.ofThread {
		t := &n.Current[i]
		for _, w := range waits {
			w.Threads, w.Waiters = append(w.Threads, t), append(w.Waiters, ActorOf(n.Process, t.TID))
			if since, isKnown := n.Since(t); isKnown && w.ID().Kind != evidence.KindSocket {
				w.Began = append(w.Began, since)
			}
		}
	}
}

// waitsOfThread applies the rules to a thread, and adds its waits to its process.
func (v view) waitsOfThread() []*Wait {
	waits := v.classify()
	for _, w := range waits {
		w.Task = v.p.taskByTID[v.t.TID]
		w.Chore = v.meaning() == known.Housekeeping || w.Task != nil && w.Task.Wait.State == observe.TaskChore
		v.addTimers(w)
		v.p.addWait(w)
	}
	return waits
}
