package trigger

import (
	"fmt"
	"slices"
	"strings"

	"github.com/itchyny/gojq"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
)

// StateLetters are those of proc(5).
const StateLetters = "RSDTtZXPI"

// onlyState holds the kinds of wait that a thread has in one state only.
var onlyState = map[evidence.WaitKind]rune{
	evidence.KindFileLock: 'S', evidence.KindMutex: 'S', evidence.KindFutex: 'S', evidence.KindChild: 'S',
	evidence.KindStopped: 'T', evidence.KindTraced: 't', evidence.KindZombie: 'Z',
}

// WhyNeverFires says why a rule, or a part of it, can never fire, and which of its keys is at fault.
func (r Rule) WhyNeverFires() (key string, err error) {
	if err := r.Keep.unknownKind(); err != nil {
		return "keep", err
	}
	if err := r.When.unknownKind(); err != nil || r.When == nil {
		return "when", err
	}
	var possible string
	for _, state := range StateLetters {
		if r.When.mayHoldIn(state) {
			possible += string(state)
		}
	}
	switch {
	case possible == "" && len(r.When.compared("state"))+len(r.When.compared("kind")) > 0:
		return "when", fmt.Errorf("it can never be true: no thread has such a state and kind; the states are %s", StateLetters)
	case possible != "" && r.States != "all" && !strings.ContainsAny(possible, r.States):
		return "states", fmt.Errorf("the rule can never fire: it sees the states %s, and \"when\" holds only in %s", r.States, possible)
	}
	return "", nil
}

// compared returns the strings with which a field is compared.
func (p *Predicate) compared(field string) (values []string) {
	if p == nil || p.syntax.makesObjects {
		return nil
	}
	for _, q := range p.syntax.queries {
		if c, ok := comparisonOf(q); ok && c.field == field {
			values = append(values, c.values...)
		}
	}
	return values
}

func (p *Predicate) unknownKind() error {
	kinds := evidence.WaitKinds()
	for _, name := range p.compared("kind") {
		if name != "" && !slices.Contains(kinds, evidence.WaitKind(name)) {
			nearest := slices.MinFunc(kinds, func(a, b evidence.WaitKind) int {
				return text.Distance(name, string(a)) - text.Distance(name, string(b))
			})
			return fmt.Errorf("there is no kind %.40q, so that test is never true; the nearest is %q", name, nearest)
		}
	}
	return nil
}

func (p *Predicate) mayHoldIn(state rune) bool {
	return slices.ContainsFunc(append(evidence.WaitKinds(), ""), func(kind evidence.WaitKind) bool {
		only, bound := onlyState[kind]
		return (!bound || only == state) && truthOf(p.query, map[string]string{"state": string(state), "kind": string(kind)}) != never
	})
}

// truth is what a query gives when only some fields are known. "and" is the least of two, and "or" the greatest.
type truth int

const (
	never truth = iota
	maybe
	always
)

func truthOf(q *gojq.Query, known map[string]string) truth {
	if c, ok := comparisonOf(q); ok {
		value, ok := known[c.field]
		switch {
		case !ok:
			return maybe
		case slices.Contains(c.values, value) != c.negated:
			return always
		}
		return never
	}
	switch inner, call := termOf(q, gojq.TermTypeQuery), termOf(q.Right, gojq.TermTypeFunc); {
	case len(q.FuncDefs) > 0:
	case inner != nil:
		return truthOf(inner.Query, known)
	case q.Op == gojq.OpAnd:
		return min(truthOf(q.Left, known), truthOf(q.Right, known))
	case q.Op == gojq.OpOr:
		return max(truthOf(q.Left, known), truthOf(q.Right, known))
	case isPipe(q) && call != nil && call.Func.Name == "not":
		return always - truthOf(q.Left, known)
	}
	return maybe
}
