package main

import (
	"io"
	"os"

	"golang.org/x/term"
)

// useColor reports whether output to w should be coloured: only a terminal that can show colour,
// and whose user has not set NO_COLOR.
func useColor(w io.Writer) bool {
	return isTerminal(w) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
}

func isTerminal(w io.Writer) bool {
	f, ok := w.(*os.File)
	return ok && term.IsTerminal(int(f.Fd()))
}
