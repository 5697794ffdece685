package incident

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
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
	wanted := evidence.Transition{Name: strings.ReplaceAll(t.Name, "-", "_"), SuccessReceipt: t.Receipt, Revision: t.Revision}
	if d.b.Transition, _, err = d.contract.ChooseTransition(d.b, wanted, t.Closure); err != nil {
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

// closeIfProved claims the closure that belongs to the transition, once all its receipts count.
func (d *Draft) closeIfProved() string {
	_, closure, err := d.contract.ChooseTransition(d.b, d.b.Transition, "")
	if err != nil || closure == "" || !d.contract.Prove(d.b).Complete {
		return ""
	}
	return d.claimClosure(closure)
}

// claimClosure adds the fact that a layer is done. Whether it is, the seal decides.
func (d *Draft) claimClosure(closure string) string {
	kinds, needsRevision := d.contract.ClosureNeeds(closure)
	claim := evidence.Claim{ID: closure, Type: evidence.Fact, Closure: closure}
	var shown []string
	for _, r := range slices.Backward(d.b.Receipts) {
		if !slices.Contains(kinds, r.Kind) || slices.Contains(shown, r.Kind) {
			continue
		}
		if needsRevision {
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
