package evidence

import (
	"slices"
	"strings"
	"unicode"

	"github.com/procwitness/procwitness/internal/terms"
)

func (c *Claim) tentative() bool { return c.Type == Inference || c.Type == Hypothesis }

func (k *checker) claims() {
	seen := make(map[string]bool, len(k.b.Claims))
	for i := range k.b.Claims {
		c, where := &k.b.Claims[i], at("claims", i)
		k.uniqueID("claim.id", where.at("id"), c.ID, seen)
		k.written("claim.statement", where.at("statement"), c.Statement, "say what is claimed")
		if !k.oneOf("claim.type", where.at("type"), string(c.Type), claimTypes()) {
			continue
		}
		if k.oneOf("claim.state", where.at("state"), string(c.State), claimStates()) && c.State == Falsified && !c.tentative() {
			k.add("claim.state", where.at("state"), "only an inference or a hypothesis can be falsified", "record what was observed as a new fact")
		}
		k.claimEvidence(where, c)
		k.negativeControl(where.at("negative_control"), c)
		if !c.tentative() {
			if c.Confidence != nil {
				k.add("claim.confidence", where.at("confidence"), "a fact or an absence has no confidence", "set it to null, or make the claim an inference")
			}
			continue
		}
		// Written so that NaN fails.
		if inRange := c.Confidence != nil && *c.Confidence >= 0 && *c.Confidence <= 1; !inRange {
			k.add("claim.confidence", where.at("confidence"), "the confidence is missing or out of range", "give a number between 0 and 1")
		}
		k.written("claim.falsifier", where.at("falsifier"), valueOf(c.Falsifier), "say which observation would refute the claim")
	}
}

func valueOf[T any](p *T) (value T) {
	if p != nil {
		value = *p
	}
	return value
}

func (k *checker) claimEvidence(where pointer, c *Claim) {
	if len(c.Evidence) == 0 && c.Type != Hypothesis {
		k.add("claim.evidence", where.at("evidence"), "the claim rests on no surface", "cite one, or make the claim a hypothesis")
	}
	for i, id := range c.Evidence {
		place := where.at("evidence", i)
		switch s := k.cited("claim.evidence", place, id); {
		case s == nil:
		case s.Status == StatusIdentityRace || k.surfaces.raced(id):
			k.add("claim.race", place, quote(id)+" was read from a process whose identity changed", "drop the claim, and collect again")
		case c.Type == Absence && !s.whole():
			k.add("claim.absence_evidence", place, quote(id)+" is not ok or is truncated, so it cannot show an absence", "read it whole, or record an unknown")
		case c.Type != Hypothesis:
			k.notHypothesisOnly(place, id)
		}
	}
}

func (k *checker) notHypothesisOnly(where pointer, id string) {
	if len(k.kind.HypothesisOnly) == 0 {
		return
	}
	for word := range strings.FieldsFuncSeq(strings.ToLower(id), func(r rune) bool { return !unicode.IsLetter(r) }) {
		if slices.Contains(k.kind.HypothesisOnly, word) {
			k.add("claim.hypothesis_only", where, "for a "+k.kind.Name+", "+quote(id)+" supports only a hypothesis", "cite it from a hypothesis, with a falsifier")
			return
		}
	}
}

func (k *checker) negativeControl(where pointer, c *Claim) {
	const rule, remedy = "claim.negative_control", "name another ok surface, where the same observer found a planted signal"
	id := valueOf(c.NegativeControl)
	if id == "" {
		if c.Type == Absence {
			k.add(rule, where, "the absence has no negative control", remedy)
		}
		return
	}
	switch control := k.cited(rule, where, id); {
	case control == nil:
	case control.Status != StatusOK || !control.hasOutput():
		k.add(rule, where, "the control "+quote(id)+" is not ok, or found nothing", remedy)
	case len(c.Evidence) > 0 && !slices.ContainsFunc(c.Evidence, func(other string) bool { return other != id }):
		k.add(rule, where, "the control "+quote(id)+" is the claim's only evidence", remedy)
	}
}

func (k *checker) unknowns() {
	seen, transitions := make(map[string]bool, len(k.b.Unknowns)), terms.Names(k.c.spec.Transitions)
	for i := range k.b.Unknowns {
		u, where := &k.b.Unknowns[i], at("unknowns", i)
		k.uniqueID("unknown.id", where.at("id"), u.ID, seen)
		k.written("unknown.question", where.at("question"), u.Question, "ask one answerable question")
		if strings.Count(u.Question, "? ")+strings.Count(u.Question, "?\n") > 0 && strings.Count(u.Question, "?") > 1 {
			k.add("unknown.question", where.at("question"), "this is more than one question", "make an unknown of each")
		}
		k.written("unknown.owner", where.at("owner"), u.Owner, "name the one person or team that will answer")
		k.written("unknown.probe", where.at("probe"), u.Probe, "give the cheapest safe probe")
		k.written("unknown.discriminator", where.at("discriminator"), u.Discriminator, "say which result means what")
		if len(u.BlockedTransitions) == 0 {
			k.add("unknown.blocked_transitions", where.at("blocked_transitions"), "the unknown blocks nothing", "list the transitions that must wait for its answer")
		}
		for j, name := range u.BlockedTransitions {
			k.oneOf("unknown.blocked_transitions", where.at("blocked_transitions", j), name, transitions)
		}
		const abort = "say when the probe must stop"
		if len(u.AbortConditions) == 0 {
			k.add("unknown.abort_conditions", where.at("abort_conditions"), "the probe has no abort condition", abort)
		}
		for j, condition := range u.AbortConditions {
			k.written("unknown.abort_conditions", where.at("abort_conditions", j), condition, abort)
		}
	}
}
