// Package redact is the one door for text from outside. It imports nothing of procwitness.
//
// A list of secrets can never be whole, so it keeps only what is shown to be harmless (harmless.go).
// The forms that are known to hold a secret (known.go) go first, whatever their value looks like.
// Paths (path.go) and documents (document.go) are evidence as they stand, and lose only what is shown to be secret.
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
	prose    bool   // the words may be those of a sentence
	previous string // the last word, without quotes
	// shortSecrets are the secret options of every program named so far: any of them may be the one that runs.
	shortSecrets []shortSecret
	java, shell  bool
	// program is the one that the words belong to. Its operands are counted down.
	program program
	// started is false where a program's name comes next.
	started bool
	// expectsClass is true where java takes its main class: first, or after the class path.
	expectsClass bool
}

func (l *commandLine) arguments(args []string) (clean []string, marks int) {
	clean = make([]string, len(args))
	for i, arg := range args {
		if l.expectsScript() {
			l.program, l.started = program{}, false
		}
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
		l.advance(word)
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
	l.shell = l.shell || isShell(program)
	if option, ok := shortSecretOf(program); ok && !slices.Contains(l.shortSecrets, option) {
		l.shortSecrets = append(l.shortSecrets, option)
	}
}

// advance notes what a word says about those after it.
func (l *commandLine) advance(word string) {
	switch {
	case word == "" || word[0] == '-':
	case l.expectsProgram(word) || l.previous == "-m" && l.program.runs:
		l.program, l.started = programOf(word), true
	case word == "run" && l.program.tests: // the rest belongs to the program that is run
		l.program.operands = 0
	case !l.isOperand() && strings.HasPrefix(l.previous, "-"), l.isOptionsName(word), strings.Contains(word, "="), isNumber(word), word == "compose", word == "container":
	case l.program.runs || !isPath(word):
		l.program.operands--
	}
}

// expectsProgram is true at the start of a command, and after one that runs another, as in sudo -u app timeout 5 PROGRAM.
func (l *commandLine) expectsProgram(word string) bool {
	if l.started && (!l.program.runs || l.program.operands > 0 || slices.Contains(l.program.options, l.previous)) {
		return false
	}
	if l.started && !l.isOperand() { // it may as well be the option's value
		return isPath(word) || isFileName(word) || programOf(word).operands > 0
	}
	return !strings.Contains(word, "=") && !isNumber(word) && (!l.started || word != "run")
}

// isOperand is false where a word may be the value of the option before it.
func (l *commandLine) isOperand() bool {
	if !strings.HasPrefix(l.previous, "-") { // as in git config github.token VALUE
		return l.program.title || l.previous == "secret" || strings.Contains(l.previous, "=") || !namesSecret(l.previous)
	}
	return l.previous == "--" || strings.Contains(l.previous, "=") ||
		l.program.operands > 0 && !l.program.runs && !slices.Contains(l.program.options, l.previous) && !l.mayTakeSecret()
}

// mayTakeSecret is true after an option of a well-known program that may be followed by any value.
func (l *commandLine) mayTakeSecret() bool {
	if at, _ := l.secretLetter(l.previous); at > 0 {
		return at+1 == len(l.previous) // mysql -p asks for the password, which people type next
	}
	if long, ok := strings.CutPrefix(l.previous, "--"); ok {
		return !isKnown(long) || slices.Contains([]string{"value", "data", "body", "code", "message", "set", "arg", "args"}, lastWord(long))
	}
	return slices.Contains([]string{"-e", "-m", "-p", "-P", "-W"}, l.previous)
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
		if l.shell && strings.ContainsAny(strings.ReplaceAll(text[:gap], "\\\n", ""), ";|&\n") {
			l.program, l.started = program{}, false
		}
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
	// As in "[2 of 5 busy]" and "idle, waiting".
	if bare := strings.TrimRight(strings.TrimPrefix(word, "["), "],"); !l.full && bare != "" && !strings.ContainsAny(bare, "[]") && word != Mark {
		before, after, _ := strings.Cut(word, bare)
		if clean := l.word(bare); clean != Mark {
			return before + clean + after
		}
		return Mark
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
