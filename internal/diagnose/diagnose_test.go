package diagnose

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/kmsg"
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
		a := analyse(worldOf(p), observe.Seed{PID: 7})
		v := a.verdict()
		if kind, summary := a.summary(v, false, false); kind != c.kind || !strings.Contains(summary, c.says) || len(v.culprits) > 0 {
			t.Errorf("%v: got %s, %q; want %s, %q", c.frames, kind, summary, c.kind, c.says)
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
		if v := analyse(w, w.Seeds[0]).verdict(); v.last.kind != evidence.KindPipe || len(v.culprits) != want || v.last.falsifier == "" {
			t.Errorf("with stderr on pipe %d: got %+v, want %d inferred culprits", stderr, v.last, want)
		}
	}
}

func TestAbsenceNeedsAWorkingParser(t *testing.T) {
	edit := func(change func(*kmsg.Record)) func([]byte) (kmsg.Record, error) {
		return func(data []byte) (kmsg.Record, error) {
			record, err := kmsg.Parse(data)
			change(&record)
			return record, err
		}
	}
	const quiet = "6,1,100,-;all is well\n"
	cut := observe.Fail(evidence.StatusTruncated, observe.ReasonLimit, "overwritten")
	for name, c := range map[string]struct {
		parse  func([]byte) (kmsg.Record, error)
		log    []string
		read   observe.Outcome
		absent string
	}{
		"a quiet log":              {kmsg.Parse, []string{quiet}, observe.OK, "hung_task io_error oom nfs"},
		"an I/O error":             {kmsg.Parse, []string{"3,1,100,-;I/O error, dev sda\n"}, observe.OK, "hung_task oom nfs"},
		"a parser that is blind":   {edit(func(r *kmsg.Record) { r.Signs = nil }), []string{quiet}, observe.OK, ""},
		"one that misses one sign": {edit(func(r *kmsg.Record) { r.Signs = slices.DeleteFunc(r.Signs, func(s string) bool { return s == "oom" }) }), []string{quiet}, observe.OK, ""},
		"one that fails":           {func([]byte) (kmsg.Record, error) { return kmsg.Record{}, errors.New("broken") }, []string{quiet}, observe.OK, ""},
		"a malformed record":       {kmsg.Parse, []string{quiet, "garbage"}, observe.OK, ""},
		"a log that was cut":       {kmsg.Parse, []string{quiet}, cut, ""},
		"an empty log":             {kmsg.Parse, nil, observe.OK, ""},
	} {
		var log [][]byte
		for _, record := range c.log {
			log = append(log, []byte(record))
		}
		census, b := kmsg.Census(c.parse, slices.Values(log)), &evidence.Bundle{}
		for _, r := range kmsg.Readings(observe.Reading{ID: observe.KernelLog, Outcome: c.read}, census) {
			b.Surfaces = append(b.Surfaces, evidence.Surface{ID: r.ID, Status: r.Status})
		}
		newConclusion(b, "").claimKernelLog(census)
		var absent []string
		for _, claim := range b.Claims {
			if claim.Type == evidence.Absence {
				absent = append(absent, strings.TrimPrefix(claim.ID, "kernel_log.absent."))
			}
		}
		if got := strings.Join(absent, " "); got != c.absent {
			t.Errorf("%s: got the absences %q, want %q", name, got, c.absent)
		}
	}
}

func looked(p *observe.Process, ran bool) {
	p.Readings.Put(observe.Reading{ID: observe.SecondLook, Outcome: observe.OK})
	p.Again = map[int]observe.Glance{p.PID: {TID: p.PID, Running: ran}}
}

// circle is two processes that each wait for a POSIX lock. Process 1 holds inode 1 and wants inode 2.
func circle() *observe.World {
	w := &observe.World{Processes: map[int]*observe.Process{}}
	for pid, wants := range map[int]uint64{1: 2, 2: 1} {
		w.Processes[pid] = &observe.Process{
			Identity:    observe.Identity{PID: pid},
			Threads:     []observe.Thread{{PID: pid, TID: pid, State: 'S', Call: observe.Call{Known: true, Name: "fcntl", Args: [6]uint64{3, setLockWait}}}},
			Descriptors: map[int]observe.Descriptor{3: {FD: 3, Target: fmt.Sprint("/", wants), Inode: wants}},
		}
		row := observe.Lock{Class: classPOSIX, Write: true, PID: pid, Inode: uint64(pid), End: math.MaxInt64}
		waiting := row
		waiting.Waiting, waiting.Inode = true, wants
		w.Locks = append(w.Locks, row, waiting)
	}
	w.Seeds = []observe.Seed{{PID: 1}}
	return w
}

// A real lock cannot be made to change hands between two chosen reads, so each way is played here.
func TestOnlyASecondLookProvesADeadlock(t *testing.T) {
	for name, c := range map[string]struct {
		change   func(*observe.World)
		deadlock bool
	}{
		"nothing changed":         {func(*observe.World) {}, true},
		"there was no reread":     {func(w *observe.World) { w.Earlier = nil }, false},
		"one was not reread":      {func(w *observe.World) { w.Confirmed = []int{1} }, false},
		"the subject ran":         {func(w *observe.World) { looked(w.Processes[1], true) }, false},
		"the other ran":           {func(w *observe.World) { looked(w.Processes[2], true) }, false},
		"a look failed":           {func(w *observe.World) { w.Processes[2].Again = nil }, false},
		"the other exited":        {func(w *observe.World) { w.Processes[2].Raced = true }, false},
		"a lock was let go":       {func(w *observe.World) { w.Locks = withoutLockOf(2, w.Locks) }, false},
		"a lock was not held yet": {func(w *observe.World) { w.Earlier.Locks = withoutLockOf(2, w.Earlier.Locks) }, false},
	} {
		w := circle()
		if needs := Wants(w); needs.Look == nil || !needs.Look.Confirm || len(needs.Look.PIDs) != 2 {
			t.Fatalf("a suspected cycle asks for %+v", needs)
		}
		w.Earlier, w.Confirmed = circle(), []int{1, 2}
		looked(w.Processes[1], false)
		looked(w.Processes[2], false)
		c.change(w)
		a := analyse(w, w.Seeds[0])
		if v := a.verdict(); (v.cycle != nil && a.confirmed(v.cycle)) != c.deadlock {
			t.Errorf("%s: want deadlock %t", name, c.deadlock)
		}
	}
}

func withoutLockOf(pid int, locks []observe.Lock) []observe.Lock {
	return slices.DeleteFunc(locks, func(l observe.Lock) bool { return l.PID == pid && !l.Waiting })
}

func worldOf(p *observe.Process) *observe.World {
	return &observe.World{Seeds: []observe.Seed{{PID: p.PID}}, Processes: map[int]*observe.Process{p.PID: p}}
}
