package waits

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/known"
	"github.com/procwitness/procwitness/internal/observe"
)

// Terminal is one side of a terminal.
type Terminal struct {
	Name string
	// Master is the side that sshd, tmux or an emulator has.
	Master bool
	Full   bool // it takes no more
}

// ID implements Resource.
func (t Terminal) ID() ID { return ID{Kind: evidence.KindTerminal, Name: t.Name} }

// DoubtTerminal is for terminals of one name, which each container numbers from 0.
const DoubtTerminal Doubt = "terminal"

func terminal(v view) []*Wait {
	if d, writing, isKnown := v.transfer(); isKnown && (d.IsTerminal() || d.IsTerminalMaster()) {
		return v.terminalWait(d, writing).one()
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
	t := Terminal{Name: v.terminalOf(d), Master: d.IsTerminalMaster(), Full: writing}
	// Output stops at Ctrl-S, and what has the master side only passes on what a person types.
	w := v.wait(Person, t).cite(observe.FDs).fromOutside()
	switch w.FD = d.FD; {
	case t.Master:
		v.masterSide(w, t)
	case !writing && v.meaning() == known.ReadsCommand:
		w.Wants = Work
	case strings.HasPrefix(t.Name, "/dev/pts/"):
		v.searchTerminal(w, func(other observe.Descriptor) bool { return other.Slave == t.Name })
	}
	return w
}

// masterSide is the wait of what runs a terminal for others. While the terminal has a session, its output is that
// program's work.
func (v view) masterSide(w *Wait, t Terminal) {
	v.searchTerminal(w, func(other observe.Descriptor) bool { return other.Target == t.Name })
	w.preferOthers()
	inSession := func(a Actor) bool {
		return v.Look.Holdings.Find(a.PID).Terminal == t.Name || a.PID == v.p.PID || v.ParentOf(a.PID) == v.p.PID
	}
	switch w.Wants = Output; {
	case t.Full:
		w.Wants = Room
	case len(w.Wakers.Actors) > 0 && !slices.ContainsFunc(w.Wakers.Actors, inSession):
		w.Fault, w.Wakers.All = Outlived, true // the end of file comes when the last has let go
	}
}

// searchTerminal finds the other side of a pseudoterminal. Each container numbers its own from 0, so where that side is
// found in several mount namespaces, the waiter's relatives and neighbours are preferred.
func (v view) searchTerminal(w *Wait, match func(observe.Descriptor) bool) {
	v.search(w, observe.Terminals, match)
	far := func(a Actor) bool {
		p := v.Look.Process(a.PID)
		return p != nil && p.Namespaces["mnt"] != v.p.Namespaces["mnt"] && p.PID != v.p.PPID && p.PPID != v.p.PID
	}
	if near := slices.DeleteFunc(slices.Clone(w.Wakers.Actors), far); len(near) > 0 {
		w.Wakers.Actors = near
	} else if len(w.Wakers.Actors) > 0 {
		w.guess(DoubtTerminal)
	}
}
