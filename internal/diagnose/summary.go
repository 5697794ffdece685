package diagnose

import (
	"cmp"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

func label(name string, pid int) string { return fmt.Sprintf("%s (%d)", name, pid) }

func (h holder) String() string {
	switch {
	case h.thread != "":
		return fmt.Sprintf("thread %d (%s) of %s", h.tid, h.thread, label(h.name, h.pid))
	case h.tid != 0:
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
	return enumerate(names, conjunction)
}

func enumerate(names []string, conjunction string) string {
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
	subject := a.subject
	who := holder{pid: subject.PID, tid: a.tid, name: subject.Name}.String()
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
	case deadlock && len(others) == 0 && a.tid != 0 && !slices.Contains(v.cycle, v.chain[0]):
		cause = label(subject.Name, subject.PID) + " is deadlocked: " + describeCycle(v.cycle)
	case deadlock && len(others) == 0:
		return v.last.kind, who + " is deadlocked: " + describeCycle(v.cycle)
	case deadlock && slices.ContainsFunc(v.cycle, func(w *wait) bool { return w.process == subject }):
		return v.last.kind, who + " is deadlocked with " + list(others, 0, "and")
	case deadlock && len(others) == 1:
		cause = others[0].String() + " is deadlocked: " + describeCycle(v.cycle)
	case deadlock:
		cause = list(others, 0, "and") + " are deadlocked with each other"
	case v.cycle != nil || v.circular:
		return v.last.kind, who + " " + state + " in a circle of waits through " + list(v.culprits, 0, "and") + ", which is not proved to be a deadlock"
	case a.cutAt(v) != 0:
		return v.last.kind, fmt.Sprintf("%s %s; the chain was followed as far as PID %d, and its root cause may lie beyond", who, state, a.cutAt(v))
	case len(v.last.holders) == 0 && v.last.lost:
		return v.last.kind, who + " " + state + ", but the process that it waited for exited or ran exec during the collection"
	case len(v.last.holders) == 0 && v.last.process == subject:
		if v.last.kind == evidence.KindUnclassified || v.last.seeksHolder {
			return v.last.kind, who + " " + state + ": " + v.last.cause
		}
		cause = v.last.cause
	case len(v.last.holders) == 0:
		cause = label(v.last.process.Name, v.last.process.PID) + " cannot go on: " + v.last.cause
		if rest := slices.DeleteFunc(others, func(h holder) bool { return h.pid == v.last.process.PID }); len(rest) > 0 {
			cause += "; nor can " + list(rest, 0, "or")
		}
	case len(v.culprits)+v.last.more == 1:
		cause = v.culprits[0].String() + " " + inflect(v.last.blame, false) + a.doing(v.last, v.culprits[0])
	case v.last.confidence == guessed:
		cause = "one of " + list(v.culprits, v.last.more, "and") + " " + inflect(v.last.blame, false)
	default:
		cause = list(v.culprits, v.last.more, "and") + " " + inflect(v.last.blame, true)
	}
	if v.last.confidence == guessed && len(v.culprits) < 2 {
		return v.last.kind, who + " " + state + "; possible cause: " + cause
	}
	return v.last.kind, who + " " + state + "; root cause: " + cause
}

// inflect picks the singular or the plural of the verbs in a blame.
func inflect(blame string, many bool) string {
	words := strings.Split(blame, " ")
	for i, word := range words {
		if word == "on" { // what follows names a resource, in the target's own words
			break
		}
		if one, several, both := strings.Cut(word, "|"); both && many {
			words[i] = several
		} else {
			words[i] = one
		}
	}
	return strings.Join(words, " ")
}

// doing says what a culprit does instead of letting go, where one word tells.
func (a *analysis) doing(w *wait, h holder) string {
	n := a.nodes[h.pid]
	if n == nil || w.shallow {
		return ""
	}
	own := n.byThread[h.tid]
	if h.tid == 0 && len(n.distinct) == 1 {
		own = n.distinct[0]
	}
	switch {
	case own != nil && own.kind == evidence.KindRunning, h.tid == 0 && n.running != nil:
		return "; it is running"
	case own != nil && own.rank <= rankUnknown && own.threads[0].Call.Name != "":
		return "; it is asleep in " + own.threads[0].Call.Name
	}
	return ""
}

// cutAt returns the process at which a cap ended the chain, or 0.
func (a *analysis) cutAt(v verdict) int {
	if len(v.last.holders) == 0 && len(v.last.unread) > 0 {
		return v.last.unread[0]
	}
	for _, h := range v.culprits {
		if !a.tried(h.pid) {
			return h.pid
		}
	}
	return 0
}

func describeCycle(cycle []*wait) string {
	if len(cycle) == 1 {
		return "it waits for " + cycle[0].resource + ", which only it can release"
	}
	if len(cycle) > maxWidth {
		return fmt.Sprintf("%d of its threads wait for each other", len(cycle))
	}
	var tids []string
	for _, w := range cycle {
		tids = append(tids, strconv.Itoa(w.threads[0].TID))
	}
	return "its threads " + enumerate(tids, "and") + " wait for each other"
}

// healthy words the verdict for a process in which nothing is stuck.
func (a *analysis) healthy(who string, partial bool) (evidence.WaitKind, string) {
	subject := a.subject
	n, busy := a.nodes[subject.PID], 0
	for tid, w := range n.byThread {
		if w.kind == evidence.KindRunning && (a.tid == 0 || tid == a.tid) {
			busy++
		}
	}
	switch {
	case partial && len(n.byThread) == 0:
		return evidence.KindUnclassified, "No thread of " + who + " could be read"
	case partial:
		return evidence.KindUnclassified, who + " shows no blocked thread in what was read, which does not prove it healthy"
	case busy > 0 && n.running.queued && (a.tid == 0 || n.byThread[a.tid].queued):
		return evidence.KindRunning, who + " is queueing, not stuck: the lock that it wants, " + n.running.resource + ", keeps changing hands"
	case busy > 0 && (len(n.byThread) == 1 || a.tid != 0):
		return evidence.KindRunning, who + " is running, not blocked"
	case busy > 0:
		return evidence.KindRunning, fmt.Sprintf("%s is running, not blocked: %d of its %d threads are active", who, busy, len(n.byThread))
	}
	serving, waits, detail := n.serving, n.waits, "no thread is stuck"
	if own := n.byThread[a.tid]; own != nil {
		serving, waits, detail = own.serving, []*wait{own}, "it is asleep in "+cmp.Or(own.threads[0].Call.Name, "the kernel")
	}
	switch {
	case serving:
		detail = "it is waiting for clients"
	case len(waits) > 0 && a.supervises(waits[0]):
		detail = list(waits[0].holders, waits[0].more, "and") + inflect(", its child,|children, is|are waiting for clients", len(waits[0].holders) > 1)
	case len(waits) > 0 && len(waits[0].holders) > 0 && !waits[0].holds(subject.PID):
		detail += "; it would wake for " + list(waits[0].holders, waits[0].more, "or")
	}
	return evidence.KindIdle, who + " is idle: " + detail
}

// steps suggests what to do next.
func (a *analysis) steps(v verdict, deadlock bool) (steps []string) {
	const maxCulprits = 3
	subject := a.subject
	if v.last == nil {
		for i := range subject.Threads {
			if gap, _ := subject.Threads[i].Gap(observe.UserStack); gap.Reason == observe.ReasonRunning {
				return []string{fmt.Sprintf("To see where it runs, at the cost of a short pause: procwitness collect %d --ptrace", subject.PID)}
			}
		}
		if slices.ContainsFunc(a.nodes[subject.PID].distinct, func(w *wait) bool { return w.parked && w.rank == rankIdle }) {
			return []string{"If it hangs all the same, take its runtime's own thread dump: to the kernel, a wait for a lock of Python, Java or Go looks like a wait for work."}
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
	for _, w := range v.chain {
		if w == v.last || w.kind == evidence.KindFileLock {
			for _, step := range w.steps {
				steps = add(steps, step)
			}
		}
	}
	return steps
}
