package mcp

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
)

// group is the threads of one process that are in the same place.
type group struct {
	PID         int               `json:"pid"`
	TID         int               `json:"tid"`  // one of the threads
	Name        string            `json:"name"` // of that thread
	Threads     int               `json:"threads"`
	State       string            `json:"state"`
	Wchan       string            `json:"wchan,omitzero"`
	Syscall     string            `json:"syscall,omitzero"`
	Wait        evidence.WaitKind `json:"wait,omitzero"`
	KernelStack *int              `json:"kernel_stack,omitzero"`
	UserStack   *int              `json:"user_stack,omitzero"`
}

// threadsOf returns each thread once, those of related processes last.
func threadsOf(b *evidence.Bundle, pid int) []evidence.Thread {
	all := slices.Clone(b.Threads)
	for _, r := range b.Related {
		all = append(all, r.Threads...)
	}
	seen := make(map[evidence.Waiter]bool, len(all))
	return slices.DeleteFunc(all, func(t evidence.Thread) bool {
		id := evidence.Waiter{PID: t.PID, TID: t.TID}
		twice := seen[id]
		seen[id] = true
		return twice || excludes(pid, t.PID)
	})
}

// groupsOf puts blocked and stopped threads first, then those with a known or likely wait, then large groups.
func groupsOf(b *evidence.Bundle, pid int) []group {
	waits := make(map[evidence.Waiter]evidence.WaitKind, len(b.Waits))
	for _, w := range b.Waits {
		waits[w.Waiter] = w.Kind
	}
	type place struct {
		pid, kernel, user     int
		state, wchan, syscall string
	}
	var groups []group
	index := make(map[place]int)
	for _, t := range threadsOf(b, pid) {
		p := place{pid: t.PID, kernel: *cmp.Or(t.KernelStack, new(-1)), user: *cmp.Or(t.UserStack, new(-1)), state: t.State, wchan: t.Wchan}
		if t.Syscall != nil {
			p.syscall = t.Syscall.Name
		}
		i, ok := index[p]
		if !ok {
			i, index[p] = len(groups), len(groups)
			groups = append(groups, group{t.PID, t.TID, t.Name, 0, t.State, t.Wchan, p.syscall, "", t.KernelStack, t.UserStack})
		}
		groups[i].Threads++
		groups[i].Wait = cmp.Or(groups[i].Wait, waits[evidence.Waiter{PID: t.PID, TID: t.TID}])
	}
	slices.SortStableFunc(groups, func(a, b group) int { return cmp.Or(a.rank()-b.rank(), b.Threads-a.Threads) })
	return groups
}

func (g group) rank() int {
	switch {
	case g.State == "D":
		return 0
	case strings.EqualFold(g.State, "T"):
		return 1
	case g.Wait != "" && g.Wait != evidence.KindIdle && g.Wait != evidence.KindRunning:
		return 2
	}
	// A scan follows no wait, so the call has to serve: an idle thread rarely sleeps in one of these.
	switch g.Syscall {
	case "flock", "fcntl", "open", "openat", "connect", "write", "writev", "pwrite64", "sendto", "sendmsg", "fsync", "fdatasync":
		return 3
	case "read", "readv", "pread64", "recvfrom", "recvmsg":
		return 4
	}
	return 5
}
