package evidence

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/google/jsonschema-go/jsonschema"
)

func TestATemplateSealsOnlyOnceItIsFilledIn(t *testing.T) {
	c := BuiltinContract()
	for _, kind := range c.Kinds() {
		raw := string(must(c.Template(SubjectKind(kind), "")))
		if _, _, err := c.SealJSON([]byte(raw), SealOptions{}); err == nil || !strings.Contains(err.Error(), "template.unfilled") {
			t.Errorf("%s: %v", kind, err)
		}
		for _, fill := range [][2]string{
			{`("(started_at|finished_at|deadline|at)": )null`, `$1"2026-03-02T12:00:00Z"`},
			{`("(pid|tid|uid|start_ticks|thread_start_ticks|pr|run_attempt|expected_count|observed_count|deadline_us)": )(null|0)`, `${1}1`},
			{`("confidence": )null(,\s+"falsifier": ")`, `${1}0.5$2`},
			{`"state": ""`, `"state": "D"`},
			{`<FILL IN: exhausted.*>`, "exhausted"},
			{`<FILL IN: ok,.*>`, "ok"},
			{`<FILL IN: a transition.*>`, "CLOSED"},
			{`<FILL IN: the one next.*>`, "DISCRIMINATE"},
			{`\s+"expected_count_reason".*`, ""},
		} {
			raw = regexp.MustCompile(fill[0]).ReplaceAllString(raw, fill[1])
		}
		// No single placeholder can be overlooked.
		left := regexp.MustCompile(`<FILL IN: .*?>`)
		for _, span := range left.FindAllStringIndex(raw, -1) {
			one := left.ReplaceAllString(raw[:span[0]], "x") + raw[span[0]:span[1]] + left.ReplaceAllString(raw[span[1]:], "x")
			if _, _, err := c.SealJSON([]byte(one), SealOptions{}); err == nil {
				t.Errorf("%s sealed with %s", kind, raw[span[0]:span[1]])
			}
		}
		if b, _, err := c.SealJSON([]byte(left.ReplaceAllString(raw, "x")), SealOptions{}); err != nil || b.Completeness != Complete {
			t.Errorf("%s, filled in: %v", kind, err)
		}
	}
	if raw := must(c.Template(SubjectWorkflowTransaction, "mode_s_candidate")); !bytes.Contains(raw, []byte(`"kind": "claim"`)) {
		t.Errorf("%s", raw)
	}
	if _, err := c.Template("Process", ""); err == nil || !strings.Contains(err.Error(), `did you mean "process"?`) {
		t.Error(err)
	}
}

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
