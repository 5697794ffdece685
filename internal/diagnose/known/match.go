// Package known has what is known of particular libraries and runtimes, as tables. A row says what a wait wants. No
// row clears or blames a process.
package known

import (
	"slices"
	"strings"
)

// Match compares a name with patterns, each of which may end, or begin and end, in "*".
func Match(name string, patterns ...string) bool {
	return slices.ContainsFunc(patterns, func(pattern string) bool {
		switch last := len(pattern) - 1; {
		case last < 0:
			return false
		case pattern[last] != '*':
			return name == pattern
		case pattern[0] == '*':
			return strings.Contains(name, pattern[1:last])
		default:
			return strings.HasPrefix(name, pattern[:last])
		}
	})
}

// MatchKernel is Match for a function of the kernel. It ignores the suffixes that a compiler adds, such as ".isra.0".
func MatchKernel(function string, patterns ...string) bool {
	function, _, _ = strings.Cut(function, ".")
	return Match(function, patterns...)
}
