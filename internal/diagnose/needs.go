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
	maxDepth   = 8  // processes along one chain, after the subject
	maxWidth   = 8  // holders followed for one wait
	maxRelated = 32 // processes in all
	maxRanges  = 4096
)

// How long a second look waits after the first.
const (
	waitGap     = 20 * time.Millisecond
	cycleGap    = 100 * time.Millisecond
	maxQuotaGap = time.Second
)

// Needs is what must be read before the analysis can go further. The maps are by PID.
type Needs struct {
	Processes   []int
	Holders     bool
	Children    []int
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
	return !n.Holders && len(n.Processes)+len(n.Children)+len(n.Descriptors)+len(n.Sockets)+len(n.Memory)+len(n.LookAgain) == 0
}

// Wants returns what to read next.
func Wants(w *observe.World) Needs {
	a := analyse(w)
	if a.needs.None() {
		a.wantSecondLook(a.verdict())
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
	if !read && v.p.Readings.Outcome(observe.FDs).Status == evidence.StatusTruncated {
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

// memory returns bytes of the process, fewer than asked if they could not be read. pending says that
// they have not been tried yet.
func (v view) memory(addr uint64, length int) (data []byte, pending bool) {
	want := observe.Range{Addr: addr, Len: length}
	data, tried := v.p.Memory[want]
	if !tried && !v.blind && len(v.p.Memory)+len(v.needs.Memory[v.p.PID]) < maxRanges {
		addTo(&v.needs.Memory, v.p.PID, want)
		return nil, true
	}
	return data, false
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

// search adds as holders the processes that have a matching descriptor.
func (v view) search(w *wait, match func(observe.Descriptor) bool) {
	w.seeksHolder, w.evidence = true, add(w.evidence, observe.Holders)
	if v.world.Readings.Find(observe.Holders) == nil {
		v.needs.Holders, w.pending = true, true
	}
	for _, holding := range v.world.Holdings {
		if !w.holds(holding.PID) && slices.ContainsFunc(holding.Descriptors, match) {
			v.addHolder(w, holder{pid: holding.PID, startTicks: holding.StartTicks, name: holding.Name})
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
	case pid <= 0 || w.holds(pid):
	case p != nil:
		v.addHolder(w, holder{pid: pid, startTicks: p.StartTicks, name: p.Name})
	case len(w.holders)+w.more < maxWidth && v.pin(pid):
		w.more, w.pending = w.more+1, true
	case !v.tried(pid):
		w.more++
	}
}

func (v view) addHolder(w *wait, h holder) {
	p, tried := v.world.Related[h.pid]
	switch {
	case tried && p != nil && (p.Raced || p.StartTicks != h.startTicks): // it is no longer that process
	case len(w.holders) == maxWidth:
		w.more++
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
		a.capped = true
		return false
	}
	a.needs.Processes = append(a.needs.Processes, pid)
	return true
}

// wantSecondLook asks for the proof that the threads behind a verdict are standing still.
func (a *analysis) wantSecondLook(v verdict) {
	confirm := v.cycle != nil && a.world.Earlier == nil
	a.needs.Gap, a.needs.Confirm = waitGap, confirm
	if confirm {
		a.needs.Gap = cycleGap
	}
	look := func(p *observe.Process) {
		if confirm || p.Readings.Find(observe.SecondLook) == nil {
			a.needs.LookAgain = add(a.needs.LookAgain, p.PID)
		}
	}
	for _, w := range v.chain {
		if w.kind != evidence.KindZombie {
			look(w.process)
		}
	}
	for _, p := range a.order {
		onChain := p == a.world.Subject || slices.ContainsFunc(v.chain, func(w *wait) bool { return w.holds(p.PID) })
		if gap := quotaGap(p); gap > 0 && onChain && p.Readings.Find(observe.SecondLook) == nil {
			look(p)
			a.needs.Gap = max(a.needs.Gap, gap)
		}
	}
}
