package explain

import (
	"cmp"
	"fmt"
	"maps"
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// busyWorkers says of the first server in a verdict whose workers all have a request, where most of them are.
func (t *explainer) busyWorkers() string {
	masters := []int{t.subject.PID}
	for _, step := range t.Chain {
		masters = add(masters, step.Of.PPID)
		for _, a := range step.Wakers.Actors {
			masters = add(masters, t.ParentOf(a.PID))
		}
	}
	for _, pid := range masters {
		if text := t.workersOf(pid); text != "" {
			return "; " + text
		}
	}
	return ""
}

func (t *explainer) workersOf(pid int) string {
	master := t.Analysis.Node(pid)
	if master == nil {
		return ""
	}
	places, workers, unread := map[string]int{}, 0, 0
	for _, child := range master.Children {
		n := t.Analysis.Node(child.PID)
		switch {
		case n == nil:
			unread++
		case sharesListener(master, n):
			place := placeOfRequest(n)
			if place == "" {
				return ""
			}
			places[place]++
			workers++
		}
	}
	// Only a cap excuses a child that was not read. Otherwise it may be the free one.
	if workers < 2 || unread > 0 && workers < waits.MaxChildren {
		return ""
	}
	most := slices.MaxFunc(slices.Sorted(maps.Keys(places)), func(x, y string) int { return cmp.Compare(places[x], places[y]) })
	who := fmt.Sprintf("all %d workers", workers)
	if pid != t.subject.PID {
		who += " of " + t.actor(waits.ActorOf(master.Process, 0))
	}
	if unread > 0 {
		who += fmt.Sprintf(" that were read, of %d,", workers+unread)
	}
	return fmt.Sprintf("%s are busy, %d of them in %s", who, places[most], most)
}

func sharesListener(master, child *waits.Node) bool {
	for inode, s := range child.Sockets {
		if s.Listening && master.HasOpen(inode) {
			return true
		}
	}
	return false
}

// placeOfRequest returns where a worker is that has a client and is not ready for another, or else "".
func placeOfRequest(n *waits.Node) string {
	hasClient := slices.ContainsFunc(slices.Collect(maps.Values(n.Sockets)), func(s observe.Socket) bool { return s.Accepted })
	task := n.TaskOf(n.Main)
	if !hasClient || task == nil || len(task.Frames) == 0 || n.Has(func(w *waits.Wait) bool {
		_, listens := w.Resource.(waits.Listener)
		return listens && w.IsSource()
	}) {
		return ""
	}
	frame, _ := known.ApplicationFrame(task)
	return sourcePlace(frame)
}
