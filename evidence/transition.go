package evidence

import (
	"errors"
	"slices"
	"strings"
)

// ChooseTransition completes t for a bundle: it spells the name as the contract does and, unless t has one, picks the
// success receipt. That is one of closure, if a closure is named. It also returns the closure that the receipt is
// part of, if any.
func (c *Contract) ChooseTransition(b *Bundle, t Transition, closure string) (Transition, string, error) {
	i := slices.IndexFunc(c.spec.Transitions, func(s transitionSpec) bool { return strings.EqualFold(s.Name, t.Name) })
	if i < 0 {
		return t, "", errors.New("there is no transition " + quote(t.Name) + "; " + suggest(t.Name, names(c.spec.Transitions)))
	}
	spec := c.spec.Transitions[i]
	t.Name = spec.Name
	if _, known := lookup(c.spec.Closures, closure); closure != "" && !known {
		return t, "", errors.New("there is no closure " + quote(closure) + "; " + suggest(closure, names(c.spec.Closures)))
	}
	if slices.Contains(spec.Closures, closure) {
		spec.Receipts, spec.Closures = nil, []string{closure}
	}
	if t.SuccessReceipt == "" {
		t.SuccessReceipt = c.likelyReceipt(b, spec)
	}
	for _, name := range spec.Closures {
		if entry, _ := lookup(c.spec.Closures, name); closure == "" && slices.Contains(slices.Concat(entry.Needs...), t.SuccessReceipt) {
			closure = name
		}
	}
	return t, closure, nil
}

// likelyReceipt prefers a receipt that completes the transition, then the end of the bundle's programme, then the last
// part of a closure that the bundle has begun.
func (c *Contract) likelyReceipt(b *Bundle, spec transitionSpec) string {
	allowed, held := c.successReceipts(spec), c.ledger(b)
	candidates, begun := slices.Clone(spec.Receipts), ""
	for _, name := range spec.Closures {
		closure, _ := lookup(c.spec.Closures, name)
		last := closure.Needs[len(closure.Needs)-1]
		candidates = append(candidates, last...)
		if begun == "" && held.best(slices.Concat(closure.Needs...), "", noTime) != standingMissing {
			begun = last[0]
		}
	}
	for _, kind := range candidates {
		if c.proof(Transition{Name: spec.Name, SuccessReceipt: kind}, b, noTime).Complete {
			return kind
		}
	}
	if p, ok := lookup(c.spec.Programmes, c.programmeOf(b)); ok {
		end := p.Edges[len(p.Edges)-1]
		if end.Link == "" && !end.Coverage && (len(allowed) == 0 || slices.Contains(allowed, end.Name)) {
			return end.Name
		}
	}
	if begun != "" {
		return begun
	}
	if len(candidates) > 0 {
		return candidates[0]
	}
	for _, r := range c.spec.Receipts {
		if r.LaterBundle {
			return r.Name
		}
	}
	return ""
}

// ReceiptKinds returns the kinds of receipt that the contract knows.
func (c *Contract) ReceiptKinds() []string { return names(c.spec.Receipts) }

// ClosureNeeds returns the kinds of receipt that have a part in a closure, and whether it is claimed of a revision.
func (c *Contract) ClosureNeeds(closure string) (kinds []string, revision bool) {
	spec, _ := lookup(c.spec.Closures, closure)
	return slices.Concat(spec.Needs...), spec.NeedsRevision
}
