package kinds

import (
	"github.com/procwitness/procwitness/evidence"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
	"github.com/procwitness/procwitness/internal/observe"
)

// The situations that a thread's state gives outright.
const (
	Zombie       Situation = "zombie"
	Traced       Situation = "traced"
	Stopped      Situation = "stopped"
	InBackground Situation = "in_background" // stopped by job control, for using its terminal
)

func zombie(v view) *Wait {
	if !v.p.Zombie {
		return nil
	}
	w := v.wait(evidence.KindZombie, Zombie, graph.Dead).cite(observe.Stat).onlyIfStuck()
	w.Escape, w.Excuse = graph.ByEvent, graph.Unseen
	v.addPID(w, v.p.PPID)
	return w
}

func traced(v view) *Wait {
	if v.t.State != 't' {
		return nil
	}
	w := v.wait(evidence.KindTraced, Traced, graph.Halted).onlyIfStuck()
	w.Excuse = graph.Unseen
	v.addPID(w, v.t.TracerPID)
	return w
}

func stopped(v view) *Wait {
	if v.t.State != 'T' {
		return nil
	}
	w := v.wait(evidence.KindStopped, Stopped, graph.Halted).ownFault()
	if v.p.Background {
		w.Place = v.p.Terminal
	}
	// The call that earned the signal is still in the registers, to be tried again.
	if d, _ := v.file(); v.p.Background && d.IsTerminal() && v.calls("read", "readv", "write", "writev", "ioctl") {
		w.on(v.terminalOf(d), 0).cite(observe.Stat, observe.FDs).infer(graph.Inferred, "").Situation = InBackground
	}
	return w
}
