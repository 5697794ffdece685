// Package textfile reads files up to a limit, and turns saved text into UTF-8.
package textfile

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"os"
	"slices"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// ErrTooLarge marks input past the limit given to Read.
var ErrTooLarge = errors.New("too large")

// Decode returns data as UTF-8, by its byte order mark if it has one. It refuses damaged UTF-16, and leaves
// bytes that are not valid UTF-8 for the parser, which can name their place.
func Decode(data []byte) ([]byte, error) {
	text := data
	// Every mark starts with a byte past ASCII. The library always copies, and a bundle can have 256 MiB.
	if len(data) > 0 && data[0] >= utf8.RuneSelf {
		var err error
		if text, _, err = transform.Bytes(unicode.BOMOverride(transform.Nop), data); err != nil {
			return nil, err
		}
	}
	if i := bytes.IndexByte(text, 0); i >= 0 {
		return nil, fmt.Errorf("line %d has a NUL byte, as in UTF-32 or in UTF-16 without a byte order mark: "+
			"save the text as UTF-8", Line(text, i))
	}
	if i := bytes.IndexRune(text, '\ufffd'); i >= 0 && !isFaithful(text, data) {
		return nil, fmt.Errorf("the UTF-16 is damaged, on line %d or after it: save the text as UTF-8", Line(text, i))
	}
	return text, nil
}

// isFaithful reports whether text says what data does. The decoder puts U+FFFD in the place of damage,
// which would alter evidence.
func isFaithful(text, data []byte) bool {
	if bytes.HasSuffix(data, text) {
		return true
	}
	return slices.ContainsFunc([]unicode.Endianness{unicode.LittleEndian, unicode.BigEndian}, func(order unicode.Endianness) bool {
		again, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().Bytes(text)
		return bytes.Equal(again, data)
	})
}

// ReadText is ReadFile and Decode.
func ReadText(path string, limit int64) ([]byte, error) {
	data, err := ReadFile(path, limit)
	if err != nil {
		return nil, err
	}
	if data, err = Decode(data); err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return data, nil
}

// Line returns the number, from 1, of the line that holds the byte at offset.
func Line(data []byte, offset int) int {
	return 1 + bytes.Count(data[:min(max(offset, 0), len(data))], []byte("\n"))
}

// Read returns the bytes of r, undecoded, or ErrTooLarge if there are more than limit. A regular
// file that is too large is refused unread.
func Read(r io.Reader, limit int64) ([]byte, error) {
	tooLarge := fmt.Errorf("%w: the limit is %s", ErrTooLarge, size(limit))
	next := int64(64 << 10)
	if f, ok := r.(*os.File); ok {
		if info, err := f.Stat(); err == nil && info.Mode().IsRegular() {
			if info.Size() > limit {
				return nil, tooLarge
			}
			next = info.Size() + 1
		}
	}
	// Chunks are joined only at the end, so an endless stream costs the limit and not twice that.
	var chunks [][]byte
	for total := int64(0); total <= limit; next = min(max(total, 64<<10), 8<<20) {
		chunk := make([]byte, min(next, limit+1-total))
		n, err := fill(r, chunk)
		chunks, total = append(chunks, chunk[:n]), total+int64(n)
		switch {
		case err == nil || total > limit:
		case !errors.Is(err, io.EOF):
			return nil, err
		case len(chunks) == 1:
			return chunks[0], nil
		default:
			return bytes.Join(chunks, nil), nil
		}
	}
	return nil, tooLarge
}

// fill is io.ReadFull, except that a reader's own io.ErrUnexpectedEOF stays apart from a plain end.
func fill(r io.Reader, buf []byte) (n int, err error) {
	for n < len(buf) && err == nil {
		var more int
		more, err = r.Read(buf[n:])
		n += more
	}
	return n, err
}

// ReadFile is Read on the file at path. Its errors name the file.
func ReadFile(path string, limit int64) ([]byte, error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer f.Close()
	data, err := Read(f, limit)
	if errors.Is(err, ErrTooLarge) {
		return nil, fmt.Errorf("%s is %w", path, err)
	}
	return data, err
}

func size(n int64) string {
	if n%(1<<20) == 0 {
		return fmt.Sprint(n>>20, " MiB")
	}
	return fmt.Sprint(n, " bytes")
}
