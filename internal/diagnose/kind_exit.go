package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

func coredump(v view) *wait {
	if !v.p.CoreDumping && !v.in("do_coredump", "vfs_coredump", "coredump_task_exit") {
		return nil
	}
	w := &wait{
		kind: evidence.KindCoredump, rank: rankKernel, recurs: true, action: "dumping core", resource: "to kernel.core_pattern", evidence: []string{observe.Status},
		cause: "it has crashed, and its core dump is still being written",
		steps: []string{"See where the dump goes, and whether that program or disk keeps up: cat /proc/sys/kernel/core_pattern"},
	}
	if !v.p.CoreDumping {
		w.fromFrames("The process has no core file or core handler open.")
	}
	if slices.ContainsFunc(v.p.Threads, func(t observe.Thread) bool { return view{v.analysis, v.p, &t}.in(pipeWriteFrames...) }) {
		v.findCoreHandler(w)
	}
	return w
}

// findCoreHandler looks for the program that core_pattern pipes to. The dump's end of that pipe is in
// no table of descriptors, so the handler is known by its traits: the kernel started it, after the
// process, with a pipe as standard input that no process can write to.
func (v view) findCoreHandler(w *wait) {
	const kthreadd = 2
	w.searches, w.pending = true, v.world.Readings.Find(observe.Holders) == nil
	input := func(d observe.Descriptor) bool {
		return d.FD == 0 && d.IsPipe() && !slices.ContainsFunc(v.world.Holdings.Of(d.Key()), func(o observe.Opening) bool { return o.IsPipe() && o.Writable() })
	}
	for _, reader := range v.world.Holdings.All() {
		switch p := v.world.Process(reader.PID); {
		case reader.StartTicks < v.p.StartTicks || !slices.ContainsFunc(reader.Descriptors, input):
		case p == nil:
			w.pending = v.pin(reader.PID) || w.pending
		case p.PPID == kthreadd:
			v.addHolder(w, holder{pid: reader.PID, startTicks: reader.StartTicks, name: reader.Name})
		}
	}
	if len(w.holders) == 0 {
		return
	}
	w.relation, w.blame = "read by", "is the core dump handler, and has not read the dump to its end"
	w.anyOne, w.shallow, w.evidence = true, true, append(w.evidence, observe.Holders)
	if w.fromFrames("The dump stays unfinished after that program has exited."); len(w.holders) > 1 {
		w.infer(guessed, "The dump stays unfinished after these programs have exited.")
	}
}

func namespaceExit(v view) *wait {
	if !v.in("zap_pid_ns_processes") {
		return nil
	}
	w := &wait{
		kind: evidence.KindPIDNamespaceExit, rank: rankKernel, action: "exit", resource: "its PID namespace", relation: "kept alive by",
		evidence: []string{observe.Children}, shallow: true,
		blame: "was|were killed with the PID namespace and has|have not ended",
		cause: "it is the init of a PID namespace, and waits for the rest of that namespace to be reaped",
		steps: []string{"Look for a process of that namespace that is stuck, or a zombie whose parent is outside it: procwitness scan --state DZ"},
	}
	for _, c := range v.children() {
		v.addPID(w, c.PID)
	}
	w.seeksHolder = false // those that entered the namespace from outside are nobody's children in it
	return w.fromFrames("The namespace has no other process, alive or zombie.")
}
