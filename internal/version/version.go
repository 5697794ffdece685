// Package version names this build. It imports nothing of procwitness.
package version

import "runtime/debug"

// release is set by the linker in packaged builds.
var release string

// String returns the release, the module version, or "devel".
func String() string {
	if release != "" {
		return release
	}
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	return "devel"
}
