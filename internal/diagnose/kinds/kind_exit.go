package kinds

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a process that is ending.
const (
	Coredump      Situation = "coredump"
	NamespaceExit Situation = "namespace_exit"
	// NamespaceUnreaped is a NamespaceExit that waits only for zombies, whose parents are outside.
	NamespaceUnreaped Situation = "namespace_unreaped"
)

// DoubtCoreHandler is for a program that is taken for the reader of a core dump.
const DoubtCoreHandler Doubt = "core_handler"

func coredump(v view) *Wait {
	if !v.p.CoreDumping && !v.in("do_coredump", "vfs_coredump", "coredump_task_exit") {
		return nil
	}
	w := v.wait(evidence.KindCoredump, Coredump, graph.Stalled).cite(observe.Status).ownFault()
	if w.Waking, w.Call = Recurs, ""; !v.p.CoreDumping {
		w.fromFrames()
	}
	if slices.ContainsFunc(v.p.Threads, func(t observe.Thread) bool { return v.view(v.p, &t).in(pipeWriteFrames...) }) {
		v.findCoreHandler(w)
	}
	return w
}

// findCoreHandler looks for the program that core_pattern pipes to. The dump's end of that pipe is in
// no table of descriptors, so the handler is known by its traits: the kernel started it, after the
// process, with a pipe as standard input that no process can write to.
func (v view) findCoreHandler(w *Wait) {
	const kthreadd = 2
	w.cite(observe.Holders)
	writer := func(o observe.Opening) bool { return o.IsPipe() && o.Writable() }
	input := func(d observe.Descriptor) bool {
		return d.FD == 0 && d.IsPipe() && !slices.ContainsFunc(v.World.Holdings.Of(d.Key()), writer)
	}
	for _, reader := range v.World.Holdings.All() {
		if reader.PPID == kthreadd && reader.StartTicks >= v.p.StartTicks && slices.ContainsFunc(reader.Descriptors, input) {
			v.addHolder(w, holderOf(&reader))
		}
	}
	if len(w.Holders) == 0 {
		return
	}
	w.onlyIfStuck().infer(graph.Inferred, DoubtCoreHandler).fromFrames()
	if w.Release, w.Fault = graph.AnyHolder, graph.OfHolders; len(w.Holders) > 1 {
		w.infer(graph.Guessed, DoubtCoreHandler)
	}
}

func namespaceExit(v view) *Wait {
	if !v.in("zap_pid_ns_processes") {
		return nil
	}
	w := v.wait(evidence.KindPIDNamespaceExit, NamespaceExit, graph.Stalled).cite(observe.Children).onlyIfStuck()
	for _, c := range v.children() {
		v.addPID(w, c.PID)
	}
	if len(v.p.Children) == 0 && v.p.Readings.Find(observe.Children) != nil {
		v.addVisitors(w)
	}
	if w.Search == Searched { // what is left may be in a namespace further in
		w.Search = NoSearch
	}
	return w.fromFrames()
}

// addVisitors adds those that entered the namespace from outside, as with "kubectl exec", and are nobody's children in
// it. A zombie can do no more, so it stands for its parent.
func (v view) addVisitors(w *Wait) {
	w.cite(observe.NamespaceMembers).pending(v.lacks(observe.NamespaceMembers))
	members := v.p.NamespaceMembers
	for _, m := range members {
		if !m.Zombie {
			v.addPID(w, m.PID)
		}
	}
	if len(members) == 0 || slices.ContainsFunc(members, func(m observe.NamespaceMember) bool { return !m.Zombie }) {
		return
	}
	// Whatever such a parent is doing instead, it is the one to be named.
	w.Situation, w.Excuse, w.Follow = NamespaceUnreaped, graph.Unseen, graph.Dead
	for _, m := range members {
		v.addPID(w, m.PPID)
	}
}
