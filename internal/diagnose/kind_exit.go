package diagnose

import (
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
	return w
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
