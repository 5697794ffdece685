package diagnose

import (
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

func childWait(action string) *wait {
	return &wait{
		kind: evidence.KindChild, rank: rankPassive, action: action + ", for a child's exit", resource: "a child's exit", relation: "child is", anyOne: true,
		evidence: []string{observe.Children}, blame: "has|have not exited", cause: "it waits for a child that could not be identified",
	}
}

func child(v view) *wait {
	const byPID, byPIDFD = 1, 3 // the idtype of waitid
	args, wanted := v.t.Call.Args, 0
	w := childWait(v.action())
	switch {
	case v.calls("wait4", "waitpid"):
		wanted = int(int32(args[0]))
	case v.calls("waitid") && args[0] == byPID:
		wanted = int(int32(args[1]))
	case v.calls("waitid") && args[0] == byPIDFD:
		d, _ := v.descriptor(int(int32(args[1])))
		w.evidence = []string{observe.FDs}
		v.addPID(w, d.PIDFD)
		return w
	case v.calls("waitid"), !v.t.Call.Known && v.in("do_wait"):
	case v.calls("rt_sigsuspend"):
		// Shells and timeout(1) wait for SIGCHLD like this, and so do idle master processes.
		w.rank, w.open = rankBackground, true
	default:
		return nil
	}
	if wanted > 0 && len(v.p.NSPIDs) <= 1 { // otherwise the call has the PID as another namespace numbers it
		v.addPID(w, wanted)
		return w
	}
	children := v.children()
	for _, c := range children {
		if wanted <= 0 || c.NSPID == wanted {
			v.addPID(w, c.PID)
		}
	}
	if len(children) == 0 && v.p.Readings.Outcome(observe.Children).IsOK() { // it waits for a signal, or for a tracee
		return &wait{kind: evidence.KindIdle, action: v.action()}
	}
	return w
}

func vfork(v view) *wait {
	const cloneVfork = 0x4000
	frames := v.frames()
	inVfork := v.calls("vfork") || v.calls("clone") && v.t.Call.Args[0]&cloneVfork != 0 || v.in("wait_for_vfork_done") ||
		len(frames) > 0 && matches(frames[0].Function, "kernel_clone", "_do_fork")
	if v.t.State != 'D' || !inVfork || v.in("copy_process") {
		return nil
	}
	w := childWait(v.action())
	w.kind, w.rank, w.resource, w.blame = evidence.KindVfork, rankKernel, "a child's exec or exit", "shares its memory and has neither run exec nor exited"
	w.action = v.action() + ", until " + w.resource
	var own []int
	for _, c := range v.children() {
		if c.Parent == v.t.TID || c.Parent == 0 {
			own = append(own, c.PID)
		}
	}
	if len(own) > 0 { // the kernel lists children oldest first, and the thread has made none since
		v.addPID(w, own[len(own)-1])
	}
	if len(own) > 1 {
		w.infer(likely, fmt.Sprintf("PID %d has memory of its own.", own[len(own)-1]))
	}
	return w
}
