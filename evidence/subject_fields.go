package evidence

import (
	"errors"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"
)

// NewSubject makes a subject from its identity fields as text. Nodes are separated by commas.
func (c *Contract) NewSubject(kind SubjectKind, fields map[string]string) (Subject, error) {
	spec, ok := lookup(c.spec.SubjectKinds, kind)
	if !ok {
		return Subject{}, errors.New("there is no subject kind " + quote(kind) + "; " + suggest(string(kind), c.Kinds()))
	}
	identity := "a subject of kind " + spec.Name + " has the fields " + strings.ReplaceAll(strings.Join(spec.Identity, ", "), labelPrefix, "")
	for _, name := range slices.Sorted(maps.Keys(fields)) {
		if !slices.Contains(spec.Identity, name) && !slices.Contains(spec.Identity, labelPrefix+name) {
			return Subject{}, errors.New("there is no field " + quote(name) + "; " + identity)
		}
	}
	s := Subject{Kind: kind}
	for _, field := range spec.Identity {
		name, isLabel := strings.CutPrefix(field, labelPrefix)
		value := strings.TrimSpace(fields[name])
		switch {
		case value == "":
			return Subject{}, errors.New("the field " + name + " is missing; " + identity)
		case isLabel && s.Labels == nil:
			s.Labels = map[string]string{name: value}
		case isLabel:
			s.Labels[name] = value
		case !setField(reflect.ValueOf(&s).Elem().Field(slices.Index(memberNames(subjectType()), name)), value):
			return Subject{}, errors.New("the field " + name + " is " + quote(value) + ", and must be a whole number")
		}
	}
	return s, nil
}

func setField(field reflect.Value, value string) bool {
	if field.Kind() == reflect.Pointer {
		field.Set(reflect.New(field.Type().Elem()))
		field = field.Elem()
	}
	switch field.Kind() {
	case reflect.String:
		field.SetString(value)
	case reflect.Slice:
		for node := range strings.SplitSeq(value, ",") {
			field.Set(reflect.Append(field, reflect.ValueOf(strings.TrimSpace(node))))
		}
	default:
		n, err := strconv.ParseUint(value, 10, field.Type().Bits()-1)
		field.Set(reflect.ValueOf(n).Convert(field.Type()))
		return err == nil
	}
	return true
}
