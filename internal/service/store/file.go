package store

import (
	"encoding/binary"
	"fmt"
	"io"
	"path/filepath"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"

	"github.com/procwitness/procwitness/internal/durable"
)

// A bundle's file is a zstd skippable frame (RFC 8878, section 3.1.2) that holds its record, then
// one ordinary frame. So zstdcat gives the sealed bytes, and a bundle and its place in the index
// appear in one rename.
const (
	format         = 1
	suffix         = ".json.zst"
	skippableMagic = 0x184D2A50
	maxHeader      = 64 << 10
	markLength     = 6
	idLength       = 64
	storeIDLength  = 12
	maxSeq         = 1 << 53
	maxBundle      = 256 << 20 // the most that any release has sealed
	blockSize      = 4096
)

// record is the header of a bundle's file, and its place in the index.
type record struct {
	Format int    `json:"format"`
	Seq    uint64 `json:"seq"`
	Entry  Entry  `json:"entry"`
	// Mark is random for each run of the daemon, and goes into the cursor. It shows a number that was given
	// out twice, as after the directory was restored from a backup.
	Mark  string    `json:"mark,omitzero"`
	Clock time.Time `json:"clock,omitzero"` // the store's, when it was stored
	Frame int64     `json:"frame,omitzero"` // bytes after the header

	length int64 // of the file
	gone   bool
}

func (r *record) size() int64 { return diskSize(r.length) }

func (r *record) header() ([]byte, error) {
	body, err := json.Marshal(r)
	if err != nil {
		return nil, err
	}
	if len(body) > maxHeader {
		return nil, fmt.Errorf("the bundle's index entry is larger than %d bytes", maxHeader)
	}
	head := binary.LittleEndian.AppendUint32(nil, skippableMagic)
	return append(binary.LittleEndian.AppendUint32(head, uint32(len(body))), body...), nil
}

// parseHeader reads the start of a file of some length. A fault of the content wraps ErrDamaged.
func parseHeader(file io.Reader, length int64) (*record, error) {
	var head [8]byte
	if length < int64(len(head)) {
		return nil, fmt.Errorf("%w: it is cut short", ErrDamaged)
	}
	if _, err := io.ReadFull(file, head[:]); err != nil {
		return nil, err
	}
	size := int64(binary.LittleEndian.Uint32(head[4:]))
	frame := length - int64(len(head)) - size
	if binary.LittleEndian.Uint32(head[:]) != skippableMagic || size > maxHeader || frame < 0 {
		return nil, fmt.Errorf("%w: it does not start with an index entry", ErrDamaged)
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(file, body); err != nil {
		return nil, err
	}
	r := &record{length: length}
	switch err := json.Unmarshal(body, r); {
	case r.Format > format:
		return nil, fmt.Errorf("it has format %d, and this version reads format %d", r.Format, format)
	case err != nil:
		return nil, fmt.Errorf("%w: %w", ErrDamaged, err)
	case r.Format != format, r.Seq == 0, r.Seq > maxSeq, r.Entry.Bytes < 0, r.Entry.Bytes > maxBundle,
		!isHex(r.Entry.ID, idLength), r.Mark != "" && !isHex(r.Mark, markLength):
		return nil, fmt.Errorf("%w: its index entry is out of range", ErrDamaged)
	case r.Frame != 0 && r.Frame != frame:
		return nil, fmt.Errorf("%w: it is not as long as it was written", ErrDamaged)
	}
	return r, nil
}

// diskSize counts whole blocks, since most bundles fill only a few.
func diskSize(n int64) int64 { return (n + blockSize - 1) / blockSize * blockSize }

func (s *Store) path(id string) string { return filepath.Join(s.dir, bundlesDir, id+suffix) }

// writeFile makes a private file appear whole or not at all, and durably.
func (s *Store) writeFile(path string, parts ...[]byte) error {
	file, err := renameio.NewPendingFile(path, renameio.WithTempDir(filepath.Join(s.dir, tempDir)), renameio.WithStaticPermissions(0o600))
	if err != nil {
		return err
	}
	defer func() { _ = file.Cleanup() }()
	for _, part := range parts {
		if _, err := file.Write(part); err != nil {
			return err
		}
	}
	if err := file.CloseAtomicallyReplace(); err != nil {
		return err
	}
	return durable.SyncDir(filepath.Dir(path))
}
