package diagnose

import (
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// idle knows the waits in which a thread has simply nothing to do.
func idle(v view) *wait {
	w := &wait{kind: evidence.KindIdle, action: v.action()}
	d, writing, transfers := v.transfer()
	switch {
	case v.t.Kernel:
		w.housekeeping = true
	case v.calls("accept", "accept4"):
		w.serving = true
	case v.calls("rt_sigtimedwait", "futex_waitv", "io_getevents", "io_pgetevents", "io_uring_enter"):
		w.housekeeping = true
	case v.calls("nanosleep", "clock_nanosleep", "clock_nanosleep_time64", "restart_syscall"):
		w.open = true
	case v.calls("pause", "msgrcv", "mq_timedreceive"):
	case transfers && !writing && (strings.HasPrefix(d.Target, "/dev/") || strings.HasPrefix(d.Target, "anon_inode:") || d.Target == "/proc/kmsg"):
		w.resource, w.serving = d.Target, d.IsFUSEServer() // a terminal, a device, a timer or a queue of events
	case !v.t.Call.Known && v.in("hrtimer_nanosleep", "do_nanosleep", "sigsuspend", "__do_sys_pause", "__ia32_sys_pause", "__x64_sys_pause"):
	default:
		return nil
	}
	return w
}

func uninterruptible(v view) *wait {
	if v.t.State != 'D' {
		return nil
	}
	return unclassified(v, rankVagueKernel)
}

func unclassified(v view, r rank) *wait {
	w := &wait{
		kind: evidence.KindUnclassified, rank: r, action: v.action(), resource: "(on what is not known)", evidence: []string{observe.KernelStack},
		cause: "it is in a wait that procwitness does not know; see its stack",
	}
	if frames := v.frames(); len(frames) > 0 && frames[0].Function != "" {
		w.resource = "(in " + frames[0].Function + ")"
		w.cause = "it waits in " + frames[0].Function + ", which procwitness does not know; see its stack"
	} else if !v.t.Call.Known {
		w.cause = "what it waits for could not be read"
	}
	if d, ok := v.file(); ok {
		w.resource = d.Target
		if v.calls("write", "writev") && (strings.HasPrefix(d.Target, "/dev/pts/") || strings.HasPrefix(d.Target, "/dev/tty")) {
			w.rank, w.cause = max(r, rankBlocked), "the terminal "+d.Target+" takes no more output"
			w.steps = []string{"Press Ctrl-Q in that terminal. If that does not help, the program behind it, such as sshd or tmux, is not reading."}
		}
	}
	return w
}
