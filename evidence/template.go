package evidence

import (
	"cmp"
	"errors"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

func placeholder(what string) string { return placeholderPrefix + what + ">" }

// Kinds returns the contract's subject kinds.
func (c *Contract) Kinds() []string { return names(c.spec.SubjectKinds) }

// Template returns a raw bundle of a kind for an author to fill in, following a programme or, if that
// is empty, the kind's default. Texts to write are "<FILL IN: …>", and times and numbers are null.
// It does not seal until they are filled in or removed.
func (c *Contract) Template(kind SubjectKind, programme string) ([]byte, error) {
	spec, ok := lookup(c.spec.SubjectKinds, kind)
	if !ok {
		return nil, errors.New("there is no subject kind " + quote(kind) + "; " + suggest(string(kind), c.Kinds()))
	}
	if programme != "" && !slices.Contains(spec.Programmes, programme) {
		return nil, errors.New("a " + spec.Name + " has no programme " + quote(programme) + "; " + suggest(programme, spec.Programmes))
	}
	coverage := spec.Coverage
	if len(coverage) == 0 {
		coverage = []string{"primary"}
	}
	b := &Bundle{
		Schema: BundleSchema, Subject: Subject{Kind: kind}, Programme: programme,
		Universe: Universe{
			Selector:            placeholder("the query or rule that fixes what is observed"),
			ExpectedCountReason: placeholder("why expected_count is null; remove this once it is a number"),
			TerminationReason:   Termination(placeholder(strings.Join(terminations(), ", "))),
			CoverageSurfaces:    coverage,
		},
		Claims: []Claim{
			{ID: "f1", Type: Fact, Statement: placeholder("what the evidence shows directly"), Evidence: coverage[:1], State: Open},
			{
				ID: "h1", Type: Hypothesis, Statement: placeholder("what may explain it; give a confidence too"), Evidence: coverage[:1],
				Falsifier: new(placeholder("the observation that would refute it")), State: Open,
			},
		},
		Unknowns: []Unknown{{
			ID: "u1", Question: placeholder("one answerable question"), BlockedTransitions: []string{placeholder("a transition that must wait")},
			Owner: placeholder("one owner"), Probe: placeholder("the cheapest safe probe"), Discriminator: placeholder("which result means what"),
			AbortConditions: []string{placeholder("when the probe must stop")},
		}},
		Transition: Transition{Name: placeholder("the one next transition"), SuccessReceipt: placeholder("the kind of receipt that will prove it")},
		Artifacts:  make(map[string]Content),
	}
	for _, id := range coverage {
		b.Surfaces = append(b.Surfaces, Surface{
			ID: id, Source: placeholder("the file, command or URL that was read"), Authority: placeholder("the system that owns this truth"),
			Status: Status(placeholder("ok, or another status and a reason")), Artifact: &Artifact{URI: bundleScheme + id},
		})
		b.Artifacts[id] = Content{Text: new(placeholder("its exact output"))}
	}
	if kind == SubjectProcess || kind == SubjectThread {
		b.Threads = []Thread{{}}
	}
	b.Programme = c.programmeOf(b)
	if p, ok := lookup(c.spec.Programmes, b.Programme); ok && p.Edges[0].Link == "" && !p.Edges[0].Coverage {
		receipt, _ := lookup(c.spec.Receipts, p.Edges[0].Name)
		b.Receipts = []Receipt{{Kind: receipt.Name, Evidence: coverage[:1], Revision: pick(receipt.Revision != "", placeholder("the exact revision"), "")}}
	}
	data, err := json.Marshal(b, json.Deterministic(true), jsontext.WithIndent("  "), json.WithMarshalers(json.JoinMarshalers(
		json.MarshalToFunc(func(enc *jsontext.Encoder, _ time.Time) error { return enc.WriteToken(jsontext.Null) }),
		json.MarshalFunc(func(a Artifact) ([]byte, error) { return json.Marshal(map[string]string{"uri": a.URI}) }),
		json.MarshalFunc(func(Subject) ([]byte, error) { return subjectTemplate(spec), nil }),
	)))
	return append(data, '\n'), err
}

// subjectTemplate writes the text itself, because a Subject leaves out the fields that are not set.
// The contract's names need no escapes.
func subjectTemplate(kind kindSpec) []byte {
	members, labels := []string{`"kind":"` + kind.Name + `"`}, []string(nil)
	for _, name := range kind.Identity {
		label, isLabel := strings.CutPrefix(name, labelPrefix)
		value := `"` + placeholder(label) + `"`
		if isLabel {
			labels = append(labels, `"`+label+`":`+value)
			continue
		}
		field := subjectType().Field(slices.Index(memberNames(subjectType()), name))
		value = cmp.Or(map[reflect.Kind]string{reflect.String: value, reflect.Slice: "[" + value + "]"}[field.Type.Kind()], "null")
		members = append(members, `"`+name+`":`+value)
	}
	if len(labels) > 0 {
		members = append(members, `"labels":{`+strings.Join(labels, ",")+"}")
	}
	return []byte("{" + strings.Join(members, ",") + "}")
}
