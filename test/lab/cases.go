package lab

import (
	"slices"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

// Case is the right answer for a scenario of hanglab.
type Case struct {
	Scenario string
	Kind     evidence.WaitKind
	Culprit  bool // the lab's culprit is the one to name; otherwise nobody is
	Cycle    bool
	Stack    bool // lab_inner, lab_middle and lab_outer are in every user stack
	Partial  bool
}

// Cases lists every scenario that has one target.
var Cases = []Case{
	{Scenario: "flock", Kind: evidence.KindFileLock, Culprit: true, Stack: true},
	{Scenario: "posix_lock", Kind: evidence.KindFileLock, Culprit: true, Stack: true},
	{Scenario: "ofd_lock", Kind: evidence.KindFileLock, Culprit: true, Stack: true},
	{Scenario: "flock_cycle", Kind: evidence.KindFileLock, Culprit: true, Cycle: true, Stack: true},
	{Scenario: "mutex_cycle", Kind: evidence.KindMutex, Culprit: true, Cycle: true, Stack: true},
	{Scenario: "pipe_full", Kind: evidence.KindPipe, Culprit: true, Stack: true},
	{Scenario: "pipe_empty", Kind: evidence.KindPipe, Culprit: true, Stack: true},
	{Scenario: "unix_recv", Kind: evidence.KindSocket, Culprit: true, Stack: true},
	{Scenario: "tcp_send", Kind: evidence.KindSocket, Culprit: true, Stack: true},
	{Scenario: "wait_child", Kind: evidence.KindChild, Culprit: true, Stack: true},
	{Scenario: "vfork", Kind: evidence.KindVfork, Culprit: true, Stack: true},
	{Scenario: "traced", Kind: evidence.KindTraced, Culprit: true, Stack: true},
	{Scenario: "sigstop", Kind: evidence.KindStopped, Stack: true},
	{Scenario: "frozen", Kind: evidence.KindFrozenCgroup, Stack: true},
	{Scenario: "fsfreeze", Kind: evidence.KindFrozenFilesystem, Stack: true},
	{Scenario: "fuse_read", Kind: evidence.KindFUSE, Culprit: true, Stack: true},
	{Scenario: "unkillable", Kind: evidence.KindFUSE, Culprit: true, Stack: true},
	{Scenario: "chain", Kind: evidence.KindFUSE, Culprit: true, Stack: true},
	{Scenario: "mmap_lock", Kind: evidence.KindFUSE, Culprit: true, Partial: true},
	{Scenario: "stuck_exec", Kind: evidence.KindFUSE, Culprit: true},
	{Scenario: "dead_exe", Kind: evidence.KindUnclassified, Partial: true},
	{Scenario: "zombie_leader", Kind: evidence.KindIdle, Stack: true},
	{Scenario: "zombie", Kind: evidence.KindZombie, Culprit: true},
	{Scenario: "idle", Kind: evidence.KindIdle, Stack: true},
	{Scenario: "threads", Kind: evidence.KindIdle, Stack: true},
	{Scenario: "odd_name", Kind: evidence.KindIdle, Stack: true},
	{Scenario: "spin", Kind: evidence.KindRunning},
}

// Check fails the test unless a bundle has the case's diagnosis and user stacks. Completeness is left
// to the caller, as it depends on the user and on the kernel.
func (c Case) Check(t testing.TB, hang *Hang, b *evidence.Bundle) {
	t.Helper()
	var want []int
	if c.Culprit {
		want = []int{hang.Culprit}
	}
	if d := b.Diagnosis; d.Kind != c.Kind || d.Cycle != c.Cycle || !slices.Equal(Culprits(b), want) {
		t.Errorf("got kind %s, cycle %t, culprits %v; want %s, %t, %v\n%s", d.Kind, d.Cycle, Culprits(b), c.Kind, c.Cycle, want, d.Summary)
	}
	for _, thread := range b.Threads {
		functions := strings.Join(Functions(b, thread.UserStack), " ")
		switch {
		case c.Stack && thread.State != "Z" && !strings.Contains(functions, "lab_inner lab_middle lab_outer"):
			t.Errorf("thread %d has the user stack %q (%v)", thread.TID, functions, thread.Reasons)
			return
		case thread.UserStack == nil && thread.Reasons["thread.user_stack"] == "":
			t.Errorf("thread %d has no user stack, and no reason", thread.TID)
			return
		}
	}
}

// Culprits returns the PIDs that a bundle blames, in order.
func Culprits(b *evidence.Bundle) (pids []int) {
	for _, culprit := range b.Diagnosis.Culprits {
		pids = append(pids, culprit.PID)
	}
	slices.Sort(pids)
	return pids
}

// Functions returns the names in a stack, innermost first.
func Functions(b *evidence.Bundle, stack *int) (names []string) {
	if stack != nil {
		for _, frame := range b.Stacks[*stack].Frames {
			names = append(names, frame.Function)
		}
	}
	return names
}
