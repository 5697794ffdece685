package waits

import (
	"time"

	"github.com/procwitness/procwitness/internal/observe"
)

// Survey is the waits of one look. A process is classified when it is first asked for.
type Survey struct {
	World *observe.World
	Look  *observe.Look
	// Before is the survey of the look before, or nil.
	Before *Survey
	// Needs is what the rules lack to classify the processes so far.
	Needs *observe.Needs
	// Without names a rule that is switched off, to show that the tests notice.
	Without string

	spans Spans
	nodes map[int]*Node
	index index
	// blind is set when nothing more will be read, so a rule does the best that it can without.
	blind bool
}

// Spans are the thresholds of time for the rules that measure a rate between looks. Package progress has their values.
type Spans struct{ Thrash, Garbage, Busy time.Duration }

// New returns the survey of the latest look of a world that was not cut short.
func New(w *observe.World, spans Spans, without string) (s *Survey) {
	add := func(look *observe.Look) {
		s = &Survey{World: w, Look: look, Before: s, Needs: &observe.Needs{}, Without: without, spans: spans, nodes: map[int]*Node{}}
	}
	for i := range w.Earlier {
		add(&w.Earlier[i])
	}
	if s == nil || !w.Cut {
		add(&w.Look)
	}
	return s
}

// Node returns a process that is pinned and whose identity has held, or nil.
func (s *Survey) Node(pid int) *Node {
	p := s.Look.Process(pid)
	if n := s.nodes[pid]; n != nil || p == nil || s.World.Process(pid) == nil {
		return n
	}
	n := newNode(p)
	s.nodes[pid] = n
	s.classifyThreads(n)
	for _, rule := range processRules {
		for _, w := range (view{Survey: s, p: n}).applyRule(rule) {
			n.addWait(w)
			for _, waiter := range w.Waiters {
				n.addWaitOf(waiter, w)
			}
		}
	}
	n.markAwaited()
	return n
}

// Earlier returns a process as the look before its last reading had it, and that look's survey. Both are nil if it was
// read only once.
func (s *Survey) Earlier(pid int) (*Node, *Survey) {
	for then := s.Before; then != nil && then.Look.Process(pid) != nil; then = then.Before {
		if then.Look.Process(pid).LookedAt != s.Look.Process(pid).LookedAt {
			return then.Node(pid), then
		}
	}
	return nil, nil
}
