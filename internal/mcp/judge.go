package mcp

import (
	"context"
	"errors"
	"fmt"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
)

type handoffArgs struct {
	Bundle string `json:"bundle" jsonschema:"an id, or a file in the bundle directory"`
}

type handedOff struct {
	ID      string            `json:"id"`
	Handoff *evidence.Handoff `json:"handoff"`
}

// contractFor returns the server's own contract if it sealed b, and otherwise nil for a built-in one.
func (s *server) contractFor(b located) *evidence.Contract {
	if c := s.Demands.Contract; c != nil && c.SHA256() == b.Seal.ContractSHA256 {
		return c
	}
	return nil
}

func (s *server) handoff(ctx context.Context, a handoffArgs) (handedOff, error) {
	b, err := s.open(ctx, a.Bundle, 0)
	if err != nil {
		return handedOff{}, err
	}
	h, err := evidence.NewHandoff(b.Bundle, evidence.HandoffOptions{
		URI: b.uri, Contract: s.contractFor(b), Fits: func(h *evidence.Handoff) bool { return fits(handedOff{b.ID(), h}) },
	})
	return handedOff{b.ID(), h}, err
}

type verifyArgs struct {
	handoffArgs
	MaxAge string `json:"max_age,omitzero" jsonschema:"also demand that it finished at most this long ago, such as 15m"`
}

func (s *server) verify(ctx context.Context, a verifyArgs) (*evidence.Verification, error) {
	maxAge, err := request.Duration("max_age", a.MaxAge, 0)
	if err != nil {
		return nil, err
	}
	b, err := s.open(ctx, a.Bundle, maxAge)
	if _, invalid := errors.AsType[*evidence.Refusal](err); err != nil && !invalid {
		return nil, err
	}
	opts := s.demandsOf(a.Bundle)
	if err == nil {
		opts.Contract = s.contractFor(b)
	}
	whole := evidence.NewVerification(b.Bundle, err, opts)
	whole.Contradictions = first(whole.Contradictions)
	return paged(len(whole.Violations), 0, func(p Page, _, to int) *evidence.Verification {
		v := *whole
		v.Violations, v.Omitted = v.Violations[:to], v.Omitted+p.Total-to
		return &v
	}), nil
}

// first keeps as many contradictions as leave room for the rest of an answer. One is enough to void a transition.
func first(contradictions []evidence.Violation) []evidence.Violation {
	return contradictions[:min(len(contradictions), 4)]
}

type diffArgs struct {
	Before string `json:"before"`
	After  string `json:"after"`
	Offset int    `json:"offset,omitzero" jsonschema:"the next_offset of an earlier answer"`
}

type compared struct {
	Diff evidence.Diff `json:"diff"`
	Page Page          `json:"page"` // runs through all the lists, causes first
}

func (s *server) diff(ctx context.Context, a diffArgs) (compared, error) {
	before, err := s.open(ctx, a.Before, 0)
	if err != nil {
		return compared{}, fmt.Errorf("before: %w", err)
	}
	after, err := s.open(ctx, a.After, 0)
	if err != nil {
		return compared{}, fmt.Errorf("after: %w", err)
	}
	whole, err := evidence.Compare(before.Bundle, after.Bundle, s.contractFor(before))
	if err != nil {
		return compared{}, err
	}
	// The rare changes come first, so that the one thread that moved is not on the last page.
	slices.SortStableFunc(whole.Threads, func(a, b evidence.ThreadChange) int {
		return whole.ThreadCounts[a.Change] - whole.ThreadCounts[b.Change]
	})
	whole.Receipt.Contradictions = first(whole.Receipt.Contradictions)
	total := len(whole.Causes) + len(whole.Processes) + len(whole.Tasks) + len(whole.VanishedHypotheses) +
		len(whole.Waits) + len(whole.Claims) + len(whole.Unknowns) + len(whole.Surfaces) + len(whole.Threads)
	return paged(total, a.Offset, func(p Page, from, to int) compared {
		d, w := *whole, &window{from, to}
		d.Causes, d.Processes = within(w, d.Causes), within(w, d.Processes)
		d.VanishedHypotheses, d.Waits, d.Claims = within(w, d.VanishedHypotheses), within(w, d.Waits), within(w, d.Claims)
		d.Unknowns, d.Surfaces, d.Threads = within(w, d.Unknowns), within(w, d.Surfaces), within(w, d.Threads)
		d.Tasks = within(w, d.Tasks)
		return compared{d, p}
	}), nil
}

// window is a range of several lists that are counted as one.
type window struct{ from, to int }

// within returns what w holds of the next list.
func within[T any](w *window, list []T) []T {
	from, to := min(w.from, len(list)), min(w.to, len(list))
	w.from, w.to = w.from-from, w.to-to
	return list[from:to]
}
