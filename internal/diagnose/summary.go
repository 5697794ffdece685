package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

func label(name string, pid int) string { return fmt.Sprintf("%s (%d)", name, pid) }

func (h holder) String() string {
	if h.tid != 0 {
		return fmt.Sprintf("thread %d of %s", h.tid, label(h.name, h.pid))
	}
	return label(h.name, h.pid)
}

func list(holders []holder, more int, conjunction string) string {
	names := make([]string, len(holders))
	for i, h := range holders {
		names[i] = h.String()
	}
	if more > 0 {
		names = append(names, fmt.Sprintf("%d more", more))
	}
	if len(names) < 2 {
		return strings.Join(names, "")
	}
	return strings.Join(names[:len(names)-1], ", ") + " " + conjunction + " " + names[len(names)-1]
}

func plural(n int, noun string) string {
	switch {
	case n == 1:
		return "1 " + noun
	case strings.HasSuffix(noun, "s"):
		return fmt.Sprintf("%d %ses", n, noun)
	}
	return fmt.Sprintf("%d %ss", n, noun)
}

// summary returns the kind of the verdict, and the verdict as one sentence of raw text.
func (a *analysis) summary(v verdict, deadlock, partial bool) (evidence.WaitKind, string) {
	subject := a.world.Subject
	who := holder{pid: subject.PID, tid: a.world.TID, name: subject.Name}.String()
	if v.last == nil {
		return a.healthy(who, partial)
	}
	state := "is blocked"
	switch first := v.chain[0]; {
	case first.kind == evidence.KindZombie:
		state = "is a zombie"
	case first.rank == rankHalted:
		state = "is " + first.action
	case first.recurs:
		state = "is held back"
	case v.last.rank < rankBlocked && first.rank < rankBlocked:
		state = "is waiting"
	}
	others := slices.DeleteFunc(slices.Clone(v.culprits), func(h holder) bool { return h.pid == subject.PID && h.tid == 0 })
	var cause string
	switch {
	case deadlock && len(others) == 0:
		return v.last.kind, who + " is deadlocked: " + describeCycle(v.cycle)
	case deadlock && slices.ContainsFunc(v.cycle, func(w *wait) bool { return w.process == subject }):
		return v.last.kind, who + " is deadlocked with " + list(others, 0, "and")
	case deadlock:
		cause = list(others, 0, "and") + " cannot go on because of a deadlock"
	case v.cycle != nil || v.circular:
		return v.last.kind, who + " is blocked in a circle of waits through " + list(v.culprits, 0, "and") + "; it is not proved to be a deadlock"
	case len(v.last.holders) == 0 && v.last.process == subject:
		if v.last.kind == evidence.KindUnclassified || v.last.seeksHolder {
			return v.last.kind, who + " " + state + ": " + v.last.cause
		}
		cause = v.last.cause
	case len(v.last.holders) == 0:
		cause = list(v.culprits, 0, "and") + " cannot go on: " + v.last.cause
	case len(v.culprits)+v.last.more == 1:
		cause = v.culprits[0].String() + " " + v.last.blame
	case v.last.confidence == guessed:
		cause = "one of " + list(v.culprits, v.last.more, "or") + " " + v.last.blame
	default:
		cause = "each of " + list(v.culprits, v.last.more, "and") + " " + v.last.blame
	}
	return v.last.kind, who + " " + state + "; root cause: " + cause
}

func describeCycle(cycle []*wait) string {
	if len(cycle) == 1 {
		return "it waits for " + cycle[0].resource + ", which only it can release"
	}
	return fmt.Sprintf("%d of its threads wait for each other", len(cycle))
}

// healthy words the verdict for a process in which nothing is stuck.
func (a *analysis) healthy(who string, partial bool) (evidence.WaitKind, string) {
	subject := a.world.Subject
	n, busy := a.nodes[subject.PID], 0
	for tid, w := range n.byThread {
		if w.kind == evidence.KindRunning && (a.world.TID == 0 || tid == a.world.TID) {
			busy++
		}
	}
	switch {
	case partial && len(n.byThread) == 0:
		return evidence.KindUnclassified, "No thread of " + who + " could be read"
	case partial:
		return evidence.KindUnclassified, who + " shows no blocked thread in what was read, which does not prove it healthy"
	case busy > 0 && (len(n.byThread) == 1 || a.world.TID != 0):
		return evidence.KindRunning, who + " is running, not blocked"
	case busy > 0:
		return evidence.KindRunning, fmt.Sprintf("%s is running, not blocked: %d of its %d threads are active", who, busy, len(n.byThread))
	}
	detail := "no thread is stuck"
	switch {
	case n.idle != nil && n.idle.serving:
		detail = "it is waiting for clients"
	case len(n.waits) > 0 && len(n.waits[0].holders) > 0 && !n.waits[0].holds(subject.PID):
		detail += "; it would wake for " + list(n.waits[0].holders, n.waits[0].more, "or")
	}
	return evidence.KindIdle, who + " is idle: " + detail
}

// steps suggests what to do next.
func (a *analysis) steps(v verdict, deadlock bool) (steps []string) {
	const maxCulprits = 3
	subject := a.world.Subject
	if v.last == nil {
		for i := range subject.Threads {
			if gap, _ := subject.Threads[i].Gap(observe.UserStack); gap.Reason == observe.ReasonRunning {
				return []string{fmt.Sprintf("To see where it runs, at the cost of a short pause: procwitness collect %d --ptrace", subject.PID)}
			}
		}
		return nil
	}
	if deadlock {
		steps = append(steps, "A deadlock does not clear by itself. Keep this bundle, then end or restart one process in the cycle.")
	}
	for _, h := range v.culprits[:min(len(v.culprits), maxCulprits)] {
		if h.pid != subject.PID {
			steps = append(steps, fmt.Sprintf("See what %s is doing: procwitness collect %d --expect-start-ticks %d", label(h.name, h.pid), h.pid, h.startTicks))
		}
	}
	return append(steps, v.last.steps...)
}
