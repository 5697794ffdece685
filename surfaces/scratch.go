package surfaces

import (
	"errors"
	"io"
	"os"
	"slices"

	"golang.org/x/sync/errgroup"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/helper"
	"github.com/procwitness/procwitness/internal/kernel/headroom"
	"github.com/procwitness/procwitness/internal/native/memory"
	"github.com/procwitness/procwitness/internal/observe"
)

func newScratch() (*os.File, error) {
	fd, err := unix.MemfdCreate("procwitness-stacks", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, observe.Fail(evidence.StatusSelfError, "no_scratch_file", "memfd_create: "+err.Error())
	}
	return os.NewFile(uintptr(fd), "stacks"), nil
}

// The job's one record has the length that each piece came to.
var copyJob = helper.Job[pieces, []int]{Name: "copy", Run: func(plan pieces, out *helper.Stream[[]int]) error {
	mem, err := memory.Open(out.Dir(0))
	if err != nil {
		return err
	}
	defer mem.Close()
	// The collector only waits meanwhile, so a large process is copied in two halves at once.
	const fewestToSplit = 128
	var second errgroup.Group
	lengths, half := make([]int, len(plan)), len(plan)
	if len(plan) > fewestToSplit && !headroom.Tight() {
		half /= 2
		second.Go(func() error { return copyPieces(mem, plan[half:], lengths[half:], out) })
	}
	if err := errors.Join(copyPieces(mem, plan[:half], lengths, out), second.Wait()); err != nil {
		return observe.Fail(evidence.StatusSelfError, "no_scratch_space", err.Error())
	}
	out.Send(lengths)
	return nil
}}

// scratchChunk is how much of the scratch file is written or read at once. The pieces follow one another in it.
const scratchChunk = 128 << 10

func copyPieces(mem *memory.Process, plan pieces, lengths []int, out *helper.Stream[[]int]) error {
	var buf []byte
	for i, piece := range plan {
		at := len(buf)
		buf = slices.Grow(buf, piece.Span.Len)[:at+piece.Span.Len]
		lengths[i] = len(piece.Span.read(mem, buf[at:]))
		if len(buf) >= scratchChunk || i == len(plan)-1 {
			if _, err := out.Files[1].WriteAt(buf, piece.Offset-int64(at)); err != nil {
				return err
			}
			buf = buf[:0]
			out.Begin(helper.Step{Surface: observe.UserStack})
		}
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
