package report

import "github.com/procwitness/procwitness/evidence"

// Focus is the group of threads that a report shows first, reduced to what can be compared between
// hosts: its stacks are function names, innermost first.
type Focus struct {
	Threads      int
	State        string
	Syscall      string
	Kernel, User []string
	// Source is the program's own frames in the task that a report shows first, as its Runtime tells them.
	Runtime string
	Source  []string
}

// FocusOf returns the zero Focus for a bundle without threads.
func FocusOf(b *evidence.Bundle) Focus {
	v := newView(b)
	groups := v.groupThreads(b.Threads)
	if len(groups) == 0 {
		return Focus{}
	}
	g, label := groups[0], func(f frame) string { return f.Label }
	focus := Focus{
		Threads: len(g.Threads), State: g.State, Syscall: g.Syscall,
		Kernel: each(withoutEntry(g.Kernel.Frames), label), User: each(g.User.Frames, label),
	}
	if tasks := v.groupTasks(b.Subject.PID); len(tasks) > 0 {
		focus.Runtime, focus.Source = v.runtime(b.Subject.PID).title(), each(ownFrames(tasks[0].Stack.Frames), label)
	}
	return focus
}
