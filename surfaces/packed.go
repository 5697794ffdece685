package surfaces

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"os"

	"github.com/procwitness/procwitness/internal/native/unwind"
)

// The lists that have an entry for each thread travel as words: gob takes a struct field by field, which for 10,000
// threads is a tenth of the collection.

type (
	pieces        []copied
	copiedThreads []copiedThread
	mappings      []unwind.Mapping
)

const (
	wordBytes  = 8
	pieceBytes = 4 * wordBytes
)

var errShortList = errors.New("a packed list is cut short")

func appendWords(packed []byte, words ...uint64) []byte {
	for _, word := range words {
		packed = binary.NativeEndian.AppendUint64(packed, word)
	}
	return packed
}

func wordOf(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func wordAt(packed []byte, i int) uint64 { return binary.NativeEndian.Uint64(packed[i*wordBytes:]) }

func (list pieces) appendTo(packed []byte) []byte {
	for _, piece := range list {
		packed = appendWords(packed, piece.Span.Addr, uint64(piece.Span.Len), wordOf(piece.Span.FileBacked), uint64(piece.Offset))
	}
	return packed
}

func (list pieces) appendFrom(packed []byte) pieces {
	for ; len(packed) >= pieceBytes; packed = packed[pieceBytes:] {
		list = append(list, copied{span{wordAt(packed, 0), int(wordAt(packed, 1)), wordAt(packed, 2) != 0}, int64(wordAt(packed, 3))})
	}
	return list
}

func (list pieces) GobEncode() ([]byte, error) {
	return list.appendTo(make([]byte, 0, len(list)*pieceBytes)), nil
}

func (list *pieces) GobDecode(packed []byte) error {
	*list = make(pieces, 0, len(packed)/pieceBytes).appendFrom(packed)
	return nil
}

func (list copiedThreads) GobEncode() ([]byte, error) {
	size := 0
	for _, t := range list {
		size += 2*wordBytes + len(t.Regs) + len(t.Copies)*pieceBytes
	}
	packed := make([]byte, 0, size)
	for _, t := range list {
		packed = appendWords(packed, uint64(len(t.Regs)), uint64(len(t.Copies)*pieceBytes))
		packed = pieces(t.Copies).appendTo(append(packed, t.Regs...))
	}
	return packed, nil
}

func (list *copiedThreads) GobDecode(packed []byte) error {
	var all pieces
	packed = bytes.Clone(packed) // the registers stay in it
	for len(packed) >= 2*wordBytes {
		regs, copies, rest := wordAt(packed, 0), wordAt(packed, 1), packed[2*wordBytes:]
		if regs > uint64(len(rest)) || copies > uint64(len(rest))-regs {
			return errShortList
		}
		first := len(all)
		all = all.appendFrom(rest[regs : regs+copies])
		*list, packed = append(*list, copiedThread{rest[:regs], all[first:]}), rest[regs+copies:]
	}
	return nil
}

const mappingWords = 7

func (list mappings) GobEncode() ([]byte, error) {
	packed := make([]byte, 0, len(list)*mappingWords*wordBytes)
	for _, m := range list {
		packed = appendWords(packed, m.Start, m.End, m.Offset, m.Inode, wordOf(m.Exec), uint64(len(m.Path)), uint64(len(m.Device)))
		packed = append(append(packed, m.Path...), m.Device...)
	}
	return packed, nil
}

func (list *mappings) GobDecode(packed []byte) error {
	const fixed = mappingWords * wordBytes
	*list = make(mappings, 0, len(packed)/fixed)
	for len(packed) >= fixed {
		path, device, rest := wordAt(packed, 5), wordAt(packed, 6), packed[fixed:]
		if path > uint64(len(rest)) || device > uint64(len(rest))-path {
			return errShortList
		}
		*list = append(*list, unwind.Mapping{
			Start: wordAt(packed, 0), End: wordAt(packed, 1), Offset: wordAt(packed, 2), Inode: wordAt(packed, 3),
			Exec: wordAt(packed, 4) != 0, Path: string(rest[:path]), Device: string(rest[path : path+device]),
		})
		packed = rest[path+device:]
	}
	return nil
}

// scratchReader reads pieces of the scratch file a chunk at a time.
type scratchReader struct {
	file  *os.File
	start int64
	chunk []byte
}

func (s *scratchReader) ReadAt(buf []byte, offset int64) (int, error) {
	if len(buf) > scratchChunk/4 {
		return s.file.ReadAt(buf, offset)
	}
	if offset < s.start || offset+int64(len(buf)) > s.start+int64(len(s.chunk)) {
		if s.chunk == nil {
			s.chunk = make([]byte, scratchChunk)
		}
		n, err := s.file.ReadAt(s.chunk[:scratchChunk], offset)
		if s.start, s.chunk = offset, s.chunk[:n]; n < len(buf) {
			return 0, errors.Join(io.ErrUnexpectedEOF, err)
		}
	}
	return copy(buf, s.chunk[offset-s.start:]), nil
}
