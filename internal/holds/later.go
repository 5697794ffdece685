package holds

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Later is what has been read again of the processes behind some causes. The zero value has read nothing.
type Later struct {
	read map[int]*reading
	gone map[int]bool
	// locks are the host's, which show those that are kept through a mapping or by an heir.
	locks []observe.Lock
}

// reading is the bundle of a process, without its stacks and artifacts.
type reading struct {
	process
	startTicks uint64
	complete   bool
	verdict    evidence.Diagnosis
	waits      []evidence.Wait
	spins      bool
}

// Add takes in a later bundle.
func (l *Later) Add(b *evidence.Bundle) {
	if rows := locksIn(b); len(rows) > 0 {
		l.locks = rows
	}
	if b.Subject.Kind != evidence.SubjectProcess || b.Subject.StartTicks == nil || b.Diagnosis == nil {
		return
	}
	if l.read == nil {
		l.read = map[int]*reading{}
	}
	l.read[b.Subject.PID] = &reading{
		process: processIn(b, b.Subject.PID), startTicks: *b.Subject.StartTicks, verdict: *b.Diagnosis, waits: b.Waits,
		complete: evidence.BuiltinContract().Completeness(b) == evidence.Complete,
		spins:    slices.ContainsFunc(b.SeenCauses(), func(s evidence.SeenCause) bool { return s.Cause.Kind == evidence.KindRunning }),
	}
}

// AddGone takes in PIDs that no process has.
func (l *Later) AddGone(pids ...int) {
	if l.gone == nil {
		l.gone = map[int]bool{}
	}
	for _, pid := range pids {
		l.gone[pid] = true
	}
}

// Lacks returns the processes behind a cause that are still to be read.
func (l *Later) Lacks(cause *evidence.Cause) (pids []int) {
	for _, p := range cause.Culprits {
		pids = append(pids, p.PID)
	}
	for _, w := range cause.Chain {
		pids = append(pids, w.Waiter.PID)
	}
	for _, h := range cause.Holds {
		pids = append(pids, h.Holder.PID)
	}
	return slices.DeleteFunc(pids, func(pid int) bool { return pid <= 0 || l.gone[pid] || l.read[pid] != nil })
}

// find returns nil for a process that was not read, or is gone. Start ticks of 0 stand for any.
func (l *Later) find(p evidence.Party) (r *reading, gone bool) {
	r = l.read[p.PID]
	if l.gone[p.PID] || r != nil && p.StartTicks != 0 && r.startTicks != p.StartTicks {
		return nil, true
	}
	return r, false
}

// dead reports whether only the exit status of a process is left, which holds nothing.
func (r *reading) dead() bool {
	return len(r.threads) > 0 && !slices.ContainsFunc(r.threads, func(t evidence.Thread) bool { return t.State != "Z" && t.State != "X" })
}
