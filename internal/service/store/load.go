package store

import (
	"cmp"
	"crypto/ed25519"
	"crypto/rand"
	"encoding/hex"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/internal/keys"
)

// The names in a store's directory.
const (
	bundlesDir    = "bundles"
	tempDir       = "tmp"
	stateFile     = "store.json"
	keyFile       = "host.key"
	publicKeyFile = "host.pub"
)

// state names a store, so that a cursor from another is known, and keeps its sequence from going back.
type state struct {
	Format int    `json:"format"`
	ID     string `json:"id"`
	Last   uint64 `json:"last"`
}

// load reads the directory, unless that is done. In a store that exists it writes nothing, so a
// frozen disk still gives its key and its bundles.
func (s *Store) load() (err error) {
	if s.folder != nil {
		return nil
	}
	// The key needs no lock, which an earlier daemon that is stuck on the disk may still hold.
	keyErr := s.loadKey()
	folder, err := s.lock()
	if err != nil {
		return err
	}
	defer func() {
		if err != nil {
			folder.Close()
		}
	}()
	if errors.Is(keyErr, fs.ErrNotExist) {
		keyErr = s.makeKey()
	}
	if keyErr != nil {
		return keyErr
	}
	st, err := s.loadState()
	if err != nil {
		return err
	}
	records, err := s.loadRecords(folder)
	if err != nil {
		return err
	}
	// A writer that was killed may have renamed a file without syncing its name.
	if err := folder.Sync(); err != nil {
		return err
	}
	s.folder, s.saved = folder, st.Last
	s.setErr(nil)
	s.mu.Lock()
	defer s.mu.Unlock()
	s.id, s.last, s.byID = st.ID, st.Last, make(map[string]*record, len(records))
	for _, r := range records {
		s.add(r)
		s.last = max(s.last, r.Seq)
	}
	s.announce()
	return nil
}

func (s *Store) lock() (*os.File, error) {
	// MkdirAll looks before it makes: mkdir blocks on a frozen disk even if the name exists.
	for _, name := range []string{bundlesDir, tempDir} {
		if err := os.MkdirAll(filepath.Join(s.dir, name), 0o700); err != nil {
			return nil, err
		}
	}
	folder, err := os.Open(filepath.Join(s.dir, bundlesDir))
	if err != nil {
		return nil, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		folder.Close()
		return nil, fmt.Errorf("cannot lock %s, which another daemon may be using: %w", s.dir, err)
	}
	return folder, nil
}

func (s *Store) loadKey() error {
	key, err := keys.LoadPrivate(filepath.Join(s.dir, keyFile))
	if err == nil {
		s.mu.Lock()
		defer s.mu.Unlock()
		s.key = key
	}
	return err
}

// makeKey needs the lock. It never replaces a key, which others may trust, and nothing is signed
// with the new one before it is on disk.
func (s *Store) makeKey() error {
	path := filepath.Join(s.dir, keyFile)
	if _, err := os.Lstat(path); errors.Is(err, fs.ErrNotExist) {
		public, key, err := ed25519.GenerateKey(nil)
		if err != nil {
			return err
		}
		if err := s.writeFile(filepath.Join(s.dir, publicKeyFile), keys.PublicPEM(public)); err != nil {
			return err
		}
		if err := s.writeFile(path, keys.PrivatePEM(key)); err != nil {
			return err
		}
	}
	return s.loadKey()
}

func (s *Store) loadState() (state, error) {
	path := filepath.Join(s.dir, stateFile)
	var st state
	data, err := os.ReadFile(path)
	switch {
	case errors.Is(err, fs.ErrNotExist):
	case err != nil:
		return st, err
	case json.Unmarshal(data, &st) == nil && st.Format > format:
		return st, fmt.Errorf("%s has format %d, and this version reads format %d", path, st.Format, format)
	case st.Format == format && isHex(st.ID, storeIDLength):
		return st, nil
	default:
		s.log.Warn("the state file is damaged: every cursor will start again", "file", path)
	}
	id := make([]byte, storeIDLength/2)
	_, _ = rand.Read(id) // it never fails
	st = state{Format: format, ID: hex.EncodeToString(id)}
	if err := s.writeState(st); err != nil {
		return st, err
	}
	return st, syncDir(filepath.Dir(filepath.Clean(s.dir)))
}

func (s *Store) saveState() error {
	s.mu.Lock()
	st := state{Format: format, ID: s.id, Last: s.last}
	s.mu.Unlock()
	if st.Last == s.saved {
		return nil
	}
	if err := s.writeState(st); err != nil {
		return err
	}
	s.saved = st.Last
	return nil
}

func (s *Store) writeState(st state) error {
	data, err := json.Marshal(st)
	if err != nil {
		return err
	}
	return s.writeFile(filepath.Join(s.dir, stateFile), data)
}

// loadRecords leaves a file that it cannot read where it is, for a person to look at.
func (s *Store) loadRecords(folder *os.File) ([]*record, error) {
	names, err := folder.Readdirnames(0)
	if err != nil {
		return nil, err
	}
	var records []*record
	for _, name := range names {
		id, ok := strings.CutSuffix(name, suffix)
		if !ok {
			continue
		}
		s.progress()
		r, err := s.loadRecord(id)
		if err != nil {
			s.log.Warn("a stored file is left out", "file", s.path(id), "error", err)
			continue
		}
		records = append(records, r)
	}
	slices.SortFunc(records, func(a, b *record) int { return cmp.Compare(a.Seq, b.Seq) })
	// Files copied in from another store can share a number. Every one needs a cursor of its own.
	for i := 1; i < len(records); i++ {
		records[i].Seq = max(records[i].Seq, records[i-1].Seq+1)
	}
	return records, nil
}

func (s *Store) loadRecord(id string) (*record, error) {
	file, err := os.Open(s.path(id))
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	r, err := parseHeader(file)
	if err != nil {
		return nil, err
	}
	if r.Entry.ID != id {
		return nil, errors.New("it holds another bundle than its name says")
	}
	r.size = diskSize(info.Size())
	return r, nil
}

// removeTemporaries clears away the writes that a crash cut short.
func (s *Store) removeTemporaries() error {
	dir := filepath.Join(s.dir, tempDir)
	left, err := os.ReadDir(dir)
	for _, file := range left {
		if strings.HasPrefix(file.Name(), ".") {
			err = errors.Join(err, os.Remove(filepath.Join(dir, file.Name())))
		}
	}
	return err
}

// progress keeps many quick operations in one step from looking like a stall.
func (s *Store) progress() {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.busySince = time.Now()
}
