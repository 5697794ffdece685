package diagnose

import (
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/graph"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
)

// vertex is a node of the graph: a wait, the actors of a wait together, or an actor.
type vertex struct {
	wait     *waits.Wait
	together bool
	actor    waits.Actor
}

// findWakeable works out which actors anything could still wake, and which of them by more than a timeout.
func (j *judge) findWakeable() {
	var (
		g              graph.Graph[vertex]
		awake, byInput []vertex
		linked         = map[vertex]bool{}
	)
	for _, n := range j.Reach {
		process := vertex{actor: waits.ActorOf(n.Process, 0)}
		if n.Readings.Gap() != nil && n.Zombie == (len(n.Waits) > 0) { // none of its threads was read
			awake, byInput = append(awake, process), append(byInput, process)
		}
		for _, w := range n.Waits {
			own := vertex{wait: w}
			if w.Role == waits.Housekeeping || needsNoWaker(w) {
				continue
			}
			g.Any(process, own)
			wakers, unseen := j.wakersOf(w)
			for _, waker := range wakers { // only these need a vertex, of what may be thousands of threads
				if !waker.actor.Whole() && !linked[waker] {
					linked[waker] = true
					for _, theirs := range j.waitsOf(waker.actor) {
						g.Any(waker, vertex{wait: theirs})
					}
				}
			}
			if w.Wakers.Siblings {
				g.Any(own, process)
			}
			if together := (vertex{wait: w, together: true}); w.Wakers.All && len(wakers) > 0 {
				g.All(together, wakers...)
				g.Any(own, together)
			} else {
				g.Any(own, wakers...)
			}
			free := unseen || w.Wakers.Outside || w.Wakers.Unknown || w.Wants == waits.Time || j.a.Progress(w).Moved
			// What was not read of a process may be the thread, or the runtime's task, that is to wake it.
			free = free || w.Wants == waits.WakeUp && w.Wakers.Siblings && n.Readings.Gap() != nil
			if free || w.Wakers.Timer && !j.onlyTicks(w) {
				awake = append(awake, own)
			}
			if free || w.Resource == (waits.Signal{}) || w.Wakers.Signal && w.Wants == waits.Work {
				byInput = append(byInput, own)
			}
		}
	}
	j.wakeable, j.byInput = g.Woken(awake), g.Woken(byInput)
}

// needsNoWaker reports whether a wait is that of no thread or task, so that nothing is stuck if it never ends.
func needsNoWaker(w *waits.Wait) bool { return w.Clients || w.Draining || w.Role == waits.Optional }

// onlyTicks reports whether the main thread waits for the others, and was seen to time out and wait again.
func (j *judge) onlyTicks(w *waits.Wait) bool { return mayTick(w) && j.a.Progress(w).Woke }

func mayTick(w *waits.Wait) bool {
	return w.Wants == waits.WakeUp && w.Wakers.Timer && w.IsMain() && w.Resource == waits.Futex{}
}

// wakersOf returns the actors of a wait that the verdict has reached, and whether one that it has not could end it.
func (j *judge) wakersOf(w *waits.Wait) (wakers []vertex, unseen bool) {
	missing := w.Wakers.Missing
	for _, a := range w.Wakers.Actors {
		if n := j.a.Node(a.PID); j.roles[n] != 0 && len(n.WaitsOf(a)) > 0 && !j.onlyHousekeeping(n, a) {
			wakers = append(wakers, vertex{actor: a})
		} else {
			missing++
		}
	}
	if w.Wakers.All && len(wakers) > 0 {
		return wakers, false
	}
	// One that was looked for and not found is out of sight.
	return wakers, missing > 0 || w.Wakers.Changed || len(wakers) == 0 && w.Fault != waits.NothingLeft && !w.Wakers.Siblings &&
		!w.Wakers.Timer && w.Resource != (waits.Signal{})
}

func (j *judge) onlyHousekeeping(n *waits.Node, a waits.Actor) bool {
	return !slices.ContainsFunc(n.WaitsOf(a), func(w *waits.Wait) bool { return w.Role != waits.Housekeeping })
}

// canWake reports whether anything could end a wait, or another in which its waiter is at the same time.
func (j *judge) canWake(step Step) bool {
	return j.isAmong(j.wakeable, step.Waiter) || needsNoWaker(step.Wait)
}

// canGetInput reports whether anything but a timeout could.
func (j *judge) canGetInput(step Step) bool {
	return j.isAmong(j.byInput, step.Waiter) || needsNoWaker(step.Wait)
}

// isAmong reports whether an actor is among the woken. A thread or a task is if any of its waits is.
func (j *judge) isAmong(woken map[vertex]bool, a waits.Actor) bool {
	if a.Whole() {
		return woken[vertex{actor: a}]
	}
	return slices.ContainsFunc(j.waitsOf(a), func(w *waits.Wait) bool { return woken[vertex{wait: w}] })
}

func (j *judge) waitsOf(a waits.Actor) []*waits.Wait { return j.a.Node(a.PID).WaitsOf(a) }
