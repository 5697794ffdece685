package waits

import (
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Guesses classifies threads from their state, call and kernel stack alone. Threads that are alike in those share
// one answer.
type Guesses map[guessKey]*Wait

type guessKey struct {
	stack       *evidence.Stack
	state       byte
	kernel      bool
	wchan, call string
	args        [2]uint64
}

// Of returns the wait of a thread, without wakers.
func (g Guesses) Of(t *observe.Thread) *Wait {
	key := guessKey{stack: t.KernelStack, state: t.State, kernel: t.Kernel, wchan: t.Wchan, call: t.Call.Name}
	switch t.Call.Name {
	case "futex":
		key.args = [2]uint64{t.Call.Args[1], min(uint64(uint32(t.Call.Args[2])), contended+1)}
	case "fcntl", "fcntl64":
		key.args[0] = t.Call.Args[1]
	}
	if g[key] == nil {
		s := New(&observe.World{}, Spans{}, "")
		s.blind = true
		g[key] = s.view(newNode(&observe.Process{Identity: observe.Identity{PID: t.PID, Zombie: t.State == 'Z'}}), t).classify()[0]
	}
	return g[key]
}

// KindOf returns the kind of a thread's wait. One that is rest only if the whole process bears it out is unclassified.
func (g Guesses) KindOf(t *observe.Thread) evidence.WaitKind {
	switch w := g.Of(t); {
	case w.IsSource(), t.Kernel && w.Wants == Work:
		return evidence.KindIdle
	case w.Wants == Work, w.Wants == WakeUp, w.Wants == Time:
		return evidence.KindUnclassified
	default:
		return w.ID().Kind
	}
}
