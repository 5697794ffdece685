package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
)

const quotedValue = `\\"(?:[^\\]|\\[^"])*(?:\\")?|"(?:[^"\\]|\\.)*"?|'[^']*'?`

// A form is a way to write a secret inside a text. It returns the text without such secrets.
type form func(text string) string

var (
	hideAssignments = afterName("=", `=(`+quotedValue+`|[^\s&;"']+)`)
	otherForms      = []form{
		anywhere(hasWord("authorization:", "cookie:"), `(?i)(?:authorization|cookie): *([^"'\n]+)`),
		afterName("\\\"':= \t\n\f\r", `\\?["']?(?:\s*:|\s+=|=\s)\s*(`+quotedValue+`|[^\s&;"']+)`),
		anywhere(hasWord("password", "identified"), `(?i)\b(?:password|identified\s+by)\s+(`+quotedValue+`)`),
		// A password can hold an unescaped slash or at sign, so the last at sign ends it.
		anywhere(hasAtSign, `://[^\s:/@]*:(\S+)@`),
		anywhere(hasAtSign, `(?i)https?://([^\s:/@]+)@`),                 // a token in place of the user
		anywhere(hasAtSign, `(?:^|[\s=])[\w.-]+:(\S+)@(?:tcp|unix)\(`),   // a MySQL DSN
		anywhere(hasAtSign, `(?:^|[\s="']|thin:|oci:)\w+/([^\s/@]+)@\S`), // an Oracle login
	}
)

func hideForms(text string) string {
	if !strings.ContainsAny(text, `=:@'"`) {
		return text
	}
	for _, hide := range otherForms {
		text = hide(text)
	}
	return hideAssignments(text)
}

// anywhere is the form whose secret is the group of a pattern. may is true of every text that the pattern can match. It
// spares the others the search, and the program the compiling.
func anywhere(may func(string) bool, pattern string) form {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(pattern) })
	return func(text string) string {
		if !may(text) {
			return text
		}
		var secrets [][]int
		for _, match := range compiled().FindAllStringSubmatchIndex(text, -1) {
			secrets = append(secrets, match[2:])
		}
		return without(text, secrets)
	}
}

// afterName is the form in which a pattern follows the name of a secret. The pattern begins with one of firstBytes, and
// its group is the secret. The names are found by hand, as a pattern for all of them reads only 2 MB a second.
func afterName(firstBytes, pattern string) form {
	compiled := sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`^` + pattern) })
	return func(text string) string {
		var secrets [][]int
		for start, end := 0, 0; end < len(text); {
			if isLabelByte(text[end]) {
				end++
				continue
			}
			next := end + 1
			if name := text[start:end]; strings.IndexByte(firstBytes, text[end]) >= 0 && endsLikeSecret(name) {
				if match := compiled().FindStringSubmatchIndex(text[end:]); match != nil {
					from, to := end+match[2], end+match[3]
					if next = to; isSecretUnder(name, text[from:to]) && !isSubject(text[:end+1]) {
						secrets = append(secrets, []int{from, to})
					}
				}
			}
			start, end = next, next
		}
		return without(text, secrets)
	}
}

func endsLikeSecret(name string) bool {
	endings, words := secretNames()
	name = strings.ToLower(name)
	ends := func(ending string) bool { return strings.HasSuffix(name, ending) }
	return len(name) > 1 && (ends("key") || ends("base") || slices.ContainsFunc(endings, ends) || slices.ContainsFunc(words, ends))
}

// without replaces each span of a text with Mark, unless it begins with one.
func without(text string, spans [][]int) string {
	if len(spans) == 0 {
		return text
	}
	var out strings.Builder
	done := 0
	for _, span := range spans {
		if !strings.HasPrefix(text[span[0]:], Mark) {
			out.WriteString(text[done:span[0]] + Mark)
			done = span[1]
		}
	}
	return out.String() + text[done:]
}

func hasAtSign(text string) bool { return strings.Contains(text, "@") }

// hasWord ignores case as a pattern does, for which the long s is an s.
func hasWord(words ...string) func(string) bool {
	return func(text string) bool {
		text = strings.ToLower(strings.ToUpper(text))
		return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
	}
}

// isSubject is true of a text that ends in what a message is about, although that reads like a label.
func isSubject(text string) bool {
	return strings.HasSuffix(text, "/etc/passwd:") || strings.HasSuffix(text, "--- PASS:")
}
