// Package textfile reads text files as people save them: with a byte order mark, in UTF-16 or with
// CRLF line ends. It imports only the standard library.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"os"
	"unicode/utf16"
	"unicode/utf8"
)

// ErrTooLarge marks input past the limit given to Read.
var ErrTooLarge = errors.New("too large")

// Decode returns data as UTF-8 with LF line ends and no byte order mark. It does not change data,
// and returns it uncopied if it is already so. Bytes that are not valid UTF-8 are left for the parser.
func Decode(data []byte) ([]byte, error) {
	var err error
	switch {
	case bytes.HasPrefix(data, []byte("\xff\xfe\x00\x00")), bytes.HasPrefix(data, []byte("\x00\x00\xfe\xff")):
		return nil, errors.New("the text is UTF-32: save it as UTF-8")
	// Without a mark, UTF-16 shows in the zero half of its first character, which is ASCII in every
	// format read here.
	case bytes.HasPrefix(data, []byte("\xff\xfe")), len(data) >= 2 && data[0] != 0 && data[1] == 0:
		data, err = fromUTF16(data, binary.LittleEndian)
	case bytes.HasPrefix(data, []byte("\xfe\xff")), len(data) >= 2 && data[0] == 0 && data[1] != 0:
		data, err = fromUTF16(data, binary.BigEndian)
	}
	if err != nil {
		return nil, err
	}
	data = bytes.TrimPrefix(data, []byte("\xef\xbb\xbf"))
	if bytes.Contains(data, []byte("\r\n")) {
		data = bytes.ReplaceAll(data, []byte("\r\n"), []byte("\n"))
	}
	return data, nil
}

// fromUTF16 refuses damage where a general decoder would substitute U+FFFD and so alter evidence.
func fromUTF16(data []byte, order binary.ByteOrder) ([]byte, error) {
	if len(data)%2 != 0 {
		return nil, errors.New("the text looks like UTF-16 but ends in half a character: save it as UTF-8")
	}
	out := make([]byte, 0, len(data)/2)
	for i := 0; i < len(data); i += 2 {
		r := rune(order.Uint16(data[i:]))
		if utf16.IsSurrogate(r) {
			var low rune
			if i += 2; i < len(data) {
				low = rune(order.Uint16(data[i:]))
			}
			if r = utf16.DecodeRune(r, low); r == utf8.RuneError {
				return nil, fmt.Errorf("line %d has an unpaired UTF-16 surrogate: save the text as UTF-8", Line(out, len(out)))
			}
		}
		out = utf8.AppendRune(out, r)
	}
	return out, nil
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
