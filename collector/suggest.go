package collector

import (
	"slices"
	"strings"

	"github.com/procwitness/procwitness/internal/diagnose/explain"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/surfaces"
)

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
		return didYouMean(text.Near(request.Name, known))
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
		return didYouMean(text.Near(strings.TrimSuffix(request.Unit, ".service"), known))
	}
	return ""
}
