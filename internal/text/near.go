package text

import (
	"cmp"
	"slices"
	"strings"
)

// Near returns the known names that a given one may have been meant for, the nearest first: those that differ by a few
// letters, and those that hold it or that it begins with.
func Near(given string, known []string) []string {
	const longest, shortestPart, mostEdits = 512, 3, 3
	if len(given) > longest {
		return nil
	}
	given = strings.ToLower(given)
	distance := map[string]int{}
	known = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(known))), func(name string) bool {
		lower := strings.ToLower(name)
		distance[name] = Distance(given, lower)
		part := min(len(given), len(lower)) >= shortestPart && (strings.Contains(lower, given) || strings.HasPrefix(given, lower))
		return !part && distance[name] > min((len(given)+1)/3, mostEdits)
	})
	slices.SortStableFunc(known, func(x, y string) int { return cmp.Compare(distance[x], distance[y]) })
	return known
}
