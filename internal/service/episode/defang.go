package episode

import (
	"regexp"
	"strings"
	"sync"
	"unicode"

	"golang.org/x/net/publicsuffix"

	"github.com/procwitness/procwitness/internal/text"
)

// triggers match what some chat service turns into a mention or a link. The group that matched is the character to
// put in brackets.
var triggers = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`(?i)` + strings.Join([]string{
		`(@)`,                         // people, groups and mail addresses
		`(?:^|[^\pL\pN])([#~])[\pL_]`, // channels and hashtags
		`(&)(?:#|\w+;)`,               // Markdown decodes &#64; to @
		`(:)[/\\]{2}`,                 // any scheme
		`(?:file|https?|mailto|tel|sms|callto|sips?|skype|slack|msteams|xmpp|magnet|data|javascript)(:)\S`,
		`www(\.)`,
		`\d+\.\d+\.\d+(\.)\d+(?::\d+)?[/?]`, // an address with a path
	}, "|"))
})

var dotAndLabel = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`(?i)([.。．｡])(xn--|\pL+)`) })

// defang makes a target's text safe for a chat message, in the usual way: user[@]example[.]com, https[:]//. A code
// span would not do, as some services find links and mentions inside one.
func defang(s string) string {
	s = text.Inert(s)
	// Matches can overlap, as in "#www.x", so the search goes on from just after each character that it has marked.
	var out strings.Builder
	for m := triggers().FindStringSubmatchIndex(s); m != nil; m = triggers().FindStringSubmatchIndex(s) {
		at := 0
		for i := 2; i < len(m); i += 2 {
			at = max(at, m[i])
		}
		out.WriteString(s[:at] + "[" + s[at:at+1] + "]")
		s = s[at+1:]
	}
	s = dotAndLabel().ReplaceAllStringFunc(out.String()+s, func(match string) string {
		if m := dotAndLabel().FindStringSubmatch(match); isTopLevelDomain(m[2]) {
			return "[" + m[1] + "]" + m[2]
		}
		return match
	})
	return strings.ReplaceAll(s, "](", `]\x28`) // the link of Markdown
}

func isTopLevelDomain(label string) bool {
	label = strings.ToLower(label)
	_, known := publicsuffix.PublicSuffix("example." + label)
	_, knownBelow := publicsuffix.PublicSuffix("example.co." + label) // some have no names directly below them
	return known || knownBelow || label == "xn--" || strings.ContainsFunc(label, func(r rune) bool { return r > unicode.MaxASCII })
}
