package waits

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// CoreDump is a dump that is being written.
type CoreDump struct{}

// ID implements Resource.
func (CoreDump) ID() ID { return ID{Kind: evidence.KindCoredump} }

// DoubtCoreHandler is for a program that is taken for the reader of a core dump.
const DoubtCoreHandler Doubt = "core_handler"

func coredump(v view) []*Wait {
	if !v.p.CoreDumping && !v.in("do_coredump", "vfs_coredump", "coredump_task_exit") {
		return nil
	}
	w := v.halted(CoreDump{}).cite(observe.Status)
	if w.Stamp.Limit, w.Call = true, ""; !v.p.CoreDumping {
		w.fromFrames()
	}
	if slices.ContainsFunc(v.p.Current, func(t observe.Thread) bool { return v.view(v.p, &t).in(pipeWriteFrames...) }) {
		v.findCoreHandler(w)
	}
	return w.one()
}

// findCoreHandler looks for the program that core_pattern pipes to. The dump's end of that pipe is in no table of
// descriptors, so the handler is known by its traits: the kernel started it, after the process, with a pipe as standard
// input that no process can write to.
func (v view) findCoreHandler(w *Wait) {
	const kthreadd = 2
	w.cite(observe.Holders)
	writer := func(o observe.Opening) bool { return o.IsPipe() && o.Writable() }
	input := func(d observe.Descriptor) bool {
		return d.FD == 0 && d.IsPipe() && !slices.ContainsFunc(v.Look.Holdings.Of(d.Key()), writer)
	}
	for _, reader := range v.Look.Holdings.All() {
		if reader.PPID == kthreadd && reader.StartTicks >= v.p.StartTicks && slices.ContainsFunc(reader.Descriptors, input) {
			v.addWaker(w, holderOf(&reader))
		}
	}
	if len(w.Wakers.Actors) == 0 {
		return
	}
	w.infer(Inferred, DoubtCoreHandler).fromFrames()
	if w.Wants, w.Fault, w.Stamp.Limit = Share, NoFault, false; len(w.Wakers.Actors) > 1 {
		w.guess(DoubtCoreHandler)
	}
}

// PIDNamespace is the namespace whose init is exiting.
type PIDNamespace struct {
	// Unreaped says that only zombies are left, whose parents are outside.
	Unreaped bool
}

// ID implements Resource.
func (PIDNamespace) ID() ID { return ID{Kind: evidence.KindPIDNamespaceExit} }

func namespaceExit(v view) []*Wait {
	if !v.in("zap_pid_ns_processes") {
		return nil
	}
	w := v.wait(Share, PIDNamespace{}).cite(observe.Children).fromFrames()
	for _, c := range v.children() {
		v.addPID(w, c.PID)
	}
	if len(v.p.Children) == 0 && v.p.Readings.Find(observe.Children) != nil {
		v.addVisitors(w)
	}
	// What is left may be in a namespace further in.
	w.Wakers.All, w.Wakers.Searched, w.Wakers.Outside = true, false, true
	return w.one()
}

// addVisitors adds those that entered the namespace from outside, as with "kubectl exec", and are nobody's children in
// it. A zombie can do no more, so it stands for its parent.
func (v view) addVisitors(w *Wait) {
	v.lacks(observe.NamespaceMembers)
	members := v.p.NamespaceMembers
	unreaped := len(members) > 0 && !slices.ContainsFunc(members, func(m observe.NamespaceMember) bool { return !m.Zombie })
	w.cite(observe.NamespaceMembers).Resource = PIDNamespace{unreaped}
	for _, m := range members {
		if unreaped {
			v.addPID(w, m.PPID)
		} else if !m.Zombie {
			v.addPID(w, m.PID)
		}
	}
}
