package surfaces

import (
	"encoding/binary"
	"errors"

	"github.com/procwitness/procwitness/internal/native/decode"
	"github.com/procwitness/procwitness/internal/native/unwind"
)

// The lists that have an entry for each thread travel as words: gob takes a struct field by field, which for 10,000
// threads is a tenth of the collection.

type (
	pieces   []copied
	mappings []unwind.Mapping
)

const (
	wordBytes  = 8
	pieceBytes = 4 * wordBytes
)

var errShortList = errors.New("a packed list is cut short")

func appendWords(packed []byte, words ...uint64) []byte {
	for _, word := range words {
		packed = binary.LittleEndian.AppendUint64(packed, word)
	}
	return packed
}

func wordOf(set bool) uint64 {
	if set {
		return 1
	}
	return 0
}

func wordAt(packed []byte, i int) uint64 { return binary.LittleEndian.Uint64(packed[i*wordBytes:]) }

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

// packCopies gives the registers and the pieces of each snapshot, for nextCopy.
func packCopies(snapshots []*snapshot) []byte {
	size := 0
	for _, s := range snapshots {
		size += 2*wordBytes + len(s.regs) + len(s.copies)*pieceBytes
	}
	packed := make([]byte, 0, size)
	for _, s := range snapshots {
		packed = appendWords(packed, uint64(len(s.regs)), uint64(len(s.copies)*pieceBytes))
		packed = pieces(s.copies).appendTo(append(packed, s.regs...))
	}
	return packed
}

// nextCopy appends the pieces of the next snapshot to a list.
func nextCopy(packed *decode.Cursor, list pieces) (registers, pieces) {
	regs, copies := packed.Fixed(wordBytes), packed.Fixed(wordBytes)
	return packed.Take(regs), list.appendFrom(packed.Take(copies))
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
