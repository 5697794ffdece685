package redact

import (
	"slices"
	"strings"
	"unicode"
)

func isLetter(c byte) bool { return c|0x20 >= 'a' && c|0x20 <= 'z' }
func isDigit(c byte) bool  { return c >= '0' && c <= '9' }
func isUpper(c byte) bool  { return c >= 'A' && c <= 'Z' }
func isLower(c byte) bool  { return c >= 'a' && c <= 'z' }
func isHex(c byte) bool    { return isDigit(c) || c|0x20 >= 'a' && c|0x20 <= 'f' }

func all(text string, test func(byte) bool) bool {
	for i := range len(text) {
		if !test(text[i]) {
			return false
		}
	}
	return true
}

func hasBothCases(text string) bool {
	return !all(text, func(c byte) bool { return !isUpper(c) }) && !all(text, func(c byte) bool { return !isLower(c) })
}

func countDigits(text string) (digits int) {
	for i := range len(text) {
		if isDigit(text[i]) {
			digits++
		}
	}
	return digits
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
		case isDigit(before) && isDigit(c), before > unicode.MaxASCII, c > unicode.MaxASCII:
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
