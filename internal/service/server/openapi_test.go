package server

import (
	"maps"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"

	"go.yaml.in/yaml/v3"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/alert"
	"github.com/procwitness/procwitness/internal/service/metrics"
	"github.com/procwitness/procwitness/internal/service/trigger"
)

type openAPI struct {
	Paths map[string]map[string]struct {
		Right      right `yaml:"x-right"`
		Parameters []struct{ Name, In string }
	}
	Components struct {
		Schemas map[string]struct {
			Required   []string
			Properties map[string]struct{ Type string }
		}
	}
}

func readSpec(t *testing.T) (spec openAPI, manual string) {
	data, err := os.ReadFile("../../../docs/openapi.yaml")
	if err == nil {
		err = yaml.Unmarshal(data, &spec)
	}
	if err == nil {
		data, err = os.ReadFile("../../../docs/reference/api.md")
	}
	if err != nil {
		t.Fatal(err)
	}
	return spec, string(data)
}

func same(t *testing.T, what string, documented, actual []string) {
	t.Helper()
	if slices.Sort(documented); !slices.Equal(documented, slices.Sorted(slices.Values(actual))) {
		t.Errorf("%s:\ndocumented %q\n    actual %q", what, documented, actual)
	}
}

func TestOpenAPIHasExactlyTheRoutes(t *testing.T) {
	spec, manual := readSpec(t)
	var documented, served, filters []string
	for path, methods := range spec.Paths {
		for method, operation := range methods {
			documented = append(documented, strings.ToUpper(method)+" "+path+" "+string(operation.Right))
		}
	}
	for _, r := range (&Server{Parts: Parts{Metrics: metrics.New()}}).routes() {
		served = append(served, r.method+" "+r.path+" "+string(r.needs))
		if !strings.Contains(manual, "`"+r.method+" "+r.path+"` | "+string(r.needs)) {
			t.Errorf("docs/reference/api.md lacks %s", r.path)
		}
	}
	same(t, "routes", documented, served)
	for _, p := range spec.Paths["/v1/bundles"]["get"].Parameters {
		filters = append(filters, p.Name)
	}
	same(t, "parameters", filters, slices.Collect(maps.Keys(parameters(&client.Query{}))))
}

func TestOpenAPIHasExactlyTheFields(t *testing.T) {
	spec, _ := readSpec(t)
	for name, goType := range map[string]reflect.Type{
		"Request": reflect.TypeFor[client.Request](), "Page": reflect.TypeFor[client.Page](), "Entry": reflect.TypeFor[client.Entry](),
		"Leaks": reflect.TypeFor[client.Leaks](), "Problem": reflect.TypeFor[client.Problem](), "Health": reflect.TypeFor[Health](),
		"Status": reflect.TypeFor[client.Status](),
		"Rules":  reflect.TypeFor[rulesAnswer](), "Rule": reflect.TypeFor[trigger.Status](), "Run": reflect.TypeFor[trigger.Run](),
		"History": reflect.TypeFor[client.History](), "Episode": reflect.TypeFor[evidence.Episode](), "Party": reflect.TypeFor[evidence.Party](),
		"Alerts": reflect.TypeFor[webhookAnswer](), "Alert": reflect.TypeFor[alert.Outcome](),
	} {
		var documented, fields, required []string
		for field := range goType.Fields() {
			key, options, _ := strings.Cut(field.Tag.Get("json"), ",")
			if fields = append(fields, key+" "+jsonType(field.Type)); options == "" {
				required = append(required, key)
			}
		}
		schema := spec.Components.Schemas[name]
		for key, property := range schema.Properties {
			documented = append(documented, key+" "+property.Type)
		}
		same(t, name, documented, fields)
		same(t, name+" requires", schema.Required, required)
	}
}

func jsonType(t reflect.Type) string {
	switch kind := t.Kind(); {
	case kind == reflect.Pointer:
		return jsonType(t.Elem())
	case kind == reflect.String, t.String() == "time.Time":
		return "string"
	case kind == reflect.Bool:
		return "boolean"
	case kind == reflect.Slice:
		return "array"
	case kind == reflect.Struct, kind == reflect.Map:
		return "object"
	}
	return "integer"
}

func FuzzParseQuery(f *testing.F) {
	f.Add("after=now&wait=30s&limit=5&since=2030-01-01T00:00:00+01:00&completeness=partial")
	f.Fuzz(func(t *testing.T, raw string) {
		if q, err := parseQuery(raw); err == nil && (q.Limit < 1 || q.Limit > maxLimit || q.Wait < 0 || q.Wait > maxWait) {
			t.Errorf("%+v", q)
		}
	})
}
