package unwind

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/native/dwarf"
)

// sourceBudget is the work that the debug information of one process may take. It bounds memory too.
const sourceBudget = 64 << 20

// libraryPaths are parts of the paths of code that comes with a compiler, and is inlined into programs.
var libraryPaths = []string{"/usr/include/", "/include/c++/", "/usr/lib/gcc/", "/rustc/", "/usr/src/rustc-"}

// TakeSource returns the source of the frames that have come up since the last call, and the first reason why that
// of some frame could not be read.
func (s *Space) TakeSource() (lines []evidence.SourceLine, failed error) {
	for _, st := range s.described {
		frames, err := st.module.names.Source(st.inside, &s.sourceBudget)
		if failed = cmp.Or(failed, err); len(frames) == 0 {
			continue
		}
		lines = append(lines, SourceLineOf(st.frame, frames))
	}
	s.described = s.described[:0]
	return lines, failed
}

// SourceLineOf gives a frame what DWARF says of its address.
func SourceLineOf(at evidence.Frame, frames []dwarf.Frame) evidence.SourceLine {
	line := evidence.SourceLine{Module: at.Module, BuildID: at.BuildID, Offset: at.Offset}
	for _, f := range frames {
		frame := evidence.SourceFrame{Function: at.Function, File: clipped(f.File, maxModuleText), Line: f.Line, Inlined: f.Inlined}
		if f.Inlined {
			frame.Function = clipped(f.Function, maxFunctionText)
		}
		frame.Library = slices.ContainsFunc(libraryPaths, func(part string) bool { return strings.Contains(f.File, part) })
		line.Frames = append(line.Frames, frame)
	}
	return line
}
