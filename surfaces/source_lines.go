package surfaces

import (
	"errors"
	"maps"
	"slices"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/dwarf"
	"github.com/procwitness/procwitness/internal/native/unwind"
	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/redact"
)

// maxSourceBytes caps the source lines of one process, as they weigh in a bundle.
const maxSourceBytes = 512 << 10

// The helper that unwinds the stacks reads the lines too, as it has the files open. A program without DWARF has no
// such surface.
var sourceLinesSource = source{
	id: observe.SourceLines, from: "/proc/PID/map_files", follows: observe.UserStack, userOnly: true,
	applies: func(t *Target) bool { return t.binaries != nil && (len(t.Source) > 0 || t.binaries.sourceCut) },
	read:    readSourceLines,
}

// foundSource is the source of the frames that a helper has not told of yet.
type foundSource struct {
	Lines []evidence.SourceLine
	Cut   bool
}

func takeSource(space *unwind.Space) *foundSource {
	lines, err := space.TakeSource()
	for _, line := range lines {
		for i := range line.Frames {
			line.Frames[i].File = redact.Label(line.Frames[i].File)
		}
	}
	if found := (foundSource{lines, errors.Is(err, dwarf.ErrBudget)}); found.Cut || len(lines) > 0 {
		return &found
	}
	return nil
}

func (b *binaries) recordSource(found *foundSource) {
	const frameBytes = 80
	if b.target.Source == nil {
		b.target.Source = map[string]evidence.SourceLine{}
	}
	b.sourceCut = b.sourceCut || found.Cut
	for _, line := range found.Lines {
		if _, known := b.target.Source[line.Key()]; known {
			continue
		}
		b.sourceBytes += frameBytes + len(line.Key())
		for _, f := range line.Frames {
			b.sourceBytes += frameBytes + len(f.Function) + len(f.File)
		}
		if b.sourceBytes > maxSourceBytes {
			b.sourceCut = true
			return
		}
		b.target.Source[line.Key()] = line
	}
}

func readSourceLines(rd *read) observe.Outcome {
	facts := evidence.SourceFacts{Lines: []evidence.SourceLine{}}
	for _, key := range slices.Sorted(maps.Keys(rd.target.Source)) {
		facts.Lines = append(facts.Lines, rd.target.Source[key])
	}
	if observe.SetFacts(&rd.out, facts); rd.target.binaries.sourceCut {
		return truncated("the debug information is too large to give every frame its line")
	}
	return observe.OK
}
