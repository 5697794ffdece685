package waits

import (
	"cmp"
	"slices"
	"sort"

	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Node is a process, and what each part of it wants.
type Node struct {
	*observe.Process
	Current []observe.Thread // its threads as this look has them
	Waits   []*Wait
	// Main is the thread or task in which the program began.
	Main Actor
	// Language is its runtime, read or not.
	Language known.Runtime

	ofThread  [][]*Wait // in the order of Current. Threads that are alike share a slice
	ofTask    map[Actor][]*Wait
	byNSTID   map[int]*observe.Thread // made when it is first needed
	selected  map[*Filter][]*Wait
	byInode   map[uint64][]observe.Descriptor
	readers   map[uint64]*Wait
	taskByID  map[observe.TaskID]*observe.Task
	taskByTID map[int]*observe.Task
	byClient  map[uint64]*observe.Task // by the inode of the socket on which it serves its client
	tries     map[int][]*observe.Try   // by TID, without those of its children
	sockets   []observe.Socket
}

func newNode(p *observe.Process) *Node {
	n := &Node{
		Process: p, Current: p.Current(), Main: ActorOf(p, p.PID), Language: known.RuntimeOf(p),
		ofTask:  map[Actor][]*Wait{},
		byInode: map[uint64][]observe.Descriptor{}, readers: map[uint64]*Wait{}, tries: map[int][]*observe.Try{},
		taskByID: map[observe.TaskID]*observe.Task{}, taskByTID: map[int]*observe.Task{}, byClient: map[uint64]*observe.Task{},
	}
	n.ofThread = make([][]*Wait, len(n.Current))
	if first := n.Thread(p.PID); first == nil || first.Dead() { // the oldest that is left stands for it
		if i := slices.IndexFunc(n.Current, func(t observe.Thread) bool { return !t.Dead() }); i >= 0 {
			n.Main.TID = n.Current[i].TID
		}
	}
	for _, d := range p.Descriptors {
		n.byInode[d.Inode] = append(n.byInode[d.Inode], d)
	}
	for i := range p.Watched.Tries {
		if try := &p.Watched.Tries[i]; try.Child == "" {
			n.tries[try.TID] = append(n.tries[try.TID], try)
		}
	}
	for i := range p.Runtime.Tasks {
		task := &p.Runtime.Tasks[i]
		// A thread goes by the task that it is, and not by a coroutine that it runs just now.
		if n.taskByID[task.ID] = task; task.TID != 0 && (n.taskByTID[task.TID] == nil || task.OwnsThread) {
			n.taskByTID[task.TID] = task
		}
		if d := p.Descriptors[task.Client]; task.HasClient && d.IsSocket() {
			n.byClient[d.Inode] = task
		}
		if task.Main && (!task.OwnsThread || n.Main.Task == 0) {
			n.Main = n.actorOf(task)
		}
	}
	return n
}

// actorOf returns the actor that stands for a task: its thread, if the task is that or waits in it.
func (n *Node) actorOf(task *observe.Task) Actor {
	if task.OwnsThread || task.TID != 0 && task.Wait.State == observe.TaskInThread {
		return ActorOf(n.Process, task.TID)
	}
	a := ActorOf(n.Process, 0)
	a.Task = uint64(task.ID)
	return a
}

// WaitsOf returns the waits of the process, or of one of its threads or tasks.
func (n *Node) WaitsOf(a Actor) []*Wait {
	if a.Whole() {
		return n.Waits
	}
	if i, isThread := n.indexOf(a); isThread {
		return n.ofThread[i]
	}
	return n.ofTask[a]
}

func (n *Node) addWaitOf(a Actor, w *Wait) {
	if i, isThread := n.indexOf(a); isThread {
		n.ofThread[i] = append(slices.Clip(n.ofThread[i]), w)
	} else {
		n.ofTask[a] = append(n.ofTask[a], w)
	}
}

// indexOf returns the place in Current of an actor that is a thread.
func (n *Node) indexOf(a Actor) (i int, isThread bool) {
	return sort.Find(len(n.Current), func(i int) int { return a.TID - n.Current[i].TID })
}

// Thread returns a thread as this look has it, or nil.
func (n *Node) Thread(tid int) *observe.Thread { return observe.FindThread(n.Current, tid) }

// threadKnownAs returns the living thread that has an ID in the process's own PID namespace, or nil.
func (n *Node) threadKnownAs(nstid int) *observe.Thread {
	if n.byNSTID == nil {
		n.byNSTID = make(map[int]*observe.Thread, len(n.Current))
		for i := range n.Current {
			if t := &n.Current[i]; !t.Dead() {
				n.byNSTID[cmp.Or(t.NSTID, t.TID)] = t
			}
		}
	}
	return n.byNSTID[nstid]
}

// TaskOf returns the task that an actor is or runs, or nil.
func (n *Node) TaskOf(a Actor) *observe.Task {
	if a.TID == 0 {
		return n.taskByID[observe.TaskID(a.Task)]
	}
	return n.taskByTID[a.TID]
}

// Serves returns the task that serves the client on a socket, if the runtime says which that is.
func (n *Node) Serves(inode uint64) (a Actor, isKnown bool) {
	if task := n.byClient[inode]; task != nil {
		return n.actorOf(task), true
	}
	return a, false
}

// ReaderOf returns a wait that would end for data or a client on an inode, or nil.
func (n *Node) ReaderOf(inode uint64) *Wait { return n.readers[inode] }

// Has reports whether any of the process's waits fits.
func (n *Node) Has(fits func(*Wait) bool) bool { return slices.ContainsFunc(n.Waits, fits) }

// Filter picks waits by what they are, and by nothing else.
type Filter struct{ Fits func(*Wait) bool }

// Select returns the waits that pass a filter. It goes through them only once, so it may be asked for each of them.
func (n *Node) Select(filter *Filter) []*Wait {
	found, known := n.selected[filter]
	if !known {
		found = slices.DeleteFunc(slices.Clone(n.Waits), func(w *Wait) bool { return !filter.Fits(w) })
		if n.selected == nil {
			n.selected = map[*Filter][]*Wait{}
		}
		n.selected[filter] = found
	}
	return found
}

// Any reports whether some wait passes a filter.
func (n *Node) Any(filter *Filter) bool { return len(n.Select(filter)) > 0 }

// HasOpen reports whether the process has a descriptor of an inode.
func (n *Node) HasOpen(inode uint64) bool { return inode != 0 && len(n.byInode[inode]) > 0 }

// opens reports whether the process has a matching descriptor of an inode.
func (n *Node) opens(inode uint64, match func(observe.Descriptor) bool) bool {
	return slices.ContainsFunc(n.byInode[inode], match)
}

func (n *Node) addWait(w *Wait) {
	n.Waits = append(n.Waits, w)
	for _, inode := range w.reads {
		if known := n.readers[inode]; known == nil || known.Loop && !w.Loop {
			n.readers[inode] = w
		}
	}
}

// markAwaited marks the waits of those whom others depend on: the main thread, the holders of locks that their siblings
// want, and whomever those join.
func (n *Node) markAwaited() {
	queue, seen := []Actor{n.Main}, map[Actor]bool{}
	for _, w := range n.Waits {
		if w.Wants == Share {
			queue = append(queue, w.Wakers.Actors...)
		}
	}
	takesWork := func(a Actor) bool {
		return n.isPart(a) && slices.ContainsFunc(n.WaitsOf(a), func(own *Wait) bool { return own.Wants == Work })
	}
	for ; len(queue) > 0; queue = queue[1:] {
		if !n.isPart(queue[0]) || seen[queue[0]] {
			continue
		}
		seen[queue[0]] = true
		for _, w := range n.WaitsOf(queue[0]) {
			// Where one of those who are joined takes work, that is how a server runs.
			if w.HoldsOthersUp = true; w.Wants == End && w.Wakers.Missing == 0 && !slices.ContainsFunc(w.Wakers.Actors, takesWork) {
				queue = append(queue, w.Wakers.Actors...)
			}
		}
	}
}

// isPart reports whether an actor is one of the process's threads or tasks.
func (n *Node) isPart(a Actor) bool { return a.PID == n.PID && !a.Whole() }
