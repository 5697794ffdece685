package trigger

import (
	"fmt"
	"slices"
	"strings"

	"github.com/itchyny/gojq"

	"github.com/procwitness/procwitness/internal/observe"
)

// comparison is a test of a field against strings that are written out: .f == "a", .f != "a", .f | IN("a", "b") or
// IN(.f; "a", "b").
type comparison struct {
	field   string
	values  []string
	negated bool
}

func comparisonOf(q *gojq.Query) (c comparison, ok bool) {
	var field, values *gojq.Query
	switch call := callOf(q, "IN"); {
	case q.Op == gojq.OpEq || q.Op == gojq.OpNe:
		if field, values, c.negated = q.Left, q.Right, q.Op == gojq.OpNe; fieldOf(field) == "" {
			field, values = values, field
		}
	case isPipe(q) && len(callOf(q.Right, "IN")) == 1:
		field, values = q.Left, callOf(q.Right, "IN")[0]
	case len(call) == 2:
		field, values = call[0], call[1]
	default:
		return c, false
	}
	c.field = fieldOf(field)
	c.values, ok = literals(values)
	return c, ok && c.field != "" && len(q.FuncDefs) == 0
}

func isPipe(q *gojq.Query) bool { return q.Op == gojq.OpPipe && len(q.Patterns) == 0 }

// termOf returns the one term of a query that is nothing more, if it is of a type.
func termOf(q *gojq.Query, of gojq.TermType) *gojq.Term {
	if q == nil || q.Term == nil || q.Term.Type != of || len(q.Term.SuffixList)+len(q.FuncDefs) > 0 {
		return nil
	}
	return q.Term
}

func fieldOf(q *gojq.Query) string {
	if term := termOf(q, gojq.TermTypeIndex); term != nil {
		return term.Index.Name
	}
	return ""
}

// callOf returns the arguments of a call of a function.
func callOf(q *gojq.Query, name string) []*gojq.Query {
	if term := termOf(q, gojq.TermTypeFunc); term != nil && term.Func.Name == name {
		return term.Func.Args
	}
	return nil
}

func literals(q *gojq.Query) ([]string, bool) {
	if q.Op == gojq.OpComma {
		left, leftOK := literals(q.Left)
		right, rightOK := literals(q.Right)
		return append(left, right...), leftOK && rightOK
	}
	if term := termOf(q, gojq.TermTypeString); term != nil && len(term.Str.Queries) == 0 {
		return []string{term.Str.Str}, true
	}
	return nil, false
}

// inUnit is the function that widenUnits calls.
var inUnit = gojq.WithFunction("_in_unit", 1, 1, func(input any, args []any) any {
	cgroup, _ := input.(string)
	unit, _ := args[0].(string)
	return observe.InUnit(cgroup, unit)
})

// widenUnits makes each comparison with .unit match what --unit does: without ".service", and by a slice above it.
func widenUnits(queries []*gojq.Query) error {
	for _, q := range slices.Backward(queries) {
		c, ok := comparisonOf(q)
		if !ok || c.field != "unit" {
			continue
		}
		var tests []string
		for _, unit := range c.values {
			literal, err := gojq.Marshal(unit)
			if err != nil {
				return err
			}
			tests = append(tests, fmt.Sprintf(".unit == %[1]s or (.cgroup | _in_unit(%[1]s))", literal))
		}
		wide, err := gojq.Parse(fmt.Sprintf("((%s) != %t)", strings.Join(tests, " or "), c.negated))
		if err != nil {
			return err
		}
		*q = *wide
	}
	return nil
}
