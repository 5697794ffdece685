package textfile

import (
	"bytes"
	"errors"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"testing/iotest"
	"unicode/utf8"

	"golang.org/x/text/encoding/unicode"
)

func FuzzDecode(f *testing.F) {
	f.Add("é\U0001f600\nb")
	f.Add("a real \ufffd")
	f.Add("\xff\xfe\x00\xd8")
	f.Fuzz(func(t *testing.T, s string) {
		_, _ = Decode([]byte(s))
		if !utf8.ValidString(s) || strings.Contains(s, "\x00") {
			return
		}
		want := "a=" + s
		all := []string{want, "\ufeff" + want}
		for _, order := range []unicode.Endianness{unicode.LittleEndian, unicode.BigEndian} {
			wide, _ := unicode.UTF16(order, unicode.UseBOM).NewEncoder().String(want)
			all = append(all, wide)
		}
		for _, data := range all {
			if got, err := Decode([]byte(data)); err != nil || string(got) != want {
				t.Fatalf("%q: %q, %v", data, got, err)
			}
		}
	})
}

func TestDamageIsNamedAndNotMended(t *testing.T) {
	for data, says := range map[string]string{
		"\xff\xfea\x00b":                "damaged, on line 1",
		"a\x00=\x00":                    "without a byte order mark",
		"\xff\xfea\x00\n\x00\x00\xd8":   "damaged, on line 2",
		"\xff\xfe\x00\x00a\x00\x00\x00": "UTF-32",
	} {
		if _, err := Decode([]byte(data)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%q: %v", data, err)
		}
	}
}

func TestReadKeepsToItsLimit(t *testing.T) {
	for _, size := range []int{0, 10, 64 << 10, 300 << 10} {
		data, path := bytes.Repeat([]byte("abcdefg"), size)[:size], filepath.Join(t.TempDir(), "f")
		if err := os.WriteFile(path, data, 0o600); err != nil {
			t.Fatal(err)
		}
		for _, read := range []func(int64) ([]byte, error){
			func(limit int64) ([]byte, error) { return ReadFile(path, limit) },
			func(limit int64) ([]byte, error) { return Read(iotest.DataErrReader(bytes.NewReader(data)), limit) },
		} {
			if got, err := read(int64(size)); err != nil || !bytes.Equal(got, data) {
				t.Errorf("%d bytes: got %d, %v", size, len(got), err)
			}
			if _, err := read(int64(size - 1)); !errors.Is(err, ErrTooLarge) {
				t.Errorf("%d bytes, one too many: %v", size, err)
			}
		}
	}
	if _, err := Read(iotest.ErrReader(io.ErrUnexpectedEOF), 10); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a stream that was cut off: %v", err)
	}
}
