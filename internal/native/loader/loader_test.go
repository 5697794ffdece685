package loader

import (
	"bytes"
	"encoding/binary"
	"testing"

	"github.com/procwitness/procwitness/internal/native/elffile"
)

// image is a process whose memory is its executable, mapped at 0.
type image struct{ *bytes.Reader }

func (image) Base() uint64 { return 0 }

// process has a list of two objects, the second of which leads to next.
func process(next uint64) []byte {
	data := append([]byte("\x7fELF\x02\x01"), make([]byte, 1024)...)
	for at, value := range map[int]uint64{
		32: 64, 48: 56 << 48, 56: 2, // the program headers
		64: 1, 64 + 32: 1024, 120: elffile.SegmentDynamic, 120 + 8: 256, 120 + 16: 256, 120 + 32: 64,
		256: tagDebug, 264: 400, 272: 6, 280: 800, 288: 5, 296: 900,
		400: 1, 400 + debugMap: 500, 400 + debugLoaderBase: 0xa000,
		500 + mapDynamic: 0xb000, 500 + mapNext: 600, 600 + mapDynamic: 0xc000, 600 + mapNext: next,
	} {
		binary.LittleEndian.PutUint64(data[at:], value)
	}
	return data
}

func objects(data []byte) []uint64 {
	mem := image{bytes.NewReader(data)}
	exe, err := elffile.Open(mem, mem.Size())
	if err != nil {
		return nil
	}
	_, _ = exe.Symbols(".dynsym", func([]byte) bool { return true }) // made up from the dynamic segment
	return Objects(mem, exe, 0)
}

func TestTheListIsFollowedToItsEndOrItsCap(t *testing.T) {
	if got := objects(process(0)); len(got) != 3 || [3]uint64(got) != [3]uint64{0xa000, 0xb000, 0xc000} {
		t.Errorf("got %x", got)
	}
	if got := objects(process(500)); len(got) != maxObjects {
		t.Errorf("a cycle gave %d objects", len(got))
	}
}

func FuzzObjects(f *testing.F) {
	f.Add(process(0))
	f.Fuzz(func(t *testing.T, data []byte) {
		if got := objects(data); len(got) > maxObjects+maxNamespaces {
			t.Errorf("got %d objects", len(got))
		}
	})
}
