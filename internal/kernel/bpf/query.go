package bpf

import (
	"errors"
	"fmt"
	"math"
	"slices"
	"strings"

	"golang.org/x/sys/unix"
)

// Query selects tasks, and what to read of them beyond identity, state and counters.
type Query struct {
	PID       int    // one process; 0 is every task in the caller's PID namespace
	TID       int    // one thread; 0 is all
	States    string // letters of /proc/PID/stat; empty is all
	Registers bool
	Stacks    bool
	// Brief gives all but the first thread of a process only their IDs, flags, state and counters, which halves the cost.
	Brief bool
}

// Tasks calls each for every task that q selects, and stops at its first error. The Task is reused
// for the next call. A process or thread that does not exist has no tasks, which is no error.
func (p *Program) Tasks(q Query, each func(*Task) error) error {
	return p.tasks(q, scope{tid: uint32(q.TID), pid: uint32(q.PID)}, each)
}

func (p *Program) tasks(q Query, narrow scope, each func(*Task) error) error {
	const everyState = 1<<len(stateLetters) - 1
	if min(q.PID, q.TID) < 0 || max(q.PID, q.TID) > math.MaxInt32 {
		return fmt.Errorf("no task can have PID %d and TID %d", q.PID, q.TID)
	}
	r := request{pid: q.PID}
	for _, letter := range q.States {
		index := strings.IndexRune(stateLetters, letter)
		if index < 0 {
			return fmt.Errorf("%q is not a task state; the states are %s", letter, stateLetters)
		}
		r.states |= 1 << index
	}
	if q.States == "" {
		r.states = everyState
	}
	if q.Registers || q.Stacks {
		r.want |= tasksWantWANT_REGS
	}
	if q.Stacks {
		r.want |= tasksWantWANT_STACK
	}
	if q.Brief {
		r.want |= tasksWantWANT_LITTLE
	}

	host, err := attach(p.file, scope{})
	if err != nil {
		return fmt.Errorf("attaching the task iterator: %w", err)
	}
	defer host.close()
	d := &decoder{want: r.want, registers: q.Registers, stacks: stackTable{link: host}}
	deliver := func() error {
		if q.TID != 0 && q.TID != d.task.TID || q.States != "" && strings.IndexByte(q.States, d.task.State) < 0 {
			return nil
		}
		return each(&d.task)
	}
	if narrow == (scope{}) {
		return d.walk(host, r, deliver)
	}

	if narrow.tid != 0 {
		narrow.pid = 0 // the kernel takes one or the other
	}
	few, err := attach(p.file, narrow)
	if errors.Is(err, unix.E2BIG) || errors.Is(err, unix.EINVAL) {
		return d.walk(host, r, deliver)
	} else if err != nil {
		return fmt.Errorf("attaching the task iterator: %w", err)
	}
	defer few.close()
	if narrow.tid != 0 {
		return d.walk(few, r, deliver)
	}

	// The kernel's walk of one process ends without a word if the thread that it stands on exits.
	// Unless it reached the last thread, the walk of the host supplies the rest.
	var seen []int32
	whole := r
	whole.states = everyState
	err = d.walk(few, whole, func() error {
		seen = append(seen, int32(d.task.TID))
		return deliver()
	})
	if err != nil || d.last {
		return err
	}
	slices.Sort(seen)
	return d.walk(host, r, func() error {
		if _, found := slices.BinarySearch(seen, int32(d.task.TID)); found {
			return nil
		}
		return deliver()
	})
}

// walk makes one pass, and calls visit after decoding each task.
func (d *decoder) walk(over link, r request, visit func() error) error {
	pass, err := over.begin()
	if err != nil {
		return fmt.Errorf("starting the task iterator: %w", err)
	}
	defer pass.close()
	// The kernel buffers whole records in eight pages, so a read this large never splits one.
	buffer := make([]byte, 8*unix.Getpagesize())
	for {
		n, err := pass.read(buffer, r)
		if err != nil {
			return fmt.Errorf("running the task iterator: %w", err)
		}
		if n == 0 {
			return nil
		}
		for output := buffer[:n]; len(output) > 0; {
			if err := d.next(&output); err != nil {
				return err
			}
			if d.task.TID == 0 || d.task.PID == 0 {
				continue // reaped while it was read
			}
			if err := visit(); err != nil {
				return err
			}
		}
	}
}
