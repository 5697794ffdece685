package store

import (
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"sync"

	"github.com/go-json-experiment/json"
	"github.com/google/renameio/v2"
	"github.com/klauspost/compress/zstd"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
)

// A bundle's file is a zstd skippable frame (RFC 8878, section 3.1.2) that holds its record, then
// one ordinary frame. So zstdcat gives the sealed bytes, and a bundle and its place in the index
// appear in one rename.
const (
	format         = 1
	suffix         = ".json.zst"
	skippableMagic = 0x184D2A50
	maxHeader      = 64 << 10
	maxSummary     = 512
	idLength       = 64
	storeIDLength  = 12
	blockSize      = 4096
)

// record is the header of a bundle's file, and its place in the index.
type record struct {
	Format int    `json:"format"`
	Seq    uint64 `json:"seq"`
	Entry  Entry  `json:"entry"`
	size   int64
}

// Describe returns the entry of a sealed bundle, without a cursor or a time of storing.
func Describe(b *evidence.Bundle, size int, origin string) Entry {
	e := Entry{
		ID: b.ID(), Origin: origin, Subject: b.Subject, StartedAt: b.StartedAt, FinishedAt: b.FinishedAt,
		Completeness: b.Completeness, Bytes: int64(size),
	}
	// The index outlives the bundle, so it must not point into the bundle's buffers.
	for _, p := range b.Processes {
		if p.PID == b.Subject.PID {
			e.Name, e.Unit = strings.Clone(p.Name), strings.Clone(p.Unit)
		}
	}
	if d := b.Diagnosis; d != nil {
		e.Kind = d.Kind
		e.Summary = strings.Clone(text.Clip(d.Summary, maxSummary))
	}
	return e
}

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

func parseHeader(file io.Reader) (*record, error) {
	var head [8]byte
	if _, err := io.ReadFull(file, head[:]); err != nil {
		return nil, err
	}
	size := binary.LittleEndian.Uint32(head[4:])
	if binary.LittleEndian.Uint32(head[:]) != skippableMagic || size > maxHeader {
		return nil, errors.New("it does not start with an index entry")
	}
	body := make([]byte, size)
	if _, err := io.ReadFull(file, body); err != nil {
		return nil, err
	}
	var r record
	if err := json.Unmarshal(body, &r); err != nil {
		return nil, err
	}
	if r.Format != format {
		return nil, fmt.Errorf("it has format %d, and this version reads format %d", r.Format, format)
	}
	if r.Seq == 0 || r.Entry.Bytes < 0 || r.Entry.Bytes > evidence.MaxBytes || !isHex(r.Entry.ID, idLength) {
		return nil, errors.New("its index entry is out of range")
	}
	return &r, nil
}

// diskSize counts whole blocks, since most bundles fill only a few.
func diskSize(n int64) int64 { return (n + blockSize - 1) / blockSize * blockSize }

// With constant options neither constructor can fail.
var (
	encoder = sync.OnceValue(func() *zstd.Encoder {
		e, _ := zstd.NewWriter(nil, zstd.WithEncoderLevel(zstd.SpeedFastest), zstd.WithEncoderConcurrency(1),
			zstd.WithWindowSize(512<<10), zstd.WithLowerEncoderMem(true))
		return e
	})
	decoder = sync.OnceValue(func() *zstd.Decoder {
		d, _ := zstd.NewReader(nil, zstd.WithDecoderConcurrency(1), zstd.WithDecodeAllCapLimit(true))
		return d
	})
)

func compress(data []byte) []byte { return encoder().EncodeAll(data, nil) }

// decompress checks the frame's checksum, and the size that the record promised.
func decompress(file []byte, size int64) ([]byte, error) {
	data, err := decoder().DecodeAll(file, make([]byte, 0, size))
	if err == nil && int64(len(data)) != size {
		err = io.ErrUnexpectedEOF
	}
	return data, err
}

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
	return syncDir(filepath.Dir(path))
}

func syncDir(path string) error {
	dir, err := os.Open(path)
	if err != nil {
		return err
	}
	defer dir.Close()
	return dir.Sync()
}
