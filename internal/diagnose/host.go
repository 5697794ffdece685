package diagnose

import (
	"fmt"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// Glimpse classifies a thread from its state, call and kernel stack alone.
func Glimpse(t *observe.Thread) evidence.WaitKind {
	p := &observe.Process{Identity: observe.Identity{PID: t.PID, Zombie: t.State == 'Z'}}
	a := newAnalysis(&observe.World{Processes: map[int]*observe.Process{p.PID: p}}, observe.Seed{PID: p.PID})
	a.blind = true
	return classify(view{a, p, t}).kind
}

// ConcludeScan fills in the verdict of a scan: how many threads it found, and what the largest group
// of uninterruptible ones waits for.
func ConcludeScan(threads []observe.Thread, states string, b *evidence.Bundle) {
	c := newConclusion(b, "procwitness scan --state "+states)
	groups, stuck := map[*evidence.Stack]int{}, 0
	var example *observe.Thread
	for i := range threads {
		if t := &threads[i]; t.State == 'D' {
			stuck++
			if groups[t.KernelStack]++; example == nil || groups[t.KernelStack] > groups[example.KernelStack] {
				example = t
			}
		}
	}
	summary := fmt.Sprintf("%s in %s", plural(len(threads), "thread"), plural(len(b.Processes), "process"))
	switch {
	case len(threads) == 0:
		summary = "No thread was found in state " + states
	case states != "all":
		summary += " found in state " + states
	}
	if stuck != len(threads) && (states == "all" || stuck > 0) {
		summary += fmt.Sprintf(", %d of them in state D", stuck)
	}
	d := &evidence.Diagnosis{Kind: evidence.KindUnclassified}
	if example != nil {
		d.Kind = Glimpse(example)
		switch alike := groups[example.KernelStack]; {
		case stuck == 1:
			summary += fmt.Sprintf("; its wait looks like the kind %s", d.Kind)
		case alike == stuck:
			summary += fmt.Sprintf("; they share one stack, which looks like the kind %s", d.Kind)
		default:
			summary += fmt.Sprintf("; the commonest stack, with %s, looks like the kind %s", plural(alike, "thread"), d.Kind)
		}
		d.NextSteps = []string{fmt.Sprint("Follow one of that group to its root cause: procwitness collect ", example.PID)}
	} else if !c.partial && (states == "all" || len(threads) == 0) {
		d.Kind = evidence.KindIdle
	}
	if example == nil && states != "all" {
		d.NextSteps = []string{"Waits for locks, pipes, sockets and most FUSE requests are in state S. To see those too: procwitness scan --state all"}
	}
	d.Summary, b.Diagnosis = c.opening()+summary, d
	if len(threads) > 0 {
		c.claim("threads", fmt.Sprintf("The scan found %s, %d of them in state D.", plural(len(threads), "thread"), stuck), c.cite(0, observe.ThreadState), 0, "")
	}
	c.askAboutGaps(nil)
}

// ConcludeWith gives a bundle that has no waits to follow its verdict, from raw text. again is the
// command that repeats the collection.
func ConcludeWith(kind evidence.WaitKind, summary, again string, b *evidence.Bundle) {
	c := newConclusion(b, again)
	if c.partial && (kind == evidence.KindIdle || kind == evidence.KindRunning) {
		kind = evidence.KindUnclassified
	}
	b.Diagnosis = &evidence.Diagnosis{Kind: kind, Summary: c.opening() + evidence.EscapeText(summary)}
	c.askAboutGaps(nil)
}

// ConcludeConnection gives the bundle of a TCP connection its verdict.
func ConcludeConnection(s observe.Socket, again string, b *evidence.Bundle) {
	name := socketName(observe.Descriptor{}, s)
	kind, state := evidence.KindSocket, ""
	switch {
	case s.State == "syn_sent":
		state = "is not connected yet: its peer does not answer"
	case s.SendQ > 0 && s.TCP.ZeroWindow:
		state = fmt.Sprintf("is stalled: its peer does not read, and %d bytes are queued behind a zero window", s.SendQ)
	case s.Backlogged:
		state = "is waiting: the server has not accepted it"
	case s.Full && s.RecvQ > 0:
		state = fmt.Sprintf("is stalled: this end is not reading, with %d bytes unread and %d more queued at its peer", s.RecvQ, s.PeerSendQ)
	case s.State == "close_wait" && s.SendQ == 0 && s.RecvQ <= 1: // the FIN counts as a byte
		kind, state = evidence.KindIdle, "was closed by its peer, and is still open at this end"
	case s.TCP.Retransmits > 0:
		state = fmt.Sprintf("is stalled: %d bytes are unacknowledged after %s", s.SendQ, plural(int(s.TCP.Retransmits), "retransmission"))
	case s.SendQ > 0 || s.RecvQ > 0:
		kind, state = evidence.KindRunning, fmt.Sprintf("is %s, with %d bytes to send and %d received and not yet read", s.State, s.SendQ, s.RecvQ)
	default:
		kind, state = evidence.KindIdle, "is "+s.State+", with nothing queued"
	}
	ConcludeWith(kind, name+" "+state, again, b)
	c := newConclusion(b, again)
	c.claim("connection", name+" "+state+".", c.cite(0, observe.Connection), 0, "")
}
