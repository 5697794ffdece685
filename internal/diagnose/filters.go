package diagnose

import "github.com/procwitness/procwitness/internal/diagnose/waits"

// What the judge asks about a process, for each of its waits.
var (
	// sources are the waits at which work comes in, and workSources those at which it is more than a signal.
	sources     = &waits.Filter{Fits: (*waits.Wait).IsSource}
	workSources = &waits.Filter{Fits: func(w *waits.Wait) bool {
		children, _ := w.Resource.(waits.Children)
		return w.IsSource() && w.Resource != waits.Signal{} || children.Listener != ""
	}}
	hiddenTasks   = &waits.Filter{Fits: hidesTasks}
	sleepingTasks = &waits.Filter{Fits: func(w *waits.Wait) bool { return w.Wants == waits.Time && len(w.Threads) == 0 }}
	taskTimers    = &waits.Filter{Fits: func(w *waits.Wait) bool { return len(w.Threads) > 0 && timesTasks(w) }}
	withClients   = &waits.Filter{Fits: func(w *waits.Wait) bool { return w.Task != nil && w.Task.HasClient }}
	unknownWaits  = &waits.Filter{Fits: func(w *waits.Wait) bool { return w.Wants == waits.Unknown }}
)

// takesWork reports whether work can come to a process, or to the children that share its listener.
func takesWork(n *waits.Node) bool { return n.Any(workSources) }

// hasSource is takesWork, with a signal for work too.
func hasSource(n *waits.Node) bool { return takesWork(n) || n.Any(sources) }
