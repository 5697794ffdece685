package kinds

import (
	"cmp"
	"math"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// maxFollowed caps the distinct waits of one process that are followed to their holders.
const maxFollowed = 1024

// Node is a process, and what each part of it is doing.
type Node struct {
	*observe.Process
	Waits    []*Wait // the one that matters most first
	ByThread map[int]*Wait
	// Asked stands for those who wait at the other end of the socket by which the process was found.
	Asked  *Wait
	byTask map[uint64]*Wait
	reach
}

// likeness is equal for threads that are sure to be in the same wait.
type likeness struct {
	state         byte
	moved, seldom bool
	tracer, call  int
	args          [6]uint64
	wchan         string
	kernel, user  *evidence.Stack
	task          taskLikeness
	inKernel      kernelLikeness
	tid           int // set where the thread itself is part of the answer
}

type taskLikeness struct {
	state  observe.TaskState
	object uint64
	frame  observe.SourceFrame
}

func (v view) likeness() likeness {
	t := v.t
	l := likeness{state: t.State, moved: v.moved(), tracer: t.TracerPID, call: t.Call.Number, wchan: t.Wchan, kernel: t.KernelStack, user: t.UserStack}
	l.seldom, l.inKernel = l.moved && v.seldomWakes(), v.kernelLikeness()
	copy(l.args[:len(v.call.Signature())], v.call.Args[:])
	switch v.call.Name {
	case "vfork", "clone", "clone3":
		l.tid = t.TID
	case "nanosleep", "clock_nanosleep":
		l.args = [6]uint64{}
	case "futex": // in a pool each thread has a futex of its own, and which does not matter
		if v.plainSleep() && v.meaning() != takesLock {
			l.args = [6]uint64{3: min(v.call.Args[3], 1)}
		}
	}
	if task := v.TaskOn(v.p, t.TID); task != nil {
		l.task = taskLikeness{task.Wait.State + 1, 0, task.OwnFrame()}
		if task.Wait.State >= observe.TaskJoins {
			l.task.object = task.Wait.Object
		}
	}
	if v.isFirst() || t.Run != nil || slices.Contains(v.p.Watched.Woke, t.TID) {
		l.tid = t.TID
	}
	return l
}

// sameness is equal for waits that are one edge of the graph.
type sameness struct {
	resource  graph.Resource
	situation Situation
	posture   graph.Posture
	escape    graph.Escape
	agency    graph.Agency
	conduct   graph.Conduct
	role      Role
	waking    Waking
	call      string
	frame     observe.SourceFrame
	lock      observe.Lock
	holders   [MaxWidth]graph.Holder
	alone     *Wait // set for a wait that is equal to no other
}

func (s *Survey) classifyAll(n *Node) {
	p := n.Process
	n.ByThread = make(map[int]*Wait, len(p.Threads))
	alike, same := map[likeness]*Wait{}, map[sameness]*Wait{}
	for i := range p.Threads {
		t := &p.Threads[i]
		if t.State == 0 || t.Dead() && !p.Zombie {
			continue
		}
		v := s.view(p, t)
		key := v.likeness()
		w := alike[key]
		if w == nil {
			w = v.settle()
			w.Task = s.TaskOn(p, t.TID)
			w = n.place(w, same)
			alike[key] = w
		}
		w.Threads, w.Waiters, n.ByThread[t.TID] = append(w.Threads, t), append(w.Waiters, ActorOf(p, t.TID)), w
		if w.Kind != evidence.KindSocket {
			w.Began = append(w.Began, v.since(t)...)
		}
	}
	n.excuseClients()
	for _, find := range duties {
		for _, w := range find(s.view(p, nil), n) {
			w.identify()
			n.Waits = append(n.Waits, w)
		}
	}
	n.sort()
	for _, w := range n.Waits[min(len(n.Waits), maxFollowed):] {
		w.Missing, w.Holders = w.Missing+len(w.Holders), nil
	}
}

// place files a wait in the node, or returns the equal one that is there already.
func (n *Node) place(w *Wait, same map[sameness]*Wait) *Wait {
	w.identify()
	key := sameness{
		resource: w.Resource, situation: w.Situation, posture: w.Posture, escape: w.Escape, agency: w.Agency,
		conduct: w.Conduct, role: w.Role, waking: w.Waking, call: w.Call,
	}
	if w.Lock != nil {
		key.lock = *w.Lock
	}
	if w.Task != nil {
		key.frame = w.Task.OwnFrame()
	}
	if copy(key.holders[:], w.Holders); w.Situation == Busy {
		key.alone = w
	}
	known := same[key]
	if known == nil {
		same[key], n.Waits = w, append(n.Waits, w)
		return w
	}
	known.attends = append(known.attends, w.attends...)
	return known
}

func (w *Wait) identify() {
	if w.Resource.Kind = string(w.Kind); w.Resource.ID == 0 {
		w.Resource.Name = w.Object
	}
}

func (n *Node) sort() {
	slices.SortStableFunc(n.Waits, func(x, y *Wait) int {
		return cmp.Or(cmp.Compare(y.Posture, x.Posture), cmp.Compare(y.precedence(), x.precedence()))
	})
}

// precedence orders waits of one posture: what is known of the whole process first, then by size.
func (w *Wait) precedence() int {
	switch {
	case w.Posture == graph.Unsure && w.IsTask():
		return math.MaxInt - int(graph.Queue-w.Aim)
	case w.Posture == graph.Works && len(w.Threads) > 0 && w.Threads[0].Run != nil:
		return int(w.Threads[0].Run.CPU)
	case len(w.Threads) == 0 && w.Task != nil:
		return w.Task.Alike
	}
	return len(w.Threads)
}

// has reports whether any wait of the process has one of the postures.
func (n *Node) has(postures ...graph.Posture) bool {
	return slices.ContainsFunc(n.Waits, func(w *Wait) bool { return slices.Contains(postures, w.Posture) })
}

// attends returns the wait of a thread that would wake for an inode, or nil.
func (n *Node) attends(inode uint64) *Wait {
	for _, w := range n.Waits {
		if w.Situation == ServesMany || slices.Contains(w.attends, inode) {
			return w
		}
	}
	return nil
}

// weigh says what each wait means for the process as a whole. Input or a child holds a process up only if it has
// nothing else to do, and a thread that waits to be woken is at rest only if there is one that could wake it.
func (n *Node) weigh() {
	first := n.ByThread[n.PID]
	if i := slices.IndexFunc(n.Waits, func(w *Wait) bool { return w.Task != nil && w.Task.Main }); i >= 0 {
		first = n.Waits[i]
	}
	occupied := n.has(graph.Works, graph.Serves)
	firstSleeps := first != nil && (first.Posture == graph.Sleeps || first.Role == Sleeper)
	wakeable := occupied || slices.ContainsFunc(n.Waits, func(w *Wait) bool {
		return w.Posture == graph.Sleeps || w.Posture == graph.Watches && (w.Agency != graph.Parked || w.Situation == Supervises)
	})
	for _, w := range n.Waits {
		passive := w.Posture == graph.Listens || w.Posture == graph.Awaits
		switch {
		case w.Posture == graph.Rests && !wakeable:
			w.Overall = graph.Unsure
		case passive && occupied && w != first && w.Kind != evidence.KindTerminal:
			w.Overall = graph.Watches
		case passive && (occupied || firstSleeps):
			w.Overall = graph.Unsure
		default:
			w.Overall = max(w.Overall, w.Posture)
		}
	}
	n.sort()
}
