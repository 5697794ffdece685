package memory

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"errors"
	"io"
	"math"
)

// MaxBytes is the most that one call of a View returns.
const MaxBytes = 1 << 20

// ErrLength is the error for a length that no sound structure has.
var ErrLength = errors.New("a length in memory is out of bounds")

// View reads the values of a 64-bit little-endian process. A read that fails gives zero, which ends any list, and
// its error is kept. So a walk checks once, where it ends.
type View struct {
	from    io.ReaderAt
	err     error
	scratch [8]byte
}

// NewView returns a view of memory.
func NewView(from io.ReaderAt) *View { return &View{from: from} }

// Err returns the first error since the last Take.
func (v *View) Err() error { return v.err }

// Take returns what Err does, and forgets it.
func (v *View) Take() (err error) {
	err, v.err = v.err, nil
	return err
}

// Fail keeps an error of the caller's, unless there is one already.
func (v *View) Fail(err error) {
	if v.err == nil {
		v.err = err
	}
}

// Read fills buf, or else clears it and returns false.
func (v *View) Read(addr uint64, buf []byte) bool {
	var err error
	if addr <= math.MaxInt64-uint64(len(buf)) {
		var n int
		if n, err = v.from.ReadAt(buf, int64(addr)); n == len(buf) {
			return true
		}
	}
	v.Fail(cmp.Or(err, ErrUnreadable))
	clear(buf)
	return false
}

func (v *View) word(addr uint64, size int) uint64 {
	v.scratch = [8]byte{}
	v.Read(addr, v.scratch[:size])
	return binary.LittleEndian.Uint64(v.scratch[:])
}

// U8 reads a byte.
func (v *View) U8(addr uint64) uint8 { return uint8(v.word(addr, 1)) }

// U16 reads two bytes.
func (v *View) U16(addr uint64) uint16 { return uint16(v.word(addr, 2)) }

// U32 reads four bytes.
func (v *View) U32(addr uint64) uint32 { return uint32(v.word(addr, 4)) }

// I32 reads a C int.
func (v *View) I32(addr uint64) int { return int(int32(v.word(addr, 4))) }

// U64 reads a word or a pointer.
func (v *View) U64(addr uint64) uint64 { return v.word(addr, 8) }

// Bytes returns n bytes, or nil.
func (v *View) Bytes(addr uint64, n int) []byte {
	if n < 0 || n > MaxBytes {
		v.Fail(ErrLength)
		return nil
	}
	if buf := make([]byte, n); v.Read(addr, buf) {
		return buf
	}
	return nil
}

// Words returns n words, or nil.
func (v *View) Words(addr uint64, n int) []uint64 {
	if n < 0 || n > MaxBytes/8 {
		v.Fail(ErrLength)
		return nil
	}
	data := v.Bytes(addr, 8*n)
	if data == nil {
		return nil
	}
	words := make([]uint64, n)
	for i := range words {
		words[i] = binary.LittleEndian.Uint64(data[8*i:])
	}
	return words
}

// CString returns the text up to a NUL, cut after limit bytes.
func (v *View) CString(addr uint64, limit int) string {
	var text []byte
	for piece := make([]byte, 64); len(text) < limit && addr <= math.MaxInt64; {
		n, _ := v.from.ReadAt(piece[:min(uint64(len(piece)), pageSize-addr%pageSize)], int64(addr))
		part, _, ended := bytes.Cut(piece[:n], []byte{0})
		if text, addr = append(text, part...), addr+uint64(n); ended || len(text) >= limit {
			return string(text[:min(len(text), limit)])
		}
		if n == 0 {
			break
		}
	}
	v.Fail(ErrUnreadable)
	return ""
}
