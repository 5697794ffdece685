package evidence

import (
	"errors"
	"reflect"
	"slices"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
	"github.com/google/jsonschema-go/jsonschema"

	"github.com/procwitness/procwitness/internal/terms"
)

const schemaDialect = "https://json-schema.org/draft/2020-12/schema"

// JSONSchema returns the JSON Schema of a document: "bundle" (raw or sealed), "contract", "handoff",
// "diff", "verification", or "facts" for those of the collector's surfaces. It gives the shape only; the rules are checked by Seal and Verify.
func JSONSchema(document string) ([]byte, error) {
	var root reflect.Type
	var title string
	switch document {
	case "facts":
		return factsSchema()
	case "bundle":
		root, title = reflect.TypeFor[Bundle](), BundleSchema
	case "contract":
		root, title = reflect.TypeFor[terms.Contract](), contractSchema
	case "handoff":
		root, title = reflect.TypeFor[Handoff](), handoffSchema
	case "diff":
		root, title = reflect.TypeFor[Diff](), diffSchema
	case "verification":
		root, title = reflect.TypeFor[Verification](), verificationSchema
	default:
		return nil, errors.New("there is no document " + quote(document) + "; " + suggest(document, []string{"bundle", "contract", "handoff", "diff", "verification", "facts"}))
	}
	types := map[reflect.Type]*jsonschema.Schema{
		reflect.TypeFor[time.Time]():      {Type: "string", Format: "date-time"},
		reflect.TypeFor[jsontext.Value](): {Type: "object"},
		reflect.TypeFor[Status]():         enum(statuses()),
		reflect.TypeFor[Termination]():    enum(terminations()),
		reflect.TypeFor[ClaimType]():      enum(claimTypes()),
		reflect.TypeFor[ClaimState]():     enum(claimStates()),
		reflect.TypeFor[Activity]():       enum(activities()),
		reflect.TypeFor[Completeness]():   enum(words(Complete, Partial)),
	}
	// What a raw bundle may leave out, inner types first.
	for _, t := range []struct {
		of       reflect.Type
		optional []string
	}{
		{subjectType(), nil},
		{reflect.TypeFor[Artifact](), []string{"digest", "bytes", "truncated"}},
		{reflect.TypeFor[Surface](), []string{"artifact", "duration_us"}},
		{reflect.TypeFor[Thread](), []string{"kernel_stack", "user_stack"}},
		{reflect.TypeFor[Claim](), []string{"evidence", "confidence", "falsifier", "negative_control", "state"}},
		{reflect.TypeFor[Universe](), []string{"expected_count", "coverage_surfaces"}},
		{reflect.TypeFor[Bundle](), []string{"schema", "surfaces", "threads", "stacks", "related", "waits", "leaked_helpers", "claims", "unknowns", "receipts", "links", "artifacts"}},
		{root, nil},
	} {
		s, err := jsonschema.ForType(t.of, &jsonschema.ForOptions{TypeSchemas: types})
		if err != nil {
			return nil, err
		}
		s.Required = slices.DeleteFunc(slices.Clone(s.Required), func(name string) bool { return slices.Contains(t.optional, name) })
		if t.of == subjectType() {
			for _, name := range numericIDs() {
				s.Properties[name] = &jsonschema.Schema{Types: []string{"string", "integer"}}
			}
		}
		types[t.of] = s
	}
	s := types[root]
	s.Schema, s.Title, s.Properties["schema"] = schemaDialect, title, enum([]string{title})
	data, err := json.Marshal(s, jsontext.WithIndent("  "))
	return append(data, '\n'), err
}

func enum(values []string) *jsonschema.Schema {
	s := &jsonschema.Schema{Type: "string"}
	for _, v := range values {
		s.Enum = append(s.Enum, v)
	}
	return s
}
