package mcp

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
)

type scanArgs struct {
	State          string `json:"state,omitzero" jsonschema:"thread state letters such as D or DT, or all; D by default"`
	Timeout        string `json:"timeout,omitzero" jsonschema:"deadline of the whole scan, such as 10s"`
	SurfaceTimeout string `json:"surface_timeout,omitzero" jsonschema:"deadline of one read that makes no progress, such as 1s"`
	Engine         string `json:"engine,omitzero" jsonschema:"auto, ebpf or procfs"`
}

// collected is the handoff of a collection, and as much of what leads on from it as fits.
type collected struct {
	ID      string            `json:"id" jsonschema:"names the bundle to the other tools"`
	Handoff *evidence.Handoff `json:"handoff"`
	Warning string            `json:"warning,omitzero"`
	Hint    string            `json:"hint,omitzero"`
	Chain   []evidence.Wait   `json:"chain,omitempty" jsonschema:"the waits behind the verdict, from the subject to the culprit"`
	Causes  []evidence.Cause  `json:"causes,omitempty" jsonschema:"of a triage or a selection: the root causes, ranked, each with its first waiters and without its chain"`
	Groups  []group           `json:"groups,omitempty" jsonschema:"of a scan: threads by process and stack, the blocked ones first"`
	Members []summary         `json:"members,omitempty" jsonschema:"of a selection: the bundle of each process"`
	Omitted int               `json:"omitted,omitzero" jsonschema:"entries of chain, causes, groups or members that did not fit; read the part of that name, or links for members"`
}

// keptRoom is how many entries that lead on from a handoff it has to leave room for.
const keptRoom = 3

func (s *server) scan(ctx context.Context, a scanArgs) (collected, error) {
	return s.collect(ctx, client.Request{Scan: true, State: a.State, Timeout: a.Timeout, SurfaceTimeout: a.SurfaceTimeout, Engine: a.Engine})
}

func (s *server) collect(ctx context.Context, r client.Request) (collected, error) {
	if r.Ptrace && !s.AllowPtrace {
		return collected{}, errors.New("ptrace stops the target's threads, and this server was started without --allow-ptrace; collect without it")
	}
	c := collection{server: s}
	if err := c.run(ctx, r); err != nil && c.last.Bundle == nil {
		return collected{}, err
	} else if err != nil {
		c.warnings = append(c.warnings, fmt.Sprintf("the collection failed after %d bundles: %v", len(c.all), err))
	}
	b, members := c.last, c.all[:len(c.all)-1]
	var total int
	var leadOn func(out *collected, n int)
	switch causes := causesOf(b.Bundle); {
	case len(members) > 0 || r.Triage:
		total, leadOn = len(causes)+len(members), func(out *collected, n int) {
			out.Causes, out.Members = causes[:min(n, len(causes))], members[:max(n-len(causes), 0)]
		}
	case b.Subject.Kind == evidence.SubjectHost:
		groups := groupsOf(b.Bundle, 0)
		total, leadOn = len(groups), func(out *collected, n int) { out.Groups = groups[:n] }
	default:
		chain := chainOf(b.Bundle)
		total, leadOn = len(chain), func(out *collected, n int) { out.Chain = chain[:n] }
	}
	hint := ""
	if r.Scan && r.State == "" && total == 0 {
		hint = "Waits on locks, pipes, sockets and FUSE are mostly in state S, which a scan covers only with the state all."
	}
	build := func(h *evidence.Handoff, n int) collected {
		out := collected{ID: b.ID(), Handoff: h, Warning: strings.Join(c.warnings, "; "), Hint: hint, Omitted: total - n}
		leadOn(&out, n)
		return out
	}
	// Entries may take half of an answer from the handoff, and after that what it leaves.
	n := min(total, keptRoom)
	for n > 0 && !fits([2]collected{build(nil, n), build(nil, n)}) {
		n--
	}
	h, err := evidence.NewHandoff(b.Bundle, evidence.HandoffOptions{URI: b.uri, Fits: func(h *evidence.Handoff) bool { return fits(build(h, n)) }})
	if err != nil {
		return collected{}, fmt.Errorf("bundle %s: %w", b.ID(), err)
	}
	for n < total && fits(build(h, n+1)) {
		n++
	}
	return build(h, n), nil
}

// collection keeps the bundles of one request. The last is the only one, or a selection's host bundle.
type collection struct {
	*server
	all      []summary
	last     located
	warnings []string
	unsaved  bool // Dir has failed, and is not waited for again
}

func (c *collection) run(ctx context.Context, r client.Request) error {
	if c.Remote != nil {
		got, err := c.Remote.Collect(ctx, r)
		if got.StoreError != "" {
			c.warnings = append(c.warnings, "the daemon did not store this: "+got.StoreError)
		}
		for _, sealed := range got.Bundles {
			c.keep(sealed.Bundle, sealed.Data, got.StoreError != "")
		}
		return err
	}
	plan, err := request.Parse(r, collector.Options{})
	if err != nil {
		return err
	}
	return plan.Run(ctx, c.Collector, func(b *evidence.Bundle) (string, error) {
		data, err := evidence.BuiltinContract().Seal(b, c.Key)
		if err != nil {
			return "", err
		}
		c.keep(b, data, true)
		return b.Seal.Digest, nil
	})
}

func (c *collection) keep(b *evidence.Bundle, data []byte, inMemory bool) {
	s := summarize(b)
	c.all, c.last = append(c.all, s), located{Bundle: b}
	if inMemory {
		c.memory.put(s, data)
	}
	if c.Dir == "" || c.unsaved {
		return
	}
	var err error
	if c.last.uri, err = c.save(s.ID, data); err != nil {
		c.unsaved, c.warnings = true, append(c.warnings, "not saved in the bundle directory: "+err.Error())
	}
}
