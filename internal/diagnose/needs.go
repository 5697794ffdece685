// Package diagnose follows each wait to its root, and words the result as claims and unknowns.
//
// It is a pure function of what was collected. Where it lacks something it says so in Needs, and the
// collector reads that and asks again. It imports only evidence and observe.
package diagnose

import (
	"maps"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// The caps on the wait graph.
const (
	maxFollowed = 1024 // distinct waits of one process
	maxDepth    = 8    // processes along one chain, after the subject
	maxWidth    = 8    // holders followed for one wait
	maxRelated  = 32   // processes in all
	maxRanges   = 4096
)

// Wants returns what to read next.
func Wants(w *observe.World) (needs observe.Needs) {
	for _, seed := range w.Seeds {
		a := analyse(w, seed)
		if a.needs.None() {
			a.wantSecondLook(a.verdict())
		}
		if needs = *a.needs; !needs.None() {
			break
		}
	}
	// What the cheap reads show can make the pass over the host needless.
	if needs.Has(observe.FDs, observe.Sockets, observe.WaitMemory) {
		needs.Drop(observe.Holders)
	}
	return needs
}

// Analysis is the findings about a world.
type Analysis struct{ world *observe.World }

// Analyse follows the waits of every seed.
func Analyse(w *observe.World) Analysis { return Analysis{w} }

// Related returns the other processes that were read for a seed.
func (a Analysis) Related(seed observe.Seed) []int {
	return slices.DeleteFunc(slices.Sorted(maps.Keys(a.world.Processes)), func(pid int) bool { return pid == seed.PID })
}

func add[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// Each accessor below returns what has been read, and otherwise asks for it.

// descriptor returns an open file of the thread's process.
func (v view) descriptor(fd int) (observe.Descriptor, bool) {
	d, read := v.p.Descriptors[fd]
	if !read && !v.blind && v.p.Readings.Outcome(observe.FDs).Status == evidence.StatusTruncated {
		v.needs.ReadID(observe.FDs, v.p.PID, uint64(fd))
	}
	return d, d.Target != ""
}

// file returns the descriptor that the thread's call works on.
func (v view) file() (observe.Descriptor, bool) {
	if fd, ok := v.t.Call.FD(); ok {
		return v.descriptor(fd)
	}
	return observe.Descriptor{}, false
}

// peek returns a value in the memory of the process.
func (v view) peek(shape observe.Shape, addr uint64, count int) observe.Peeked {
	want := observe.Peek{Shape: shape, Addr: addr, Count: count}
	value, tried := v.p.Peeks[want]
	if !tried && !v.blind && len(v.p.Peeks) < maxRanges {
		v.needs.ReadMemory(v.p.PID, want, maxRanges-len(v.p.Peeks))
	}
	return value
}

// path returns the path that the thread's call works on.
func (v view) path() string {
	if addr, ok := v.t.Call.PathAddr(); ok {
		return v.peek(observe.ShapePath, addr, 0).Text
	}
	return ""
}

func (v view) socketInfo(inode uint64) (s observe.Socket, pending bool) {
	s, tried := v.p.Sockets[inode]
	if !tried && !v.blind {
		v.needs.Read(observe.Sockets, v.p.PID)
	}
	return s, !tried && !v.blind
}

func (v view) children() []observe.Child {
	if v.p.Readings.Find(observe.Children) == nil {
		v.needs.Read(observe.Children, v.p.PID)
	}
	return v.p.Children
}

// mappings returns the memory map of a process. pending says that it has not been tried yet.
func (a *analysis) mappings(p *observe.Process) (maps []observe.Mapping, pending bool) {
	if pending = p.Readings.Find(observe.Maps) == nil && !a.blind; pending {
		a.needs.Read(observe.Maps, p.PID)
	}
	return p.Maps, pending
}

// hostID translates the ID of a thread from the process's PID namespace. It is 0 if there is none.
func (v view) hostID(id int) int {
	if len(v.p.NSPIDs) <= 1 {
		return id
	}
	host, tried := v.p.HostIDs[id]
	if !tried && !v.blind {
		v.needs.ReadID(observe.HostIDs, v.p.PID, uint64(id))
	}
	return host
}

// search adds as holders the processes that have a matching descriptor of an inode.
func (v view) search(w *wait, key observe.FileKey, match func(observe.Descriptor) bool) {
	w.seeksHolder, w.searches, w.evidence = true, true, add(w.evidence, observe.Holders)
	w.pending = w.pending || v.world.Readings.Find(observe.Holders) == nil
	var last *observe.Holding
	for _, o := range v.world.Holdings.Of(key) {
		if o.By != last && !w.holds(o.By.PID) && match(*o.Descriptor) {
			last = o.By
			v.addHolder(w, holder{pid: o.By.PID, startTicks: o.By.StartTicks, name: o.By.Name})
		}
	}
}

// addPID adds a holder that the kernel names by PID or TID alone. Its identity comes from pinning it.
func (v view) addPID(w *wait, id int) {
	w.seeksHolder = true
	pid := id
	if leader, isThread := v.world.Leaders[id]; isThread {
		pid = leader
	}
	switch p := v.world.Process(pid); {
	case pid <= 0 || w.holds(pid) || slices.Contains(w.unread, pid):
	case p != nil:
		v.addHolder(w, holder{pid: pid, startTicks: p.StartTicks, name: p.Name})
	case v.tried(pid):
		w.lost = w.lost || v.world.Gone[pid] || v.world.Processes[pid] != nil
	default:
		w.pending = len(w.holders)+w.more < maxWidth && v.pin(pid) || w.pending
		if w.more++; len(w.unread) < maxWidth {
			w.unread = append(w.unread, pid)
		}
	}
}

func (v view) addHolder(w *wait, h holder) {
	p, tried := v.world.Processes[h.pid]
	switch {
	case tried && p != nil && (p.Raced || p.StartTicks != h.startTicks), v.world.Gone[h.pid]: // it is no longer that process
		w.lost = true
	case len(w.holders) == maxWidth:
		if w.more++; len(w.unread) < maxWidth {
			w.unread = append(w.unread, h.pid)
		}
	default:
		w.holders = append(w.holders, h)
	}
}

func (a *analysis) tried(pid int) bool {
	_, tried := a.world.Processes[pid]
	return tried || pid == a.subject.PID
}

// pin asks for a process, and reports whether it is yet to come.
func (a *analysis) pin(pid int) bool {
	switch {
	case a.tried(pid) || a.blind:
		return false
	case slices.Contains(a.needs.Processes, pid):
		return true
	case a.depth >= maxDepth || len(a.world.Processes)+len(a.needs.Processes) >= maxRelated+len(a.world.Seeds):
		return false
	}
	a.needs.Processes = append(a.needs.Processes, pid)
	return true
}
