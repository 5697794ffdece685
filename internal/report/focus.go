package report

import "github.com/procwitness/procwitness/evidence"

// Focus is the group of threads that a report shows first, reduced to what can be compared between
// hosts: its stacks are function names, innermost first.
type Focus struct {
	Threads      int
	State        string
	Syscall      string
	Kernel, User []string
}

// FocusOf returns the zero Focus for a bundle without threads.
func FocusOf(b *evidence.Bundle) Focus {
	groups := newView(b).groupThreads(b.Threads)
	if len(groups) == 0 {
		return Focus{}
	}
	g, label := groups[0], func(f frame) string { return f.Label }
	return Focus{len(g.Threads), g.State, g.Syscall, each(withoutEntry(g.Kernel.Frames), label), each(g.User.Frames, label)}
}
