package trigger

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strings"
	"time"

	"github.com/itchyny/gojq"
)

// A rule's run over a list of threads gets runLimit, and perThreadLimit more for each thread.
const (
	runLimit       = time.Second
	perThreadLimit = 100 * time.Microsecond
)

var errTimeLimit = errors.New("it ran past its time limit")

// Predicate is a compiled jq program that gives true or false. It is given no environment, no
// further input and no module loader, which are all of gojq's ways out.
type Predicate struct {
	source string
	code   *gojq.Code
	query  *gojq.Query
	syntax syntax
}

// CompileWhen compiles a predicate over the thread record, and tries it.
func CompileWhen(source string) (*Predicate, error) { return compile(source, trialThreads()) }

// CompileKeep compiles a predicate over the diagnosis of a capture, and tries it.
func CompileKeep(source string) (*Predicate, error) { return compile(source, trialVerdicts()) }

func compile(source string, trials []value) (*Predicate, error) {
	if strings.TrimSpace(source) == "" {
		return nil, errors.New("it is empty")
	}
	query, err := gojq.Parse(source)
	if err != nil {
		return nil, fmt.Errorf("it is not valid jq: %w", err)
	}
	// A misspelt field is null, and the rule would never match without a word.
	var seen syntax
	seen.walk(reflect.ValueOf(query))
	for _, field := range seen.fields {
		if _, ok := trials[0][field]; !ok && !seen.makesObjects {
			return nil, fmt.Errorf("there is no field .%s; the fields are %s", field, strings.Join(slices.Sorted(maps.Keys(trials[0])), ", "))
		}
	}
	if !seen.makesObjects {
		if err := widenUnits(seen.queries); err != nil {
			return nil, err
		}
	}
	code, err := gojq.Compile(query, inUnit)
	if err != nil {
		return nil, fmt.Errorf("it does not compile: %w", err)
	}
	p := &Predicate{source, code, query, seen}
	ctx, cancel := context.WithTimeout(context.Background(), runLimit)
	defer cancel()
	for _, trial := range trials {
		if _, err := p.eval(ctx, trial); err != nil {
			return nil, fmt.Errorf("on a sample record, %w", err)
		}
	}
	return p, nil
}

// String returns the program's text, or "" for no predicate.
func (p *Predicate) String() string {
	if p == nil {
		return ""
	}
	return p.source
}

func (p *Predicate) eval(ctx context.Context, input value) (bool, error) {
	results := p.code.RunWithContext(ctx, input)
	first, ok := results.Next()
	second, more := results.Next()
	if ctx.Err() != nil {
		return false, errTimeLimit
	}
	for _, result := range []any{first, second} {
		if err, failed := result.(error); failed {
			return false, fmt.Errorf("it failed: %.200s", err.Error())
		}
	}
	verdict, isBool := first.(bool)
	switch {
	case !ok:
		return false, errors.New("it gave nothing, and must give true or false")
	case !isBool:
		return false, fmt.Errorf("it gave %s, and must give true or false", gojq.Preview(first))
	case more:
		return false, errors.New("it gave several values, and must give one true or false (any(…) joins them)")
	}
	return verdict, nil
}

// syntax is what a walk of a query's tree finds.
type syntax struct {
	fields       []string
	queries      []*gojq.Query
	makesObjects bool // so its fields need not be the record's
}

// walk uses reflection because gojq's tree has no visitor.
func (s *syntax) walk(v reflect.Value) {
	switch v.Kind() {
	case reflect.Pointer:
		if v.IsNil() {
			return
		}
		switch node := v.Interface().(type) {
		case *gojq.Query:
			s.queries = append(s.queries, node)
		case *gojq.Index:
			if node.Name != "" {
				s.fields = append(s.fields, node.Name)
			}
		case *gojq.Object:
			s.makesObjects = true
		case *gojq.Func:
			makers := []string{"capture", "match", "to_entries", "with_entries", "from_entries", "fromjson", "env", "$ENV"}
			s.makesObjects = s.makesObjects || slices.Contains(makers, node.Name)
		}
		s.walk(v.Elem())
	case reflect.Struct:
		for field, child := range v.Fields() {
			if field.IsExported() {
				s.walk(child)
			}
		}
	case reflect.Slice:
		for i := range v.Len() {
			s.walk(v.Index(i))
		}
	default:
	}
}
