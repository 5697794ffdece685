package evidence

import (
	"slices"
	"strings"
	"time"
)

func (k *checker) transition() {
	t, where := &k.b.Transition, at("transition")
	k.written("transition.receipt", where.at("success_receipt"), t.SuccessReceipt, "name the kind of receipt that will prove the transition")
	if !k.oneOf("transition.name", where.at("name"), t.Name, names(k.c.spec.Transitions)) {
		return
	}
	spec, _ := lookup(k.c.spec.Transitions, t.Name)
	receipt, _ := lookup(k.c.spec.Receipts, t.SuccessReceipt)
	if allowed := k.c.successReceipts(spec); receipt.NeverTerminal {
		k.add("transition.never_terminal", where.at("success_receipt"), receipt.Name+" proves no transition", "name the receipt of the step itself")
	} else if len(allowed) > 0 && !blank(t.SuccessReceipt) && !slices.Contains(allowed, t.SuccessReceipt) {
		k.add("transition.receipt", where.at("success_receipt"), quote(t.SuccessReceipt)+" cannot prove "+t.Name, suggest(t.SuccessReceipt, allowed))
	}
	if spec.NeedsRevision {
		k.written("transition.revision", where.at("revision"), t.Revision, "name the revision that is intended")
	}
	for _, u := range k.b.Unknowns {
		if slices.Contains(u.BlockedTransitions, t.Name) {
			k.add("transition.blocked", where.at("name"), "the open unknown "+quote(u.ID)+" blocks "+t.Name, "answer it first, or choose a transition that it does not block")
		}
	}
}

func (k *checker) receipts() {
	if len(k.b.Receipts) == 0 {
		return
	}
	absences := make(map[string]bool)
	for _, c := range k.b.Claims {
		absences[c.ID] = c.Type == Absence
	}
	for i := range k.b.Receipts {
		r, where := &k.b.Receipts[i], at("receipts", i)
		k.written("receipt.kind", where.at("kind"), r.Kind, "say what the receipt proves")
		if !k.b.FinishedAt.IsZero() && r.At.After(k.b.FinishedAt.Add(k.c.spec.Limits.skew())) {
			k.add("receipt.time", where.at("at"), "the receipt is later than the observation that holds it", "record a step only once it has happened")
		}
		if len(r.Evidence) == 0 {
			k.add("receipt.evidence", where.at("evidence"), "the receipt rests on no surface", "cite the ok surface that shows it")
		}
		for j, id := range r.Evidence {
			place := where.at("evidence", j)
			if s := k.cited("receipt.evidence", place, id); s != nil && s.Status != StatusOK {
				k.add("receipt.evidence", place, quote(id)+" is not ok, so it proves nothing", "read it again, or drop the receipt")
			}
			k.notHypothesisOnly(place, id)
		}
		spec, _ := lookup(k.c.spec.Receipts, r.Kind)
		if spec.LaterBundle {
			k.add("receipt.kind", where.at("kind"), "a bundle cannot hold a "+spec.Name+": the later bundle is itself that receipt", "remove it, and run 'procwitness diff'")
		}
		if head := k.b.Subject.Head; spec.Revision == revisionHead && head != "" && r.Revision != head {
			k.add("receipt.revision", where.at("revision"), "the receipt is for "+quote(r.Revision)+", not for the subject's head "+quote(head), "get a receipt at the exact head")
		} else if spec.Revision != "" {
			k.written("receipt.revision", where.at("revision"), r.Revision, "name the revision that the receipt is for")
		}
		if len(spec.States) > 0 {
			k.oneOf("receipt.state", where.at("state"), r.State, spec.States)
		}
		if (spec.AbsenceClaim || r.Claim != "") && !absences[r.Claim] {
			k.add("receipt.claim", where.at("claim"), quote(r.Claim)+" is not an absence claim of this bundle", "give the ID of the absence claim that shows the cause gone")
		}
	}
}

func (k *checker) closures() {
	var held ledger
	for i := range k.b.Claims {
		c, where := &k.b.Claims[i], at("claims", i)
		if c.Closure == "" || !k.oneOf("closure.name", where.at("closure"), c.Closure, names(k.c.spec.Closures)) {
			continue
		}
		if c.tentative() {
			k.add("closure.type", where.at("type"), "a closure is proved, not inferred", "make the claim a fact, or remove its closure")
			continue
		}
		spec, _ := lookup(k.c.spec.Closures, c.Closure)
		if spec.NeedsRevision && blank(c.Revision) {
			k.add("closure.revision", where.at("revision"), spec.Name+" is claimed of no revision", "name the exact one")
			continue
		}
		if held.latest == nil {
			held = k.c.ledgerWithout(k.b, nil)
		}
		for _, group := range spec.Needs {
			need := spec.Name + " needs a receipt of kind " + strings.Join(group, " or ")
			switch held.best(group, c.Revision, noTime) {
			case standingMissing:
				k.add("closure.receipt", where.at("closure"), need, "add it; another layer's receipt never stands in")
			case standingOtherRevision:
				k.add("closure.revision", where.at("revision"), need+" at "+quote(c.Revision), "get one at that exact revision")
			case standingStale:
				k.add("closure.stale", where.at("closure"), need+", and the one here is older than the contract allows", "get a fresh one")
			case standingGood:
			}
		}
	}
}

// standing is how near a bundle comes to holding a receipt, from worst to best.
type standing int

const (
	standingMissing standing = iota
	standingOtherRevision
	standingStale
	standingGood
)

// ledger holds the latest receipt of each kind, at each revision and (under "") at any.
type ledger struct {
	c      *Contract
	asOf   time.Time
	latest map[ledgerKey]*Receipt
}

type ledgerKey struct{ kind, revision string }

// noTime puts no bound on how early a receipt may be.
var noTime time.Time

// ledger holds the receipts that count.
func (c *Contract) ledger(b *Bundle) ledger { return c.ledgerWithout(b, c.contradictions(b).void) }

func (c *Contract) ledgerWithout(b *Bundle, void map[int]bool) ledger {
	l := ledger{c, b.FinishedAt, make(map[ledgerKey]*Receipt)}
	for i := range b.Receipts {
		if void[i] {
			continue
		}
		r := &b.Receipts[i]
		for _, key := range []ledgerKey{{r.Kind, ""}, {r.Kind, r.Revision}} {
			if have := l.latest[key]; have == nil || !r.At.Before(have.At) {
				l.latest[key] = r
			}
		}
	}
	return l
}

// lacks returns a kind of receipt that a closure needs and the ledger does not hold, if there is one.
func (l ledger) lacks(closure closureSpec, revision string) string {
	for _, group := range closure.Needs {
		if l.best(group, revision, noTime) != standingGood {
			return strings.Join(group, " or ")
		}
	}
	return ""
}

// best returns the standing of the best receipt among kinds. One from before since is stale.
func (l ledger) best(kinds []string, revision string, since time.Time) standing {
	best := standingMissing
	for _, kind := range kinds {
		spec, _ := lookup(l.c.spec.Receipts, kind)
		maxAge := time.Duration(spec.MaxAgeSeconds) * time.Second
		switch r := l.latest[ledgerKey{kind, revision}]; {
		case l.latest[ledgerKey{kind, ""}] == nil:
		case r == nil:
			best = max(best, standingOtherRevision)
		case r.At.Before(since) || maxAge > 0 && l.asOf.Sub(r.At) > maxAge:
			best = max(best, standingStale)
		default:
			return standingGood
		}
	}
	return best
}
