package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
	"unicode/utf8"
)

// commBytes is where the kernel cuts the name of a thread.
const commBytes = 15

const uuidLength = 36

// Name cleans the name of a process. One word is the name of its program, and stays. All else is the start of a title.
func Name(name string) string {
	if isProgramName(name) || isControlSequence(name) {
		return name
	}
	return TaskName(name)
}

// isProgramName also takes the names of kernel threads, as in kworker/u8:1+flush-259:0.
func isProgramName(name string) bool {
	const mostDigits = 8 // a date
	if _, after, _ := strings.Cut(name, ":"); after != "" && !isDigit(after[0]) || strings.ContainsAny(name, " \t\n=@'\"!$%&*?,;") {
		return false
	}
	return countDigits(name) <= mostDigits || strings.HasPrefix(name, "kworker/") || isIP(strings.Split(name, "-")[0]) // as NFS names its threads
}

// isControlSequence is true of a name that is made to confuse a terminal or a parser. It holds no value, and is evidence.
func isControlSequence(name string) bool {
	return strings.ContainsFunc(name, unicode.IsControl) &&
		!slices.ContainsFunc(strings.FieldsFunc(name, isSign), func(run string) bool { return utf8.RuneCountInString(run) > 2 && !isWord(run) })
}

// ThreadName cleans the name that the kernel has for a thread. A thread starts with the name of its process, which
// process returns, cleaned. That is called only if something would be taken out.
func ThreadName(name string, process func() string) string {
	if clean := TaskName(name); clean != name && name != process() {
		return clean
	}
	return name
}

// TaskName cleans the name that a program gave to a thread or a task. That is often built from the request in hand,
// so it keeps only known words, counters, addresses, and what stands where programs put a fixed name.
func TaskName(name string) string {
	const longest = 512
	if len(name) > longest {
		name = name[:strings.LastIndexByte(name[:longest], ' ')+1] + Mark
	}
	n := taskName{cut: len(name) == commBytes}
	if end := valuesStart(name); end < len(name) {
		n.cut = false
		return joinMarks(n.clean(name[:end]) + Mark)
	}
	return joinMarks(n.clean(name))
}

type nameForms struct {
	statement, harmless, numbers, marks *regexp.Regexp
}

var taskForms = sync.OnceValue(func() nameForms {
	return nameForms{
		statement: regexp.MustCompile(`\b(?:SELECT|INSERT|UPDATE|DELETE|ALTER|CREATE|GRANT|CALL|MERGE|SET|AUTH)\s|` +
			`(?i)\b(?:select|insert|update|delete|alter|create)\s(.*\b(?:from|into|set|where|values|identified|password)\s)`),
		harmless: regexp.MustCompile(`^(?:` +
			`Thread-\d+ \([\w<>]+\)|` + // Python adds the name of the function
			`\d@[0-9a-f]{6,8}\b|(?:\d{1,10}@)?qtp-?\d{1,10}\b|` + // Jetty adds a hash code, as Java's toString does
			`(?:(?:[a-z]+\.)+|[A-Z][a-z]+)[A-Z][A-Za-z]+(?:\$\w+)?@[0-9a-f]{6,8}\b|` +
			`(?:[a-z][a-z0-9_]*\.){2,}[A-Z][A-Za-z]+\b|` + // a class
			`[a-z_]+(?:\.[\w<>]+)+\.<locals>\.[a-z_]+|` + // a function, as AnyIO names tasks
			`[a-z_]+\.(?:rb|py):\d{1,4}\b|` +
			`\d{1,3}(?:\.\d{1,3}){3}\b(?:[:-]\d{1,5}\b)?)`),
		numbers: regexp.MustCompile(`^\d+(?:[-_.,/\s)]{1,3}\d+)*`),
		marks:   regexp.MustCompile(regexp.QuoteMeta(Mark) + `(?:[-_.,:/@ ]*` + regexp.QuoteMeta(Mark) + `)+`),
	}
})

// valuesStart returns where a name turns into SQL, a quotation or JSON. Nothing after that is shown to be harmless.
func valuesStart(name string) int {
	end := len(name)
	if quote := strings.IndexAny(name, "'\"`"); quote >= 0 {
		end = quote
	}
	if strings.ContainsAny(name[:end], " \t\n") {
		if at := taskForms().statement.FindStringIndex(name); at != nil {
			end = min(end, at[0]+strings.IndexAny(name[at[0]:], " \t\r\n\f")+1)
		}
	}
	return end
}

func joinMarks(text string) string {
	if strings.Count(text, Mark) < 2 {
		return text
	}
	return taskForms().marks.ReplaceAllLiteralString(text, Mark)
}

// taskName reads a name from left to right.
type taskName struct {
	out      strings.Builder
	cut      bool   // the kernel may have cut the last word short
	previous string // the last word, in lower case
	// fixed is true in the first field, until a word says that a value follows.
	fixed bool
}

// valueLabels say that a value follows.
var valueLabels = strings.Fields("account as by card client customer cvc cvv email for from key login member name of patient " +
	"phone session ssn tenant to user username with")

// counted are the things whose numbers grow large.
var counted = strings.Fields("goroutine thread task worker pool exec executor tid pid job fiber connection conn request")

// numbered may be assigned a number or an address.
var numbered = strings.Fields("id port localport addr address partition queue index shard")

const nameSigns = "-_.:/#()[]<>{},|+*~$@=\\"

func (n *taskName) clean(name string) string {
	n.fixed = true
	for rest := name; rest != ""; {
		field, _, _ := strings.Cut(rest, " ")
		length := n.harmlessForm(rest)
		switch atStart := len(rest) == len(name) || name[len(name)-len(rest)-1] == ' '; {
		case length > 0:
			n.out.WriteString(rest[:length])
		case rest[0] == ' ':
			length, n.fixed = 1, false
			n.out.WriteByte(' ')
		case atStart && field[0] == '-' && len(field) > 1 && (isLetter(field[1]) || field[1] == '-') && len(rest) < len(name):
			length = len(rest) // the rest is a command line
			line := &commandLine{}
			line.script(name[:len(name)-len(rest)])
			n.out.WriteString(line.script(rest))
		case len(rest) >= uuidLength && hasUUID(rest[:uuidLength]):
			length = uuidLength
			n.out.WriteString(Mark)
		case atStart && (!isPlainField(field) || isNoise(field) && !hasUUID(field)):
			length = len(field)
			n.out.WriteString(oddField(field))
		case isDigit(rest[0]):
			length = n.number(rest)
		case isRunByte(rest[0]):
			length = runLength(rest)
			n.run(rest[:length], rest[length:len(field)], length == len(rest))
		default:
			length = n.sign(field)
		}
		rest = rest[length:]
	}
	return n.out.String()
}

// harmlessForm returns the length of a form at the start of text that a runtime or a library is known to write.
func (n *taskName) harmlessForm(text string) int {
	switch {
	case strings.HasPrefix(text, Mark):
		return len(Mark)
	case !isRunByte(text[0]), !strings.ContainsAny(text, ".@(") && !strings.HasPrefix(text, "qtp"), namesSecret(n.previous):
		return 0
	}
	return len(taskForms().harmless.FindString(text))
}

// isPlainField is false of what may be a URL, a login, an e-mail address or a password with signs in it.
func isPlainField(field string) bool {
	if before, after, found := strings.Cut(field, "@"); found {
		host, _, _ := strings.Cut(after, ":")
		if strings.Contains(before, ":") || strings.Contains(before, ".") && !hasBothCases(before) || !isKnown(strings.Trim(before, nameSigns)) && !all(runAt(after), isHex) ||
			strings.Contains(host, ".") && !isDigit(host[0]) {
			return false
		}
	}
	return !strings.Contains(field, "://") && all(field, func(c byte) bool {
		return isRunByte(c) || c < ' ' || strings.IndexByte(nameSigns, c) >= 0
	})
}

// isNoise is true of a field that is mostly scraps between signs, as a generated password is.
func isNoise(field string) bool {
	scraps, words := 0, 0
	for run := range strings.FieldsFuncSeq(field, isSign) {
		if len(run) > 2 && slices.ContainsFunc(splitRun(run), func(part string) bool { return len(part) > 2 && isWord(part) }) {
			words++
		} else if !all(run, isDigit) {
			scraps++
		}
	}
	unusual := strings.ContainsAny(field, "<>{}|*~$#,[]()+\\")
	return words == 0 && scraps > 2 && hasBothCases(field) || unusual && scraps > words+1 && (hasBothCases(field) || words == 0) && !isKnown(strings.Join(strings.FieldsFunc(field, isSign), "-"))
}

func isSign(r rune) bool { return r < utf8.RuneSelf && !isRunByte(byte(r)) }

func oddField(field string) string {
	if strings.Contains(field, "://") {
		if url := urlInText().FindStringIndex(field); url != nil {
			return TaskName(field[:min(url[0], strings.Index(field, "://"))]) + shortURL(field[url[0]:])
		}
	}
	if path, _, query := strings.Cut(field, "?"); query && strings.HasPrefix(path, "/") {
		return TaskName(path) + "?" + Mark
	}
	return Mark
}

// sign writes the sign at the start of a field's rest. What is assigned stays only if it is a known word.
func (n *taskName) sign(field string) (length int) {
	n.out.WriteByte(field[0])
	if field[0] == ':' || field[0] == '=' || field[0] == '@' {
		n.fixed = false
	}
	assigned := field[0] == '=' || field[0] == ':' && namesSecret(n.previous)
	if !assigned || len(field) == 1 || !namesSecret(n.previous) && !namesKey(n.previous) && isKnown(strings.TrimRight(strings.Split(field[1:], ",")[0], ")]}")) {
		return 1
	}
	if field[0] == '=' && slices.Contains(numbered, n.previous) && (isDigit(field[1]) || field[1] == '/') {
		return 1
	}
	n.out.WriteString(Mark)
	return len(field)
}

// number writes the digits at the start of text. Groups of them count as one number, as those of a card or a phone do.
func (n *taskName) number(text string) (length int) {
	const mostInOne, mostInGroups, mostCounted = 5, 6, 9
	run := runAt(text)
	if !all(run, isDigit) {
		n.run(run, "", len(run) == len(text))
		return len(run)
	}
	groups := run
	if countDigits(text) > len(run) {
		groups = taskForms().numbers.FindString(text)
		if rest := strings.TrimLeft(groups[len(run):], "-) "); isIP(rest) {
			groups = run
		}
		groups += runAt(text[len(groups):])
	}
	digits, most := len(strings.Join(strings.FieldsFunc(groups, isSign), "")), mostInGroups
	switch {
	case namesSecret(n.previous) && digits > 2, slices.Contains([]string{"cvv", "cvc", "card", "code"}, n.previous) && digits > 2:
		most = 0
	case slices.Contains(counted, n.previous) && len(groups)-digits < 2:
		most = mostCounted
	case groups == run:
		most = mostInOne
	}
	n.write(groups, digits <= most)
	n.previous = ""
	return len(groups)
}

// run writes letters and digits that stand between signs. after is the rest of their field.
func (n *taskName) run(run, after string, last bool) {
	const longestAbbreviation, longestWord, mostAttached = 4, 16, 2
	parts := splitRun(run)
	if isWord(run) {
		parts = []string{run}
	}
	labelled := namesSecret(n.previous) || slices.Contains(valueLabels, n.previous)
	first, known, unknown, harmless := n.out.Len() == 0, 0, 0, true
	for i, part := range parts {
		switch {
		case isDigit(part[0]):
			// hunter2 is a password, and Worker2, jbd2 and log4j2 are not.
			follows := i == 0 || isWord(parts[i-1]) || len(parts[i-1]) < longestAbbreviation
			counts := i > 0 && slices.Contains(counted, strings.ToLower(parts[i-1])) && len(part) < 7
			harmless = harmless && follows && (len(part) <= mostAttached || counts) && (i == 0 || !vocabulary().weak[strings.ToLower(parts[i-1])] || len(parts) > 2 || after != "")
		case len(part) > 1 && isWord(part), vocabulary().extensions[run], n.cut && last && i == len(parts)-1 && startsWord(part):
			known += len(part)
		default:
			unknown += len(part)
			harmless = harmless && len(part) <= longestWord
		}
	}
	switch {
	case unknown == 0, unknown == 1 && known > longestAbbreviation:
	case labelled, isToken(run) && known < 2*unknown && (!n.fixed || known < unknown):
		harmless = false
	case len(run) <= longestAbbreviation && (!hasBothCases(run) || len(parts) == 1) && (unknown < longestAbbreviation || run == strings.ToUpper(run)):
	case len(parts) > 1 && !n.fixed && (known < unknown || len(run) < 3*len(parts)):
		harmless = false
	case len(parts) > 2 && known < unknown:
		harmless = false
	case len(parts) > 1 && known >= longestAbbreviation && isLetter(run[len(run)-1]): // a name from the code, in CamelCase
	default:
		// A program appends its values, so what comes first or leads up to a known word or a counter is its own.
		harmless = harmless && n.fixed && (first && after == "" || leadsToKnown(after))
	}
	n.write(run, harmless)
	if n.previous = strings.ToLower(parts[len(parts)-1]); labelled || !harmless {
		n.fixed = false
	}
}

// leadsToKnown reports whether the rest of a field has a known word or a counter.
func leadsToKnown(rest string) bool {
	const counterDigits = 3
	return rest == ":" || slices.ContainsFunc(strings.FieldsFunc(rest, isSign),
		func(run string) bool {
			return len(run) <= counterDigits && all(run, isDigit) || len(run) == 1 || vocabulary().extensions[run] || slices.ContainsFunc(splitRun(run), isWord)
		})
}

func (n *taskName) write(text string, harmless bool) {
	if !harmless {
		text = Mark
	}
	n.out.WriteString(text)
}

func isRunByte(c byte) bool { return isLetter(c) || isDigit(c) || c >= utf8.RuneSelf }

func runLength(text string) (length int) {
	for length < len(text) && isRunByte(text[length]) {
		length++
	}
	return length
}

func runAt(text string) string { return text[:runLength(text)] }
