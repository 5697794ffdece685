package explain

import (
	"fmt"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// ConcludeScan fills in the verdict of a scan: how many threads it found, and what the largest group of blocked
// ones waits for. A thread alone cannot show that it is at rest, so a scan never says that the host is idle.
func ConcludeScan(threads []observe.Thread, states string, b *evidence.Bundle) {
	c := newConclusion(b, "procwitness scan --state "+states)
	inD, largest := 0, largestBlockedGroup(threads)
	for i := range threads {
		if threads[i].State == 'D' {
			inD++
		}
	}
	summary := fmt.Sprintf("%s in %s", plural(len(threads), "thread"), plural(len(b.Processes), "process"))
	switch {
	case len(threads) == 0:
		summary = "No thread was found in state " + states
	case states != "all":
		summary += " found in state " + states
	}
	if inD != len(threads) && (states == "all" || inD > 0) {
		summary += fmt.Sprintf(", %d of them in state D", inD)
	}
	d := &evidence.Diagnosis{Kind: evidence.KindUnclassified}
	switch {
	case largest == nil && states == "all":
		summary += "; none is seen to be blocked, and a scan cannot tell whether the others are at rest"
		d.NextSteps = []string{"To follow the waits of one process: procwitness collect PID"}
	case largest == nil:
		summary += "; a scan cannot tell whether threads in other states are stuck"
		d.NextSteps = []string{"Waits for locks, pipes, sockets and most FUSE requests are in state S. To see those too: procwitness scan --state all"}
	default:
		verb := map[bool]string{true: "waits", false: "wait"}[largest.count == 1]
		d.Kind = largest.wait.ID().Kind
		summary += fmt.Sprintf("; %s %s in %s (%s)", plural(largest.count, "thread"), verb, strings.TrimPrefix(doing(largest.wait), "in "), d.Kind)
		d.NextSteps = []string{fmt.Sprint("Follow one of that group to its root cause: procwitness collect ", largest.pid)}
	}
	d.Summary, b.Diagnosis = c.opening()+text.Escape(summary), d
	if len(threads) > 0 {
		c.claim("threads", fmt.Sprintf("The scan found %s, %d of them in state D.", plural(len(threads), "thread"), inD), c.cite(0, observe.ThreadState), 0, "")
	}
	c.askAboutGaps(nil)
}

type threadGroup struct {
	wait       *waits.Wait
	state      byte
	pid, count int
}

// largestBlockedGroup returns the most threads that are blocked alike, those in state D before any others.
func largestBlockedGroup(threads []observe.Thread) (largest *threadGroup) {
	weight := func(g *threadGroup) int {
		if g.state == 'D' {
			return len(threads) + g.count
		}
		return g.count
	}
	guesses, groups := waits.Guesses{}, map[*waits.Wait]*threadGroup{}
	for i := range threads {
		t := &threads[i]
		w := guesses.Of(t)
		// Without its memory a futex is not known to be a lock.
		if blocked := w.Wants >= waits.Service && t.State != 'Z' && w.ID().Kind != evidence.KindFutex; !blocked {
			continue
		}
		if groups[w] == nil {
			groups[w] = &threadGroup{wait: w, state: t.State, pid: t.PID}
		}
		if groups[w].count++; largest == nil || weight(groups[w]) > weight(largest) {
			largest = groups[w]
		}
	}
	return largest
}

// ConcludeWith gives a bundle that has no waits to follow its verdict, from raw text. again is the
// command that repeats the collection.
func ConcludeWith(kind evidence.WaitKind, summary, again string, b *evidence.Bundle) {
	c := newConclusion(b, again)
	if c.partial && (kind == evidence.KindIdle || kind == evidence.KindRunning) {
		kind = evidence.KindUnclassified
	}
	b.Diagnosis = &evidence.Diagnosis{Kind: kind, Summary: c.opening() + text.Escape(summary)}
	c.askAboutGaps(nil)
}
