package kinds

import (
	"cmp"
	"slices"

	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The caps on how far waits are followed.
const (
	maxDepth   = 8   // processes along one chain, after the seed
	MaxWidth   = 8   // holders followed for one wait
	MaxRelated = 32  // other processes, for one seed
	maxInAll   = 256 // and for all the seeds of one analysis
)

// search adds as holders the processes that have a matching descriptor.
func (v view) search(w *Wait, key observe.FileKey, match func(observe.Descriptor) bool) {
	w.cite(observe.Holders).searched()
	if w.wants = key; v.World.Readings.Find(observe.Holders) == nil && !v.blind {
		w.Search = Pending
	}
	var last *observe.Holding
	for _, o := range v.World.Holdings.Of(key) {
		if o.By != last && match(*o.Descriptor) && !w.HeldBy(o.By.PID) && v.stillOpen(o) {
			last = o.By
			v.addHolder(w, holderOf(o.By))
		}
	}
}

func holderOf(h *observe.Holding) graph.Actor {
	return graph.Actor{Process: graph.Process{PID: h.PID, Start: h.StartTicks}}
}

// stillOpen checks a find of the search, which several analyses may share, against a table that was read since.
func (v view) stillOpen(o observe.Opening) bool {
	p := v.World.Process(o.By.PID)
	if p == nil || p.StartTicks != o.By.StartTicks || !p.Readings.Outcome(observe.FDs).IsOK() {
		return true
	}
	return p.Descriptors[o.FD].Key() == o.Key()
}

func (w *Wait) searched() { w.Search = max(w.Search, Searched) }

func (w *Wait) pending(yes bool) {
	if yes {
		w.Search = Pending
	}
}

func (w *Wait) changed() {
	if w.Search != Pending {
		w.Search = Changed
	}
}

// addPID adds a holder that the kernel names by PID or TID alone. Its identity comes from pinning it.
func (v view) addPID(w *Wait, id int) {
	w.searched()
	pid := cmp.Or(v.World.Leaders[id], id)
	switch p := v.World.Process(pid); {
	case pid <= 0 || w.HeldBy(pid) || slices.Contains(w.Unread, pid):
	case p != nil:
		v.addHolder(w, ActorOf(p, 0))
	case v.World.Gone[pid] || v.World.Processes[pid] != nil:
		w.changed()
	case v.Tried(pid):
	default:
		w.pending(len(w.Holders)+w.Missing < MaxWidth && v.pin(pid))
		w.leaveOut(pid)
	}
}

func (v view) addHolder(w *Wait, h graph.Actor) {
	p := v.World.Processes[h.Process.PID]
	switch {
	case p != nil && (p.Raced || p.StartTicks != h.Process.Start), v.World.Gone[h.Process.PID]: // it is no longer that process
		w.changed()
	case len(w.Holders) == MaxWidth:
		w.leaveOut(h.Process.PID)
	default:
		w.Holders = append(w.Holders, graph.Holder{Actor: h})
	}
}

func (w *Wait) leaveOut(pid int) {
	if w.Missing++; len(w.Unread) < MaxWidth {
		w.Unread = append(w.Unread, pid)
	}
}

// Tried reports whether a process has been asked for.
func (s *Survey) Tried(pid int) bool {
	_, tried := s.World.Processes[pid]
	return tried
}

// pin asks for a process, and reports whether it is yet to come.
func (s *Survey) pin(pid int) bool {
	seeds := len(s.World.Seeds)
	switch {
	case s.Tried(pid) || s.blind:
		return false
	case slices.Contains(s.Needs.Processes, pid):
		return true
	case s.depth >= maxDepth || len(s.World.Processes)-seeds+len(s.Needs.Processes) >= min(seeds*MaxRelated, maxInAll):
		return false
	}
	s.Needs.Processes = append(s.Needs.Processes, pid)
	return true
}

// parentOf returns the parent of a process that was pinned or found by the search, or 0.
func (s *Survey) parentOf(pid int) int {
	if p := s.World.Process(pid); p != nil {
		return p.PPID
	}
	if h := s.World.Holdings.Find(pid); h != nil {
		return h.PPID
	}
	return 0
}

// heldByChild reports whether a child of the waiting process is among the holders.
func (v view) heldByChild(w *Wait) bool {
	return slices.ContainsFunc(w.Holders, func(h graph.Holder) bool { return v.parentOf(h.Process.PID) == v.p.PID })
}
