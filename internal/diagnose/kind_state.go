package diagnose

import (
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// The kinds that a thread's state gives outright.

func zombie(v view) *wait {
	if !v.p.Zombie {
		return nil
	}
	w := &wait{
		kind: evidence.KindZombie, rank: rankHalted, action: "exited, its exit status is unread", resource: "its exit status", relation: "parent is",
		shallow: true, open: true, evidence: []string{observe.Stat},
		blame: "is its parent and has not reaped it", cause: "its parent has not reaped it",
		steps: []string{"A zombie holds nothing but its PID, and no signal removes it. It goes when its parent calls wait, or ends."},
	}
	v.addPID(w, v.p.PPID)
	return w
}

func traced(v view) *wait {
	if v.t.State != 't' {
		return nil
	}
	w := &wait{
		kind: evidence.KindTraced, rank: rankHalted, action: "stopped", resource: "under ptrace", relation: "traced by", shallow: true,
		blame: "traces it and has not let it go on", cause: "a tracer that cannot be seen from here has stopped it",
		steps: []string{"The process goes on when its tracer resumes it, detaches or ends. SIGCONT has no effect."},
	}
	v.addPID(w, v.t.TracerPID)
	return w
}

func stopped(v view) *wait {
	if v.t.State != 'T' {
		return nil
	}
	return &wait{
		kind: evidence.KindStopped, rank: rankHalted, action: "stopped", resource: "by a signal",
		cause: "it got a stop signal, whose sender the kernel does not record",
		steps: []string{fmt.Sprintf("If nobody stopped it on purpose, resume it: kill -CONT %d", v.p.PID)},
	}
}

func running(v view) *wait {
	if v.t.State != 'R' {
		return nil
	}
	return &wait{kind: evidence.KindRunning}
}
