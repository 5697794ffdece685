package hosts

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/version"
)

// Bundle returns the raw bundle that tells the chain as one, and links to its parts. Its subject is the host on which
// the chain ends, so that the PIDs of its verdict mean what they do in any bundle.
func (c Chain) Bundle(deadline time.Duration) *evidence.Bundle {
	first, last := c.Parts[0].Bundle, c.Parts[len(c.Parts)-1].Bundle
	b := &evidence.Bundle{
		Schema: evidence.BundleSchema, StartedAt: c.started, FinishedAt: time.Now(),
		Subject:   evidence.Subject{Kind: evidence.SubjectHost, Host: last.Subject.Host, BootID: last.Subject.BootID},
		Collector: &evidence.Collector{Version: version.String(), UID: uint32(os.Geteuid())},
	}
	var facts evidence.ChainFacts
	for _, part := range c.Parts {
		facts.Hops = append(facts.Hops, c.hopOf(part))
		b.Links = append(b.Links, evidence.Link{Relation: "member", Digest: part.Bundle.Seal.Digest, Subject: part.Bundle.Subject})
	}
	chain := observe.Reading{Outcome: c.End}
	chain.Detail = redact.Message(chain.Detail)
	observe.SetFacts(&chain, facts)
	b.Surfaces = []evidence.Surface{{
		ID: observe.BootID, Source: "the bundle " + last.ID(), Authority: "collector", Status: evidence.StatusOK,
		DeadlineUS: deadline.Microseconds(), Artifact: b.Attach([]byte(last.Subject.BootID+"\n"), false),
	}, {
		ID: observe.Chain, Source: "the daemons", Authority: "collector", Status: chain.Status, Reason: chain.Reason,
		Detail: text.Escape(chain.Detail), Facts: chain.Facts,
		DurationUS: b.FinishedAt.Sub(b.StartedAt).Microseconds(), DeadlineUS: deadline.Microseconds(),
	}}
	b.Universe = evidence.Universe{
		Selector:      fmt.Sprintf("chain from pid=%d on %s", first.Subject.PID, first.Subject.Host),
		ExpectedCount: new(len(c.Parts)), ObservedCount: len(c.Parts), TerminationReason: evidence.Exhausted,
		CoverageSurfaces: append(slices.Clone(evidence.BuiltinContract().Coverage(evidence.SubjectHost)), observe.Chain),
	}
	explain.ConcludeChain(facts, last, chain.Outcome, b)
	return b
}

func (c Chain) hopOf(part Part) evidence.Hop {
	b := part.Bundle
	hop := evidence.Hop{
		Host: b.Subject.Host, Daemon: part.Daemon, Bundle: b.ID(), PID: b.Subject.PID,
		Summary: b.Diagnosis.Summary, Culprits: b.Diagnosis.Culprits, Awaited: part.peers().Awaited,
	}
	if slices.ContainsFunc(c.Parts, func(other Part) bool { return other.Bundle.Subject.Host == hop.Host && other.Daemon != part.Daemon }) {
		hop.Host += "@" + cmp.Or(strings.TrimPrefix(part.Daemon, "https://"), "here")
	}
	named := map[int]bool{hop.PID: true}
	for _, i := range b.Diagnosis.Chain {
		if i < 0 || i >= len(b.Waits) {
			continue
		}
		wait := b.Waits[i]
		wait.Evidence, named[wait.Waiter.PID] = nil, true // the surfaces are in the other bundle
		for _, h := range wait.Holders {
			named[h.PID] = true
		}
		hop.Chain = append(hop.Chain, wait)
	}
	facts, _ := evidence.FactsOf[evidence.ContainersFacts](b, observe.Containers)
	hop.Processes, hop.Containers = slices.Clone(b.Processes), facts.Containers
	for _, r := range b.Related {
		if named[r.PID] {
			hop.Processes = append(hop.Processes, r.Process)
		}
	}
	return hop
}
