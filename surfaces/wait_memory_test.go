package surfaces

import (
	"testing"

	"github.com/procwitness/procwitness/internal/observe"
)

// The memory of a target may hold anything, and may end anywhere.
func FuzzParsePeek(f *testing.F) {
	for shape := range uint8(observe.ShapeSemOps + 1) {
		f.Add(shape, uint16(2), []byte("\x02\x00\x00\x00\x00\x00\x00\x00\x07\x00\x00\x00\x01\x00\x00\x00\x00\x00\x00\x00/run/a\x00 and more"))
		f.Add(shape, uint16(1024), []byte{1})
	}
	f.Fuzz(func(t *testing.T, shape uint8, count uint16, data []byte) {
		peek := observe.Peek{Shape: observe.Shape(shape), Count: int(count)}
		value := parsePeek(peek, data)
		if value.Owner < 0 || len(value.Text) > len(data)+1 || !value.Known && (value.Owner != 0 || len(value.Watches) > 0) {
			t.Errorf("%+v of %q gave %+v", peek, data, value)
		}
		if value.Known && peek.Shape != observe.ShapePath && len(data) < sizeOf(peek) {
			t.Errorf("%+v is known from %d bytes", peek, len(data))
		}
	})
}
