package explain

import (
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/kinds"
	graph "github.com/procwitness/procwitness/internal/diagnose/waitgraph"
)

// killed says which process of the chain SIGKILL has not ended, as in a pod that stays in Terminating.
func (t *teller) killed() string {
	i := slices.IndexFunc(t.Chain, func(w *kinds.Wait) bool {
		// A zombie keeps the signal that ended it, and a process in its exit has obeyed it.
		return w.Of.Killed && w.Posture != graph.Dead && w.Kind != evidence.KindPIDNamespaceExit
	})
	if i < 0 {
		return ""
	}
	p := t.Chain[i].Of
	return "; " + label(p.Name, p.PID) + " has SIGKILL pending, and cannot end until its wait does"
}

func unreapedWords(w *kinds.Wait) phrase {
	const named = 3
	var names []string
	for _, m := range w.Of.NamespaceMembers[:min(len(w.Of.NamespaceMembers), named)] {
		names = append(names, label(m.Name, m.PID))
	}
	if more := len(w.Of.NamespaceMembers) - named; more > 0 {
		names = append(names, plural(more, "more process"))
	}
	zombies := enumerate(names, "and") + " of the PID namespace"
	return phrase{
		action: "exit", resource: "its PID namespace", relation: "kept alive by",
		one: "has not reaped " + zombies, many: "have not reaped " + zombies,
		cause:     "it is the init of a PID namespace, and a parent outside has not reaped " + zombies,
		falsifier: "The namespace has no zombie.",
		steps:     []string{"The namespace ends when that parent calls wait, or ends. No signal to the zombie or to the init helps."},
	}
}
