package incident

import (
	"regexp"
	"slices"
	"strconv"
	"strings"
	"sync"

	"github.com/procwitness/procwitness/internal/redact"
)

var colour = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile("\x1b\\[[0-9;]*[mK]") })

// redactDocument keeps the values in keep, unless they stand where a secret does: they look like tokens, and the bundle
// has them anyway.
func redactDocument(content string, keep []string) string {
	hide, restore := standIns(content, keep)
	return restore.Replace(redact.Document(hide.Replace(colour().ReplaceAllString(content, ""))))
}

// standIns gives each value a harmless name that content does not have, for the time of the redaction.
func standIns(content string, values []string) (hide, restore *strings.Replacer) {
	const shortest = 8 // what is shorter never looks like a token
	values = slices.DeleteFunc(slices.Clone(values), func(v string) bool { return len(v) < shortest })
	slices.SortFunc(values, func(a, b string) int { return len(b) - len(a) })
	var forth, back []string
	for i, value := range values {
		if name := "kept_" + strconv.Itoa(i) + "_id"; !strings.Contains(content, name) {
			forth, back = append(forth, value, name), append(back, name, value)
		}
	}
	return strings.NewReplacer(forth...), strings.NewReplacer(back...)
}
