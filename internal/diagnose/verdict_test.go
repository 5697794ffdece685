package diagnose_test

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/diagnose/progress"
	"github.com/procwitness/procwitness/internal/observe"
)

// What can be made for real is tested in test/diagnosis and test/vm. Here is what cannot.

// stack takes frames as the kernel prints them, without offsets: "function [module]".
func stack(frames ...string) *evidence.Stack {
	s := &evidence.Stack{}
	for _, frame := range frames {
		function, module, marked := strings.Cut(frame, " [")
		if !marked {
			module = "kernel"
		}
		s.Frames = append(s.Frames, evidence.Frame{Function: function, Module: strings.TrimSuffix(module, "]")})
	}
	return s
}

func worldOf(p *observe.Process) *observe.World {
	w := observe.NewWorld(observe.Host{})
	w.Seeds, w.Processes[p.PID] = []observe.Seed{{PID: p.PID}}, p
	return w
}

func conclude(w *observe.World) *evidence.Bundle {
	b := &evidence.Bundle{Subject: evidence.Subject{Kind: evidence.SubjectProcess, PID: w.Seeds[0].PID}, Collector: &evidence.Collector{}}
	explain.Conclude(diagnose.Analyse(w), w.Seeds[0], b)
	return b
}

func TestUninterruptibleStacks(t *testing.T) {
	for _, c := range []struct {
		frames []string
		kind   evidence.WaitKind
		says   string
	}{
		{[]string{"rwsem_down_write_slowpath", "os_acquire_rwlock_write [nvidia]", "_nv042313rm [nvidia]", "nvidia_mmap [nvidia]", "mmap_region", "vm_mmap_pgoff"},
			evidence.KindKernelLock, "a lock of the driver nvidia"},
		{[]string{"rwsem_down_write_slowpath", "down_write_killable", "vm_mmap_pgoff", "ksys_mmap_pgoff"}, evidence.KindMmapLock, "address space"},
		{[]string{"rwsem_down_read_slowpath", "do_user_addr_fault", "exc_page_fault"}, evidence.KindMmapLock, "address space"},
		{[]string{"mem_cgroup_handle_over_high", "try_charge_memcg", "filemap_add_folio", "ext4_da_write_begin"}, evidence.KindMemoryThrottle, "memory"},
		{[]string{"io_schedule_timeout", "balance_dirty_pages", "balance_dirty_pages_ratelimited_flags", "generic_perform_write"}, evidence.KindWriteback, "dirty"},
		{[]string{"__refrigerator", "get_signal", "arch_do_signal_or_restart"}, evidence.KindFrozenCgroup, "frozen"},
		{[]string{"coredump_task_exit", "do_exit", "do_group_exit"}, evidence.KindCoredump, "core dump"},
		{[]string{"acme_wait_for_firmware.isra.0 [acme]", "acme_ioctl [acme]"}, evidence.KindUnclassified, "acme_wait_for_firmware"},
	} {
		p := &observe.Process{Identity: observe.Identity{PID: 7}, Threads: []observe.Thread{{PID: 7, TID: 7, State: 'D', KernelStack: stack(c.frames...)}}}
		if d := conclude(worldOf(p)).Diagnosis; d.Kind != c.kind || !strings.Contains(d.Summary, c.says) || len(d.Culprits) > 0 {
			t.Errorf("%v: got %s, %q; want %s, %q", c.frames, d.Kind, d.Summary, c.kind, c.says)
		}
	}
}

func TestAPipeIsFollowedWithoutTheCall(t *testing.T) {
	end := func(fd int, inode uint64, flags uint32) observe.Descriptor {
		return observe.Descriptor{FD: fd, Target: fmt.Sprintf("pipe:[%d]", inode), Inode: inode, Flags: flags}
	}
	for stderr, want := range map[uint64]int{11: 1, 12: 0} { // the same pipe as stdout, or a second one
		w := worldOf(&observe.Process{
			Identity: observe.Identity{PID: 7}, Threads: []observe.Thread{{PID: 7, TID: 7, State: 'S', Wchan: "pipe_write"}},
			Descriptors: map[int]observe.Descriptor{0: end(0, 10, 0), 1: end(1, 11, 1), 2: end(2, stderr, 1)},
		})
		w.Holdings = &observe.Holdings{Processes: []observe.Holding{{PID: 8, Descriptors: []observe.Descriptor{end(0, 11, 0)}}}}
		if waits := conclude(w).Waits; len(waits) != 1 || waits[0].Kind != evidence.KindPipe || len(waits[0].Holders) != want || !waits[0].Inferred {
			t.Errorf("with stderr on pipe %d: got %+v, want %d inferred readers", stderr, waits, want)
		}
	}
}

// circle is two processes that each wait for a POSIX lock. Process 1 holds inode 1 and wants inode 2.
func circle() *observe.World {
	const setLockWait = 7
	w := observe.NewWorld(observe.Host{})
	for pid, wants := range map[int]uint64{1: 2, 2: 1} {
		w.Processes[pid] = &observe.Process{
			Identity:    observe.Identity{PID: pid},
			Threads:     []observe.Thread{{PID: pid, TID: pid, State: 'S', Call: observe.Call{Known: true, Name: "fcntl", Args: [6]uint64{3, setLockWait}}}},
			Descriptors: map[int]observe.Descriptor{3: {FD: 3, Target: fmt.Sprint("/", wants), Inode: wants}},
		}
		row := observe.Lock{Class: "POSIX", Write: true, PID: pid, Inode: uint64(pid), End: math.MaxInt64}
		waiting := row
		waiting.Waiting, waiting.Inode = true, wants
		w.Locks = append(w.Locks, row, waiting)
	}
	w.Seeds = []observe.Seed{{PID: 1}}
	return w
}

// A real lock cannot be made to change hands between two chosen reads, so each way is played here.
func TestOnlyASecondLookProvesADeadlock(t *testing.T) {
	runs := func(pid int) func(*observe.World) {
		return func(w *observe.World) {
			thread := w.Processes[pid].Threads[0]
			thread.Switches++
			w.Processes[pid].Changed = map[int]observe.Thread{pid: thread}
			w.Processes[3-pid].Changed = map[int]observe.Thread{3 - pid: {PID: 3 - pid, TID: 3 - pid, State: 'R'}}
		}
	}
	for name, c := range map[string]struct {
		change   func(*observe.World)
		deadlock bool
	}{
		"nothing changed":            {func(*observe.World) {}, true},
		"there was no second look":   {func(w *observe.World) { w.Earlier = nil }, false},
		"one was not read again":     {func(w *observe.World) { w.Processes[2].LookedAt = 0 }, false},
		"the look came at once":      {func(w *observe.World) { w.Processes[1].LookedAt = time.Millisecond }, false},
		"the look was cut short":     {func(w *observe.World) { w.Cut = true }, false},
		"the subject ran":            {runs(1), false},
		"the other ran":              {runs(2), false},
		"the other exited":           {func(w *observe.World) { w.Processes[2].Raced = true }, false},
		"a lock was let go":          {func(w *observe.World) { w.Locks = withoutLockOf(2, w.Locks) }, false},
		"a lock was in another hand": {func(w *observe.World) { w.Earlier[0].Locks = heldBy(9, w.Earlier[0].Locks) }, false},
	} {
		w, budget := circle(), diagnose.Budget{Pause: time.Minute}
		needs := diagnose.Wants(w, budget)
		for ; needs.Look == nil && len(needs.Reads) > 0; needs = diagnose.Wants(w, budget) { // each finds nothing
			for _, need := range needs.Reads {
				w.Processes[need.PID].Readings.Put(observe.Reading{ID: need.Surface, Outcome: observe.OK})
			}
		}
		if needs.Look == nil || len(needs.Look.PIDs) != 2 {
			t.Fatalf("a suspected cycle asks for %+v", needs)
		}
		w.BeginLook(needs.Look.PIDs)
		w.Locks, w.Processes[1].LookedAt, w.Processes[2].LookedAt = slices.Clone(w.Locks), progress.Proof, progress.Proof
		c.change(w)
		if got := diagnose.Analyse(w).Verdict(w.Seeds[0]).Outcome; got == diagnose.Deadlocked != c.deadlock {
			t.Errorf("%s: got %s, want deadlock %t", name, got, c.deadlock)
		}
	}
}

func heldBy(pid int, locks []observe.Lock) []observe.Lock {
	for i := range locks {
		if !locks[i].Waiting {
			locks[i].PID = pid
		}
	}
	return locks
}

func withoutLockOf(pid int, locks []observe.Lock) []observe.Lock {
	return slices.DeleteFunc(locks, func(l observe.Lock) bool { return l.PID == pid && !l.Waiting })
}
