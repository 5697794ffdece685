package incident

import (
	"bytes"
	"regexp"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

func TestATemplateSealsOnlyOnceItIsFilledIn(t *testing.T) {
	c := evidence.BuiltinContract()
	for _, kind := range Kinds(c) {
		raw := string(must(Template(c, kind, "")))
		if _, _, err := c.SealJSON([]byte(raw), evidence.SealOptions{}); err == nil || !strings.Contains(err.Error(), "template.unfilled") {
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
			if _, _, err := c.SealJSON([]byte(one), evidence.SealOptions{}); err == nil {
				t.Errorf("%s sealed with %s", kind, raw[span[0]:span[1]])
			}
		}
		if b, _, err := c.SealJSON([]byte(left.ReplaceAllString(raw, "x")), evidence.SealOptions{}); err != nil || b.Completeness != evidence.Complete {
			t.Errorf("%s, filled in: %v", kind, err)
		}
	}
	if raw := must(Template(c, "Workflow_Transaction", "mode_s_candidate")); !bytes.Contains(raw, []byte(`"kind": "claim"`)) {
		t.Errorf("%s", raw)
	}
	if _, err := Template(c, "prozess", ""); err == nil || !strings.Contains(err.Error(), "did you mean process?") {
		t.Error(err)
	}
	own := must(evidence.ParseContract(bytes.Replace(c.JSON(), []byte(`"route_generation"]`), []byte(`"labels/queue"]`), 1)))
	if raw := must(Template(own, "alert_delivery", "")); !bytes.Contains(raw, []byte(`"queue": "<FILL IN: queue>"`)) {
		t.Errorf("%s", raw)
	}
}

func FuzzParseContract(f *testing.F) {
	f.Add(evidence.BuiltinContract().JSON())
	f.Fuzz(func(_ *testing.T, data []byte) {
		if c, err := evidence.ParseContract(data); err == nil {
			for _, kind := range Kinds(c) {
				must(evidence.Parse(must(Template(c, kind, ""))))
			}
		}
	})
}
