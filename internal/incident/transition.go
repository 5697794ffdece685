package incident

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/terms"
)

const discriminate = "DISCRIMINATE"

// Transition chooses the one next transition.
type Transition struct {
	Name     string `json:"name" jsonschema:"such as DISCRIMINATE, VERIFIED or CLOSED"`
	Receipt  string `json:"receipt,omitzero" jsonschema:"the kind that will prove it"`
	Revision string `json:"revision,omitzero"`
	Closure  string `json:"closure,omitzero" jsonschema:"claim this closure, and refuse unless it is proved"`
}

// Apply implements Step.
func (t Transition) Apply(d *Draft) (string, error) {
	err := checkTexts(field{"name", t.Name, true}, field{"receipt", t.Receipt, false}, field{"revision", t.Revision, false})
	if err != nil {
		return "", err
	}
	t.Closure = strings.ToLower(t.Closure)
	if err := d.choose(t); err != nil {
		return "", err
	}
	// The rules count a receipt's age back from the end of the observation, which may be long ago.
	today := *d.b
	today.FinishedAt = d.now()
	if now := d.contract.Prove(&today); d.contract.Prove(d.b).Complete && !now.Complete {
		return "", fmt.Errorf("the receipts have gone stale since the bundle was sealed; get fresh ones. By now %s is %s",
			d.b.Transition.Name, now)
	}
	did := "chose " + d.b.Transition.Name
	if t.Closure != "" {
		return did + d.claimClosure(t.Closure), nil
	}
	return did + d.closeIfProved(), nil
}

func (d *Draft) transitionNamed(name string) (terms.Transition, error) {
	for _, t := range d.terms.Transitions {
		if strings.EqualFold(t.Name, name) || strings.EqualFold(t.Name, strings.ReplaceAll(name, "-", "_")) {
			return t, nil
		}
	}
	return terms.Transition{}, noSuch("transition", name, terms.Names(d.terms.Transitions))
}

func (d *Draft) choose(t Transition) error {
	spec, err := d.transitionNamed(t.Name)
	if err != nil {
		return err
	}
	if _, known := terms.Lookup(d.terms.Closures, t.Closure); t.Closure != "" && !known {
		return noSuch("closure", t.Closure, terms.Names(d.terms.Closures))
	}
	if slices.Contains(spec.Closures, t.Closure) {
		spec.Receipts, spec.Closures = nil, []string{t.Closure}
	}
	if t.Receipt == "" {
		t.Receipt = d.likelyReceipt(spec)
	}
	d.b.Transition = evidence.Transition{Name: spec.Name, SuccessReceipt: t.Receipt, Revision: t.Revision}
	return nil
}

// likelyReceipt prefers a receipt that completes the transition, then the end of the bundle's programme, then the last
// part of a closure that the bundle has begun.
func (d *Draft) likelyReceipt(spec terms.Transition) string {
	candidates, begun := slices.Clone(spec.Receipts), ""
	for _, name := range spec.Closures {
		closure, _ := terms.Lookup(d.terms.Closures, name)
		last := closure.Needs[len(closure.Needs)-1]
		candidates = append(candidates, last...)
		if slices.ContainsFunc(d.b.Receipts, func(r evidence.Receipt) bool { return slices.Contains(closure.Kinds(), r.Kind) }) {
			begun = cmp.Or(begun, last[0])
		}
	}
	trial := *d.b
	for _, kind := range candidates {
		trial.Transition = evidence.Transition{Name: spec.Name, SuccessReceipt: kind}
		if d.contract.Prove(&trial).Complete {
			return kind
		}
	}
	if p, ok := terms.Lookup(d.terms.Programmes, d.terms.ProgrammeOf(string(d.b.Subject.Kind), d.b.Programme)); ok {
		end, allowed := p.Edges[len(p.Edges)-1], d.terms.SuccessReceipts(spec)
		if end.Link == "" && !end.Coverage && (len(allowed) == 0 || slices.Contains(allowed, end.Name)) {
			return end.Name
		}
	}
	for _, r := range d.terms.Receipts {
		if r.LaterBundle {
			candidates = append(candidates, r.Name)
		}
	}
	return cmp.Or(append([]string{begun}, candidates...)...)
}

// closeIfProved claims the closure that belongs to the transition, once all its receipts count.
func (d *Draft) closeIfProved() string {
	closure := d.terms.ClosureOf(d.b.Transition.Name, d.b.Transition.SuccessReceipt)
	if closure == "" || !d.contract.Prove(d.b).Complete {
		return ""
	}
	return d.claimClosure(closure)
}

// claimClosure adds the fact that a layer is done. Whether it is, the seal decides.
func (d *Draft) claimClosure(closure string) string {
	spec, _ := terms.Lookup(d.terms.Closures, closure)
	claim := evidence.Claim{ID: closure, Type: evidence.Fact, Closure: closure}
	var shown []string
	for _, r := range slices.Backward(d.b.Receipts) {
		if !slices.Contains(spec.Kinds(), r.Kind) || slices.Contains(shown, r.Kind) {
			continue
		}
		if spec.NeedsRevision {
			claim.Revision = cmp.Or(d.b.Transition.Revision, claim.Revision, r.Revision)
		}
		shown, claim.Evidence = append(shown, r.Kind), append(claim.Evidence, r.Evidence...)
	}
	if slices.ContainsFunc(d.b.Claims, func(c evidence.Claim) bool { return c.Closure == closure && c.Revision == claim.Revision }) {
		return ""
	}
	slices.Reverse(shown)
	claim.ID, claim.Evidence = freeID(closure, d.hasClaim), slices.Compact(slices.Sorted(slices.Values(claim.Evidence)))
	claim.Statement = "The bundle holds the receipts of " + closure + ": " + cmp.Or(strings.Join(shown, ", "), "none") + "."
	d.b.Claims = append(d.b.Claims, claim)
	return ", and claimed " + closure
}
