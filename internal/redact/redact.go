// Package redact is the one door for text from outside. It imports nothing of procwitness.
//
// A list of secrets can never be whole, so it keeps only what is shown to be harmless (harmless.go).
// The forms that are known to hold a secret (known.go) go first, whatever their value looks like.
package redact

import (
	"path"
	"slices"
	"strings"
)

// Mark stands where something was taken out.
const Mark = "[REDACTED]"

// Arguments returns a command line with its program, its option names and its harmless values, and
// how many parts it took out.
func Arguments(args []string) (clean []string, marks int) {
	return (&commandLine{}).arguments(args)
}

// FullArguments is Arguments for an operator who wants more: it takes out only the known forms.
func FullArguments(args []string) (clean []string, marks int) {
	return (&commandLine{full: true}).arguments(args)
}

// commandLine reads words from left to right, as what a word is depends on those before it.
type commandLine struct {
	full     bool
	previous string // the last word, without quotes
	// shortSecrets are the secret options of every program named so far: any of them may be the one that runs.
	shortSecrets []shortSecret
	java, python bool
	shell        bool
	// expectsClass is true where java takes its main class: first, or after the class path.
	expectsClass bool
}

func (l *commandLine) arguments(args []string) (clean []string, marks int) {
	clean = make([]string, len(args))
	for i, arg := range args {
		switch {
		case i > 0 && !l.expectsScript(): // a title that a process gave itself is many words too
			clean[i] = l.word(arg)
		case l.full:
			clean[i] = l.script(hideForms(arg))
		default:
			clean[i] = l.script(arg)
		}
		marks += max(0, strings.Count(clean[i], Mark)-strings.Count(arg, Mark))
	}
	return clean, marks
}

// expectsScript is true after the -c of a shell.
func (l *commandLine) expectsScript() bool {
	return l.shell && isCluster(l.previous) && strings.HasSuffix(l.previous, "c")
}

func (l *commandLine) word(word string) string {
	clean, known := l.knownSecret(word)
	switch {
	case known:
	case l.full:
		clean = l.withoutKnownForms(word)
	default:
		clean = l.harmless(word)
	}
	if !known {
		l.noteProgram(word)
	}
	if word != "" {
		l.expectsClass = l.java && (path.Base(word) == "java" || slices.Contains([]string{"-cp", "-classpath", "--class-path"}, l.previous))
		l.previous = word
	}
	return clean
}

func (l *commandLine) noteProgram(word string) {
	program := word[strings.LastIndexByte(word, '/')+1:]
	l.java = l.java || program == "java"
	l.python = l.python || strings.HasPrefix(program, "python") || strings.HasPrefix(program, "pypy")
	l.shell = l.shell || isShell(program)
	if option, ok := shortSecretOf(program); ok && !slices.Contains(l.shortSecrets, option) {
		l.shortSecrets = append(l.shortSecrets, option)
	}
}

func isShell(program string) bool {
	return slices.Contains([]string{"sh", "bash", "dash", "ash", "zsh", "ksh", "su", "runuser", "flock"}, program)
}

// script judges each word of a shell script or a title, and keeps what stands between them.
func (l *commandLine) script(text string) string {
	var out strings.Builder
	for text != "" {
		gap := gapLength(text)
		out.WriteString(text[:gap])
		text = text[gap:]
		end := wordLength(text)
		if end > 0 {
			out.WriteString(l.quoted(text[:end]))
		}
		text = text[end:]
	}
	return out.String()
}

// quoted is word for one that may stand in quotes or, as in titles, in brackets.
func (l *commandLine) quoted(word string) string {
	for _, pair := range []string{`""`, `''`, `[]`} {
		if last := len(word) - 1; last > 0 && word[0] == pair[0] && word[last] == pair[1] && word != Mark {
			if clean := l.word(word[1:last]); clean != Mark || pair != `[]` {
				return word[:1] + clean + word[last:]
			}
			return Mark
		}
	}
	return l.word(word)
}

const shellSeparators = " \t\r\n;|&()<>`"

func gapLength(text string) int {
	for i := 0; i < len(text); i++ {
		if strings.IndexByte(shellSeparators, text[i]) < 0 && !strings.HasPrefix(text[i:], "\\\n") {
			return i
		}
	}
	return len(text)
}

func wordLength(text string) int {
	var quote byte
	for i := 0; i < len(text); i++ {
		switch c := text[i]; {
		case c == '\\' && quote != '\'':
			i++
		case c == quote:
			quote = 0
		case quote != 0:
		case c == '"' || c == '\'':
			quote = c
		case strings.IndexByte(shellSeparators, c) >= 0:
			return i
		}
	}
	return len(text)
}
