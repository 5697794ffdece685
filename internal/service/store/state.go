package store

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/internal/durable"
)

// stateSize is one sector, which a disk writes whole or not at all.
const stateSize = 512

// state is what the bundles' files cannot say once they are gone.
type state struct {
	Format int    `json:"format"`
	ID     string `json:"id"`   // tells a cursor of another store
	Last   uint64 `json:"last"` // the highest sequence number given out
	// Bundles is never more than the files that the store left, so fewer files are a loss.
	Bundles int `json:"bundles,omitzero"`
	// Free is the room that the last bundle left on the disk.
	Free  int64 `json:"free,omitzero"`
	Clock clock `json:"clock,omitzero"`
}

func randomHex(length int) string {
	id := make([]byte, length/2)
	_, _ = rand.Read(id) // it never fails
	return hex.EncodeToString(id)
}

func (s *Store) loadState() (state, error) {
	path := filepath.Join(s.dir, stateFile)
	var st state
	data, err := os.ReadFile(path)
	if err == nil {
		err = json.Unmarshal(data, &st)
	} else if !errors.Is(err, fs.ErrNotExist) {
		return st, err
	}
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case st.Format > format:
		return st, fmt.Errorf("%s has format %d, and this version reads format %d", path, st.Format, format)
	case err == nil && st.Format == format && isHex(st.ID, storeIDLength):
		return st, nil
	default:
		s.log.Warn("the state file is damaged: every cursor will start again", "file", path)
	}
	// The next tidy writes it, so that a full disk still gives its bundles.
	return state{ID: randomHex(storeIDLength)}, nil
}

// saveState records the index as it is.
func (s *Store) saveState() error { return s.writeState(s.last, len(s.records)) }

// writeState writes in place, which works on a full disk.
func (s *Store) writeState(last uint64, bundles int) error {
	st := state{Format: format, ID: s.id, Last: last, Bundles: bundles, Free: s.free, Clock: s.clock.advanced()}
	data, err := json.Marshal(st)
	if err != nil {
		return err
	}
	data = fmt.Appendf(nil, "%-*s\n", stateSize-1, data)
	path := filepath.Join(s.dir, stateFile)
	if info, statErr := os.Lstat(path); statErr == nil && info.Mode().IsRegular() && info.Size() <= stateSize {
		err = overwrite(path, data)
	} else if err = s.writeFile(path, data); err == nil {
		err = durable.SyncDir(filepath.Dir(filepath.Clean(s.dir)))
	}
	if err == nil {
		s.saved = st
	}
	return err
}

func overwrite(path string, data []byte) error {
	file, err := os.OpenFile(path, os.O_WRONLY, 0)
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	return errors.Join(err, file.Sync(), file.Close())
}
