package incident

import (
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/terms"
)

// noEvidence is the coverage surface of a bundle that has nothing attached yet, which is therefore partial.
const noEvidence = "first_attachment"

// Kinds returns the subject kinds of a contract.
func Kinds(contract *evidence.Contract) []string {
	return terms.Names(terms.Of(contract.JSON()).SubjectKinds)
}

// Start begins the first bundle of a subject that procwitness does not collect, from its identity fields.
func Start(kind string, fields map[string]string, programme string, contract *evidence.Contract) (*Draft, error) {
	d := newDraft(contract)
	spec, err := kindOf(d.terms, kind, programme)
	if err != nil {
		return nil, err
	}
	collected := []evidence.SubjectKind{evidence.SubjectProcess, evidence.SubjectThread, evidence.SubjectHost}
	if slices.Contains(collected, evidence.SubjectKind(spec.Name)) {
		return nil, fmt.Errorf("the bundle of a %s starts with collect or triage", spec.Name)
	}
	subject, err := subjectOf(spec, fields)
	if err != nil {
		return nil, err
	}
	if len(spec.Coverage) == 0 {
		spec.Coverage = []string{noEvidence}
	}
	now := d.now()
	d.b = &evidence.Bundle{
		Subject: subject, Programme: programme, StartedAt: now, FinishedAt: now,
		Universe: evidence.Universe{
			Selector: subject.String(), ExpectedCount: new(1), TerminationReason: evidence.Exhausted, CoverageSurfaces: spec.Coverage,
		},
	}
	_ = d.choose(Transition{Name: discriminate}) // under a contract that lacks it, the first step must choose one
	return d, nil
}

func kindOf(c *terms.Contract, name, programme string) (terms.Kind, error) {
	i := slices.IndexFunc(c.SubjectKinds, func(kind terms.Kind) bool { return strings.EqualFold(kind.Name, name) })
	if i < 0 {
		return terms.Kind{}, noSuch("subject kind", name, terms.Names(c.SubjectKinds))
	}
	kind := c.SubjectKinds[i]
	if programme != "" && !slices.Contains(kind.Programmes, programme) {
		return kind, noSuch(kind.Name+" programme", programme, kind.Programmes)
	}
	return kind, nil
}

func subjectOf(kind terms.Kind, fields map[string]string) (evidence.Subject, error) {
	s := evidence.Subject{Kind: evidence.SubjectKind(kind.Name), Labels: map[string]string{}}
	identity := "a subject of kind " + kind.Name + " has the fields " +
		strings.ReplaceAll(strings.Join(kind.Identity, ", "), terms.LabelPrefix, "")
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains(kind.Identity, name) && !slices.Contains(kind.Identity, terms.LabelPrefix+name) {
			return s, fmt.Errorf("there is no field %.100q; %s", name, identity)
		}
	}
	for _, entry := range kind.Identity {
		name, isLabel := strings.CutPrefix(entry, terms.LabelPrefix)
		value := strings.TrimSpace(fields[name])
		switch err := checkTexts(field{"field " + name, value, true}); {
		case err != nil:
			return s, fmt.Errorf("%w; %s", err, identity)
		case isLabel:
			s.Labels[name] = value
		case !setField(reflect.ValueOf(&s).Elem().FieldByIndex(subjectField(name).Index), value):
			return s, fmt.Errorf("the field %s is %.40q, and must be a whole number", name, value)
		}
	}
	return s, nil
}

// subjectField finds a field by its name in JSON. A contract that names any other is refused when it is read.
func subjectField(name string) reflect.StructField {
	fields := reflect.VisibleFields(reflect.TypeFor[evidence.Subject]())
	return fields[slices.IndexFunc(fields, func(f reflect.StructField) bool { return strings.HasPrefix(f.Tag.Get("json"), name+",") })]
}

// setField takes a list with commas between its entries.
func setField(field reflect.Value, value string) bool {
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	switch field.Kind() {
	case reflect.String:
		field.SetString(value)
	case reflect.Slice:
		for entry := range strings.SplitSeq(value, ",") {
			field.Set(reflect.Append(field, reflect.ValueOf(strings.TrimSpace(entry))))
		}
	default:
		n, err := strconv.ParseUint(value, 10, field.Type().Bits()-1)
		field.Set(reflect.ValueOf(n).Convert(field.Type()))
		return err == nil
	}
	return true
}
