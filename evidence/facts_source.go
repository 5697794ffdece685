package evidence

// SourceFacts are the facts of the surface process.source_lines: what DWARF says of the frames in the user stacks.
type SourceFacts struct {
	Lines []SourceLine `json:"lines"`
}

// SourceLine is the source of every Frame with that module and offset.
type SourceLine struct {
	Module string `json:"module"`
	Offset string `json:"offset"`
	// Frames holds the inlined calls, innermost first, and last the function of the frame itself.
	Frames []SourceFrame `json:"frames"`
}
