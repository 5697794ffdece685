package evidence

import (
	"fmt"
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/terms"
	"github.com/procwitness/procwitness/internal/text"
)

const causeAbsent = "cause_absent"

// contradictions are the receipts and closures of a bundle that its own fields do not bear out. Seal refuses them.
// Verify cannot, as earlier releases sealed them, so everything that judges a transition asks here.
type contradictions struct {
	findings
	void map[int]bool // the receipts that do not count, by index
}

func (c *Contract) contradictions(b *Bundle) *contradictions {
	found := &contradictions{void: map[int]bool{}}
	if len(b.Receipts) == 0 {
		return found
	}
	s, all := newSupport(b), c.ledgerWithout(b, nil)
	stuck := s.stillStuck()
	earliest, intended := map[string]time.Time{}, map[string]bool{b.Transition.Revision: true}
	for _, r := range b.Receipts {
		if first, known := earliest[r.Kind]; !known || r.At.Before(first) {
			earliest[r.Kind] = r.At
		}
	}
	for _, claim := range b.Claims {
		intended[claim.Revision] = true
	}
	for i := range b.Receipts {
		r, where, before := &b.Receipts[i], at("receipts", i), found.count()
		if r.Kind == causeAbsent && stuck != "" {
			found.add("receipt.contradicted", where, causeAbsent+" is contradicted: "+stuck,
				"end the wait, and then run 'procwitness collect --follows' on this bundle")
		}
		if why := s.unsupported(r); why != "" {
			found.add("receipt.unrelated", where.at("evidence"), "nothing that "+quote(r.Kind)+" cites can show it: "+why,
				"cite a surface of its own, from the system that saw this step")
		}
		for _, earlier := range steps()[r.Kind].after {
			if first, known := earliest[earlier]; known && r.At.Add(c.limits().skew()).Before(first) {
				found.add("receipt.contradicted", where.at("at"), r.Kind+" is dated before "+earlier+", which comes first",
					"correct the times, or get the receipt of this occurrence")
			}
		}
		latest := all.latest[ledgerKey{r.Kind, ""}]
		if r.Kind == "live_identity" && r.Revision != latest.Revision && intended[r.Revision] && !intended[latest.Revision] {
			found.add("receipt.contradicted", where.at("revision"), "a later live_identity finds "+quote(latest.Revision)+" running",
				"deploy the intended revision, and look again")
		}
		found.void[i] = found.count() > before
	}
	found.closures(c, b, all)
	return found
}

func (f *findings) count() int { return len(f.found.Violations) + f.found.Omitted }

// closures leaves a closure that lacks a receipt altogether to the rule for that.
func (f *contradictions) closures(c *Contract, b *Bundle, all ledger) {
	held, blockers := c.ledgerWithout(b, f.void), b.blockers()
	for i := range b.Claims {
		claim, where := &b.Claims[i], at("claims", i, "closure")
		spec, ok := terms.Lookup(c.spec.Closures, claim.Closure)
		if !ok || all.lacks(spec, claim.Revision) != "" {
			continue
		}
		if kind := held.lacks(spec, claim.Revision); kind != "" {
			f.add("closure.contradicted", where, spec.Name+" rests on a "+kind+" that does not count", "get that receipt first")
		} else if id := c.blocksClosure(spec.Name, blockers); id != "" {
			f.add("closure.contradicted", where, spec.Name+" is claimed while the unknown "+quote(id)+" blocks it",
				"resolve the unknown first")
		}
	}
}

// blockers maps each transition that is blocked to an unknown that blocks it.
func (b *Bundle) blockers() map[string]string {
	blockers := map[string]string{}
	for _, u := range slices.Backward(b.Unknowns) {
		for _, name := range u.BlockedTransitions {
			blockers[name] = u.ID
		}
	}
	return blockers
}

// blocksClosure returns an unknown if every transition that the closure proves is blocked.
func (c *Contract) blocksClosure(closure string, blockers map[string]string) (id string) {
	for _, t := range c.spec.Transitions {
		if !slices.Contains(t.Closures, closure) {
			continue
		}
		if id = blockers[t.Name]; id == "" {
			return ""
		}
	}
	return id
}

// stillStuck says what in the bundle shows that a cause is there, or nothing.
func (s *support) stillStuck() string {
	b, d, cleared := s.b, valueOf(s.b.Diagnosis), s.followUp.Cleared()
	causes := b.causes()
	atRest := cleared && len(causes) == 1 && b.Subject.Kind != SubjectHost && causes[0].isIdleWait()
	switch {
	case d.Kind.isWait() && !atRest:
		return "the bundle's own diagnosis is " + text.Clip(string(d.Kind), 64)
	case d.Cycle || len(d.Culprits) > 0:
		return "the bundle's own diagnosis names a culprit or a cycle"
	case len(causes) > 0 && !atRest:
		return "the bundle lists the root cause " + quote(causes[0].Summary)
	}
	if edges, collected := edgesOf(b); collected {
		shown := func(e Edge) bool {
			return slices.ContainsFunc(b.Receipts, func(r Receipt) bool { return r.Kind == e.Name })
		}
		edges.Edges = slices.DeleteFunc(edges.Edges, shown)
		if e, _ := edges.Obstacle(); e.State == EdgeMissing {
			return "the collector found " + quote(e.Reason)
		}
	}
	for _, c := range s.followUp.Causes {
		if c.Change == ChangePersists || c.Change == ChangeAltered || c.Change == ChangeRecurred {
			return "the follow-up found the cause again: " + quote(c.Summary)
		}
	}
	for _, w := range b.Waits {
		// A healthy program waits on these too, so only a verdict can say that one of them is a hang.
		ordinary := !w.Kind.isWait() || w.Kind.awaitsInput() || w.Kind == KindSocket || w.Kind == KindFutex
		if !ordinary && (w.Waiter.PID == b.Subject.PID || b.Subject.PID == 0) {
			return fmt.Sprintf("thread %d still has a wait of kind %s", w.Waiter.TID, quote(w.Kind))
		}
	}
	if i := slices.IndexFunc(b.Threads, func(t Thread) bool { return t.halted() }); i >= 0 && d.Kind != KindRunning && !cleared {
		return fmt.Sprintf("thread %d is in state %s", b.Threads[i].TID, b.Threads[i].State)
	}
	return ""
}
