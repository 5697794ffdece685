package store

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
)

// The names in a store's directory.
const (
	bundlesDir    = "bundles"
	damagedDir    = "damaged"
	tempDir       = "tmp"
	stateFile     = "store.json"
	keyFile       = "host.key"
	publicKeyFile = "host.pub"
)

func (s *Store) files() fs.FS { return os.DirFS(s.dir) }

// load reads the directory. In a store that exists it writes nothing, so a frozen disk still gives its
// key and its bundles.
func (s *Store) load() error {
	// The key needs no lock, which an earlier daemon that is stuck on the disk may still hold.
	_ = s.readKeys() // repairKeys reports what is wrong
	if _, err := s.hold(); err != nil {
		return err
	}
	st, err := s.loadState()
	if err != nil {
		return err
	}
	found, err := s.scanFiles(false)
	if err != nil {
		return err
	}
	// A writer that was killed may have renamed a file without syncing its name.
	if err := s.folder.Sync(); err != nil {
		return err
	}
	s.saved, s.free, s.clock = st, st.Free, st.Clock
	if st.Clock.Time.IsZero() {
		s.clock = startClock(found.added)
	}
	s.setErr(nil)
	s.mu.Lock()
	s.id, s.last = st.ID, st.Last
	s.adopt(found.added)
	s.mu.Unlock()
	s.damaged = found.damaged
	s.noteMissing(max(st.Bundles-len(s.records), len(found.damaged)))
	return nil
}

// hold makes the folders and locks the store, unless that is done and still holds.
func (s *Store) hold() (fresh bool, err error) {
	// MkdirAll looks before it makes: mkdir blocks on a frozen disk even if the name exists.
	for _, name := range []string{bundlesDir, tempDir} {
		if err := os.MkdirAll(filepath.Join(s.dir, name), 0o700); err != nil {
			return false, err
		}
	}
	path := filepath.Join(s.dir, bundlesDir)
	if s.folder != nil {
		held, heldErr := s.folder.Stat()
		named, namedErr := os.Stat(path)
		if heldErr == nil && namedErr == nil && os.SameFile(held, named) {
			return false, nil
		}
		s.folder.Close()
		s.folder = nil
	}
	folder, err := os.Open(path)
	if err != nil {
		return false, err
	}
	if err := syscall.Flock(int(folder.Fd()), syscall.LOCK_EX|syscall.LOCK_NB); err != nil {
		folder.Close()
		return false, fmt.Errorf("cannot lock %s, which another daemon may be using: %w", s.dir, err)
	}
	s.folder = folder
	return true, nil
}

// differences are those between the bundles' folder and the index.
type differences struct {
	added   []*record // by sequence number
	gone    []*record
	damaged []string // IDs
}

// scanFiles reads the header of each file that is not in the index. If it is thorough, it also checks the
// lengths of the others.
func (s *Store) scanFiles(thorough bool) (differences, error) {
	var found differences
	files, err := os.ReadDir(filepath.Join(s.dir, bundlesDir))
	if err != nil {
		return found, err
	}
	intact := make(map[*record]bool, len(s.records))
	for _, file := range files {
		id, ok := strings.CutSuffix(file.Name(), suffix)
		if !ok || !isHex(id, idLength) {
			continue
		}
		s.progress()
		if r := s.byID[id]; r != nil {
			if intact[r] = !thorough || !hasOtherLength(file, r.length); !intact[r] {
				found.damaged = append(found.damaged, id)
			}
			continue
		}
		switch r, err := loadRecord(s.path(id), id); {
		case err == nil:
			found.added = append(found.added, r)
		case errors.Is(err, ErrDamaged):
			found.damaged = append(found.damaged, id)
		case s.id == "":
			s.log.Warn("a stored file is left out until it can be read", "file", s.path(id), "error", err)
		}
	}
	found.gone = slices.DeleteFunc(slices.Clone(s.records), func(r *record) bool { return intact[r] })
	slices.SortFunc(found.added, bySequence)
	return found, nil
}

func hasOtherLength(file fs.DirEntry, length int64) bool {
	info, err := file.Info()
	return err == nil && info.Size() != length
}

func bySequence(a, b *record) int { return cmp.Compare(a.Seq, b.Seq) }

// adopt puts records that were read from the disk into the index. It needs mu.
func (s *Store) adopt(records []*record) {
	taken := make(map[uint64]bool, len(s.records)+len(records))
	for _, r := range s.records {
		taken[r.Seq] = true
	}
	for _, r := range records {
		s.last = max(s.last, r.Seq)
	}
	for _, r := range records {
		// Files copied in from another store can share a number. Every one needs a cursor of its own.
		if taken[r.Seq] {
			s.last++
			r.Seq = s.last
		}
		taken[r.Seq] = true
		s.add(r)
	}
	slices.SortFunc(s.records, bySequence)
	s.announce()
}

func loadRecord(path, id string) (*record, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return nil, err
	}
	r, err := parseHeader(file, info.Size())
	if err == nil && r.Entry.ID != id {
		return nil, fmt.Errorf("%w: it holds another bundle than its name says", ErrDamaged)
	}
	return r, err
}
