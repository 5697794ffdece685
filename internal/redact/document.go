package redact

import (
	"encoding/csv"
	"regexp"
	"slices"
	"strings"
	"sync"
)

// Document cleans a file or the output of a command, whose format is not known and may be several at once. It takes out
// the values that config formats label as secrets, and then cleans each line as Text does, so that one stray quote does
// not decide about all the rest. Every line keeps its number.
func Document(text string) string {
	d := &document{text: text, hidden: make([]bool, len(text))}
	d.hideLabelled()
	d.hideForms()
	d.hideKubernetesSecrets()
	d.hideColumns()
	var out strings.Builder
	for line := range strings.Lines(d.String()) {
		body := strings.TrimRight(line, "\r\n")
		out.WriteString(Text(body) + line[len(body):])
	}
	return out.String()
}

// document is a text and the bytes of it that must go. Each rule reads the text as it came.
type document struct {
	text   string
	hidden []bool
	// inBrackets is where the last list or mapping of secrets ended.
	inBrackets int
}

func (d *document) hide(from, to int) {
	for i := from; i < to; i++ {
		d.hidden[i] = true
	}
}

// String has one mark for what is hidden of each line, and keeps the space around it.
func (d *document) String() string {
	var out strings.Builder
	for i := 0; i < len(d.text); {
		if !d.hidden[i] || isSpace(d.text[i]) {
			out.WriteByte(d.text[i])
			i++
			continue
		}
		start := i
		for i < len(d.text) && d.hidden[i] && d.text[i] != '\n' {
			i++
		}
		i = start + len(strings.TrimRight(d.text[start:i], " \t\r"))
		out.WriteString(Mark)
	}
	return out.String()
}

func isSpace(c byte) bool { return c == ' ' || c == '\t' || c == '\r' || c == '\n' }

// line returns the bounds of the line around a byte, without its end. It looks only so far, as minified text is one line.
func (d *document) line(at int) (from, to int) {
	from, to = max(0, at-near), min(len(d.text), at+16*near)
	from += strings.LastIndexByte(d.text[from:at], '\n') + 1
	if end := strings.IndexByte(d.text[at:to], '\n'); end >= 0 {
		to = at + end
	}
	return from, to
}

// below calls each with the lines after the one around at, for as long as they are indented by more than depth.
func (d *document) below(at, depth int, each func(from, to int)) {
	for _, to := d.line(at); to+1 < len(d.text); {
		from := to + 1
		_, to = d.line(from)
		line := strings.TrimRight(d.text[from:to], " \t\r")
		// YAML may put the items of a list right under their key.
		if indent := indentOf(line); line != "" && (indent < depth || indent == depth && !strings.HasPrefix(line[indent:], "- ")) {
			return
		}
		each(from, from+len(line))
	}
}

func indentOf(line string) int { return len(line) - len(strings.TrimLeft(line, " \t")) }

// placedForms are the secrets that their place shows to be one. The group is the secret.
var placedForms = sync.OnceValue(func() []placedForm {
	form := func(hint, pattern string) placedForm { return placedForm{hint, regexp.MustCompile(`(?m)` + pattern)} }
	return []placedForm{
		form("-----begin ", `^(.*-----BEGIN (?s:.*?)(?:-----END [^\n]*|\z))`),                               // a short line of a key can pass for a word
		form("auth", `(?i)\b(?:auth|userpass|credentials?)[ \t]+[\w.@-]+:(\S+)`),                            // HAProxy
		form(":", `^[\w.*/-]+:(?:\d{2,5}|\*):[^\s:]+:[A-Za-z_*][^\s:]*:(\S.*)`),                             // .pgpass
		form(":", `^[\w.@-]+:((?:\$\w+\$|\{\w+\})[^\s:]+)`),                                                 // shadow and htpasswd
		form(":", `^(?:\[[\w.-]+\]|[\w-]+(?:[.@][\w-]+){2,})(?::\d+)?[ \t]+[\w.@+-]+:([^\s/]\S*)[ \t\r]*$`), // Postfix
		form(`" "`, `^"[\w.@-]+" "(.+)"[ \t\r]*$`),                                                          // PgBouncer
		form(" >", `(?i)^(?:user|acl setuser) .*? (>\S.*)`),                                                 // Redis
		form(" * ", `^"?[\w.@\\-]+"?[ \t]+(?:\*|\w+)[ \t]+(\S+)[ \t]+\*[ \t\r]*$`),                          // chap-secrets
		form("identified", `(?i)\bidentified\s+(?:(?:with|via)\s+\S+\s+)?(?:by|as|using)\s+(?:password\s*\(?)?(`+quotedValue+`|[^\s;]+)`),
		form("password", `(?i)\bset\s+password\s+for\s+\S+\s*=\s*(.+)`),
		form("community", `(?i)^[ \t]*(?:r[ow]community6?|snmp-server community|community[ \t]*[:=])[ \t]*(\S+)`),
		form("auth-pass", `auth-pass \S+ (\S+)`),                                               // Redis Sentinel
		form(":", `(?i)^[ \t]*(?:login|user|proxy-user)[ \t]*=[ \t]*["']?[\w.@-]+:([^\s"']+)`), // .curlrc
		form("-server", `(?:tacacs|radius)-server .*\bkey (.+)`),
		form("createuser", `^[ \t]*createUser \S+ (.+)`),          // SNMP
		form("_user", `\b(?:add_user|change_password) \S+ (\S+)`), // RabbitMQ
		form("chpasswd", `\w:(\S+?)["']? *\| *(?:sudo )?chpasswd`),
		form("@", `(?:^|[\s="'])[\w.-]+:([^\s/:@]\S*)@[A-Za-z][\w.-]*(?:$|[\s:/"'])`),      // a login without a scheme
		form("auth", `(?i)auth\w*[ \t]*[=(][ \t]*\(?["'][^"'\n]*["'], *(`+quotedValue+`)`), // a pair of user and password
	}
})

// placedForm is tried only on a text that has its hint.
type placedForm struct {
	hint    string
	pattern *regexp.Regexp
}

func (d *document) hideForms() {
	lower := strings.ToLower(d.text)
	for _, form := range placedForms() {
		if !strings.Contains(lower, form.hint) {
			continue
		}
		for _, at := range form.pattern.FindAllStringSubmatchIndex(d.text, -1) {
			if !strings.HasPrefix(d.text[at[1]-min(at[1], len("@sha256:")):], "@sha256:") { // an image's tag
				d.hide(at[2], at[3])
			}
		}
	}
}

var kubernetesSecret = sync.OnceValues(func() (kind, data *regexp.Regexp) {
	return regexp.MustCompile(`\bkind\\?"?: *\\?["']?Secret\b`), regexp.MustCompile(`\b(?:data|stringData)\\?"?: *`)
})

// hideKubernetesSecrets takes out all data of a Secret, whatever its keys are.
func (d *document) hideKubernetesSecrets() {
	if !strings.Contains(d.text, "Secret") {
		return
	}
	kind, data := kubernetesSecret()
	start := 0
	for object := range strings.SplitAfterSeq(d.text, "\n---") {
		if kind.MatchString(object) {
			for _, at := range data.FindAllStringIndex(object, -1) {
				d.hideValue(label{from: start + at[0], all: true}, start+at[1])
			}
		}
		start += len(object)
	}
}

// hideColumns takes out a column of a table whose heading is a label, as in CSV and in what psql and mysql print.
func (d *document) hideColumns() {
	var separator string
	var columns []bool
	at := 0
	for line := range strings.Lines(d.text) {
		start := at
		at += len(line)
		if strings.Trim(line, "-+|=: \r\n") == "" && strings.TrimSpace(line) != "" {
			continue // a rule
		}
		if columns == nil || !strings.Contains(line, separator) {
			separator, columns = heading(line)
			continue
		}
		cells := cellsOf(line, separator)
		if len(cells) != len(columns) { // which is which is not known
			d.hide(start+cells[min(slices.Index(columns, true), len(cells)-1)], at)
			continue
		}
		for i, from := range cells {
			to := len(line)
			if i+1 < len(cells) {
				to = cells[i+1] - len(separator)
			}
			if columns[i] {
				d.hide(start+from, start+to)
			}
		}
	}
}

// heading returns which columns hold secrets, or nil if the line is no heading of such a table.
func heading(line string) (separator string, secret []bool) {
	for _, separator := range []string{"|", "\t", ",", ";"} {
		if !strings.Contains(strings.TrimSpace(line), separator) {
			continue
		}
		names := strings.Split(line, separator)
		secret = make([]bool, len(names))
		for i, name := range names {
			name = strings.ReplaceAll(strings.Trim(name, " \"\r\n\ufeff"), " ", "_")
			if !all(name, isLabelByte) || name == "" && separator != "|" {
				return "", nil
			}
			secret[i] = labelOf(name) == sure
		}
		if slices.Contains(secret, true) {
			return separator, secret
		}
	}
	return "", nil
}

// cellsOf returns where each cell of a row starts.
func cellsOf(row, separator string) (starts []int) {
	reader := csv.NewReader(strings.NewReader(row))
	reader.Comma, reader.LazyQuotes = rune(separator[0]), true
	cells, err := reader.Read()
	if err != nil {
		return []int{0}
	}
	for i := range cells {
		_, column := reader.FieldPos(i)
		starts = append(starts, column-1)
	}
	return starts
}
