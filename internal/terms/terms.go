// Package terms is the shape of an evidence contract, for the rules and for the commands that write bundles. It builds
// on every system.
package terms

import (
	"slices"

	"github.com/go-json-experiment/json"
)

const (
	// LabelPrefix starts the name of an identity field that lives in the labels of a subject.
	LabelPrefix = "labels/"
	// PlaceholderPrefix starts a text of a template that is still to be written.
	PlaceholderPrefix = "<FILL IN: "
)

// Contract holds the tables of a contract.
type Contract struct {
	Schema       string       `json:"schema"`
	Name         string       `json:"name"`
	SubjectKinds []Kind       `json:"subject_kinds"`
	Statuses     []Status     `json:"statuses"` // from best to worst
	Transitions  []Transition `json:"transitions"`
	Receipts     []Receipt    `json:"receipts"`
	Closures     []Closure    `json:"closures"`
	Programmes   []Programme  `json:"programmes"`
	Limits       Limits       `json:"limits"`
}

// Kind is a kind of subject.
type Kind struct {
	Name       string   `json:"name"`
	Identity   []string `json:"identity"`
	Coverage   []string `json:"coverage_surfaces,omitempty"`
	Programmes []string `json:"programmes,omitempty"` // the first is the default
	// HypothesisOnly holds words; a surface with one of them in its ID supports only hypotheses.
	HypothesisOnly []string `json:"hypothesis_only,omitempty"`
}

// Status is how a read can end.
type Status struct {
	Name         string `json:"name"`
	MakesPartial bool   `json:"makes_partial,omitzero"`
}

// Transition limits the success receipt to Receipts and those of Closures, if it has either.
type Transition struct {
	Name          string   `json:"name"`
	Receipts      []string `json:"receipts,omitempty"`
	Closures      []string `json:"closures,omitempty"`
	NeedsRevision bool     `json:"needs_revision,omitzero"`
}

// The values of Receipt.Revision.
const (
	RevisionAny  = "any"  // the receipt names a revision
	RevisionHead = "head" // and that is the subject's head, if the subject has one
)

// Receipt is a kind of receipt.
type Receipt struct {
	Name          string   `json:"name"`
	Proves        string   `json:"proves"`
	Revision      string   `json:"revision,omitzero"`
	States        []string `json:"states,omitempty"`
	AbsenceClaim  bool     `json:"absence_claim,omitzero"`
	MaxAgeSeconds int32    `json:"max_age_seconds,omitzero"`
	NeverTerminal bool     `json:"never_terminal,omitzero"`
	LaterBundle   bool     `json:"later_bundle,omitzero"`
}

// Closure needs one receipt from each of its groups.
type Closure struct {
	Name          string     `json:"name"`
	Needs         [][]string `json:"needs"`
	NeedsRevision bool       `json:"needs_revision,omitzero"`
}

// Programme is an ordered list of edges.
type Programme struct {
	Name  string `json:"name"`
	Edges []Edge `json:"edges"`
}

// Edge is shown by a link to a subject of kind Link, by ok coverage surfaces, or else by a
// receipt of the kind Name.
type Edge struct {
	Name     string `json:"name"`
	Link     string `json:"link,omitzero"`
	Coverage bool   `json:"coverage,omitzero"`
}

// Limits can only be lower than those of the format.
type Limits struct {
	MaxBytes         int   `json:"max_bytes"`
	MaxDepth         int   `json:"max_depth"`
	HandoffBytes     int   `json:"handoff_bytes"`
	ClockSkewSeconds int32 `json:"clock_skew_seconds"`
}

// Named is an entry of one of the contract's tables.
type Named interface{ Key() string }

// Key implements Named.
func (s Kind) Key() string { return s.Name }

// Key implements Named.
func (s Status) Key() string { return s.Name }

// Key implements Named.
func (s Transition) Key() string { return s.Name }

// Key implements Named.
func (s Receipt) Key() string { return s.Name }

// Key implements Named.
func (s Closure) Key() string { return s.Name }

// Key implements Named.
func (s Programme) Key() string { return s.Name }

// Key implements Named.
func (s Edge) Key() string { return s.Name }

// Lookup returns the entry of a table that has a name.
func Lookup[T Named, S ~string](table []T, name S) (entry T, ok bool) {
	for _, candidate := range table {
		if candidate.Key() == string(name) {
			return candidate, true
		}
	}
	return entry, false
}

// Names returns the names in a table.
func Names[T Named](table []T) []string {
	all := make([]string, len(table))
	for i, entry := range table {
		all[i] = entry.Key()
	}
	return all
}

// Of returns the terms in the JSON of a contract that has been checked.
func Of(checked []byte) *Contract {
	c := new(Contract)
	_ = json.Unmarshal(checked, c) // the check decoded the same text
	return c
}

// SuccessReceipts returns the kinds that can prove t. If there are none, any kind can.
func (c *Contract) SuccessReceipts(t Transition) []string {
	kinds := slices.Clone(t.Receipts)
	for _, name := range t.Closures {
		closure, _ := Lookup(c.Closures, name)
		kinds = append(kinds, closure.Kinds()...)
	}
	return kinds
}

// Kinds returns the kinds of receipt that have a part in a closure.
func (s Closure) Kinds() []string { return slices.Concat(s.Needs...) }

// ClosureOf returns the closure of a transition that a kind of receipt is part of, or nothing.
func (c *Contract) ClosureOf(transition, kind string) string {
	t, _ := Lookup(c.Transitions, transition)
	for _, name := range t.Closures {
		if closure, _ := Lookup(c.Closures, name); slices.Contains(closure.Kinds(), kind) {
			return name
		}
	}
	return ""
}

// ProgrammeOf returns the programme that a bundle names, or else the default for its kind of subject.
func (c *Contract) ProgrammeOf(kind, named string) string {
	if spec, _ := Lookup(c.SubjectKinds, kind); named == "" && len(spec.Programmes) > 0 {
		return spec.Programmes[0]
	}
	return named
}
