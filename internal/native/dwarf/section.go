package dwarf

import (
	"bufio"
	"bytes"
	"errors"
	"io"
	"slices"

	"github.com/klauspost/compress/zlib"
	"github.com/klauspost/compress/zstd"

	"github.com/procwitness/procwitness/internal/native/decode"
	"github.com/procwitness/procwitness/internal/native/elffile"
)

const (
	maxText = 1024
	// inflateCost is how many bytes of the budget a decompressed byte takes. It stays in memory.
	inflateCost = 2
)

// section is a section of debug information. One that is compressed is expanded only as far as it is read.
type section struct {
	elffile.Section
	budget   *Budget
	stream   io.Reader
	expanded []byte
	ended    error
}

// window returns a cursor over n bytes at an offset, or over as many as there are.
func (s *section) window(at, n uint64) (cursor, error) {
	data, err := s.read(at, n)
	if err == nil {
		err = s.budget.spend(uint64(len(data)) + 1)
	}
	return cursor{Cursor: decode.Cursor{Data: data, At: at}}, err
}

func (s *section) read(at, n uint64) ([]byte, error) {
	if s.Compressed() {
		if at+n < at {
			return nil, errDamaged
		}
		err := s.expand(at + n)
		size := uint64(len(s.expanded))
		return s.expanded[min(at, size):min(at+n, size)], err
	}
	switch r := s.From(at).First(n); {
	case r.Size == 0:
		return nil, nil
	case r.Size > uint64(max(s.budget.Left, 0)):
		return nil, ErrBudget
	case r.Size > elffile.MaxRead:
		return r.All(r.Size)
	default:
		return r.Bytes(0, r.Size)
	}
}

func (s *section) expand(size uint64) error {
	const step = 64 << 10
	have := uint64(len(s.expanded))
	if size <= have || errors.Is(s.ended, io.EOF) {
		return nil
	}
	if size-have > uint64(max(s.budget.Left, 0))/inflateCost {
		return ErrBudget
	}
	if s.stream == nil && s.ended == nil {
		s.stream, s.ended = s.decompressor()
	}
	for s.ended == nil && uint64(len(s.expanded)) < size {
		s.expanded = slices.Grow(s.expanded, step)
		n, err := s.stream.Read(s.expanded[len(s.expanded):][:step])
		s.expanded = s.expanded[:len(s.expanded)+n]
		s.budget.Left -= int64(n)*inflateCost + 1
		if s.ended = err; err != nil && !errors.Is(err, io.EOF) {
			s.ended = errDamaged
		}
	}
	if errors.Is(s.ended, io.EOF) {
		return nil
	}
	return s.ended
}

func (s *section) decompressor() (stream io.Reader, err error) {
	const headerBytes, zlibType, zstdType, maxWindow = 24, 1, 2, 16 << 20
	header, err := s.Bytes(0, headerBytes)
	if err != nil {
		return nil, err
	}
	packed := bufio.NewReaderSize(&regionReader{s.From(headerBytes), s.budget}, 32<<10)
	switch le.Uint32(header) {
	case zlibType:
		stream, err = zlib.NewReader(packed)
	case zstdType:
		stream, err = zstd.NewReader(packed, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxWindow))
	}
	if stream == nil || err != nil {
		return nil, errDamaged
	}
	return stream, nil
}

type regionReader struct {
	rest   elffile.Region
	budget *Budget
}

func (r *regionReader) Read(p []byte) (int, error) {
	n := min(uint64(len(p)), r.rest.Size, elffile.MaxRead)
	if n == 0 {
		return 0, io.EOF
	}
	data, err := r.rest.Bytes(0, n)
	if err = errors.Join(err, r.budget.spend(n)); err != nil {
		return 0, err
	}
	r.rest = r.rest.From(n)
	return copy(p, data), nil
}

// record returns the content of the record at an offset, which begins with its length, and where the next one is.
// At the end of the section that is the same offset.
func (s *section) record(at uint64) (c cursor, next uint64, err error) {
	head, err := s.window(at, 12)
	if err != nil || len(head.Data) == 0 {
		return head, at, err
	}
	if next = head.length(); head.Failed {
		return head, at, errDamaged
	}
	c, err = s.window(head.At, next-head.At)
	c.wide = head.wide
	return c, next, err
}

// text returns the string at an offset, or "".
func (s *section) text(at uint64) string {
	c, _ := s.window(at, maxText)
	text, _, _ := bytes.Cut(c.Data, []byte{0})
	return string(text)
}

// word returns the number of some bytes at an offset, or 0.
func (s *section) word(at, size uint64) uint64 {
	c, _ := s.window(at, size)
	return c.Fixed(size)
}

// cursor decodes a part of a section.
type cursor struct {
	decode.Cursor
	wide bool
}

func (c *cursor) offsetBytes() uint64 {
	if c.wide {
		return 8
	}
	return 4
}

func (c *cursor) offset() uint64 { return c.Fixed(c.offsetBytes()) }

// length reads the length that begins a record, and returns the offset of the record's end.
func (c *cursor) length() uint64 {
	const wideMark, longest = 0xffffffff, 1 << 40
	n := c.Fixed(4)
	if c.wide = n == wideMark; c.wide {
		n = c.Fixed(8)
	}
	c.Failed = c.Failed || n > longest
	return c.At + n
}

func (c *cursor) text() []byte {
	text := c.Take(uint64(bytes.IndexByte(c.Data, 0)))
	c.Take(1)
	return text[:min(len(text), maxText)]
}
