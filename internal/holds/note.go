package holds

import (
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Of notes what the holders along a chain have, as far as the bundle shows it.
func Of(b *evidence.Bundle, chain []evidence.Wait) (all []evidence.Hold) {
	for i, w := range chain {
		waiter := processIn(b, w.Waiter.PID)
		shared := evidence.Hold{Wait: i}
		switch {
		case isUserLock(w.Kind):
			shared.Untimed, shared.Tasks = untimed(&waiter, w), holdingTasks(&waiter, w)
		case w.Kind == evidence.KindFileLock || w.Kind == evidence.KindRetry || w.Kind == evidence.KindPipe:
			shared.Inode = inodeOf(b, &waiter, w)
		}
		if len(w.Holders) == 0 {
			all = append(all, shared)
		}
		for _, holder := range w.Holders {
			h, p := shared, processIn(b, holder.PID)
			h.Holder, h.Switches = holder, p.switches(holder.TID)
			files := p.opened(h.Inode, w.Resource)
			if len(files) > 0 {
				h.Inode = files[0].Key().Inode
			}
			if w.Kind == evidence.KindFileLock {
				h.Ranges = inTheWay(locksOf(files), locksIn(b), w.Waiter.PID)
			}
			all = append(all, h)
		}
	}
	return all
}

func isUserLock(kind evidence.WaitKind) bool {
	return kind == evidence.KindMutex || kind == evidence.KindFutex || kind == evidence.KindRuntimeLock
}

func inodeOf(b *evidence.Bundle, waiter *process, w evidence.Wait) uint64 {
	if files := waiter.opened(0, w.Resource); len(files) > 0 {
		return files[0].Key().Inode
	}
	calls, _ := evidence.FactsOf[evidence.CallsFacts](b, surfaceOf(b, observe.Calls, w.Waiter.PID))
	for _, call := range calls.Failing {
		if call.Path == w.Resource && call.Inode != 0 {
			return call.Inode
		}
	}
	return 0
}

// inTheWay returns the ranges of those locks that a waiter was queued behind. A loop that tries again is in no
// queue, and is taken to want the exclusive ones. Others may outlast the hang, as SQLite's shared ones do.
func inTheWay(held, rows []observe.Lock, waiter int) (ranges []evidence.ByteRange) {
	queuedBehind := func(l observe.Lock) bool {
		return slices.ContainsFunc(rows, func(asked observe.Lock) bool {
			return asked.Waiting && asked.Inode == l.Inode && (asked.PID == waiter || asked.PID < 0) &&
				(asked.Write || l.Write) && overlaps(asked, evidence.ByteRange{Start: l.Start, End: l.End})
		})
	}
	for _, blocks := range []func(observe.Lock) bool{queuedBehind, func(l observe.Lock) bool { return l.Write }} {
		for _, l := range held {
			if blocks(l) {
				ranges = append(ranges, evidence.ByteRange{Start: l.Start, End: l.End})
			}
		}
		const most = 16 // beyond that, any lock on the file counts
		if len(ranges) > most {
			return nil
		} else if len(ranges) > 0 {
			break
		}
	}
	return ranges
}

func untimed(waiter *process, w evidence.Wait) bool {
	if waiter.runtime != nil && strings.Contains(w.Resource, "a sync.") { // Go's locks take no timeout
		return true
	}
	const timeout = 3 // the argument of futex(2)
	t := waiter.thread(w.Waiter.TID)
	return t != nil && t.Syscall != nil && strings.HasPrefix(t.Syscall.Name, "futex") &&
		len(t.Syscall.Args) > timeout && t.Syscall.Args[timeout] == "0x0"
}

// holdingTasks returns the tasks of the waiter's own process that the waiter, or without a thread any task, waits for.
func holdingTasks(waiter *process, w evidence.Wait) (ids []string) {
	if waiter.runtime == nil {
		return nil
	}
	for _, task := range waiter.runtime.Tasks {
		for _, holder := range task.Holders {
			if holder.PID == 0 && (w.Waiter.TID == 0 || task.TID == w.Waiter.TID) {
				ids = append(ids, strconv.FormatUint(holder.Task, 10))
			}
		}
	}
	const most = 16
	if ids = slices.Compact(slices.Sorted(slices.Values(ids))); len(ids) > most {
		return nil
	}
	return ids
}
