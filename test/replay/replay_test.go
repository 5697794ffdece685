// Package replay_test judges the recordings of real hangs and healthy programs again, without root.
package replay_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/klauspost/compress/zstd"

	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/waits"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/test/lab"
)

type recording struct {
	name string
	want lab.Answer
	text []byte
}

func recordings(t *testing.T) (all []recording) {
	t.Helper()
	paths, err := filepath.Glob(filepath.Join(lab.RecordingsDir(), "*.json.zst"))
	if err != nil || len(paths) == 0 {
		t.Fatalf("found %d recordings: %v", len(paths), err)
	}
	decoder, err := zstd.NewReader(nil)
	if err != nil {
		t.Fatal(err)
	}
	defer decoder.Close()
	for _, path := range paths {
		packed, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		data, err := decoder.DecodeAll(packed, nil)
		if err != nil {
			t.Fatal(err)
		}
		r := recording{name: strings.TrimSuffix(filepath.Base(path), ".json.zst")}
		head, text, _ := bytes.Cut(data, []byte("\n"))
		if err := json.Unmarshal(head, &r.want); err != nil {
			t.Fatal(err)
		}
		r.text = text
		all = append(all, r)
	}
	return all
}

func TestRecordings(t *testing.T) {
	t.Parallel()
	for _, r := range recordings(t) {
		if b := lab.Replay(diagnose.Analyse(lab.ReadWorld(t, r.text))); !r.want.Fits(b) {
			t.Errorf("%s: got %+v, want %+v: %s", r.name, lab.AnswerOf(b), r.want, b.Diagnosis.Summary)
		}
	}
}

func TestEveryRuleIsNeeded(t *testing.T) {
	t.Parallel()
	all, worlds := recordings(t), map[string]*observe.World{}
	for _, r := range all {
		worlds[r.name] = lab.ReadWorld(t, r.text)
	}
	for _, rule := range waits.Rules() {
		if !slices.ContainsFunc(all, func(r recording) bool {
			return !r.want.Fits(lab.Replay(diagnose.AnalyseWithout(worlds[r.name], rule.Name)))
		}) {
			t.Errorf("no replay fails without the rule %s (%s)", rule.Name, rule.Doc)
		}
	}
}
