package incident

import (
	"cmp"
	"reflect"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/terms"
)

func placeholder(what string) string { return terms.PlaceholderPrefix + what + ">" }

// Template returns a raw bundle of a kind for an author to fill in, following a programme or, if that
// is empty, the kind's default. Texts to write are "<FILL IN: …>", and times and numbers are null.
// It does not seal until they are filled in or removed.
func Template(contract *evidence.Contract, kindName, programme string) ([]byte, error) {
	c := terms.Of(contract.JSON())
	spec, err := kindOf(c, kindName, programme)
	if err != nil {
		return nil, err
	}
	kind := evidence.SubjectKind(spec.Name)
	coverage := spec.Coverage
	if len(coverage) == 0 {
		coverage = []string{"primary"}
	}
	b := &evidence.Bundle{
		Schema: evidence.BundleSchema, Subject: evidence.Subject{Kind: kind}, Programme: programme,
		Universe: evidence.Universe{
			Selector:            placeholder("the query or rule that fixes what is observed"),
			ExpectedCountReason: placeholder("why expected_count is null; remove this once it is a number"),
			TerminationReason:   evidence.Termination(placeholder("exhausted, deadline, interrupted, limit, failed")),
			CoverageSurfaces:    coverage,
		},
		Claims: []evidence.Claim{
			{ID: "f1", Type: evidence.Fact, Statement: placeholder("what the evidence shows directly"), Evidence: coverage[:1], State: evidence.Open},
			{
				ID: "h1", Type: evidence.Hypothesis, Statement: placeholder("what may explain it; give a confidence too"), Evidence: coverage[:1],
				Falsifier: new(placeholder("the observation that would refute it")), State: evidence.Open,
			},
		},
		Unknowns: []evidence.Unknown{{
			ID: "u1", Question: placeholder("one answerable question"), BlockedTransitions: []string{placeholder("a transition that must wait")},
			Owner: placeholder("one owner"), Probe: placeholder("the cheapest safe probe"), Discriminator: placeholder("which result means what"),
			AbortConditions: []string{placeholder("when the probe must stop")},
		}},
		Transition: evidence.Transition{Name: placeholder("the one next transition"), SuccessReceipt: placeholder("the kind of receipt that will prove it")},
		Artifacts:  make(map[string]evidence.Content),
	}
	for _, id := range coverage {
		b.Surfaces = append(b.Surfaces, evidence.Surface{
			ID: id, Source: placeholder("the file, command or URL that was read"), Authority: placeholder("the system that this evidence comes from"),
			Status: evidence.Status(placeholder("ok, or another status and a reason")), Artifact: &evidence.Artifact{URI: "bundle:" + id},
		})
		b.Artifacts[id] = evidence.Content{Text: new(placeholder("its exact output"))}
	}
	if kind == evidence.SubjectProcess || kind == evidence.SubjectThread {
		b.Threads = []evidence.Thread{{}}
	}
	b.Programme = c.ProgrammeOf(spec.Name, programme)
	if p, ok := terms.Lookup(c.Programmes, b.Programme); ok && p.Edges[0].Link == "" && !p.Edges[0].Coverage {
		receipt, _ := terms.Lookup(c.Receipts, p.Edges[0].Name)
		b.Receipts = []evidence.Receipt{{Kind: receipt.Name, Evidence: coverage[:1]}}
		if receipt.Revision != "" {
			b.Receipts[0].Revision = placeholder("the exact revision")
		}
	}
	data, err := json.Marshal(b, json.Deterministic(true), jsontext.WithIndent("  "), json.WithMarshalers(json.JoinMarshalers(
		json.MarshalToFunc(func(enc *jsontext.Encoder, _ time.Time) error { return enc.WriteToken(jsontext.Null) }),
		json.MarshalFunc(func(a evidence.Artifact) ([]byte, error) { return json.Marshal(map[string]string{"uri": a.URI}) }),
		json.MarshalFunc(func(evidence.Subject) ([]byte, error) { return subjectTemplate(spec), nil }),
	)))
	return append(data, '\n'), err
}

// subjectTemplate writes the text itself, because a Subject leaves out the fields that are not set.
// The contract's names need no escapes.
func subjectTemplate(kind terms.Kind) []byte {
	members, labels := []string{`"kind":"` + kind.Name + `"`}, []string(nil)
	for _, name := range kind.Identity {
		label, isLabel := strings.CutPrefix(name, terms.LabelPrefix)
		value := `"` + placeholder(label) + `"`
		if isLabel {
			labels = append(labels, `"`+label+`":`+value)
			continue
		}
		field := subjectField(name)
		value = cmp.Or(map[reflect.Kind]string{reflect.String: value, reflect.Slice: "[" + value + "]"}[field.Type.Kind()], "null")
		members = append(members, `"`+name+`":`+value)
	}
	if len(labels) > 0 {
		members = append(members, `"labels":{`+strings.Join(labels, ",")+"}")
	}
	return []byte("{" + strings.Join(members, ",") + "}")
}
