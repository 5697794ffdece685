package collector

import (
	"cmp"
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/surfaces"
)

// near returns the known names that a given one may have been meant for, the nearest first: those that differ by a few
// letters, and those that hold it or that it begins with.
func near(given string, known []string) []string {
	const longest, shortestPart, mostEdits = 512, 3, 3
	if len(given) > longest {
		return nil
	}
	given = strings.ToLower(given)
	distance := map[string]int{}
	known = slices.DeleteFunc(slices.Compact(slices.Sorted(slices.Values(known))), func(name string) bool {
		lower := strings.ToLower(name)
		distance[name] = text.Distance(given, lower)
		part := min(len(given), len(lower)) >= shortestPart && (strings.Contains(lower, given) || strings.HasPrefix(given, lower))
		return !part && distance[name] > min((len(given)+1)/3, mostEdits)
	})
	slices.SortStableFunc(known, func(x, y string) int { return cmp.Compare(distance[x], distance[y]) })
	return known
}

// didYouMean words suggestions to follow an error, or gives nothing.
func didYouMean(names []string) string {
	const most = 5
	var words []string
	for _, name := range names {
		if word := text.Printable(explain.Quote(name)); len(words) < most && !slices.Contains(words, word) {
			words = append(words, word)
		}
	}
	if len(words) == 0 {
		return ""
	}
	return "; did you mean " + strings.Join(words, " or ") + "?"
}

// suggest words the names or the units that are near to one which matched nothing.
func suggest(request Request, all []surfaces.Listed) string {
	var known []string
	switch {
	case request.Name != "":
		for _, p := range all {
			known = append(known, p.Name)
		}
		return didYouMean(near(request.Name, known))
	case request.Unit != "":
		for _, p := range all {
			for part := range strings.SplitSeq(p.Cgroups.Path(), "/") {
				if strings.HasSuffix(part, ".slice") {
					known = append(known, part)
				}
			}
			// The suffix is left out, or it would make every short name near to every other.
			if unit := p.Cgroups.Unit(); unit != "" {
				known = append(known, strings.TrimSuffix(unit, ".service"))
			}
		}
		return didYouMean(near(strings.TrimSuffix(request.Unit, ".service"), known))
	}
	return ""
}
