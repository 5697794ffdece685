package kinds

import (
	"slices"

	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// Survey is the waits of the seeds of a world and of the processes that they lead to, as far as those were read.
type Survey struct {
	World *observe.World
	Needs *observe.Needs
	Order []*Node // the seeds, then those that they lead to, nearest first
	Nodes map[int]*Node
	// Earlier is the survey of what was known before holdings were read anew, if they were.
	Earlier *Survey

	index *index
	// blind is set when nothing more will be read, so a classifier does the best that it can without.
	blind bool
	depth int // of the process being classified
}

// reach says how the survey came to a process.
type reach struct {
	depth int
	// answers says that the process is a seed or works for one, so that its clients are part of the question.
	answers bool
	// asked says that a request leads to it, and askedOn is the inode of the socket on which that came.
	asked   bool
	askedOn uint64
}

func newSurvey(w *observe.World) *Survey {
	return &Survey{World: w, Needs: &observe.Needs{}, Nodes: map[int]*Node{}, index: newIndex()}
}

// New classifies every seed, and follows its waits.
func New(w *observe.World) *Survey {
	s := newSurvey(w)
	if w.Earlier != nil {
		s.Earlier = New(w.Earlier)
	}
	for _, seed := range w.Seeds {
		s.enter(seed.PID, reach{answers: true, asked: w.Asked != 0, askedOn: w.Asked})
	}
	for i := 0; i < len(s.Order); i++ {
		n := s.Order[i]
		s.depth = n.depth
		s.classifyAll(n)
		for _, w := range n.Waits {
			s.follow(n, w)
		}
	}
	// A parent is judged by its children, which come later in the order.
	for _, n := range slices.Backward(s.Order) {
		for _, w := range n.Waits {
			for _, amend := range relations {
				amend(s.viewOf(w), w)
			}
		}
		n.weigh()
	}
	s.putHoldersFirst()
	return s
}

func (s *Survey) viewOf(w *Wait) view {
	if len(w.Threads) == 0 {
		return s.view(w.Of, nil)
	}
	return s.view(w.Of, w.Threads[0])
}

func (s *Survey) enter(pid int, how reach) {
	if p := s.World.Process(pid); p != nil && s.Nodes[pid] == nil {
		s.Nodes[pid] = &Node{Process: p, reach: how}
		s.Order = append(s.Order, s.Nodes[pid])
	}
}

// follow asks for the holders of a wait, or enters those that have been read.
func (s *Survey) follow(n *Node, w *Wait) {
	// The event loops of other processes lead all over the host.
	if n.depth > 0 && w.Posture == graph.Watches && w.Role == EventLoop && !w.IsTask() {
		return
	}
	if slices.Contains(w.Surfaces, observe.Holders) && s.World.Readings.Find(observe.Holders) == nil {
		s.Needs.Read(observe.Holders, 0)
	}
	how := reach{depth: n.depth + 1, answers: n.answers && w.Aim == graph.Outlive, asked: w.Aim == graph.Request, askedOn: w.wants.Inode}
	if w.Posture == graph.Dead { // a parent is asked only whether it is stuck itself
		how.depth = max(how.depth, maxDepth-2)
	}
	for _, h := range w.Holders {
		if w.Posture > graph.Listens || !s.World.Large[h.Process.PID] {
			s.pin(h.Process.PID)
		}
		s.enter(h.Process.PID, how)
	}
}

// putHoldersFirst lets a wait of several threads be named after one that others wait for, so that a
// chain reads on from line to line.
func (s *Survey) putHoldersFirst() {
	for _, n := range s.Order {
		for _, w := range n.Waits {
			if len(w.Holders) != 1 || s.Nodes[w.Holders[0].Process.PID] == nil {
				continue
			}
			owner := w.Holders[0].Actor
			if next := s.Nodes[owner.Process.PID].ByThread[owner.TID]; next != nil {
				i := slices.IndexFunc(next.Threads, func(t *observe.Thread) bool { return t.TID == owner.TID })
				next.Threads[0], next.Threads[i], next.Task = next.Threads[i], next.Threads[0], s.TaskOf(owner)
			}
		}
	}
}
