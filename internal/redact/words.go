package redact

import (
	_ "embed"
	"maps"
	"slices"
	"strings"
	"sync"
)

//go:embed words.txt
var wordsFile string

// wordLists are the sections of words.txt. The words include the weak ones.
type wordLists struct {
	words, weak, extensions, domains, units map[string]bool
	pairs                                   [26][26]bool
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
	v := &wordLists{
		words: sections["words"], weak: sections["weak"], extensions: sections["extensions"], domains: sections["domains"], units: sections["units"],
	}
	v.units[""] = true
	maps.Copy(v.words, v.weak)
	for pair := range sections["pairs"] {
		v.pairs[pair[0]-'a'][pair[1]-'a'] = true
	}
	return v
})

// isKnown is true of a subcommand, a setting or a name that is made of known words and small numbers, as in
// order-worker-2 and AddToCart. By its shape alone, one cannot be told from a password.
func isKnown(text string) bool {
	const maxLength, maxDigits = 96, 2
	if len(text) > maxLength {
		return false
	}
	known, weak, digits := 0, 0, 0
	for run := range strings.FieldsFuncSeq(strings.TrimSuffix(text, ":"), isNameSeparator) {
		parts := []string{run}
		if !isWord(run) {
			parts = splitRun(run)
		}
		for i, part := range parts {
			switch {
			case all(part, isDigit):
				if digits += len(part); len(part) > maxDigits || digits > 2*maxDigits || i > 0 && len(part) > 1 {
					return false
				}
			case !isWord(part) || len(parts) > 1 && len(part) < 2:
				return false
			case vocabulary().weak[strings.ToLower(part)]:
				weak++
			default:
				known++
			}
		}
	}
	return known > 0 || weak > 1
}

// isWord is true of a known word in any of its forms, and of two in one as in runserver.
func isWord(word string) bool {
	const minPart, minJoined, maxLength = 2, 5, 32
	if len(word) > maxLength {
		return false
	}
	word = strings.ToLower(word)
	if isInflected(word) {
		return true
	}
	for i, v := minPart, vocabulary(); len(word) >= minJoined && i <= len(word)-minPart; i++ {
		if first, second := word[:i], word[i:]; joins(first) && joins(second) && (v.words[first] || slices.Contains(prefixes, first)) && isInflected(second) {
			return true
		}
	}
	return false
}

var (
	prefixes   = strings.Fields("co de re un")
	shortParts = strings.Fields("db fs gc id in io ip ls no os rm ui up vm")
)

// joins is false of most words of two letters, with which any word could be made: band-it.
func joins(part string) bool {
	return len(part) > 2 || slices.Contains(prefixes, part) || slices.Contains(shortParts, part)
}

// isInflected is true of shut, shuts and shutting, and of ssh and sshd.
func isInflected(word string) bool {
	const minStem = 3
	words := vocabulary().words
	if words[word] {
		return true
	}
	for _, ending := range []string{"s", "d", "es", "ed", "ing", "er", "ers", "or", "ors", "ion", "ions", "ly", "able", "ation", "ies", "ied"} {
		stem, ok := strings.CutSuffix(word, ending)
		if !ok || len(stem) < minStem {
			continue
		}
		last := len(stem) - 1
		if words[stem] || len(ending) > 1 && (words[stem+"e"] || ending[0] == 'i' && words[stem+"y"] || stem[last] == stem[last-1] && words[stem[:last]]) {
			return true
		}
	}
	return false
}

var sortedWords = sync.OnceValue(func() []string { return slices.Sorted(maps.Keys(vocabulary().words)) })

// startsWord is true of what is left of a known word that was cut short.
func startsWord(start string) bool {
	start = strings.ToLower(start)
	words := sortedWords()
	at, _ := slices.BinarySearch(words, start)
	return at < len(words) && strings.HasPrefix(words[at], start) || isWord(start+"g") || isWord(start+"ng") || isWord(start+"r")
}

// splitRun cuts letters and digits into words and numbers: uWSGIWorker1 is u, WSGI, Worker and 1.
func splitRun(run string) (parts []string) {
	start := 0
	for i := 1; i < len(run); i++ {
		before, c := run[i-1], run[i]
		endsCapitals := isUpper(before) && i+1 < len(run) && isLower(run[i+1])
		if isDigit(before) != isDigit(c) || isUpper(c) && (!isUpper(before) || endsCapitals) {
			parts, start = append(parts, run[start:i]), i
		}
	}
	return append(parts, run[start:])
}
