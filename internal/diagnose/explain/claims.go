package explain

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/text"
)

// The confidence scale of docs/reference/verdicts.md.
const (
	stated  = 0.95 // every join is stated by the kernel
	likely  = 0.8  // read from frames, from a layout or from timing
	guessed = 0.5  // chosen among candidates
)

var confidences = map[waits.Basis]float64{waits.Stated: stated, waits.Inferred: likely, waits.Guessed: guessed}

// claim adds a claim whose statement is raw text. With a falsifier it is an inference. One that has
// nothing to rest on is not made.
func (c *conclusion) claim(id, statement string, cited []string, confidence float64, falsifier string) {
	if len(cited) == 0 {
		return
	}
	claim := evidence.Claim{ID: id, Type: evidence.Fact, Statement: text.Escape(statement), Evidence: cited, State: evidence.Open}
	if falsifier != "" {
		claim.Type, claim.Confidence, claim.Falsifier = evidence.Inference, &confidence, new(text.Escape(falsifier))
	}
	c.bundle.Claims = append(c.bundle.Claims, claim)
}

func (c *conclusion) claimIdentity(p *observe.Process) {
	if c.usable[observe.Recheck] {
		c.claim("identity", fmt.Sprintf("PID %d was one and the same process from the first read to the last.", p.PID),
			c.cite(p.PID, observe.BootID, observe.Stat, observe.Status, observe.Recheck), 0, "")
	}
}

func (c *conclusion) claimWait(t *explainer, w diagnose.Step, sealed evidence.Wait) {
	p, waiter := t.phraseOf(w), labelOf(w.Of.Process)
	id := fmt.Sprintf("wait.%d.%s", cmp.Or(sealed.Waiter.TID, sealed.Waiter.PID), sealed.Kind)
	if sealed.Waiter.TID != 0 {
		waiter = fmt.Sprintf("Thread %d of %s", sealed.Waiter.TID, waiter)
	}
	statement := waiter + ": " + p.action + ": " + p.resource
	if len(w.Wakers.Actors) > 0 {
		statement += ", " + p.relation + " " + t.list(t.Responsible(w.Wait), w.Wakers.Missing, "and")
	}
	if !slices.ContainsFunc(c.bundle.Claims, func(earlier evidence.Claim) bool { return earlier.ID == id }) {
		c.claim(id, statement+".", sealed.Evidence, confidences[t.basisOf(w)], p.falsifier)
	}
}

// claimVerdict states the verdict, which is always a reading of the waits, and as sure as the weakest.
func (c *conclusion) claimVerdict(t *explainer, summary string) {
	b := c.bundle
	if b.Diagnosis.Kind == evidence.KindUnclassified {
		return
	}
	cited := c.cite(b.Subject.PID, observe.ThreadState, observe.Syscall, observe.Sockets, observe.Samples, observe.Calls)
	confidence, falsifier := likely, "The process fails to answer a request, or a later collection shows a thread in a lock or in state D without having run."
	if t.Outcome >= diagnose.CannotTell {
		confidence, falsifier = stated, "A later collection shows that the waiting thread has run while the root cause stands, or that it is still blocked after the root cause has gone."
	}
	for i, w := range t.chain() {
		for _, id := range b.Waits[i].Evidence {
			cited = add(cited, id)
		}
		confidence = min(confidence, confidences[t.basisOf(w)])
		// The kernel does not say which thread of a process would release what it holds, nor whether a
		// signal is due to end a cycle.
		byThread := i > 0 && slices.ContainsFunc(t.chain()[i-1].Wakers.Actors, func(a waits.Actor) bool { return !a.Whole() })
		inCycle := slices.Contains(t.Cycle, w)
		anyThread := len(w.Of.Threads) > 1 && !byThread && (i > 0 || inCycle) && w.Fault != waits.Halted
		if anyThread || inCycle && w.Wants < waits.Room || i > 0 && len(w.Threads) == 0 {
			confidence = min(confidence, likely)
		}
	}
	if t.Unconfirmed || t.Cycle != nil && t.Outcome != diagnose.Deadlocked {
		confidence = guessed
	}
	c.claim("verdict", summary+".", cited, confidence, falsifier)
}

// claimKernelLog says what the log holds. It says what the log does not hold only where the log was
// read whole, by a parser that found the planted record.
func (c *conclusion) claimKernelLog(counts observe.LogCounts) {
	whole, control := false, false
	for _, s := range c.bundle.Surfaces {
		whole = whole || s.ID == observe.KernelLog && s.Status == evidence.StatusOK
		control = control || s.ID == observe.KernelLogControl && s.Status == evidence.StatusOK
	}
	until := "up to now"
	if !whole {
		until = fmt.Sprintf("to %.1f s after it", float64(counts.ToUS)/1e6)
	}
	window := fmt.Sprintf("the %s of the kernel log from %.1f s after boot %s", plural(counts.Records, "record"), float64(counts.FromUS)/1e6, until)
	names := strings.NewReplacer("hung_task", "a hung task", "io_error", "an I/O error", "oom", "an OOM kill", "nfs", "a silent NFS server")
	for _, sign := range counts.Signs {
		switch {
		case sign.Count > 0:
			c.claim("kernel_log."+sign.Name, fmt.Sprintf("%d of %s tell of %s. They need not concern this subject.", sign.Count, window, names.Replace(sign.Name)),
				c.cite(0, observe.KernelLog), 0, "")
		case whole && control && sign.ControlFound && counts.Records > 0:
			c.bundle.Claims = append(c.bundle.Claims, evidence.Claim{
				ID: "kernel_log.absent." + sign.Name, Type: evidence.Absence, State: evidence.Open,
				Statement: fmt.Sprintf("None of %s tells of %s. Older records are not covered.", window, names.Replace(sign.Name)),
				Evidence:  []string{observe.KernelLog}, NegativeControl: new(observe.KernelLogControl),
			})
		}
	}
}
