package lab

import (
	"bytes"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"github.com/klauspost/compress/zstd"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/diagnose"
	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/observe"
)

// Answer is the right verdict on a recording. It is what the live test that made the recording demanded.
type Answer struct {
	Kind     evidence.WaitKind `json:"kind"`
	Culprits []int             `json:"culprits"`
	Cycle    bool              `json:"cycle"`
	Says     string            `json:"says"` // part of the summary
}

// RecordingsDir holds the recordings: each is an Answer and a world, as two lines of JSON in zstd.
func RecordingsDir() string { return filepath.Join(Root(), "testdata", "recordings") }

// Recorder keeps a live collection for replay, if PROCWITNESS_RECORD names a folder for it.
type Recorder struct{ raw string }

// NewRecorder returns the recorder of one collection.
func NewRecorder(t testing.TB) Recorder {
	return Recorder{filepath.Join(PublicDir(t), "world.json")}
}

// Flags are those that the collection needs.
func (r Recorder) Flags() []string { return []string{"--record", r.raw} }

// Keep checks that the recording gives the answer too, and saves it if that is asked for. It is called once the
// live verdict has been judged.
func (r Recorder) Keep(t testing.TB, answer Answer) {
	t.Helper()
	world, err := os.ReadFile(r.raw)
	if err != nil {
		t.Fatal(err)
	}
	head, err := json.Marshal(answer)
	if err != nil {
		t.Fatal(err)
	}
	data := bytes.Join([][]byte{head, world}, []byte("\n"))
	Replay(t, data)
	dir := os.Getenv("PROCWITNESS_RECORD")
	if dir == "" || t.Failed() {
		return
	}
	for _, private := range []string{Root(), os.Getenv("HOME") + "/"} {
		if len(private) > 1 && bytes.Contains(data, []byte(private)) {
			t.Fatalf("the recording names %s, and so this machine", private)
		}
	}
	encoder, err := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedBestCompression))
	if err != nil {
		t.Fatal(err)
	}
	name := regexp.MustCompile(`[^a-z0-9]+`).ReplaceAllString(strings.ToLower(strings.TrimPrefix(t.Name(), "Test")), "-")
	if err := os.WriteFile(filepath.Join(dir, strings.Trim(name, "-")+".json.zst"), encoder.EncodeAll(data, nil), 0o644); err != nil {
		t.Fatal(err)
	}
}

// Replay fails the test unless the diagnosis of a recorded world is its answer.
func Replay(t testing.TB, recording []byte) {
	t.Helper()
	head, rest, _ := bytes.Cut(recording, []byte("\n"))
	var want Answer
	if err := json.Unmarshal(head, &want); err != nil {
		t.Fatal(err)
	}
	world, err := observe.Replay(bytes.NewReader(rest))
	if err != nil {
		t.Fatal(err)
	}
	seed := world.Seeds[0]
	// The answer is about the verdict, so the bundle is as complete as one can be.
	b := &evidence.Bundle{
		Subject: evidence.Subject{Kind: evidence.SubjectProcess, PID: seed.PID}, Collector: &evidence.Collector{},
		Universe: evidence.Universe{TerminationReason: evidence.Exhausted, ExpectedCount: new(0)},
	}
	for _, id := range evidence.BuiltinContract().Coverage(evidence.SubjectProcess) {
		b.Surfaces = append(b.Surfaces, evidence.Surface{ID: id, Status: evidence.StatusOK})
	}
	explain.Conclude(diagnose.Analyse(world), seed, b)
	d := b.Diagnosis
	if d.Kind != want.Kind || d.Cycle != want.Cycle || !slices.Equal(slices.Compact(Culprits(b)), want.Culprits) || !strings.Contains(d.Summary, want.Says) {
		t.Errorf("the replay gives kind %s, cycle %t, culprits %v; want %+v\n%s", d.Kind, d.Cycle, Culprits(b), want, d.Summary)
	}
}
