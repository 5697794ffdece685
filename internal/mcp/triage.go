package mcp

import (
	"context"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

// namedWaiters is how many waiters of a cause an answer names. It counts them all.
const namedWaiters = 5

type triageArgs struct {
	Timeout        string `json:"timeout,omitzero" jsonschema:"deadline of the whole triage, such as 10s"`
	SurfaceTimeout string `json:"surface_timeout,omitzero" jsonschema:"deadline of one read that makes no progress, such as 1s"`
	Engine         string `json:"engine,omitzero" jsonschema:"auto, ebpf or procfs"`
}

func (s *server) triage(ctx context.Context, a triageArgs) (collected, error) {
	return s.collect(ctx, client.Request{Triage: true, Timeout: a.Timeout, SurfaceTimeout: a.SurfaceTimeout, Engine: a.Engine})
}

// causesOf returns the root causes of a triage or a selection, each with its chain and its first waiters.
func causesOf(b *evidence.Bundle) []evidence.Cause {
	facts, _ := evidence.FactsOf[evidence.CausesFacts](b, observe.Causes)
	for i := range facts.Causes {
		cause := &facts.Causes[i]
		cause.Waiters, cause.Holds = cause.Waiters[:min(len(cause.Waiters), namedWaiters)], nil
	}
	return facts.Causes
}
