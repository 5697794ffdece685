package redact

import (
	_ "embed"
	"slices"
	"strings"
	"sync"
	"unicode"
)

//go:embed words.txt
var wordsFile string

// wordLists are the sections of words.txt.
type wordLists struct {
	words, extensions, domains, units map[string]bool
	// pairs says which letters follow one another in those words.
	pairs [26][26]bool
}

var vocabulary = sync.OnceValue(func() *wordLists {
	sections := map[string]map[string]bool{}
	var section map[string]bool
	for line := range strings.Lines(wordsFile) {
		if heading, ok := strings.CutPrefix(line, "["); ok {
			section = map[string]bool{}
			sections[strings.TrimRight(heading, "]\r\n")] = section
		} else if !strings.HasPrefix(line, "#") {
			for word := range strings.FieldsSeq(line) {
				section[word] = true
			}
		}
	}
	v := &wordLists{words: sections["words"], extensions: sections["extensions"], domains: sections["domains"], units: sections["units"]}
	v.units[""] = true
	for word := range v.words {
		for i := 1; i < len(word); i++ {
			v.pairs[word[i-1]-'a'][word[i]-'a'] = true
		}
	}
	return v
})

func isLetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' }
func isDigit(c byte) bool  { return c >= '0' && c <= '9' }
func isUpper(c byte) bool  { return c >= 'A' && c <= 'Z' }
func isHex(c byte) bool    { return isDigit(c) || c|0x20 >= 'a' && c|0x20 <= 'f' }

func all(text string, test func(byte) bool) bool {
	for i := range len(text) {
		if !test(text[i]) {
			return false
		}
	}
	return true
}

// isKnown is true of a subcommand or a setting: every word of it is in the vocabulary. By its shape
// alone, one cannot be told from a password.
func isKnown(text string) bool {
	const maxLength = 64
	if text == "" || len(text) > maxLength {
		return false
	}
	words := strings.FieldsFunc(strings.ToLower(strings.TrimSuffix(text, ":")), isNameSeparator)
	return len(words) > 0 && !slices.ContainsFunc(words, func(word string) bool { return !isWord(word) })
}

// isWord also takes a plural, two words in one as in runserver, and a version as in python3 and UTF-8.
func isWord(word string) bool {
	const minPart = 2
	words := vocabulary().words
	if len(word) == 1 && isDigit(word[0]) {
		return true
	}
	if last := len(word) - 1; words[word] || last > minPart && (word[last] == 's' || isDigit(word[last])) && words[word[:last]] {
		return true
	}
	for i := minPart; i <= len(word)-minPart; i++ {
		if words[word[:i]] && words[word[i:]] {
			return true
		}
	}
	return false
}

func firstCamelWord(text string) string {
	for i := 1; i < len(text); i++ {
		if isUpper(text[i]) {
			return text[:i]
		}
	}
	return text
}

func isLowerName(text string) bool {
	return text != "" && text[0] != '-' && text == strings.ToLower(text) && isName(text, "-_.")
}

// isName is true of a name that a person gave, made of letters, digits and signs. It serves where the
// place of a text already says what it is, as in a path, and keeps a token in that place out.
func isName(text, signs string) bool {
	if text == "" || hasUUID(text) {
		return false
	}
	start := 0
	for i, r := range text + "\x00" {
		if r < unicode.MaxASCII && (isLetter(byte(r)) || isDigit(byte(r))) {
			continue
		}
		if i < len(text) && !strings.ContainsRune(signs, r) && !unicode.IsLetter(r) || isToken(text[start:i]) {
			return false
		}
		start = i + len(string(r))
	}
	return true
}

func hasUUID(text string) bool {
	const form = "xxxxxxxx-xxxx-xxxx-xxxx-xxxxxxxxxxxx"
next:
	for ; len(text) >= len(form); text = text[1:] {
		for i := range len(form) {
			if form[i] == '-' && text[i] != '-' || form[i] != '-' && !isHex(text[i]) {
				continue next
			}
		}
		return true
	}
	return false
}

// isToken reports whether a run of ASCII letters and digits looks drawn at random. Short ones are taken
// for abbreviations, and for the names of temporary files.
func isToken(run string) bool {
	const shortMixed, shortOneCase, longestNumber, longestWord = 7, 12, 14, 19
	oneCase := run == strings.ToLower(run) || run == strings.ToUpper(run)
	switch {
	case len(run) <= shortMixed, oneCase && len(run) <= shortOneCase:
		return false
	case slices.ContainsFunc(strings.FieldsFunc(run, unicode.IsLetter), func(n string) bool { return len(n) > longestNumber }):
		return true
	case all(run, isDigit):
		return false
	case all(run, isHex), oneCase && len(run) > longestWord:
		return true
	}
	return oddJoins(run) > 2+len(run)/24
}

// oddJoins counts the places where one character follows another as it seldom does in a name.
func oddJoins(run string) (odd int) {
	pairs := &vocabulary().pairs
	for i := 1; i < len(run); i++ {
		switch before, c := run[i-1], run[i]; {
		case isDigit(before) && isDigit(c):
		case isUpper(c) && isWordStart(run[i:]):
		case isDigit(before), isDigit(c), isUpper(c) && !isUpper(before), !pairs[before|0x20-'a'][c|0x20-'a']:
			odd++
		case i > 1 && isUpper(run[i-2]) && isUpper(before) && !isUpper(c) && !isWordStart(run[i-1:]):
			odd++
		}
	}
	return odd
}

// isWordStart is true at the capital of a word in CamelCase.
func isWordStart(text string) bool {
	end := 1
	for end < len(text) && text[end] >= 'a' {
		end++
	}
	word := strings.ToLower(text[:end])
	return end > 1 && vocabulary().words[word] || end > 3 && strings.ContainsAny(word[:4], "aeiouy")
}
