package evidence

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/jsonschema-go/jsonschema"
)

func TestSchemasFitTheDocuments(t *testing.T) {
	validator := func(document string) func([]byte) error {
		var schema jsonschema.Schema
		if err := json.Unmarshal(must(JSONSchema(document)), &schema); err != nil {
			t.Fatal(err)
		}
		resolved := must(schema.Resolve(nil))
		return func(doc []byte) error { return resolved.Validate(tree(doc)) }
	}
	bundle, handoff, diff, verification := validator("bundle"), validator("handoff"), validator("diff"), validator("verification")
	errs := []error{validator("contract")(BuiltinContract().JSON())}
	for _, path := range must(filepath.Glob(filepath.Join(examplesDir, "*.json"))) {
		errs = append(errs, bundle(must(os.ReadFile(path))))
	}
	for _, path := range must(filepath.Glob(filepath.Join(goldenDir, "*.json"))) {
		data, opts := must(os.ReadFile(path)), VerifyOptions{Dir: goldenDir}
		b := must(Verify(data, opts))
		errs = append(errs, bundle(data), handoff(must(NewHandoff(b, HandoffOptions{})).JSON()),
			diff(must(Compare(b, b, nil)).JSON()), verification(NewVerification(b, nil, opts).JSON()))
	}
	for _, err := range errs {
		if err != nil {
			t.Error(err)
		}
	}
	for old, edit := range map[string]string{`"timeout"`: `"slow"`, `"falsifier"`: `"falsifer"`, `"owner": "observability on-call",`: ""} {
		if bundle(bytes.Replace(rawExample("alert"), []byte(old), []byte(edit), 1)) == nil {
			t.Errorf("the schema allows %s for %s", edit, old)
		}
	}
}
