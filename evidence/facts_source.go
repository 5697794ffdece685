package evidence

import "strings"

// SourceFacts are the facts of the surface process.source_lines: what DWARF says of the frames in the user stacks.
type SourceFacts struct {
	Lines []SourceLine `json:"lines"`
}

// SourceLine is the source of every Frame with that module, build ID and offset.
type SourceLine struct {
	Module  string `json:"module"`
	BuildID string `json:"build_id,omitzero"`
	Offset  string `json:"offset"`
	// Frames holds the inlined calls, innermost first, and last the function of the frame itself.
	Frames []SourceFrame `json:"frames"`
}

// Key is equal to the SourceKey of the frames that the line belongs to.
func (l SourceLine) Key() string { return l.Module + " " + l.BuildID + " " + l.Offset }

// SourceKey is the Key of the frame's SourceLine.
func (f Frame) SourceKey() string {
	return SourceLine{Module: f.Module, BuildID: f.BuildID, Offset: f.Offset}.Key()
}

// SourceLines returns the source lines of all the processes in a bundle, by their keys.
func (b *Bundle) SourceLines() map[string]SourceLine {
	lines := map[string]SourceLine{}
	for _, s := range b.Surfaces {
		if id, _, _ := strings.Cut(s.ID, "@"); id == "process.source_lines" {
			facts, _ := FactsOf[SourceFacts](b, s.ID)
			for _, line := range facts.Lines {
				lines[line.Key()] = line
			}
		}
	}
	return lines
}
