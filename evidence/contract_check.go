package evidence

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/terms"
)

// The smallest handoff that can hold all seven answers once their texts are clipped.
const minHandoffBytes = 4096

// checkContract finds what would make a contract unusable, or let it redefine the format.
func checkContract(s *terms.Contract) *findings {
	f := new(findings)
	if s.Schema != contractSchema {
		f.add("contract.schema", at("schema"), "the schema is "+quote(s.Schema), "start from 'procwitness contract', whose schema is "+contractSchema)
		return f
	}
	checkTable(f, at("subject_kinds"), s.SubjectKinds, true)
	checkTable(f, at("statuses"), s.Statuses, true)
	checkTable(f, at("transitions"), s.Transitions, true)
	checkTable(f, at("receipts"), s.Receipts, false)
	checkTable(f, at("closures"), s.Closures, false)
	checkTable(f, at("programmes"), s.Programmes, false)

	if got := terms.Names(s.Statuses); len(got) == 0 || got[0] != string(StatusOK) || s.Statuses[0].MakesPartial ||
		!slices.Equal(slices.Sorted(slices.Values(got)), slices.Sorted(slices.Values(statuses()))) {
		f.add("contract.statuses", at("statuses"), "the format fixes the statuses; a contract only orders them",
			"list exactly these, ok first: "+strings.Join(statuses(), ", "))
	}
	fields := memberNames(subjectType())
	for i, kind := range s.SubjectKinds {
		if len(kind.Identity) == 0 {
			f.add("contract.identity", at("subject_kinds", i, "identity"), "the kind has no identity", "list the fields that tell its subjects apart")
		}
		for j, field := range kind.Identity {
			label, isLabel := strings.CutPrefix(field, terms.LabelPrefix)
			if isLabel && !isName(label) || !isLabel && (field == "kind" || field == "labels" || !slices.Contains(fields, field)) {
				f.add("contract.identity", at("subject_kinds", i, "identity", j), quote(field)+" is not a field of a subject",
					"for a field of your own write "+terms.LabelPrefix+"NAME")
			}
		}
		checkReferences(f, at("subject_kinds", i, "programmes"), s.Programmes, kind.Programmes)
	}
	for i, t := range s.Transitions {
		checkReferences(f, at("transitions", i, "receipts"), s.Receipts, t.Receipts)
		checkReferences(f, at("transitions", i, "closures"), s.Closures, t.Closures)
	}
	for i, r := range s.Receipts {
		if r.Revision != "" {
			f.oneOf("contract.receipt", at("receipts", i, "revision"), r.Revision, []string{terms.RevisionAny, terms.RevisionHead})
		}
		if r.MaxAgeSeconds < 0 {
			f.add("contract.receipt", at("receipts", i, "max_age_seconds"), "the age is negative", "leave it out for a receipt that never goes stale")
		}
	}
	for i, closure := range s.Closures {
		if len(closure.Needs) == 0 || slices.ContainsFunc(closure.Needs, func(group []string) bool { return len(group) == 0 }) {
			f.add("contract.closure", at("closures", i, "needs"), "the closure needs no receipt, or has an empty group", "list groups of receipt kinds; one of each group is needed")
		}
		for j, group := range closure.Needs {
			checkReferences(f, at("closures", i, "needs", j), s.Receipts, group)
		}
	}
	for i, p := range s.Programmes {
		checkTable(f, at("programmes", i, "edges"), p.Edges, true)
		for j, edge := range p.Edges {
			if edge.Link != "" {
				f.oneOf("contract.reference", at("programmes", i, "edges", j, "link"), edge.Link, terms.Names(s.SubjectKinds))
			} else if _, ok := terms.Lookup(s.Receipts, edge.Name); !ok && !edge.Coverage {
				f.oneOf("contract.reference", at("programmes", i, "edges", j, "name"), edge.Name, terms.Names(s.Receipts))
			}
		}
	}
	for _, l := range []struct {
		name             string
		value, low, high int
	}{
		{"max_bytes", s.Limits.MaxBytes, 1, MaxBytes},
		{"max_depth", s.Limits.MaxDepth, 1, maxDepth},
		{"handoff_bytes", s.Limits.HandoffBytes, minHandoffBytes, 1 << 20},
		{"clock_skew_seconds", int(s.Limits.ClockSkewSeconds), 0, 86400},
	} {
		if l.value < l.low || l.value > l.high {
			f.add("contract.limits", at("limits", l.name), "the limit is "+itoa(l.value), "give one from "+itoa(l.low)+" to "+itoa(l.high))
		}
	}
	return f
}

func checkTable[T terms.Named](f *findings, where pointer, table []T, required bool) {
	if required && len(table) == 0 {
		f.add("contract.name", where, "the list is empty", "give at least one entry")
	}
	seen := make(map[string]bool, len(table))
	for i, entry := range table {
		if name := entry.Key(); !isName(name) || seen[name] {
			f.add("contract.name", where.at(i, "name"), quote(name)+" is not a name, or is taken", "give each entry its own name of up to 64 letters, digits and _ . -")
		}
		seen[entry.Key()] = true
	}
}

func checkReferences[T terms.Named](f *findings, where pointer, table []T, references []string) {
	for i, name := range references {
		if _, ok := terms.Lookup(table, name); !ok {
			f.oneOf("contract.reference", where.at(i), name, terms.Names(table))
		}
	}
}

// isName reports whether s is short and plain enough to be shown anywhere unquoted.
func isName(s string) bool {
	return s != "" && len(s) <= 64 && !strings.ContainsFunc(s, func(r rune) bool {
		return (r < 'a' || r > 'z') && (r < 'A' || r > 'Z') && (r < '0' || r > '9') && r != '_' && r != '.' && r != '-'
	})
}
