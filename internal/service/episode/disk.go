package episode

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/durable"
	"github.com/procwitness/procwitness/internal/textfile"
)

const (
	format                = 1
	suffix, damagedSuffix = ".json", ".damaged"
	keptDamaged           = 16
	// The reserve is a file that is removed to make room on a full disk.
	reserveName, reserveBytes = "reserve", 256 << 10
)

var (
	errDamaged = errors.New("it is damaged")
	errNewer   = errors.New("a later version wrote it")
)

// record is the content of an episode's file.
type record struct {
	Format      int              `json:"format"`
	Revision    int              `json:"revision"`
	Shipped     string           `json:"shipped,omitzero"`
	Undelivered []EventName      `json:"untold,omitempty"`
	Episode     evidence.Episode `json:"episode"`
	// Chain and Holds are those of an open episode whose waiters have given up. The next daemon checks the culprit by them.
	Chain []evidence.Wait `json:"chain,omitempty"`
	Holds []evidence.Hold `json:"holds,omitempty"`
}

// weight is about the length of a record's file.
func (r *record) weight() int {
	const fixed, perParty, perBundle, perWait = 400, 60, 67, 500
	size := fixed + len(r.Episode.Summary) + perBundle*len(r.Episode.Bundles) + perWait*(len(r.Chain)+len(r.Holds))
	for _, parties := range [][]evidence.Party{r.Episode.Waiters, r.Episode.Culprits, r.Episode.Killed} {
		for _, p := range parties {
			size += perParty + len(p.Name) + len(p.Unit) + len(p.ContainerID) + len(p.Pod) + len(p.Container) + len(p.Image)
		}
	}
	return size
}

func parseRecord(id string, data []byte) (*record, error) {
	r := &record{}
	switch err := json.Unmarshal(data, r); {
	case r.Format > format:
		return nil, errNewer
	case err != nil:
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	case r.Format != format, r.Episode.ID != id, len(r.Episode.Waiters) == 0, r.Episode.BeganAt.IsZero(),
		r.Episode.Open != r.Episode.EndedAt.IsZero():
		return nil, errDamaged
	}
	return r, nil
}

// stamp shows that someone else has changed a file.
type stamp struct{ size, modified int64 }

func stampOf(info fs.FileInfo) stamp { return stamp{info.Size(), info.ModTime().UnixNano()} }

// disk is a directory with one file for each episode, so that damage to one costs no other.
type disk struct {
	dir string
	// own holds the IDs of the files that this history has read or written. It removes no others.
	own map[string]bool
}

func (d *disk) path(id string) string { return filepath.Join(d.dir, id+suffix) }

// scanFiles returns the stamp of each episode's file.
func (d *disk) scanFiles() (map[string]stamp, error) {
	files, err := os.ReadDir(d.dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	stamps := map[string]stamp{}
	for _, file := range files {
		if id, ok := strings.CutSuffix(file.Name(), suffix); ok && !strings.HasPrefix(id, ".") {
			if info, err := file.Info(); err == nil && info.Mode().IsRegular() {
				stamps[id] = stampOf(info)
			}
		}
	}
	return stamps, err
}

func (d *disk) read(id string, file stamp) (*record, error) {
	if file.size > maxBytes {
		return nil, errDamaged
	}
	data, err := textfile.ReadFile(d.path(id), maxBytes)
	if errors.Is(err, unix.EIO) {
		return nil, fmt.Errorf("%w: %w", errDamaged, err)
	} else if err != nil {
		return nil, err
	}
	return parseRecord(id, data)
}

// sweep sets damaged files aside for a person to look at, and clears away the writes that a crash cut short. What it
// fails to do is tried again at the next start.
func (d *disk) sweep(damaged []string) {
	for _, id := range damaged {
		_ = os.Rename(d.path(id), filepath.Join(d.dir, id+damagedSuffix))
	}
	files, _ := os.ReadDir(d.dir)
	kept := 0
	for _, file := range slices.Backward(files) {
		aside := strings.HasSuffix(file.Name(), damagedSuffix)
		if aside {
			kept++
		}
		if aside && kept > keptDamaged || strings.HasPrefix(file.Name(), ".") {
			_ = os.Remove(filepath.Join(d.dir, file.Name()))
		}
	}
}

func (d *disk) write(r *record) (stamp, error) {
	data, err := json.Marshal(r)
	if err != nil {
		return stamp{}, err
	}
	path := d.path(r.Episode.ID)
	d.own[r.Episode.ID] = true
	err = d.replace(path, append(data, '\n'))
	full := errors.Is(err, unix.ENOSPC) || errors.Is(err, unix.EDQUOT)
	if full && os.Remove(filepath.Join(d.dir, reserveName)) == nil {
		err = d.replace(path, append(data, '\n'))
	}
	if err != nil {
		return stamp{}, err
	}
	info, err := os.Stat(path)
	if err != nil {
		return stamp{}, err
	}
	return stampOf(info), nil
}

// replace makes a private file appear whole or not at all, and durably.
func (d *disk) replace(path string, data []byte) error {
	if _, err := os.Stat(d.dir); err != nil {
		if err := os.MkdirAll(d.dir, 0o700); err != nil {
			return err
		}
		if err := durable.SyncDir(filepath.Dir(d.dir)); err != nil {
			return err
		}
	}
	if err := renameio.WriteFile(path, data, 0o600, renameio.WithTempDir(d.dir)); err != nil {
		return err
	}
	return durable.SyncDir(d.dir)
}

func (d *disk) remove(id string) error {
	if err := os.Remove(d.path(id)); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return err
	}
	delete(d.own, id)
	return nil
}

// keepReserve does without one for as long as the disk has no room for it.
func (d *disk) keepReserve() {
	path := filepath.Join(d.dir, reserveName)
	if _, err := os.Stat(path); err != nil {
		_ = d.replace(path, make([]byte, reserveBytes))
	}
}
