package redact

import (
	_ "embed"
	"math"
	"slices"
	"strconv"
	"strings"
	"sync"
	"unicode"
)

//go:embed programs.txt
var programsFile string

// program says where a well-known program takes names.
type program struct {
	options                                         []string
	operands                                        int
	runs, tasks, tests, ids, logins, letters, title bool
}

var programs = sync.OnceValue(func() map[string]program {
	table := map[string]program{}
	for line := range strings.Lines(programsFile) {
		names, traits, ok := strings.Cut(line, " : ")
		if !ok || line[0] == '#' {
			continue
		}
		words := strings.Fields(traits)
		has := func(trait string) bool { return slices.Contains(words, trait) }
		p := program{
			runs: has("runs"), tasks: has("tasks"), tests: has("tests"), ids: has("ids"), logins: has("logins"),
			letters: has("letters"), title: has("title"),
		}
		for _, word := range words {
			if count, err := strconv.Atoi(word); err == nil {
				p.operands = count
			} else if word == "*" {
				p.operands = math.MaxInt
			} else if word[0] == '-' {
				p.options = append(p.options, word)
			}
		}
		for name := range strings.FieldsSeq(names) {
			table[name] = p
		}
	}
	return table
})

// programOf looks a program up without its folder and its version, as in /usr/bin/python3.12.
func programOf(word string) program {
	name := strings.TrimPrefix(word[strings.LastIndexByte(word, '/')+1:], "[")
	if before, _, title := strings.Cut(name, ":"); title {
		return programs()[strings.TrimRight(before, "0123456789.")+":"]
	}
	if p, ok := programs()[name]; ok {
		return p
	}
	return programs()[strings.TrimRight(strings.TrimSuffix(name, ".js"), "0123456789.")]
}

// nameOptions are the last words of the options and variables that take a name in any program.
var nameOptions = strings.Fields(`active app application backend branch bucket channel class cluster collection component container context
	database databases datname db dbname device domain driver engine env environment exchange format group groups host hostname image index
	instance interface job label level locale log loglevel logger mode model module name names namespace network node nodename owner package
	partition pipeline platform plugin plugins pod policy pool profile profiles project provider queue queues region release repo role runtime
	schema server service settings site slice stage stanza strategy stream subscription table tables tag tags target task timezone topic topics
	type tz unit user username version volume worker workflow workspace zone pgdatabase pguser pghost lang`)

var testOptions = strings.Fields("test tests run bench skip suite spec filter grep dtest testcase")

func lastWord(name string) string {
	name = name[strings.LastIndexAny(name, "-_.")+1:]
	if parts := splitRun(name); len(parts) > 1 && len(parts[len(parts)-1]) > 1 {
		name = parts[len(parts)-1]
	}
	return strings.ToLower(name)
}

// isNameUnder reports whether text is a name, and stands under an option or a variable that takes one.
func (p program) isNameUnder(option, text string) bool {
	switch last := lastWord(option); {
	case slices.Contains(p.options, option):
		return p.isName(text)
	case strings.HasPrefix(last, "user") && strings.Contains(text, "/"): // user/password
		return false
	case slices.Contains(testOptions, last):
		return program{tests: true}.isName(text)
	case slices.Contains(nameOptions, last):
		return program{tasks: last == "image" || last == "app" || last == "module"}.isName(text)
	}
	return false
}

// isName is true of a name that a person gave, in a place where the program takes one.
func (p program) isName(text string) bool {
	if p.ids && slices.Contains(idLengths, len(text)) && all(text, isHex) && text == strings.ToLower(text) {
		return true
	}
	login, _, hasLogin := strings.Cut(text, "@")
	if strings.Contains(text, "://") || hasLogin && (strings.ContainsAny(login, ":/") || !p.logins && isEmail(text)) {
		return false
	}
	signs := "-_./,+%@"
	switch host, rest, colon := strings.Cut(text, ":"); {
	case p.tests:
		signs += ":^$|*[]()# "
	case p.tasks:
		signs += ":()"
	case p.title && (rest == "" || rest[0] == ':' || isKnown(rest) || isDigit(rest[0]) || isEntryPoint(text)):
		signs += ":[]#"
	case colon && (rest == "" || isPath(rest) || isFileName(rest)): // a path on another host
		text = host + "/" + rest
	}
	if !isName(text, signs) || hasNumberGroups(text) {
		return false
	}
	runs := strings.FieldsFunc(text, func(r rune) bool { return strings.ContainsRune(signs, r) })
	hasWord := slices.ContainsFunc(runs, func(run string) bool { return len(run) > 2 && isKnown(run) || vocabulary().weak[run] })
	if !hasWord && strings.Contains(text, "+") && hasBothCases(text) { // base64, which its signs cut into short runs
		return false
	}
	return !slices.ContainsFunc(runs, func(run string) bool { return !isNamePart(run) && (!hasWord || !isSuffix(run)) })
}

// hasNumberGroups is true of more digits than a date has, in groups as in the number of a card or a phone.
func hasNumberGroups(text string) bool {
	const date = 8
	return slices.ContainsFunc(strings.FieldsFunc(text, func(r rune) bool { return r != '-' && !unicode.IsDigit(r) }), func(groups string) bool {
		return countDigits(groups) > date && strings.Count(strings.Trim(groups, "-"), "-") > 1
	})
}

// idLengths are those of the IDs of commits and containers, short and whole.
var idLengths = []int{7, 12, 40, 64}

// isSuffix is true of what tools add to a name: a date, a commit, or the hash in the name of a pod.
func isSuffix(run string) bool {
	const longest = 10
	return len(run) <= longest && run == strings.ToLower(run) && (all(run, isHex) || !strings.ContainsAny(run, "aeiou"))
}

// isNamePart tells orders2, nas1 and Zeus from hunter2, xkqzvbtw and aB3x.
func isNamePart(run string) bool {
	const short = 5
	if isWord(run) || len(run) <= short && (!hasBothCases(run) || run[1:] == strings.ToLower(run[1:])) {
		return true
	}
	parts, known, unknown := splitRun(run), 0, 0
	for i, part := range parts {
		switch {
		case isDigit(part[0]):
			if len(part) > short || i > 0 && len(parts[i-1]) >= short && !isWord(parts[i-1]) {
				return false
			}
		case len(part) > 2 && isWord(part):
			known += len(part)
		case len(part) > short && !isPronounceable(part):
			return false
		default:
			unknown += len(part)
		}
	}
	return len(parts) == 1 || known > 3 && (len(parts) == 2 || known*2 >= unknown && len(run) >= 3*len(parts)) ||
		len(parts) == 2 && isDigit(parts[1][0]) && len(parts[1]) < short-1 || isInstanceName(run)
}

// isInstanceName is true of names such as enp0s25 and nvme0n1, in which letters and small numbers take turns.
func isInstanceName(run string) bool {
	const longest = 7
	return len(run) <= longest && run == strings.ToLower(run) && isLetter(run[0]) && isDigit(run[len(run)-1])
}

func isPronounceable(word string) bool {
	const mostConsonants = 4
	if !all(word, isLetter) { // in another script
		return true
	}
	consonants := strings.FieldsFunc(strings.ToLower(word), func(r rune) bool { return strings.ContainsRune("aeiouy", r) })
	return word != strings.ToUpper(word) && oddJoins(word) <= 1+len(word)/12 &&
		!slices.ContainsFunc(consonants, func(run string) bool { return len(run) > mostConsonants })
}

// isTestName is true of what test frameworks take for a test, under any program.
func isTestName(text string) bool {
	file, _, inFile := strings.Cut(text, "::")
	bare := strings.TrimLeft(text, "^(")
	return (inFile && (isFileName(file) || isPath(file) || isKnown(file)) || strings.HasPrefix(bare, "test_") || strings.Contains(text, ".test_") ||
		strings.HasPrefix(text, "tests.") || len(bare) > 4 && strings.HasPrefix(bare, "Test") && isUpper(bare[4])) && program{tests: true}.isName(text)
}
