package redact

import (
	"net/netip"
	"regexp"
	"slices"
	"strings"
	"sync"
	"time"
)

// maxCluster is how many short options may be joined, as in -xzvf. More letters may be a value.
const maxCluster = 4

// maxBareCluster is the same for a first word without a dash, as in tar xzvpSf. No value can stand there.
const maxBareCluster = 7

// harmless returns what may be shown of a word that is in no known form.
func (l *commandLine) harmless(word string) string {
	switch {
	case l.previous == "" && isName(strings.TrimSuffix(word, ":"), "-_.+@"):
		return word // the program
	case strings.HasPrefix(word, "-") && !isNumber(word):
		return l.option(word)
	case l.expectsName(word), isTestName(word),
		namesHost(l.previous) && isHostName(word),
		l.java && isClass(word),
		l.expectsClass && word != "" && isUpper(word[0]) && all(word, isLetter) && (program{}).isName(word):
		return word
	}
	if name, rest, ok := strings.Cut(word, "="); ok && isVariable(name) && strings.Trim(rest, "=") != "" {
		return name + "=" + valueOf(name, rest)
	}
	return value(word)
}

// expectsName reports whether a word is a name, in a place where one is due.
func (l *commandLine) expectsName(word string) bool {
	switch {
	case l.isOptionsName(word):
		return true
	case l.expectsProgram(word):
		return (l.previous == "" || l.isOperand() || !l.started) && (program{title: l.previous == ""}).isName(word) || programOf(word).operands > 0 && isLowerName(word)
	case l.program.title && titleForm().MatchString(word), l.program.letters && programOf(l.previous).letters && len(word) <= maxBareCluster && all(word, isLetter):
		return true
	}
	return l.program.operands > 0 && l.isOperand() && l.program.isName(word)
}

func (l *commandLine) isOptionsName(word string) bool {
	return strings.HasPrefix(l.previous, "-") && !strings.Contains(l.previous, "=") && l.program.isNameUnder(l.previous, word)
}

// titleForm matches a position in PostgreSQL's log, a file of that log, and a time.
var titleForm = sync.OnceValue(func() *regexp.Regexp {
	return regexp.MustCompile(`^(?:[0-9A-F]{1,8}/[0-9A-F]{1,8}|0000[0-9A-F]{20}|[12]\d{9}|20\d{12})$`)
})

func (l *commandLine) option(word string) string {
	name, rest, assigned := strings.Cut(word, "=")
	long := strings.HasPrefix(word, "--")
	bare := strings.TrimLeft(name, "-")
	switch {
	case word == "-", word == "--":
		return word
	case !isName(bare, "-_.:+"):
	case len(word) > 2 && !assigned && slices.Contains(l.program.options, word[:2]) && l.program.isName(word[2:]): // as in -uroot
		return word
	case assigned && l.program.isNameUnder(name, rest) && (long || isOneDashName(name)):
		return word
	case assigned && strings.Trim(rest, "=") != "" && (long || isOneDashName(name)):
		return name + "=" + valueOf(name, rest)
	case rest == "" && (long || isOneDashName(name)):
		return word
	}
	if long || !isLetter(word[1]) {
		return Mark
	}
	if name, rest, ok := strings.Cut(word, ":"); ok && isKnown(strings.TrimPrefix(name[1:], "X")) { // as in -javaagent:PATH
		return name + ":" + value(rest)
	}
	return word[:2] + value(word[2:])
}

// isOneDashName tells -jar, -xzvf and the options of a JVM from a letter with its value, as in -pSECRET.
func isOneDashName(name string) bool {
	first := strings.FieldsFunc(name+":", func(r rune) bool { return isNameSeparator(r) || r == ':' })
	switch {
	case isCluster(name), strings.HasPrefix(name, "-XX:"), len(first) > 0 && isKnown(first[0]), strings.HasPrefix(name, "-test."):
		return true
	case strings.HasPrefix(name, "-D"):
		return strings.Contains(name, ".") || isWord(name[2:]) || isKnown(name[2:])
	case strings.HasPrefix(name, "-X"):
		return len(name) > 4 && isNumber(name[4:]) || len(first) > 0 && isKnown(first[0][1:])
	}
	return isKnown(firstCamelWord(name[1:]))
}

func isCluster(word string) bool {
	letters, ok := strings.CutPrefix(word, "-")
	return ok && letters != "" && len(letters) <= maxCluster && all(letters, isLetter)
}

func isVariable(name string) bool {
	return isLowerName(name) || name == strings.ToUpper(name) && isName(name, "_")
}

func namesHost(name string) bool {
	return name == "-h" || (strings.HasPrefix(name, "-") || strings.HasSuffix(name, "=")) &&
		slices.ContainsFunc([]string{"host", "hostname", "server", "addr", "address", "bind", "listen"}, func(ending string) bool {
			return strings.HasSuffix(strings.ToLower(strings.TrimSuffix(name, "=")), ending)
		})
}

// valueOf is value for one that has a name.
func valueOf(name, text string) string {
	if namesHost(name+"=") && isHostName(text) || (program{}).isNameUnder(name, text) {
		return text
	}
	return value(text)
}

// value returns as much of a value as is shown to be harmless.
func value(text string) string {
	switch {
	case text == "y", text == "n", text == Mark, len(text) < 3 && strings.Trim(text, "*.%{}+") == "":
		return text
	case strings.Contains(text, "://"):
		return shortURL(text)
	case isEmail(text) && isAddress(text):
		return Mark + text[strings.LastIndexByte(text, '@'):]
	case isAddress(text), isEntryPoint(text), isTime(text):
		return text
	}
	for _, separator := range []string{",", ":"} {
		if strings.Contains(text, separator) {
			return list(text, separator)
		}
	}
	switch name, rest, assigned := strings.Cut(text, "="); {
	case isPath(text):
		return shortPath(text)
	case assigned && rest != "" && isKnown(name) && !isSecretUnder(name, rest):
		return name + "=" + valueOf(name, rest)
	case isNumber(text), isKnown(text), isFileName(text), isKnownPath(text), isDirective(text),
		strings.Count(text, ".") > 1 && isClass(text), text == "+x":
		return text
	}
	return Mark
}

// isKnownPath is true of a relative path or a branch whose parts are all known, as in pts/0 and origin/main.
func isKnownPath(text string) bool {
	parts := strings.Split(text, "/")
	return isKnown(parts[0]) && !slices.ContainsFunc(parts[1:], func(part string) bool { return !isKnown(part) && (len(part) > 3 || !isNumber(part)) })
}

// isDirective is true of settings in known words, as in nginx -g "daemon off;".
func isDirective(text string) bool {
	return strings.HasSuffix(text, ";") && isKnown(strings.NewReplacer(";", "-", " ", "-").Replace(text))
}

func isTime(text string) bool {
	const longestDuration = 9
	_, notDate := time.Parse(time.DateOnly, text)
	_, notTime := time.Parse(time.RFC3339, text)
	_, notDuration := time.ParseDuration(text)
	return notDate == nil || notTime == nil || notDuration == nil && len(text) <= longestDuration
}

// list keeps a list, such as a class path, only if something of every item can be shown.
func list(text, separator string) string {
	items := strings.Split(text, separator)
	for i, item := range items {
		if items[i] = value(item); items[i] == Mark || i > 0 && isSecretUnder(items[i-1], item) && !isPath(items[i-1]) {
			return Mark
		}
	}
	return strings.Join(items, separator)
}

// isNumber is true of up to five digits, with a unit or as a version. Six can be a one-time code.
func isNumber(text string) bool {
	const maxDigits, maxParts = 5, 4
	digits := strings.TrimRightFunc(text, func(r rune) bool { return r < '0' || r > '9' })
	parts := strings.Split(strings.TrimLeft(digits, "-+v"), ".")
	return len(parts) <= maxParts && len(digits) <= 2*maxDigits && vocabulary().units[strings.ToLower(text[len(digits):])] &&
		!slices.ContainsFunc(parts, func(part string) bool { return part == "" || len(part) > maxDigits || !all(part, isDigit) })
}

// isAddress is true of a host that its port, its domain or its being an IP address shows to be one.
func isAddress(text string) bool {
	if user, host, ok := strings.Cut(text, "@"); ok {
		return isLowerName(user) && !strings.Contains(host, "@") && isAddress(host)
	}
	host, hasPort := cutPort(text)
	domain := host[strings.LastIndexByte(host, '.')+1:]
	return isIP(host) || hasPort && (host == "" || host == "*") ||
		(hasPort || domain != host && vocabulary().domains[domain]) && isHostName(host)
}

func cutPort(text string) (host string, found bool) {
	colon := strings.LastIndexByte(text, ':')
	if port := text[colon+1:]; colon < 0 || port == "" || len(port) > 5 || !all(port, isDigit) || isIP(text) {
		return text, false
	}
	return text[:colon], true
}

func isIP(text string) bool {
	address, err := netip.ParseAddr(strings.Trim(text, "[]"))
	if err != nil {
		_, err = netip.ParsePrefix(text)
	}
	return err == nil && (address.Zone() == "" || isLowerName(address.Zone()))
}

func isHostName(text string) bool { return isLowerName(text) || isIP(text) }

// isEntryPoint is true of the module and object that a WSGI server is given, as in shop.wsgi:application.
func isEntryPoint(text string) bool {
	module, object, _ := strings.Cut(text, ":")
	return slices.Contains([]string{"app", "application", "api", "create_app()"}, object) && isLowerName(module)
}

// isClass is true of a Java class with its package, and of one without whose words are known.
func isClass(text string) bool {
	dot := strings.LastIndexByte(text, '.')
	class := text[dot+1:]
	if class == "" || class[0] < 'A' || class[0] > 'Z' || !isName(class, "_$") {
		return false
	}
	return dot > 0 && isLowerName(text[:dot]) || dot < 0 && isKnown(firstCamelWord(class))
}

func isFileName(text string) bool {
	dot := strings.LastIndexByte(text, '.')
	return dot >= 0 && vocabulary().extensions[text[dot+1:]] && isName(text, fileSigns)
}

// fileSigns may stand in the name of a file, beside letters and digits.
const fileSigns = "-_.+@~* "

// isPath is true where the start or the end shows a path: base64 has slashes too, and so has user/password.
func isPath(text string) bool {
	parts := strings.Split(text, "/")
	last := parts[len(parts)-1]
	switch {
	case parts[0] == "." || parts[0] == ".." || parts[0] == "~" || text == "/":
		return true
	case len(parts) == 1:
		return false
	case parts[0] == "" && (isKnown(parts[1]) || len(parts) > 2 && len(parts[1]) > 3 && isLowerName(parts[1])):
		return true
	case slices.ContainsFunc(parts, isOddPart), parts[0] != "" && strings.Contains(text, "@"):
		return false
	}
	return parts[0] == "" && len(parts) > 2 || isKnown(last) || last == "*" || isFileName(last) || last == "" && isLowerName(parts[0])
}

func isOddPart(part string) bool { return part != "" && !isName(part, fileSigns) }

// shortPath takes out the parts of a path that are not names, and those between them.
func shortPath(path string) string {
	parts, judged := strings.Split(path, "/"), strings.Split(withoutIDs(path), "/")
	first := slices.IndexFunc(judged, isOddPart)
	if first < 0 {
		return path
	}
	last := len(parts) - 1
	for !isOddPart(judged[last]) {
		last--
	}
	return strings.Join(slices.Replace(parts, first, last+1, Mark), "/")
}

// shortURL keeps the scheme and the hosts of a URL.
func shortURL(url string) string {
	scheme, rest, _ := strings.Cut(url, "://")
	if scheme != strings.ToLower(scheme) || !isName(scheme, "+-.:") {
		return Mark
	}
	if strings.HasPrefix(rest, "/") && isPath(rest) { // file: and unix:
		return scheme + "://" + shortPath(rest)
	}
	const afterHost = "/?#;"
	user, validHost := "", func(host string) bool {
		host, _ = cutPort(host)
		return host == "" || isIP(host) || isName(host, "-_.*")
	}
	// A password can hold any sign, so the last at sign ends it. But that may also be one in the path.
	if at := strings.LastIndexByte(rest, '@'); at >= 0 {
		if strings.ContainsAny(rest[:at], afterHost) {
			validHost = isAddress
		}
		user, rest = Mark+"@", rest[at+1:]
	}
	hosts, tail := rest, ""
	if end := strings.IndexAny(rest, afterHost); end >= 0 {
		hosts, tail = rest[:end], urlTail(scheme, rest[end:])
	}
	for host := range strings.SplitSeq(hosts, ",") {
		if !validHost(host) {
			return scheme + "://" + Mark
		}
	}
	return scheme + "://" + user + hosts + tail
}

// urlTail cleans what follows the host. Only the name of a database stays.
func urlTail(scheme, tail string) string {
	database, _, hasQuery := strings.Cut(tail[1:], "?")
	isDatabase := slices.ContainsFunc([]string{"postgres", "mysql", "mariadb", "mongodb", "redis", "clickhouse", "amqp"}, func(name string) bool {
		return strings.HasPrefix(strings.TrimPrefix(scheme, "jdbc:"), name)
	})
	switch {
	case tail == "/":
		return tail
	case !isDatabase || tail[0] != '/' || strings.ContainsAny(database, "/@") || !(program{}).isName(database):
		return tail[:1] + Mark
	case hasQuery:
		return "/" + database + "?" + Mark
	}
	return tail
}
