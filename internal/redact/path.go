package redact

import (
	"crypto/sha256"
	"encoding/hex"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Path cleans the path of a file or a socket that a process uses. A path is evidence, and many are random by design:
// temporary folders, container IDs, digests. So only what is shown to be a secret goes.
//
// The diagnosis compares paths. A part is cleaned alike wherever it is, and the mark has a checksum that keeps two apart.
func Path(path string) string {
	if !mayHoldSecret(path) {
		return path
	}
	path, deleted := strings.CutSuffix(path, " (deleted)")
	parts, folder := strings.Split(path, "/"), ""
	for i, part := range parts {
		parts[i], folder = pathPart(part, folder), part
	}
	if path = strings.Join(parts, "/"); deleted {
		path += " (deleted)"
	}
	return path
}

// mayHoldSecret spares ordinary paths all further work.
func mayHoldSecret(path string) bool {
	const shortest = 12
	run, plain := 0, true
	for i := range len(path) {
		switch c := path[i]; {
		case c == '=' || c == '@' || c == '%':
			return true
		case c == '/':
			run, plain = 0, true
			continue
		case isDigit(c):
			plain = false
		case isUpper(c):
			plain = false
		}
		if run++; run >= shortest && !plain && (path[0] == '/' || !strings.HasSuffix(path, "]")) { // not socket:[123456]
			return true
		}
	}
	return false
}

type pathForms struct{ issued, assigned, login, email, card, labelled *regexp.Regexp }

var secretsInPaths = sync.OnceValue(func() pathForms {
	return pathForms{
		// Tokens whose issuers mark them with a prefix.
		issued: regexp.MustCompile(`(?:^|[^A-Za-z0-9])((?:gh[pousr]_|github_pat_|glpat-|xox[abeprs]-|[sr]k_(?:live|test)_|sk-|whsec_|hv[sb]\.|` +
			`npm_|pypi-|hf_|AKIA|ASIA|AIza|ya29\.|eyJ)[\w.-]{12,})`),
		assigned: regexp.MustCompile(`([\w.-]+)(?:=|%3[Dd])([^&,;]+)`),
		login:    regexp.MustCompile(`(?:^|[^:])(?::|%3[Aa])([^/]+)(?:@|%40)\w`),
		email:    regexp.MustCompile(`([\w.+-]+(?:@|%40)[A-Za-z][\w-]*(?:\.[\w-]+)+)`),
		card:     regexp.MustCompile(`(?:^|[^0-9A-Za-z])([3-6]\d{3}(?:[ -]?\d{4}){2}[ -]?\d{3,4})(?:$|[^0-9A-Za-z])`),
		labelled: regexp.MustCompile(`(?i)(?:^|[^a-z])(?:tokens?|secrets?|passwords?|api_?keys?|bearer|sess|sessions?|reset)[-_./]` +
			`([0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}|[0-9a-z]{16,})`),
	}
})

// secretSpan is the stretch of a name that holds all its secrets.
type secretSpan struct {
	from, to  int
	guessable bool
}

func (s *secretSpan) add(from, to int) {
	if s.to == 0 {
		s.from = from
	}
	s.from, s.to = min(s.from, from), max(s.to, to)
}

// findTokens finds what was drawn at random.
func (s *secretSpan) findTokens(part, folder string) {
	forms := secretsInPaths()
	if from, to := randomPart(part); to > 0 && !isRandomByDesign(part, folder) {
		s.add(from, to)
	}
	if isName(part, fileSigns) && !strings.Contains(part, "AKIA") {
		return
	}
	if at := forms.issued.FindStringSubmatchIndex(part); at != nil && looksDrawn(part[at[2]:at[3]]) {
		s.add(at[2], at[2]+len(withoutExtension(part[at[2]:at[3]])))
	}
	if at := forms.labelled.FindStringSubmatchIndex(folder + "/" + part); at != nil && at[2] > len(folder) {
		if from, to := at[2]-len(folder)-1, at[3]-len(folder)-1; !isName(part[from:to], "-") {
			s.add(from, to)
		}
	}
}

// findValues finds passwords, e-mail addresses and card numbers.
func (s *secretSpan) findValues(part string) {
	const cardDigits = 15
	forms := secretsInPaths()
	found := func(from, to int) {
		s.add(from, to)
		s.guessable = true
	}
	if countDigits(part) >= cardDigits {
		if at := forms.card.FindStringSubmatchIndex(part); at != nil && isCardNumber(part[at[2]:at[3]]) {
			found(at[2], at[3])
		}
	}
	if !strings.ContainsAny(part, "=@%") {
		return
	}
	for _, at := range forms.assigned.FindAllStringSubmatchIndex(part, -1) {
		if name := part[at[2]:at[3]]; namesSecret(name) || namesKey(name) && !isName(part[at[4]:at[5]], fileSigns) {
			found(at[4], at[5])
		}
	}
	if at := forms.login.FindStringSubmatchIndex(part); at != nil {
		found(at[2], at[3])
	}
	if at := forms.email.FindStringSubmatchIndex(part); at != nil {
		if address := withoutExtension(part[at[2]:at[3]]); isEmail(address) {
			found(at[2], at[2]+len(address))
		}
	}
}

func pathPart(part, folder string) string {
	if !mayHoldSecret("/"+part) || strings.Contains(part, Mark) {
		return part
	}
	var s secretSpan
	s.findTokens(part, folder)
	if s.findValues(part); s.to == 0 {
		return part
	}
	sum, length := sha256.Sum256([]byte(part[s.from:s.to])), 4
	if s.guessable {
		length = 1 // one byte cannot confirm a guess at a password
	}
	return part[:s.from] + Mark + "~" + hex.EncodeToString(sum[:length]) + part[s.to:]
}

// randomPart finds random text in both cases, which is how tokens are written. Digests and IDs have one case.
func randomPart(part string) (from, to int) {
	const shortest = 12
	if !hasBothCases(part) {
		return 0, 0
	}
	for start := 0; start < len(part); {
		end := start
		for end < len(part) && (isLetter(part[end]) || isDigit(part[end]) || part[end] == '-' || part[end] == '_' || part[end] == '+') {
			end++
		}
		// Known words before it say what it is for, and stay.
		for run := runAt(part[start:end]); len(run) > 2 && start+len(run) < end && isWord(run) && !isToken(run); run = runAt(part[start:end]) {
			start += len(run) + 1
		}
		text := part[start:end]
		drawn := func(run string) bool {
			return len(run) >= shortest && hasBothCases(run) && isToken(run) && oddJoins(run) > len(run)/4 &&
				(countDigits(run) > 0 || oddJoins(run) > len(run)/3)
		}
		runs := strings.FieldsFunc(text, func(r rune) bool { return r == '-' || r == '_' || r == '+' })
		mixed := slices.DeleteFunc(slices.Clone(runs), func(run string) bool { return !hasBothCases(run) })
		if joined := strings.Join(mixed, ""); slices.ContainsFunc(runs, drawn) || len(joined) > 18 && drawn(joined) && oddJoins(joined) > len(joined)/3 {
			if to == 0 {
				from = start
			}
			to = end
		}
		start = end + 1
	}
	return from, to
}

// looksDrawn tells a token from a name with the same prefix, such as npm_config_cache.
func looksDrawn(text string) bool {
	return !isName(text, "-_.") || hasBothCases(text) && countDigits(text) > 0
}

// isRandomByDesign is true of temporary files, lock files and Elasticsearch's indices, and of the terse names of code and fonts.
func isRandomByDesign(part, folder string) bool {
	has := func(test func(string, string) bool, affixes ...string) bool {
		return slices.ContainsFunc(affixes, func(affix string) bool { return test(part, affix) })
	}
	return folder == "indices" || strings.Contains(part, ".so.") || has(strings.HasPrefix, "tmp", "temp", ".tmp", "php", "ssh-", "systemd-private-", "go-build") ||
		has(strings.HasSuffix, ".lock", ".lck", ".pid", ".so", ".class", ".jar", ".otf", ".ttf")
}

func withoutExtension(name string) string {
	if dot := strings.LastIndexByte(name, '.'); dot > 0 && vocabulary().extensions[name[dot+1:]] && !vocabulary().domains[name[dot+1:]] {
		return name[:dot]
	}
	return name
}

// isEmail tells an address from getty@tty1.service and module@v1.2.3.
func isEmail(text string) bool {
	at := max(strings.LastIndexByte(text, '@'), strings.LastIndex(text, "%40"))
	if at < 1 {
		return false
	}
	labels := strings.Split(text[at:], ".")
	return slices.ContainsFunc(labels[1:], func(label string) bool { return vocabulary().domains[label] })
}

// isCardNumber is Luhn's check.
func isCardNumber(text string) bool {
	sum, double := 0, false
	for _, c := range slices.Backward([]byte(text)) {
		if isDigit(c) {
			digit := int(c - '0')
			if double {
				digit = digit*2%10 + digit*2/10
			}
			sum, double = sum+digit, !double
		}
	}
	return sum%10 == 0
}
