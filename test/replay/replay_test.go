// Package replay_test tries the diagnosis on recordings of real hangs. It needs no root, no programs and no time.
package replay_test

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/klauspost/compress/zstd"

	"github.com/procwitness/procwitness/test/lab"
)

func TestRecordings(t *testing.T) {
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
		t.Run(strings.TrimSuffix(filepath.Base(path), ".json.zst"), func(t *testing.T) {
			packed, err := os.ReadFile(path)
			if err != nil {
				t.Fatal(err)
			}
			recording, err := decoder.DecodeAll(packed, nil)
			if err != nil {
				t.Fatal(err)
			}
			lab.Replay(t, recording)
		})
	}
}
