package waits

import (
	"cmp"
	"slices"

	"github.com/procwitness/procwitness/internal/observe"
)

// The caps on the wakers that are listed for one wait.
const (
	MaxHolders  = 8
	MaxChildren = 64
)

// search adds as wakers the processes that have a matching descriptor. The host is searched for them only if a verdict
// comes to the wait.
func (v view) search(w *Wait, key observe.FileKey, match func(observe.Descriptor) bool) {
	w.cite(observe.Holders).Peer, w.Wakers.Searched = key, true
	var last *observe.Holding
	for _, o := range v.Look.Holdings.Of(key) {
		if o.By != last && match(*o.Descriptor) && !w.Wakers.Has(o.By.PID) && v.stillOpen(o) {
			last = o.By
			v.addWaker(w, holderOf(o.By))
		}
	}
}

func holderOf(h *observe.Holding) Actor { return Actor{PID: h.PID, Start: h.StartTicks} }

// stillOpen checks a find of the search, which several analyses may share, against a table that was read since.
func (v view) stillOpen(o observe.Opening) bool {
	p := v.Look.Process(o.By.PID)
	if p == nil || p.StartTicks != o.By.StartTicks || !p.Readings.Outcome(observe.FDs).IsOK() {
		return true
	}
	return p.Descriptors[o.FD].Key() == o.Key()
}

// addPID adds a waker that the kernel names by PID or TID alone. Its identity comes from pinning it.
func (v view) addPID(w *Wait, id int) {
	w.Wakers.Searched = true
	pid := cmp.Or(v.World.Leaders[id], id)
	p, tried := v.Look.Processes[pid]
	switch {
	case pid <= 0 || w.Wakers.Has(pid) || slices.Contains(w.Wakers.Unread, pid):
	case p != nil:
		v.addWaker(w, ActorOf(p, 0))
	case v.World.Gone[pid]:
		w.Wakers.Changed = true
	case tried:
		w.Wakers.Unknown = true
	default:
		w.leaveOut(pid)
	}
}

func (v view) addWaker(w *Wait, a Actor) {
	switch p := v.World.Processes[a.PID]; {
	case p != nil && (p.Raced || p.StartTicks != a.Start), v.World.Gone[a.PID]: // it is no longer that process
		w.Wakers.Changed = true
	case len(w.Wakers.Actors) == w.Width():
		w.leaveOut(a.PID)
	default:
		w.Wakers.Actors = append(w.Wakers.Actors, a)
	}
}

// Width returns how many wakers are listed at most.
func (w *Wait) Width() int {
	if w.Wants == End {
		return MaxChildren
	}
	return MaxHolders
}

func (w *Wait) leaveOut(pid int) {
	if w.Wakers.Missing++; len(w.Wakers.Unread) < w.Width() {
		w.Wakers.Unread = append(w.Wakers.Unread, pid)
	}
}

func (w *Wait) dropWaker(pid int) {
	w.Wakers.Actors = slices.DeleteFunc(w.Wakers.Actors, func(a Actor) bool { return a.PID == pid })
}

// preferOthers drops the waiting process from the wakers, unless it is the only one: a forgotten copy of the other end
// matters once nobody else has it.
func (w *Wait) preferOthers() {
	if len(w.Wakers.Actors) > 1 {
		w.dropWaker(w.Of.PID)
	}
}

// ParentOf returns the parent of a process that was pinned or found by the search, or 0.
func (s *Survey) ParentOf(pid int) int {
	if p := s.Look.Process(pid); p != nil {
		return p.PPID
	}
	if h := s.Look.Holdings.Find(pid); h != nil {
		return h.PPID
	}
	return 0
}

// Descends reports whether a process is known to be a descendant of another.
func (s *Survey) Descends(pid, ancestor int) bool {
	const generations = 64 // reads at different times can show a loop
	for range generations {
		if pid = s.ParentOf(pid); pid == 0 || pid == ancestor {
			break
		}
	}
	return pid == ancestor && pid != 0
}
