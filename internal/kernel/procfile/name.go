package procfile

import (
	"path"
	"strings"

	"github.com/procwitness/procwitness/internal/redact"
)

// NamesOnlyAThread reports whether the name of a process is only what its first thread calls itself, as from Node 24 on.
func NamesOnlyAThread(name string) bool { return strings.HasSuffix(name, "MainThread") }

// ProgramName returns the name of the file that a process runs.
func (d Dir) ProgramName() (string, error) {
	exe, err := d.Link("exe")
	return redact.Name(path.Base(strings.TrimSuffix(exe, " (deleted)"))), err
}
