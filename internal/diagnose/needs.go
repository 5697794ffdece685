// Package diagnose follows each wait to its root, and words the result as claims and unknowns.
//
// It is a pure function of what was collected. Where it lacks something it says so in Needs, and the
// collector reads that and asks again. It imports only evidence and observe.
package diagnose

import (
	"bytes"
	"slices"
	"time"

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

// Needs is what must be read before the analysis can go further. The maps are by PID.
type Needs struct {
	Processes   []int
	Holders     bool
	Children    []int
	Maps        []int
	HostIDs     map[int][]int // threads, as the PID namespace of each process numbers them
	Descriptors map[int][]int
	Sockets     map[int][]uint64
	Memory      map[int][]observe.Range
	// Abroad says that a thread is blocked on a socket, so its peer is worth a search of other
	// network namespaces.
	Abroad bool

	// LookAgain comes last and alone: the threads of these processes, no sooner than Gap after they
	// were read. With Confirm, what they hold is to be read anew first.
	LookAgain []int
	Gap       time.Duration
	Confirm   bool
}

// None reports whether the analysis is as complete as it can be.
func (n *Needs) None() bool {
	return !n.Holders && len(n.Processes)+len(n.Children)+len(n.Maps)+len(n.HostIDs)+len(n.Descriptors)+len(n.Sockets)+len(n.Memory)+len(n.LookAgain) == 0
}

// Wants returns what to read next.
func Wants(w *observe.World) Needs {
	a := analyse(w)
	if a.needs.None() {
		a.wantSecondLook(a.verdict())
	}
	// What the cheap reads show can make the pass over the host needless.
	if n := &a.needs; len(n.Descriptors)+len(n.Sockets)+len(n.Memory) > 0 {
		n.Holders = false
	}
	return a.needs
}

func add[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

func addTo[T comparable](lists *map[int][]T, pid int, item T) {
	if *lists == nil {
		*lists = map[int][]T{}
	}
	(*lists)[pid] = add((*lists)[pid], item)
}

// Each accessor below returns what has been read, and otherwise asks for it.

// descriptor returns an open file of the thread's process.
func (v view) descriptor(fd int) (observe.Descriptor, bool) {
	d, read := v.p.Descriptors[fd]
	if !read && !v.blind && v.p.Readings.Outcome(observe.FDs).Status == evidence.StatusTruncated {
		addTo(&v.needs.Descriptors, v.p.PID, fd)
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

// memory returns bytes of the process, fewer than asked if they could not be read or are still to come.
func (v view) memory(addr uint64, length int) []byte {
	want := observe.Range{Addr: addr, Len: length}
	data, tried := v.p.Memory[want]
	if !tried && !v.blind && len(v.p.Memory)+len(v.needs.Memory[v.p.PID]) < maxRanges {
		addTo(&v.needs.Memory, v.p.PID, want)
	}
	return data
}

const maxPath = 512

// path returns the path that the thread's call works on.
func (v view) path() string {
	if addr, ok := v.t.Call.PathAddr(); ok {
		v.memory(addr, maxPath)
	}
	return CallPath(v.p, v.t)
}

// CallPath returns the path argument of a thread's call, if a wait had it read.
func CallPath(p *observe.Process, t *observe.Thread) string {
	addr, _ := t.Call.PathAddr()
	path, _, whole := bytes.Cut(p.Memory[observe.Range{Addr: addr, Len: maxPath}], []byte{0})
	if !whole {
		return ""
	}
	return string(path)
}

func (v view) socketInfo(inode uint64) (s observe.Socket, pending bool) {
	s, tried := v.world.Sockets[inode]
	if !tried && !v.blind {
		addTo(&v.needs.Sockets, v.p.PID, inode)
	}
	return s, !tried && !v.blind
}

func (v view) children() []observe.Child {
	if v.p.Readings.Find(observe.Children) == nil {
		v.needs.Children = add(v.needs.Children, v.p.PID)
	}
	return v.p.Children
}

// mappings returns the memory map of a process. pending says that it has not been tried yet.
func (a *analysis) mappings(p *observe.Process) (maps []observe.Mapping, pending bool) {
	if pending = p.Readings.Find(observe.Maps) == nil && !a.blind; pending {
		a.needs.Maps = add(a.needs.Maps, p.PID)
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
		addTo(&v.needs.HostIDs, v.p.PID, id)
	}
	return host
}

// search adds as holders the processes that have a matching descriptor of an inode.
func (v view) search(w *wait, inode uint64, match func(observe.Descriptor) bool) {
	w.seeksHolder, w.searches, w.evidence = true, true, add(w.evidence, observe.Holders)
	w.pending = w.pending || v.world.Readings.Find(observe.Holders) == nil
	var last *observe.Holding
	for _, o := range v.openingsOf(inode) {
		if o.by != last && !w.holds(o.by.PID) && match(*o.Descriptor) {
			last = o.by
			v.addHolder(w, holder{pid: o.by.PID, startTicks: o.by.StartTicks, name: o.by.Name})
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
		w.lost = w.lost || v.world.Gone[pid] || v.world.Related[pid] != nil
	default:
		w.pending = len(w.holders)+w.more < maxWidth && v.pin(pid) || w.pending
		if w.more++; len(w.unread) < maxWidth {
			w.unread = append(w.unread, pid)
		}
	}
}

func (v view) addHolder(w *wait, h holder) {
	p, tried := v.world.Related[h.pid]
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
	_, tried := a.world.Related[pid]
	return tried || pid == a.world.Subject.PID
}

// pin asks for a process, and reports whether it is yet to come.
func (a *analysis) pin(pid int) bool {
	switch {
	case a.tried(pid) || a.blind:
		return false
	case slices.Contains(a.needs.Processes, pid):
		return true
	case a.depth >= maxDepth || len(a.world.Related)+len(a.needs.Processes) >= maxRelated:
		return false
	}
	a.needs.Processes = append(a.needs.Processes, pid)
	return true
}
