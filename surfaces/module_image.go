package surfaces

import (
	"errors"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/native/elffile"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

// moduleImage reads a mapped file from the target's memory, as far as that takes no page fault.
type moduleImage struct {
	memory memory.Source // nil if it could not be opened
	maps   []unwind.Mapping
	size   int64
}

// image returns the stand-in for a mapped file that is not to be opened.
func (f *moduleFiles) image(key moduleKey) *moduleImage {
	image := &moduleImage{}
	if f.memory != nil {
		image.memory = announcedMemory{f, helper.Step{Surface: observe.UserStack}}
	}
	for _, m := range f.request.Maps {
		if (moduleKey{m.Device, m.Inode}) == key {
			image.maps, image.size = append(image.maps, m), max(image.size, int64(m.Offset+m.End-m.Start))
		}
	}
	return image
}

// Base implements elffile.Image.
func (i *moduleImage) Base() uint64 { return i.maps[0].Start - i.maps[0].Offset }

func (i *moduleImage) ReadAt(p []byte, offset int64) (n int, err error) {
	for n < len(p) {
		got := i.readSome(p[n:], uint64(offset)+uint64(n))
		if got == 0 {
			why := observe.Fail(evidence.StatusUnsupported, reasonLease,
				redact.Path(i.maps[0].Path)+" was not opened, as that could break a lease on it, and a part that is needed is not in memory")
			return n, errors.Join(why, elffile.ErrNotInMemory)
		}
		n += got
	}
	return n, nil
}

func (i *moduleImage) readSome(p []byte, offset uint64) int {
	for _, m := range i.maps {
		if skip := offset - m.Offset; i.memory != nil && offset >= m.Offset && skip < m.End-m.Start {
			if got := i.memory.Read(m.Start+skip, p[:min(uint64(len(p)), m.End-m.Start-skip)], nil); len(got) > 0 {
				return len(got)
			}
		}
	}
	return 0
}
