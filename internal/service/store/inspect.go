package store

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"

	"github.com/hashicorp/go-hclog"
	"github.com/klauspost/compress/zstd"
)

// Inspect reads the index of a store as it is now, for List and Get. It takes no lock and writes nothing, so it works
// beside a daemon or without one. It also returns how many files were damaged.
func Inspect(dir string, log hclog.Logger) (s *Store, damaged int, err error) {
	s = &Store{
		dir: dir, deadline: inspectDeadline, log: log, tried: make(chan struct{}), readers: make(chan struct{}, maxReaders),
		byID: map[string]*record{}, grown: make(chan struct{}),
	}
	close(s.tried)
	if _, err := os.Stat(filepath.Join(dir, bundlesDir)); err != nil {
		return nil, 0, fmt.Errorf("%s cannot be read as a state directory: %w", dir, err)
	}
	st, err := s.loadState()
	if err != nil {
		return nil, 0, err
	}
	found, err := s.scanFiles(false)
	if err != nil {
		return nil, 0, err
	}
	s.id, s.last = st.ID, st.Last
	s.adopt(found.added)
	return s, len(found.damaged), nil
}

// IsCompressed reports whether data starts as a stored bundle does, or as any zstd stream.
func IsCompressed(data []byte) bool {
	const frameMagic = 0xFD2FB528
	return len(data) >= 4 && (binary.LittleEndian.Uint32(data) == skippableMagic || binary.LittleEndian.Uint32(data) == frameMagic)
}

// Decompress returns a reader of what IsCompressed accepts.
func Decompress(data []byte) (io.ReadCloser, error) {
	const largestWindow = 128 << 20 // as the zstd command allows
	d, err := zstd.NewReader(bytes.NewReader(data), zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(largestWindow))
	if err != nil {
		return nil, err
	}
	return d.IOReadCloser(), nil
}
