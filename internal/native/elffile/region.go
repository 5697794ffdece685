package elffile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
)

const (
	pageSize = 4096
	// maxPages bounds the cache of one file.
	maxPages = 256
	// MaxRead is the most that one call of Bytes returns.
	MaxRead = 1 << 20
	// readBudget is the most that is ever read from one file.
	readBudget = 256 << 20
)

// ErrCorrupt is wrapped by every error that the content of a file causes. Any other error comes from
// the file's reader.
var ErrCorrupt = errors.New("corrupt ELF file")

// Corrupt returns an error that wraps ErrCorrupt.
func Corrupt(what string) error { return fmt.Errorf("%w: %s", ErrCorrupt, what) }

var errPastEnd = Corrupt("a table runs past its end, or the file is truncated")

// source reads a file in pages, since a binary search touches the same few again and again.
type source struct {
	r     io.ReaderAt
	size  uint64
	pages map[uint64][]byte
	spent uint64
	err   error // the reader's first failure: a sick filesystem is not asked twice
}

func (s *source) read(buf []byte, off uint64) error {
	if s.err != nil {
		return s.err
	}
	if s.spent += uint64(len(buf)); s.spent > readBudget {
		return Corrupt("its tables need more reading than the limit of 256 MiB")
	}
	n, err := s.r.ReadAt(buf, int64(off))
	switch {
	case n == len(buf):
		return nil
	case err == nil || errors.Is(err, io.EOF):
		return errPastEnd
	case errors.Is(err, ErrNotInMemory):
		return err
	}
	s.err = err
	return err
}

func (s *source) page(index uint64) ([]byte, error) {
	if page, ok := s.pages[index]; ok {
		return page, nil
	}
	page := make([]byte, min(pageSize, s.size-index*pageSize))
	if err := s.read(page, index*pageSize); err != nil {
		return nil, err
	}
	if len(s.pages) >= maxPages {
		clear(s.pages)
	}
	s.pages[index] = page
	return page, nil
}

// Region is a range of a file, such as a section. Its size is only what the file claims.
type Region struct {
	Addr uint64 // the virtual address of the first byte
	Size uint64
	src  *source
	off  uint64
}

// NewRegion returns the whole of r as a region.
func NewRegion(r io.ReaderAt, size int64) Region {
	n := uint64(max(size, 0))
	return Region{Size: n, src: &source{r: r, size: n, pages: map[uint64][]byte{}}}
}

// From returns what follows the first off bytes, which may be nothing.
func (r Region) From(off uint64) Region {
	off = min(off, r.Size)
	return Region{Addr: r.Addr + off, Size: r.Size - off, src: r.src, off: r.off + off}
}

// First returns at most the first n bytes.
func (r Region) First(n uint64) Region {
	r.Size = min(r.Size, n)
	return r
}

// locate returns the file offset of n bytes at off, if both the region and the file hold them.
func (r Region) locate(off, n uint64) (uint64, bool) {
	at := r.off + off
	return at, r.src != nil && off <= r.Size && n <= r.Size-off && at >= off && at <= r.src.size && n <= r.src.size-at
}

// Bytes returns n bytes at off. They may be shared with the cache, and must not be changed.
func (r Region) Bytes(off, n uint64) ([]byte, error) {
	at, ok := r.locate(off, n)
	switch {
	case !ok:
		return nil, errPastEnd
	case n > MaxRead:
		return nil, Corrupt("a record is larger than the limit of 1 MiB")
	case n == 0:
		return nil, nil
	case n > pageSize:
		buf := make([]byte, n)
		return buf, r.src.read(buf, at)
	}
	page, err := r.src.page(at / pageSize)
	if err != nil {
		return nil, err
	}
	head := page[at%pageSize:]
	if n <= uint64(len(head)) {
		return head[:n:n], nil
	}
	next, err := r.src.page(at/pageSize + 1)
	if err != nil {
		return nil, err
	}
	return append(append(make([]byte, 0, n), head...), next[:n-uint64(len(head))]...), nil
}

// String returns the NUL-terminated string at off, cut after limit bytes.
func (r Region) String(off uint64, limit int) (string, error) {
	var text []byte
	for rest := r.From(off); len(text) < limit; {
		part, err := rest.Bytes(0, max(1, min(rest.Size, 64, pageSize-rest.off%pageSize)))
		if err != nil {
			return "", err
		}
		part, _, ended := bytes.Cut(part, []byte{0})
		if text = append(text, part...); ended {
			break
		}
		rest = rest.From(uint64(len(part)))
	}
	return string(text[:min(len(text), limit)]), nil
}

// Stream passes the region to visit, with each piece's offset, until visit returns false. It goes
// past the cache and reuses its buffer. Every piece but the last is a multiple of 24 bytes, the size
// of a symbol and of a relocation.
func (r Region) Stream(visit func(off uint64, piece []byte) bool) error {
	if _, ok := r.locate(0, r.Size); !ok {
		return errPastEnd
	}
	buf := make([]byte, min(r.Size, 24*1024))
	for off := uint64(0); off < r.Size; off += uint64(len(buf)) {
		piece := buf[:min(uint64(len(buf)), r.Size-off)]
		if err := r.src.read(piece, r.off+off); err != nil {
			return err
		}
		if !visit(off, piece) {
			break
		}
	}
	return nil
}

// All returns a copy of the region, unless it is larger than limit.
func (r Region) All(limit uint64) ([]byte, error) {
	if _, ok := r.locate(0, r.Size); !ok {
		return nil, errPastEnd
	}
	if r.Size > limit {
		return nil, Corrupt("a compressed section is larger than the limit")
	}
	buf := make([]byte, r.Size)
	return buf, r.src.read(buf, r.off)
}

// Inflate reads a decompressor to its end. Memory grows with what it really gives, up to limit.
func Inflate(r io.Reader, limit int64) ([]byte, error) {
	data, err := io.ReadAll(io.LimitReader(r, limit+1))
	if err != nil {
		return nil, Corrupt("compressed section: " + err.Error())
	}
	if int64(len(data)) > limit {
		return nil, Corrupt("a compressed section expands past the limit")
	}
	return data, nil
}

// Search returns the first of count sorted entries, each of size bytes, for which above is true, or
// count if there is none.
func (r Region) Search(count, size uint64, above func(entry []byte) bool) (uint64, error) {
	low, high := uint64(0), count
	for low < high {
		middle := low + (high-low)/2
		entry, err := r.Bytes(middle*size, size)
		if err != nil {
			return 0, err
		}
		if above(entry) {
			high = middle
		} else {
			low = middle + 1
		}
	}
	return low, nil
}
