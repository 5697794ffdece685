package cpython

import (
	"math"
	"time"

	"github.com/procwitness/procwitness/internal/observe"
)

// stampQueues adds to the turn of each task that waits for a lock how far the queue of that lock has moved. A task
// can wait long in a queue that moves, and a new wait can get the address of the last. But where some wait with a
// timeout, the queue also moves when the lock does not.
func (h *heap) stampQueues() {
	timed, heads := map[uint64]bool{}, map[uint64]uint64{}
	for _, a := range h.tasks {
		if !a.Wait.Timed {
			continue
		}
		timed[a.Wait.Object] = true
		if a.Wait.State == observe.TaskJoins && len(a.Wait.Holders) == 1 { // before 3.12, wait_for waits in a task of its own
			if inner := h.byTask[uint64(a.Wait.Holders[0].Task)]; inner != nil {
				timed[inner.Wait.Object] = true
			}
		}
	}
	for _, a := range h.tasks {
		lock := a.Wait.Object
		if a.Wait.State != observe.TaskLocked || timed[lock] {
			continue
		}
		if _, known := heads[lock]; !known {
			heads[lock] = h.headOfQueue(lock)
		}
		a.Wait.Turn += scatter(heads[lock]) >> 1
	}
}

func (h *heap) headOfQueue(lock uint64) uint64 {
	if waiters := h.attribute(lock, "_waiters"); h.class(waiters) == dequeClass {
		h.counted[lock] = true
		return h.departures(waiters)
	}
	if links := h.fieldsOf(lock, "list"); len(links) > 0 && h.geventClass(lock) != "" {
		return h.U64(h.U64(links[0] + h.listItems))
	}
	return 0
}

// sleepsUntil is a sleep whose end is stored at an address, as a double that counts seconds.
func (h *heap) sleepsUntil(addr uint64) observe.TaskWait {
	seconds := min(math.Float64frombits(h.U64(addr)), observe.ForEver.Seconds()) // asyncio sleeps for inf too
	return observe.TaskWait{State: observe.TaskSleeps, Timed: true, Due: time.Duration(seconds * float64(time.Second))}
}

// stampSleepers makes it show when a task wakes that sleeps with a lock, or a pool's member, whose turns nothing counts.
// Tasks that take turns there can look the same at two moments, so a holder that has woken is not known to rest.
func (h *heap) stampSleepers() {
	seen := map[uint64]bool{}
	for _, a := range h.tasks {
		w := a.Wait
		if w.State != observe.TaskLocked && w.State != observe.TaskBorrows || h.counted[w.Object] || seen[w.Object] {
			continue
		}
		seen[w.Object] = true
		for _, ref := range w.Holders {
			if holder := h.byTask[uint64(ref.Task)]; holder != nil && holder.Wait.Due != 0 {
				due := holder.Wait.Due
				holder.Wait = observe.TaskWait{What: "the end of a sleep", Object: holder.object, Turn: uint64(due), Due: due, Timed: true}
			}
		}
	}
}
