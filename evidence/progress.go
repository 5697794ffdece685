package evidence

import (
	"errors"
	"slices"
	"time"
)

// ReceiptStatus says whether the named receipt is there and counts.
type ReceiptStatus string

// The statuses of a receipt. Only ReceiptPresent counts.
const (
	ReceiptMissing       ReceiptStatus = "missing"
	ReceiptOtherRevision ReceiptStatus = "other_revision"
	ReceiptStale         ReceiptStatus = "stale"
	ReceiptPresent       ReceiptStatus = "present"
)

func (s standing) status() ReceiptStatus {
	return [...]ReceiptStatus{ReceiptMissing, ReceiptOtherRevision, ReceiptStale, ReceiptPresent}[s]
}

// Proof says how far a transition is proved.
type Proof struct {
	Kind   string        `json:"kind"`
	Proves string        `json:"proves,omitzero"`
	Status ReceiptStatus `json:"status"`
	// AlsoNeeds holds the other receipts of the transition's closure that do not count yet.
	AlsoNeeds []string `json:"also_needs,omitempty"`
	Complete  bool     `json:"complete"`
}

// proof judges t by the receipts of b. The named receipt must not be from before since.
func (c *Contract) proof(t Transition, b *Bundle, since time.Time) Proof {
	held := c.ledger(b)
	receipt, _ := lookup(c.spec.Receipts, t.SuccessReceipt)
	p := Proof{Kind: t.SuccessReceipt, Proves: receipt.Proves, Status: held.best([]string{t.SuccessReceipt}, t.Revision, since).status()}
	spec, _ := lookup(c.spec.Transitions, t.Name)
	for _, name := range spec.Closures {
		closure, _ := lookup(c.spec.Closures, name)
		if !slices.Contains(slices.Concat(closure.Needs...), t.SuccessReceipt) {
			continue
		}
		revision := ""
		if closure.NeedsRevision {
			revision = t.Revision
		}
		for _, group := range closure.Needs {
			if !slices.Contains(group, t.SuccessReceipt) && held.best(group, revision, time.Time{}) != standingGood {
				p.AlsoNeeds = append(p.AlsoNeeds, group[0])
			}
		}
	}
	p.Complete = p.Status == ReceiptPresent && len(p.AlsoNeeds) == 0
	return p
}

// Progress says how far along its programme a bundle has evidence.
type Progress struct {
	Name  string `json:"name"`
	Edges int    `json:"edges"`
	// Reached counts the edges before the first missing one. Evidence of a later edge moves nothing.
	Reached          int     `json:"reached"`
	FirstMissingEdge *string `json:"first_missing_edge"`
	// States holds the state of each edge that has one, such as a disposition.
	States map[string]string `json:"states,omitempty"`
}

// progress returns nil for a bundle that follows no programme.
func (c *Contract) progress(b *Bundle) *Progress {
	spec, ok := lookup(c.spec.Programmes, c.programmeOf(b))
	if !ok {
		return nil
	}
	p := &Progress{Name: spec.Name, Edges: len(spec.Edges), Reached: len(spec.Edges), States: map[string]string{}}
	held, surfaces := c.ledger(b), indexSurfaces(b)
	for i, edge := range spec.Edges {
		var shown bool
		switch {
		case edge.Link != "":
			shown = slices.ContainsFunc(b.Links, func(l Link) bool { return string(l.Subject.Kind) == edge.Link })
		case edge.Coverage:
			shown = !slices.ContainsFunc(b.Universe.CoverageSurfaces, func(id string) bool { return surfaces.status(id) != StatusOK })
		default:
			shown = held.best([]string{edge.Name}, "", time.Time{}) == standingGood
			if receipt, _ := lookup(c.spec.Receipts, edge.Name); shown && len(receipt.States) > 0 {
				p.States[edge.Name] = held.latest[ledgerKey{edge.Name, ""}].State
			}
		}
		if !shown && p.FirstMissingEdge == nil {
			p.Reached, p.FirstMissingEdge = i, &edge.Name
		}
	}
	return p
}

func (c *Contract) programmeOf(b *Bundle) string {
	if kind, _ := lookup(c.spec.SubjectKinds, b.Subject.Kind); b.Programme == "" && len(kind.Programmes) > 0 {
		return kind.Programmes[0]
	}
	return b.Programme
}

// sealedWith is contractOf for a bundle that the caller has verified.
func sealedWith(b *Bundle, given *Contract) (*Contract, error) {
	if b.Seal == nil {
		return nil, errors.New("the bundle is not sealed")
	}
	c := contractOf(b, given)
	if c == nil {
		return nil, errors.New("the bundle was sealed with another contract")
	}
	return c, nil
}
