package kinds

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations of a terminal.
const (
	Prompt        Situation = "prompt"
	AwaitsCommand Situation = "awaits_command"
	UnknownPrompt Situation = "unknown_prompt"
	TerminalFull  Situation = "terminal_full"
	// The master side waits for output, and the terminal's session is alive or has ended.
	AwaitsOutput     Situation = "awaits_output"
	TerminalOrphaned Situation = "terminal_orphaned"
	TerminalUnread   Situation = "terminal_unread" // the master side cannot write
)

// DoubtTerminal is for terminals of one name, which each container numbers from 0.
const DoubtTerminal Doubt = "terminal"

func terminal(v view) *Wait {
	if d, writing, known := v.transfer(); known && (d.IsTerminal() || d.IsTerminalMaster()) {
		return v.terminalWait(d, writing)
	}
	return nil
}

// terminalOf returns the terminal that a descriptor stands for.
func (v view) terminalOf(d observe.Descriptor) string {
	if d.Target == "/dev/tty" {
		return cmp.Or(v.p.Terminal, d.Target)
	}
	return cmp.Or(d.Slave, d.Target)
}

func (v view) terminalWait(d observe.Descriptor, writing bool) *Wait {
	name := v.terminalOf(d)
	w := v.wait(evidence.KindTerminal, Prompt, graph.Listens).on(name, 0).cite(observe.FDs)
	w.Release, w.FD, w.Waking = graph.AnyHolder, d.FD, Reads
	switch {
	case d.IsTerminalMaster():
		return v.masterWait(w, writing)
	case writing:
		w.as(TerminalFull, graph.Blocked).Waking = Writes
	case v.isInteractive():
		return w.atRest(AwaitsCommand, graph.Serves)
	case v.lostStack(): // only that tells a script's question from a shell's prompt
		w.atRest(UnknownPrompt, graph.Unsure).Kind = evidence.KindUnclassified
		return w
	}
	// What has the master side only passes on what a person types, or fails to.
	w.ownFault().onlyIfStuck().Escape = graph.ByEvent
	if strings.HasPrefix(name, "/dev/pts/") {
		v.searchTerminal(w, func(other observe.Descriptor) bool { return other.Slave == name })
	}
	return w
}

// masterWait is the wait of what runs a terminal for others, as sshd, script or a container's shim does.
func (v view) masterWait(w *Wait, writing bool) *Wait {
	v.searchTerminal(w, func(other observe.Descriptor) bool { return other.Target == w.Object })
	w.preferOthers(v.p.PID)
	inSession := func(h graph.Holder) bool {
		holding := v.World.Holdings.Find(h.Process.PID)
		return holding.Terminal == w.Object || holding.PID == v.p.PID
	}
	switch {
	case writing:
		w.Waking = Writes
		return w.as(TerminalUnread, graph.Blocked)
	case len(w.Holders) > 0 && !v.heldByChild(w) && !slices.ContainsFunc(w.Holders, inSession):
		w.Release, w.Excuse = graph.AllHolders, graph.Unseen // the end of file comes when the last has let go
		return w.as(TerminalOrphaned, graph.Awaits)
	}
	w.Escape = graph.ByEvent
	return w.as(AwaitsOutput, graph.Watches)
}

// searchTerminal finds the other side of a pseudoterminal. Each container numbers its own from 0, so where that
// side is found in several mount namespaces, the waiter's relatives and neighbours are preferred.
func (v view) searchTerminal(w *Wait, match func(observe.Descriptor) bool) {
	v.search(w, observe.Terminals, match)
	near := func(h graph.Holder) bool {
		p := v.World.Process(h.Process.PID)
		return p == nil || p.Namespaces["mnt"] == v.p.Namespaces["mnt"] || p.PID == v.p.PPID || p.PPID == v.p.PID
	}
	if slices.ContainsFunc(w.Holders, near) {
		w.Holders = slices.DeleteFunc(w.Holders, func(h graph.Holder) bool { return !near(h) })
	} else if len(w.Holders) > 0 {
		w.infer(graph.Guessed, DoubtTerminal)
	}
}

// isInteractive reports whether the thread waits at a prompt that no job depends on.
func (v view) isInteractive() bool {
	if v.t != nil && v.meaning() != nothingKnown {
		return v.meaning() == awaitsCommand
	}
	operand := func(arg string) bool { return !strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "+") }
	bare := len(v.p.Cmdline) > 0 && !slices.ContainsFunc(v.p.Cmdline[1:], operand)
	return slices.Contains(screens, v.p.Name) || slices.Contains(shells, v.p.Name) && bare
}

// lostStack reports whether the thread's user stack was asked for, and could not be had.
func (v view) lostStack() bool {
	return v.t != nil && v.t.UserStack == nil && v.p.Readings.Find(observe.UserStack) != nil
}
