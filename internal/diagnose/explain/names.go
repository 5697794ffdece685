package explain

import (
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

func label(name string, pid int) string { return fmt.Sprintf("%s (%d)", name, pid) }

// processName returns what every line calls a process.
func processName(p *observe.Process) string {
	return known.ProcessName(p.Name, p.Runtime.Program, p.Cmdline)
}

func labelOf(p *observe.Process) string { return label(processName(p), p.PID) }

// nameOf returns the name of a process that was pinned, or that the search for holders found.
func nameOf(w *observe.World, pid int) string {
	if p := w.Processes[pid]; p != nil {
		return processName(p)
	}
	if holding := w.Holdings.Find(pid); holding != nil {
		return holding.Name
	}
	return ""
}

func (t *explainer) actor(a waits.Actor) string {
	name := nameOf(t.World, a.PID)
	process := label(name, a.PID)
	if n := t.Analysis.Node(a.PID); n != nil && n.TaskOf(a) != nil && n.TaskOf(a).Name != "" {
		return n.TaskOf(a).Name + " of " + process
	}
	if a.TID == 0 {
		return process
	}
	if p := t.World.Processes[a.PID]; p != nil && p.Thread(a.TID) != nil && p.Thread(a.TID).Name != name && p.Thread(a.TID).Name != p.Name {
		return fmt.Sprintf("thread %d (%s) of %s", a.TID, p.Thread(a.TID).Name, process)
	}
	return fmt.Sprintf("thread %d of %s", a.TID, process)
}

func (t *explainer) list(actors []waits.Actor, more int, conjunction string) string {
	names := make([]string, len(actors))
	for i, a := range actors {
		names[i] = t.actor(a)
	}
	if more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	return enumerate(names, conjunction)
}

func enumerate(names []string, conjunction string) string {
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " " + conjunction + " " + names[len(names)-1]
}

var plural = text.Plural

func times(n int) string {
	if n == 1 {
		return "once"
	}
	return fmt.Sprint(n, " times")
}

// lasted words a length of time, or gives nothing for one too short to tell of.
func lasted(d time.Duration) string {
	if d < time.Second/10 {
		return ""
	}
	return text.Duration(d)
}

// around wraps s, unless it is empty.
func around(before, s, after string) string {
	if s == "" {
		return ""
	}
	return before + s + after
}

func add[T comparable](list []T, item T) []T {
	if slices.Contains(list, item) {
		return list
	}
	return append(list, item)
}

// Quote makes text from a target safe as one word of a suggested command.
func Quote(word string) string {
	const plain = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_./:@-"
	if word != "" && !strings.ContainsFunc(word, func(r rune) bool { return !strings.ContainsRune(plain, r) }) {
		return word
	}
	return "'" + strings.ReplaceAll(word, "'", `'"'"'`) + "'"
}
