package diagnose

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	"github.com/procwitness/procwitness/internal/observe"
)

// Suspicion is how much a process's pulse calls for a closer look.
type Suspicion uint8

// The suspicions.
const (
	// Cleared is for a process whose threads all wait for a client, a signal or a child. If a child is stuck, that
	// is found from the child.
	Cleared Suspicion = iota
	// Doubtful is for one that waits for events, which is rest unless it runs tasks of its own.
	Doubtful
	// Possible is for one that reads, polls or sleeps, as healthy ones do all day.
	Possible
	// Hidden is for one that only its user stacks can clear.
	Hidden
	// Likely is for one that is stopped, uninterruptible, or in a wait that is never for work.
	Likely
)

// Suspect says how much a process calls for a closer look.
func Suspect(p *observe.Pulse) (most Suspicion) {
	if p.Stalled || p.Sockets != 0 {
		most = Likely
	}
	for _, s := range p.Stances {
		most = max(most, suspect(p, s))
	}
	if most == Doubtful && kinds.IsInterpreter(p.Exe) {
		return Hidden
	}
	return most
}

// Acute reports whether a stance is one that a healthy thread soon leaves.
func Acute(s observe.Stance) bool {
	writes := strings.HasPrefix(s.Call, "send") || strings.Contains(s.Call, "write") || s.Call == "connect" || s.Call == "splice"
	return s.State == 'D' || s.State == 'T' || s.State == 't' || s.Frozen || s.Locks || writes
}

// Reaps reports whether all that a process does is to wait for a child.
func Reaps(p *observe.Pulse) bool {
	return len(p.Stances) == 1 && slices.Contains([]string{"wait4", "waitid", "waitpid", "rt_sigsuspend"}, p.Stances[0].Call)
}

func suspect(p *observe.Pulse, s observe.Stance) Suspicion {
	switch {
	case Acute(s), s.State == 'Z' && len(p.Stances) == 1:
		return Likely
	case p.Kernel, s.State == 'Z', s.State == 'X':
		return Cleared
	case s.State == 'R', strings.HasPrefix(s.Call, "futex"):
		return Hidden
	}
	switch s.Call {
	case "pause", "rt_sigtimedwait", "rt_sigsuspend", "wait4", "waitid", "waitpid", "accept", "accept4", "msgrcv":
		return Cleared
	case "epoll_wait", "epoll_pwait", "epoll_pwait2":
		return Doubtful
	}
	if kinds.IsSleeper(p.Name) && strings.Contains(s.Call, "nanosleep") {
		return Cleared
	}
	return Possible
}

// NeedsStacks reports whether a suspect cannot be classified without its user stacks.
func NeedsStacks(p *observe.Pulse) bool {
	return slices.ContainsFunc(p.Stances, func(s observe.Stance) bool { return suspect(p, s) == Hidden }) || kinds.IsInterpreter(p.Exe) && OnlyEvents(p)
}

// OnlyEvents reports whether some thread of a process waits for events, and none does anything of more interest.
func OnlyEvents(p *observe.Pulse) bool {
	most := Cleared
	for _, s := range p.Stances {
		most = max(most, suspect(p, s))
	}
	return most == Doubtful
}
