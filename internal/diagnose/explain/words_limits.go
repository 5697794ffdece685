package explain

import (
	"cmp"
	"fmt"
	"path"
	"slices"
	"strings"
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
		steps:     []string{fmt.Sprintf("Raise the limit, which leaves less memory for the rest of the host: echo %d > %s", 2*m.Max, limitFile(m.Limit))},
	}
}

// limitFile returns the path of a limit, where cgroups are usually mounted.
func limitFile(l observe.Limit) string {
	hierarchy := ""
	if l.File == "memory.limit_in_bytes" || strings.HasPrefix(l.File, "blkio.") {
		hierarchy, _, _ = strings.Cut(l.File, ".")
	}
	return Quote(path.Join("/sys/fs/cgroup", hierarchy, l.Cgroup, l.File))
}

// cgroupFile returns the path of a control file that has a name in each version of cgroups.
func cgroupFile(p *observe.Process, cgroup, controller, v1, v2 string) string {
	if slices.ContainsFunc(p.Cgroups, func(m observe.Membership) bool { return slices.Contains(m.Controllers, controller) }) {
		return Quote(path.Join("/sys/fs/cgroup", controller, cgroup, v1))
	}
	return Quote(path.Join("/sys/fs/cgroup", cgroup, v2))
}

// raising suggests to raise the limit for which a call fails, or that throttles the I/O at the end of the chain.
func (t *explainer) raising() []string {
	switch r := t.Last.Resource.(type) {
	case waits.Storage:
		if r.Limit != nil {
			return []string{"Raise the limit in " + limitFile(*r.Limit) + ". That leaves less of the disk for other cgroups."}
		}
	case waits.Retry:
		setting := "fs.inotify.max_user_instances"
		switch l := r.Limit; {
		case l != nil:
			return []string{fmt.Sprintf("Raise the limit, which only buys time if tasks leak: echo %d > %s", 2*l.Max, cgroupFile(t.Last.Of.Process, l.Cgroup, "pids", l.File, l.File))}
		case r.Inotify == nil, r.Try.Err != syscall.ENOSPC && t.Last.Of.FilesOpen >= t.Last.Of.FileLimit:
			return nil
		case r.Try.Err == syscall.ENOSPC:
			setting = "fs.inotify.max_user_watches"
		}
		return []string{"Raise the limit, which lets every user pin more kernel memory: sysctl " + setting + "=NUMBER"}
	}
	return nil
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
func (t *explainer) throttled() string {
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
func (t *explainer) discardsTerm() string {
	for _, step := range t.Chain {
		for _, a := range step.Wakers.Actors {
			if p := t.World.Process(a.PID); step.Wants == waits.End && p != nil && discardsTerm(p) {
				return "; " + labelOf(p) + " " + noHandler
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
