package diagnose

import (
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// claim adds a claim whose statement is raw text. With a falsifier it is an inference. One that has
// nothing to rest on is not made.
func (c *conclusion) claim(id, statement string, cited []string, confidence float64, falsifier string) {
	if len(cited) == 0 {
		return
	}
	claim := evidence.Claim{ID: id, Type: evidence.Fact, Statement: evidence.EscapeText(statement), Evidence: cited, State: evidence.Open}
	if falsifier != "" {
		claim.Type, claim.Confidence, claim.Falsifier = evidence.Inference, &confidence, new(evidence.EscapeText(falsifier))
	}
	c.bundle.Claims = append(c.bundle.Claims, claim)
}

func (c *conclusion) claimIdentity(p *observe.Process) {
	if c.usable[observe.Recheck] {
		c.claim("identity", fmt.Sprintf("PID %d was one and the same process from the first read to the last.", p.PID),
			c.cite(p.PID, observe.BootID, observe.Stat, observe.Status, observe.Recheck), 0, "")
	}
}

func (c *conclusion) claimWait(w *wait, sealed evidence.Wait) {
	statement := fmt.Sprintf("Thread %d of %s: %s: %s", sealed.Waiter.TID, label(w.process.Name, w.process.PID), w.action, w.resource)
	if len(w.holders) > 0 {
		statement += ", " + w.relation + " " + list(w.holders, w.more, "and")
	}
	id := fmt.Sprintf("wait.%d.%s", sealed.Waiter.TID, w.kind)
	for _, earlier := range c.bundle.Claims {
		if earlier.ID == id {
			return
		}
	}
	c.claim(id, statement+".", sealed.Evidence, w.confidence, w.falsifier)
}

// claimVerdict states the verdict, which is always a reading of the waits, and as sure as the weakest.
func (c *conclusion) claimVerdict(v verdict, summary string) {
	b := c.bundle
	if b.Diagnosis.Kind == evidence.KindUnclassified {
		return
	}
	cited := c.cite(b.Subject.PID, observe.ThreadState, observe.Syscall)
	confidence, falsifier := likely, "The process fails to answer a request, or a later collection shows a thread in a lock or in state D without having run."
	if v.last != nil {
		confidence, falsifier = stated, "A later collection shows that the waiting thread has run while the root cause stands, or that it is still blocked after the root cause has gone."
	}
	for i, w := range v.chain {
		for _, id := range b.Waits[i].Evidence {
			cited = add(cited, id)
		}
		if w.falsifier != "" {
			confidence = min(confidence, w.confidence)
		}
	}
	// The kernel does not say which thread of a process would release what it holds, nor whether a
	// signal or a socket's timeout is due to end a cycle.
	for i, w := range v.chain {
		byThread := i > 0 && slices.ContainsFunc(v.chain[i-1].holders, func(h holder) bool { return h.tid != 0 })
		inCycle := slices.Contains(v.cycle, w)
		if len(w.process.Threads) > 1 && !byThread && (i > 0 || inCycle) && w.rank != rankHalted || inCycle && w.rank < rankBlocked {
			confidence = min(confidence, likely)
		}
	}
	if v.circular || v.cycle != nil && !b.Diagnosis.Cycle {
		confidence = guessed
	}
	c.claim("verdict", summary+".", cited, confidence, falsifier)
}

// claimKernelLog says what the log holds. It says what the log does not hold only where the log was
// read whole, by a parser that found the planted record.
func (c *conclusion) claimKernelLog(census observe.LogCensus) {
	whole, control := false, false
	for _, s := range c.bundle.Surfaces {
		whole = whole || s.ID == observe.KernelLog && s.Status == evidence.StatusOK
		control = control || s.ID == observe.KernelLogControl && s.Status == evidence.StatusOK
	}
	window := fmt.Sprintf("the %s of the kernel log from %.1f s to %.1f s after boot", plural(census.Records, "record"), float64(census.FromUS)/1e6, float64(census.ToUS)/1e6)
	names := strings.NewReplacer("hung_task", "a hung task", "io_error", "an I/O error", "oom", "an OOM kill", "nfs", "a silent NFS server")
	for _, sign := range census.Signs {
		switch {
		case sign.Count > 0:
			c.claim("kernel_log."+sign.Name, fmt.Sprintf("%d of %s tell of %s. They need not concern this subject.", sign.Count, window, names.Replace(sign.Name)),
				c.cite(0, observe.KernelLog), 0, "")
		case whole && control && sign.ControlFound && census.Records > 0:
			c.bundle.Claims = append(c.bundle.Claims, evidence.Claim{
				ID: "kernel_log.absent." + sign.Name, Type: evidence.Absence, State: evidence.Open,
				Statement: fmt.Sprintf("None of %s tells of %s. Older records are not covered.", window, names.Replace(sign.Name)),
				Evidence:  []string{observe.KernelLog}, NegativeControl: new(observe.KernelLogControl),
			})
		}
	}
}
