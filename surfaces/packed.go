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

// Most mappings are stacks, which take a few bytes each.
func (list mappings) GobEncode() ([]byte, error) {
	const usualBytes = 16
	packed, end := make([]byte, 0, len(list)*usualBytes), uint64(0)
	for i := range list {
		m := &list[i]
		for _, number := range [...]uint64{m.Start - end, m.End - m.Start, m.Offset, m.Inode, wordOf(m.Exec)} {
			packed = binary.AppendUvarint(packed, number)
		}
		packed, end = appendText(appendText(packed, m.Path), m.Device), m.End
	}
	return append(binary.AppendUvarint(nil, uint64(len(list))), packed...), nil
}

func (list *mappings) GobDecode(data []byte) error {
	const leastBytes = 7
	packed, end := decode.Cursor{Data: data}, uint64(0)
	*list = make(mappings, min(packed.ULEB(), uint64(len(data)/leastBytes)))
	for i := range *list {
		m := &(*list)[i]
		m.Start = end + packed.ULEB()
		m.End, m.Offset, m.Inode, m.Exec = m.Start+packed.ULEB(), packed.ULEB(), packed.ULEB(), packed.ULEB() != 0
		m.Path, m.Device, end = string(nextText(&packed)), string(nextText(&packed)), m.End
	}
	if packed.Failed {
		return errors.New("the list of mappings is cut short")
	}
	return nil
}

func appendText(packed []byte, text string) []byte {
	return append(binary.AppendUvarint(packed, uint64(len(text))), text...)
}

func nextText(packed *decode.Cursor) []byte { return packed.Take(packed.ULEB()) }
