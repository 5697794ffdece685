package explain

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
)

// inLoop returns the handles of a process's event loop, or else its suspended functions.
func inLoop(n *waits.Node, handles bool) (tasks []*observe.Task) {
	for i := range n.Runtime.Tasks {
		if task := &n.Runtime.Tasks[i]; task.InLoop && task.Lingers == handles {
			tasks = append(tasks, task)
		}
	}
	return tasks
}

// suspended says where the async functions of an event loop wait, to follow "it has an idle event loop, ". Those that
// were seen to serve a request leave out the others, and the application's leave out its libraries'.
func suspended(n *waits.Node) string {
	const mostNamed = 2
	calls := inLoop(n, false)
	for _, prefers := range []func(*observe.Task) bool{
		func(task *observe.Task) bool { return task.Remark == observe.ServesRequest },
		func(task *observe.Task) bool { _, own := known.ApplicationFrame(task); return own },
	} {
		if slices.ContainsFunc(calls, prefers) {
			calls = slices.DeleteFunc(calls, func(task *observe.Task) bool { return !prefers(task) })
		}
	}
	if len(calls) == 0 && n.Runtime.Scan == observe.ScanPartial {
		return "whose heap was only searched in part"
	} else if len(calls) == 0 {
		return "in which no suspended async function was found"
	}
	var places []string
	counts := map[string]int{}
	for _, task := range calls {
		frame, _ := known.ApplicationFrame(task)
		place := sourcePlace(frame)
		places, counts[place] = add(places, place), counts[place]+1+task.Alike
	}
	slices.SortStableFunc(places, func(x, y string) int { return counts[y] - counts[x] })
	var names []string
	for _, place := range places[:min(len(places), mostNamed)] {
		names = append(names, plural(counts[place], "async call")+" suspended in "+place)
	}
	if len(places) > mostNamed {
		names = append(names, "more in "+plural(len(places)-mostNamed, "other place"))
	}
	text := map[bool]string{false: "with ", true: "with at least "}[n.Runtime.Scan == observe.ScanPartial] + enumerate(names, "and")
	if calls[0].Remark != observe.ServesRequest {
		return text + ", which may be other work"
	}
	return text
}

// keptAlive names the handles that keep an event loop running: the subject's, or that of the last process of its job.
// That is a test runner's hang, and how a server runs.
func (t *explainer) keptAlive() string {
	const mostNamed = 4
	n := t.Node
	busy := t.Doing.Wait != nil && t.Doing.Wants == waits.Nothing
	if t.Outcome > diagnose.Waiting || busy || t.Has(func(s diagnose.Step) bool { return s.Clients || s.Wants.Needs() }) {
		return ""
	}
	for _, step := range append(slices.Clone(t.Chain), t.Doing) {
		if step.Wait != nil && t.Descends(step.Of.PID, t.subject.PID) && len(inLoop(step.Of, true)) > 0 {
			n = step.Of
		}
	}
	handles, serves := inLoop(n, true), n == t.Node
	var names []string
	// Descriptors come last, as a child process or a worker has several.
	slices.SortStableFunc(handles, func(x, y *observe.Task) int { return handleRank(n, x) - handleRank(n, y) })
	for _, task := range handles {
		s := socketOf(n, task)
		names, serves = append(names, t.handleName(n, task)), serves && (s.Listening || s.Accepted)
	}
	if len(names) == 0 || serves && t.Outcome != diagnose.Waiting { // the verdict has said as much
		return ""
	}
	if len(names) > mostNamed {
		names = append(names[:mostNamed], plural(len(names)-mostNamed, "other handle"))
	}
	who := "it"
	if n != t.Node || t.Doing.Wait != nil && t.Doing.Of != n || t.Outcome == diagnose.Waiting {
		who = label(nameOf(t.World, n.PID), n.PID)
	}
	return "; " + who + " is kept from exiting by " + enumerate(names, "and")
}

func socketOf(n *waits.Node, handle *observe.Task) observe.Socket {
	if d := n.Descriptors[handle.Wait.FD]; d.IsSocket() {
		return n.Sockets[d.Inode]
	}
	return observe.Socket{}
}

func handleRank(n *waits.Node, handle *observe.Task) int {
	switch s := socketOf(n, handle); {
	case handle.Wait.FD < 0, s.Listening:
		return 0
	case s.Remote != "" && !s.Accepted:
		return 1
	}
	return 2
}

func (t *explainer) handleName(n *waits.Node, handle *observe.Task) string {
	switch s, pid := socketOf(n, handle), int(handle.Wait.Object); {
	case handle.Wait.FD == 0:
		return "a read of stdin"
	case s.Listening:
		return "a server on " + s.Local
	case s.Accepted:
		return "a connection" + cmp.Or(around(" from ", s.Remote, ""), around(" on ", s.Local, ""))
	case s.Remote != "":
		return "a connection to " + s.Remote
	case handle.Wait.FD > 0:
		return fmt.Sprintf("a %s (descriptor %d)", handle.Name, handle.Wait.FD)
	case pid != 0:
		for _, child := range n.Children {
			if p := t.World.Processes[child.PID]; p != nil && p.InnerPID() == pid {
				return "its child " + label(nameOf(t.World, child.PID), child.PID)
			}
		}
	}
	name := "a " + handle.Name
	if frame := handle.OwnFrame(); !frame.Library && frame.File != "" {
		name += " that calls " + sourcePlace(frame)
	}
	if handle.Alike > 0 {
		name += " (" + times(1+handle.Alike) + ")"
	}
	return name
}
