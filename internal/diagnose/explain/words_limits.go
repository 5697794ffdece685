package explain

import (
	"cmp"
	"fmt"
	"slices"
	"syscall"

	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

func thrashWords(m waits.MemoryMax) phrase {
	return phrase{
		action: "thrashing", resource: m.File + " of cgroup " + m.Cgroup,
		cause: fmt.Sprintf("the cgroup %s is at its %s of %.4g MiB, and the process faults %d pages a second back in",
			m.Cgroup, m.File, float64(m.Max)/(1<<20), m.FaultsPerSecond),
		falsifier: "The process is no faster with the limit lifted.",
		steps:     []string{"Raise the limit, or make the cgroup use less. While pages can be dropped, the OOM killer ends nothing."},
	}
}

// limitBehind names the limit for which a call fails.
func limitBehind(w wait, r waits.Retry) string {
	switch l := r.Limit; {
	case l != nil:
		return fmt.Sprintf(", as the cgroup %s has %d tasks and its %s is %d", l.Cgroup, l.Used, l.File, l.Max) + around(": ", filled(l.Filler), "")
	case r.Inotify == nil:
	case r.Try.Err == syscall.ENOSPC:
		return ", as its user is at the limit on inotify watches" + inotifyLimit("watches", r.Inotify.Watches)
	case w.Of.FilesOpen < w.Of.FileLimit:
		return ", as its user is at the limit on inotify instances" + inotifyLimit("instances", r.Inotify.Instances)
	}
	return ""
}

func inotifyLimit(of, value string) string {
	return around(": fs.inotify.max_user_"+of+" is ", value, ", and a user namespace may have a lower user.max_inotify_"+of)
}

func filled(f observe.Filler) string {
	switch most := max(f.Threads, f.Children, f.Zombies); {
	case most < 2:
		return ""
	case most == f.Zombies:
		return fmt.Sprintf("%s has %d zombie children that it has not reaped", label(f.Name, f.PID), most)
	case most == f.Children:
		return fmt.Sprintf("%s has %d children", label(f.Name, f.PID), most)
	}
	return fmt.Sprintf("%s has %d threads", label(f.Name, f.PID), f.Threads)
}

// throttled names the limit on the I/O at which a chain ends, whether or not that gets on.
func (t *teller) throttled() string {
	for _, step := range []diagnose.Step{t.Last, t.Doing} {
		if step.Wait == nil {
			continue
		}
		if s, _ := step.Resource.(waits.Storage); s.Limit != nil {
			return fmt.Sprintf("; the cgroup %s throttles its I/O: %s is %s %s", s.Limit.Cgroup, s.Limit.File, s.Limit.Device, s.Limit.Rates)
		}
	}
	return ""
}

// discardsTerm names a process whose end is waited for, and that SIGTERM does not end.
func (t *teller) discardsTerm() string {
	for _, step := range t.Chain {
		for _, a := range step.Wakers.Actors {
			if p := t.World.Process(a.PID); step.Wants == waits.End && p != nil && discardsTerm(p) {
				return "; " + label(p.Name, p.PID) + " " + noHandler
			}
		}
	}
	return ""
}

const noHandler = "is PID 1 of its namespace and has no handler for SIGTERM, so the kernel discards that signal"

// While a thread waits for signals, the kernel shows them as not blocked.
func discardsTerm(p *observe.Process) bool {
	return p.DiscardsTerm && !slices.ContainsFunc(p.Threads, func(t observe.Thread) bool { return cmp.Or(t.Call.Name, "rt_sigtimedwait") == "rt_sigtimedwait" })
}
