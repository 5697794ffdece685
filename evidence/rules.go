package evidence

import (
	"fmt"
	"slices"
	"strings"
	"time"
)

// checker applies every rule to one bundle. Rules are part of the format: a bundle that passed once
// must pass for ever. A stricter rule is one of the contradictions, which only Seal refuses.
type checker struct {
	findings
	c        *Contract
	b        *Bundle
	dir      string // of file: artifacts
	sealing  bool   // fill in artifacts, and do not only check them
	kind     kindSpec
	surfaces surfaceIndex

	// What sealing does to the artifacts once no rule is broken.
	byDigest map[string]Content
	renamed  []*Artifact
}

func (k *checker) run() {
	b := k.b
	k.kind, _ = lookup(k.c.spec.SubjectKinds, b.Subject.Kind)
	k.surfaces = indexSurfaces(b)
	k.schema(b.Schema)
	k.subject(at("subject"), &b.Subject)
	k.times()
	k.universe()
	k.artifacts()
	k.surfaceRules()
	k.processes()
	k.waits()
	k.claims()
	k.unknowns()
	k.transition()
	k.receipts()
	k.closures()
	k.links()
	if b.Programme != "" {
		k.oneOf("programme.name", at("programme"), b.Programme, k.kind.Programmes)
	}
	gaps := k.c.gaps(b)
	if derived := pick(len(gaps) > 0, Partial, Complete); b.Completeness != derived {
		message := "the bundle says " + quote(b.Completeness) + " but is " + string(derived)
		if len(gaps) > 0 {
			message += ": " + quote(gaps[0])
		}
		k.add("completeness.derived", at("completeness"), message, "leave it out of the raw bundle, and seal derives it")
	}
	k.diagnosis(len(gaps) > 0)
}

func (f *findings) schema(schema string) {
	if schema == BundleSchema {
		return
	}
	remedy := "give a bundle, whose schema is " + BundleSchema
	if strings.HasPrefix(schema, "procwitness.bundle/") {
		remedy = "this version reads " + BundleSchema + ", so a newer procwitness is needed"
	}
	f.add("bundle.schema", at("schema"), "the schema is "+quote(schema), remedy)
}

// written demands text that an author has filled in.
func (k *checker) written(rule string, where pointer, value, remedy string) {
	k.require(rule, where, value, remedy)
	k.filled(where, value)
}

// filled refuses a template's placeholder. A collector starts from no template, and its target must
// not be able to stop the seal by taking a placeholder for its name.
func (k *checker) filled(where pointer, value string) {
	if k.b.Collector == nil && isPlaceholder(value) {
		k.add("template.unfilled", where, quote(value)+" is still the template's", "replace it with what you observed")
	}
}

const placeholderPrefix = "<FILL IN: "

func isPlaceholder(s string) bool {
	return strings.HasPrefix(s, placeholderPrefix) && strings.HasSuffix(s, ">")
}

func (k *checker) subject(where pointer, s *Subject) {
	if !k.oneOf("subject.kind", where.at("kind"), string(s.Kind), names(k.c.spec.SubjectKinds)) {
		return
	}
	kind, _ := lookup(k.c.spec.SubjectKinds, s.Kind)
	identity := "a " + kind.Name + " is identified by " + strings.Join(kind.Identity, ", ")
	var set []string
	for _, field := range s.fields() {
		place := where + pointer("/"+field.name)
		if !slices.Contains(kind.Identity, field.name) {
			k.add("subject.identity", place, "the field does not belong to this kind", identity)
		} else if !blank(field.value) {
			set = append(set, field.name)
			k.filled(place, field.value)
		}
	}
	for _, name := range kind.Identity {
		if !slices.Contains(set, name) {
			k.add("subject.identity", where+pointer("/"+name), "the field is missing, empty or zero", identity)
		}
	}
	if min(s.PID, s.TID, s.PR, s.RunAttempt) < 0 {
		k.add("subject.identity", where, "a number in the subject is negative", identity)
	}
	for i, node := range s.Nodes {
		k.written("subject.identity", where.at("nodes", i), node, "name the node")
	}
}

// eachTime visits every time in b.
func eachTime(b *Bundle, visit func(pointer, *time.Time)) {
	visit("/started_at", &b.StartedAt)
	visit("/finished_at", &b.FinishedAt)
	for i := range b.LeakedHelpers {
		visit(at("leaked_helpers", i, "at"), &b.LeakedHelpers[i].At)
	}
	for i := range b.Unknowns {
		visit(at("unknowns", i, "deadline"), &b.Unknowns[i].Deadline)
	}
	for i := range b.Receipts {
		visit(at("receipts", i, "at"), &b.Receipts[i].At)
	}
}

func (k *checker) times() {
	eachTime(k.b, func(where pointer, t *time.Time) {
		if _, offset := t.Zone(); t.IsZero() {
			k.add("time.required", where, "the time is missing", `give one such as "2026-01-31T09:30:00Z"`)
		} else if offset != 0 || t.Year() < 0 || t.Year() > 9999 {
			k.add("time.utc", where, "the time is not an RFC 3339 time in UTC", "seal the raw bundle again, which converts it")
		}
	})
	// Round(0) drops the monotonic reading, which the sealed bytes do not have.
	if !k.b.FinishedAt.IsZero() && k.b.FinishedAt.Round(0).Before(k.b.StartedAt) {
		k.add("time.order", at("finished_at"), "the observation finished before it started", "correct the times, or their zones")
	}
}

func (k *checker) universe() {
	u, where := &k.b.Universe, at("universe")
	k.written("universe.selector", where.at("selector"), u.Selector, "say what was to be observed")
	if u.SelectorSHA256 != hexSHA256([]byte(u.Selector)) {
		k.add("universe.selector_sha256", where.at("selector_sha256"), "this is not the SHA-256 of the selector", "leave it out of the raw bundle, and seal derives it")
	}
	if u.ExpectedCount == nil {
		k.written("universe.expected_count", where.at("expected_count_reason"), u.ExpectedCountReason, "give expected_count, or say why it is not known")
	} else if *u.ExpectedCount < 0 {
		k.add("universe.expected_count", where.at("expected_count"), "the count is negative", "give null and expected_count_reason if it is not known")
	}
	if min(u.ObservedCount, u.RanCount, u.ExitedCount) < 0 || max(u.RanCount, u.ExitedCount) > u.ObservedCount {
		k.add("universe.observed_count", where.at("observed_count"), "a count is negative, or more ran or exited than were observed", "count again")
	} else if kind := k.b.Subject.Kind; kind == SubjectProcess || kind == SubjectThread {
		observed := 0
		for i := range k.b.Threads {
			if k.b.Threads[i].observed() {
				observed++
			}
		}
		if observed != u.ObservedCount {
			k.add("universe.observed_count", where.at("observed_count"), fmt.Sprintf("the count is %d, but /threads has %d with a state or that exited", u.ObservedCount, observed), "list every thread that was observed")
		}
	}
	k.oneOf("universe.termination", where.at("termination_reason"), string(u.TerminationReason), terminations())
	if len(u.CoverageSurfaces) == 0 {
		k.add("universe.coverage", where.at("coverage_surfaces"), "no coverage surface is declared", "list the surfaces that show the universe was covered")
		return
	}
	for i, id := range u.CoverageSurfaces {
		k.written("universe.coverage", where.at("coverage_surfaces", i), id, "give the ID of a surface")
	}
	for _, id := range k.kind.Coverage {
		if !slices.Contains(u.CoverageSurfaces, id) {
			k.add("universe.coverage", where.at("coverage_surfaces"), "the contract demands "+quote(id)+" of a "+k.kind.Name, "list it; if it was not read, the bundle is partial")
		}
	}
}

func (k *checker) links() {
	type key struct{ relation, digest string }
	seen := make(map[key]bool, len(k.b.Links))
	for i := range k.b.Links {
		link, where := &k.b.Links[i], at("links", i)
		k.written("link.relation", where.at("relation"), link.Relation, "say how that bundle relates to this one")
		if !isDigest(link.Digest) {
			k.add("link.digest", where.at("digest"), quote(link.Digest)+" is not a digest", "seal the other bundle first, and copy its seal.digest")
		} else if seen[key{link.Relation, link.Digest}] {
			k.add("link.digest", where.at("digest"), "the link appears twice", "keep one")
		}
		seen[key{link.Relation, link.Digest}] = true
		k.subject(where.at("subject"), &link.Subject)
	}
}

// uniqueID checks the ID of an entry of a list against those seen before it.
func (k *checker) uniqueID(rule string, where pointer, id string, seen map[string]bool) {
	k.written(rule, where, id, "give a stable ID")
	if seen[id] && !blank(id) {
		k.add(rule, where, "the ID "+quote(id)+" is taken", "give each entry its own")
	}
	seen[id] = true
}

// cited returns the surface that something cites, or adds a violation and returns nil.
func (k *checker) cited(rule string, where pointer, id string) *Surface {
	s := k.surfaces[id]
	if s == nil {
		remedy := "add it to /surfaces"
		if len(k.found.Violations) < maxViolations && len(k.b.Surfaces) > 0 {
			ids := make([]string, min(len(k.b.Surfaces), 200))
			for i := range ids {
				ids[i] = k.b.Surfaces[i].ID
			}
			remedy = suggest(id, ids)
		}
		k.add(rule, where, "there is no surface "+quote(id), remedy)
	}
	return s
}
