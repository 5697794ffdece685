// Package version names this build. It imports nothing of procwitness.
package version

import (
	"cmp"
	"runtime/debug"
	"strings"
	"sync"
)

const module = "github.com/procwitness/procwitness"

// release is set by the linker in packaged builds.
var release string

var built = sync.OnceValue(func() string {
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return ""
	}
	// In a program that imports the collector, the main module and its version are that program's.
	for _, m := range append([]*debug.Module{&info.Main}, info.Deps...) {
		if version := cmp.Or(m.Replace, m).Version; m.Path == module && version != "(devel)" {
			return strings.TrimPrefix(version, "v")
		}
	}
	return ""
})

// String returns the release, or the version that Go recorded from a tag or a commit, or "devel".
func String() string { return cmp.Or(release, built(), "devel") }
