// Package redact takes secrets out of command lines. It imports nothing of procwitness.
//
// It knows secrets by the names and shapes that they come under. One passed as a bare argument
// cannot be told from any other.
package redact

import (
	"path"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Mark stands where a secret was.
const Mark = "[REDACTED]"

const (
	// secretName matches a name that ends in a word for a secret. So --password-file is not one.
	secretName = `(?:[\w.-]*(?:password|passwd|passphrase|secret|token|credentials?|signature|` +
		`(?:api|access|secret|private|account|license|encryption|master)[-_.]?key|(?:require|store|key)pass|masterauth)` +
		`|(?:[\w.-]*[-_.])?(?:pass|pw|pwd|auth|sig|passin|passout))`
	quoted = `"[^"]*"?|'[^']*'?`
)

// In each pattern the last group is the secret.
type patterns struct {
	flag, assignment *regexp.Regexp   // a whole argument
	inText           []*regexp.Regexp // anywhere in one, as in a shell script
}

var compiled = sync.OnceValue(func() patterns {
	return patterns{
		flag:       regexp.MustCompile(`(?i)^-` + secretName + `$`),
		assignment: regexp.MustCompile(`(?is)^` + secretName + `=(.+)$`),
		inText: []*regexp.Regexp{
			regexp.MustCompile(`(?i)\b(?:authorization|cookie): *([^"'\n]+)`),
			regexp.MustCompile(`(?i)(?:^|[^\w.-])` + secretName + `["']?(?:=|: *)(` + quoted + `|[^\s&;]+)`),
			regexp.MustCompile(`(?i)(?:^|\s)-` + secretName + `\s+(` + quoted + `|\S+)`),
			regexp.MustCompile(`(?:^|[\s=])[\w.-]+:(\S+)@(?:tcp|unix)\(`), // a MySQL DSN
		},
	}
})

// A password can hold an unescaped slash or at sign, so the last at sign ends it.
var urlPatterns = sync.OnceValue(func() []*regexp.Regexp {
	return []*regexp.Regexp{
		regexp.MustCompile(`://[^\s:/@]*:(\S+)@`),
		regexp.MustCompile(`(?i)https?://([^\s:/@]+)@`), // a token in place of the user
	}
})

// shortOption is how a well-known program takes a secret under a name that does not say so.
type shortOption struct {
	flags    []string
	attached bool // only as -pSECRET
	pair     bool // as USER:SECRET
}

func shortOptionOf(program string) shortOption {
	switch name := path.Base(program); {
	case strings.HasPrefix(name, "mysql"), strings.HasPrefix(name, "mariadb"):
		return shortOption{flags: []string{"-p"}, attached: true}
	case name == "sshpass", name == "mongosh", strings.HasPrefix(name, "mongo"):
		return shortOption{flags: []string{"-p"}}
	case name == "redis-cli", name == "valkey-cli":
		return shortOption{flags: []string{"-a"}}
	case name == "ipmitool", name == "sqlcmd":
		return shortOption{flags: []string{"-P"}}
	case name == "ldapsearch", name == "ldapmodify", name == "ldapadd":
		return shortOption{flags: []string{"-w"}}
	case name == "curl":
		return shortOption{flags: []string{"-u", "-U", "--user", "--proxy-user"}, pair: true}
	}
	return shortOption{}
}

// Arguments returns a command line without its secrets, and how many it took out.
func Arguments(args []string) (clean []string, secrets int) {
	clean = slices.Clone(args)
	secrets = shortOptions(clean)
	for i, arg := range clean {
		// A script, or a title that a process gave itself, is many words in one argument.
		script := i == 0 || slices.Contains([]string{"-c", "-ec", "-lc", "-xc", "-e"}, args[i-1])
		var found int
		switch {
		case i > 0 && takesSecret(args[i-1]) && !strings.HasPrefix(arg, "--"):
			clean[i], found = Mark, 1
		case !script && mayHoldSecret(arg) && compiled().assignment.MatchString(arg):
			clean[i], found = replace(arg, compiled().assignment)
		default:
			clean[i], found = text(arg)
		}
		secrets += found
	}
	return clean, secrets
}

func takesSecret(arg string) bool {
	return strings.HasPrefix(arg, "-") && !strings.HasPrefix(arg, "--no-") && mayHoldSecret(arg) && compiled().flag.MatchString(arg)
}

// mayHoldSecret spares most command lines the cost of compiling the patterns.
func mayHoldSecret(text string) bool {
	text = strings.ToLower(text)
	words := []string{"pass", "pw", "secret", "token", "credential", "sig", "key", "auth", "cookie", "@"}
	return slices.ContainsFunc(words, func(word string) bool { return strings.Contains(text, word) })
}

func text(arg string) (string, int) {
	arg, secrets := URLs(arg)
	if words := strings.Split(arg, " "); len(words) > 1 {
		secrets += shortOptions(words)
		arg = strings.Join(words, " ")
	}
	if !mayHoldSecret(arg) {
		return arg, secrets
	}
	arg, more := replace(arg, compiled().inText...)
	return arg, secrets + more
}

// URLs takes the credentials out of the URLs in a text.
func URLs(text string) (clean string, secrets int) {
	if !strings.Contains(text, "://") {
		return text, 0
	}
	return replace(text, urlPatterns()...)
}

func replace(text string, patterns ...*regexp.Regexp) (clean string, secrets int) {
	for _, pattern := range patterns {
		var out strings.Builder
		done := 0
		for _, match := range pattern.FindAllStringSubmatchIndex(text, -1) {
			if from, to := match[len(match)-2], match[len(match)-1]; text[from:to] != Mark {
				out.WriteString(text[done:from] + Mark)
				done = to
				secrets++
			}
		}
		text = out.String() + text[done:]
	}
	return text, secrets
}

// shortOptions redacts in place. The program may come after a wrapper such as sudo or timeout.
func shortOptions(words []string) (secrets int) {
	var option shortOption
	hide := func(i, from int) {
		if option.pair {
			colon := strings.IndexByte(words[i][from:], ':')
			if colon < 0 {
				return
			}
			from += colon + 1
		}
		words[i] = words[i][:from] + Mark
		secrets++
	}
	for i := 0; i < len(words); i++ {
		if next := shortOptionOf(words[i]); next.flags != nil {
			option = next
		}
		for _, flag := range option.flags {
			switch word := words[i]; {
			case word == flag && !option.attached && i+1 < len(words):
				i++
				hide(i, 0)
			case word != flag && strings.HasPrefix(word, flag) && (len(flag) == 2 || word[len(flag)] == '='):
				hide(i, len(flag))
			}
		}
	}
	return secrets
}
