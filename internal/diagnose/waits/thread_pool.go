package waits

import (
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
)

// InFullPool reports whether a waiter is one of several threads that started in one function, none of which is free.
// A later request then waits for one of them.
func (s *Survey) InFullPool(w *Wait) bool {
	return remember(&s.index.inFullPool, w.Of, w.Of.waitsOfFullPools)[w]
}

func (n *Node) waitsOfFullPools() map[*Wait]bool {
	threads, hasFree, starts := map[evidence.Frame]int{}, map[evidence.Frame]bool{}, map[*Wait]evidence.Frame{}
	for _, w := range n.Waits {
		if len(w.Threads) > 0 { // they have one stack
			start := startOf(w.Threads[0].UserStack)
			starts[w], threads[start], hasFree[start] = start, threads[start]+len(w.Threads), hasFree[start] || w.Wants < End
		}
	}
	full := map[*Wait]bool{}
	for w, start := range starts {
		full[w] = start.Module != "" && threads[start] > 1 && !hasFree[start]
	}
	return full
}

// startOf returns the outermost frame that is not the C library's.
func startOf(stack *evidence.Stack) (start evidence.Frame) {
	for _, frame := range known.ProgramFrames(stack) {
		if !known.InLibc(frame) {
			start = frame
		}
	}
	return start
}
