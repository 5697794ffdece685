package ship

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"

	"github.com/procwitness/procwitness/internal/textfile"
)

const (
	progressFile   = "ship.json"
	progressFormat = 1
)

// progress is how far shipping has come. The cursor stands after the bundle in hand, so the store
// counts each bundle that it drops from there on exactly once, however long an outage lasts.
type progress struct {
	Format      int      `json:"format"`
	Destination string   `json:"destination"`
	Cursor      string   `json:"cursor"`
	InHand      *pending `json:"in_hand,omitzero"`
}

// pending is a bundle that is not known to have arrived.
type pending struct {
	ID       string    `json:"id"`
	Origin   string    `json:"origin"`
	StoredAt time.Time `json:"stored_at"`
	taken    time.Time
}

// loadProgress always returns a progress to go on from. Starting over is safe, as puts only create.
func loadProgress(dir, destination string) (progress, error) {
	start := progress{Format: progressFormat, Destination: destination}
	data, err := textfile.ReadFile(filepath.Join(dir, progressFile), maxFile)
	if errors.Is(err, fs.ErrNotExist) {
		return start, nil
	}
	var p progress
	if err == nil {
		err = json.Unmarshal(data, &p)
	}
	switch {
	case err != nil:
		return start, fmt.Errorf("%s: %w", progressFile, err)
	case p.Format != progressFormat:
		return start, fmt.Errorf("%s has format %d, and this version knows %d", progressFile, p.Format, progressFormat)
	case p.Destination != destination:
		return start, fmt.Errorf("bundles went to %s until now", p.Destination)
	}
	if p.InHand != nil {
		p.InHand.taken = time.Now()
	}
	return p, nil
}

func (p progress) save(dir string) error {
	data, err := json.Marshal(p)
	if err != nil {
		return err
	}
	return renameio.WriteFile(filepath.Join(dir, progressFile), append(data, '\n'), 0o600, renameio.WithTempDir(dir))
}
