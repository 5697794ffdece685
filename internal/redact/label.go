package redact

import (
	"regexp"
	"slices"
	"strings"
	"sync"
	"unicode"
)

// certainty is how surely a name is that of a secret.
type certainty int

const (
	never certainty = iota
	// maybe is a name such as key or auth, which as often has a setting or a section after it.
	maybe
	sure
)

// labelOf is namesSecret for config files, whose names are freer: dbPass, password2, passwords, SECRET_PROD.
func labelOf(name string) certainty {
	if lower := strings.ToLower(name); !mayNameSecret(name) && !strings.Contains(lower, "salt") && !strings.Contains(lower, "jwt") {
		return never
	}
	var words []string
	for run := range strings.FieldsFuncSeq(name, isNameSeparator) {
		for _, part := range splitRun(run) {
			if !isDigit(part[0]) {
				words = append(words, strings.ToLower(part))
			}
		}
	}
	for len(words) > 1 && slices.Contains(qualifiers, words[len(words)-1]) {
		words = words[:len(words)-1]
	}
	joined, last := strings.Join(words, "_"), words[len(words)-1]
	switch {
	case strings.HasSuffix(name, "_pass") && slices.Contains([]string{"proxy", "fastcgi", "uwsgi", "grpc", "scgi", "memcached"}, words[0]),
		name == "PWD", name == "OLDPWD", name == "NOPASSWD", name == "PASS":
		return never
	case slices.Contains([]string{"auth", "authorization", "cookie", "signature", "sig", "pin", "otp", "bearer", "jwt"}, last):
		return maybe
	case namesSecret(joined), namesSecret(strings.TrimSuffix(joined, "s")), last == "salt" && len(words) > 1, strings.HasSuffix(last, "pw"):
		return sure
	case last == "key" && len(words) > 1 && slices.Contains(keyKinds, words[len(words)-2]):
		return sure
	case strings.HasSuffix(last, "key"):
		return maybe
	case slices.ContainsFunc(words, isPasswordWord) && !slices.Contains(references, last) && !slices.Contains(aspects, last):
		return maybe // as in DB_PASSWORD_REPLICA
	}
	return never
}

func isPasswordWord(word string) bool {
	return slices.Contains([]string{"password", "passwd", "pwd", "secret", "token"}, word)
}

// aspects end the names of settings about a secret, as in password_encryption.
var aspects = strings.Fields("algorithm arn command dir encoder encryption endpoint field format header id issuer method policy ref uri url")

// qualifiers may follow a label, and leave it one.
var qualifiers = strings.Fields("admin b base confirm confirmation current data db default dev enc encrypted hash hashed new old plain " +
	"plaintext prod production raw read root sha staging string test text user value write hex")

var keyKinds = strings.Fields("app auth client consumer hmac jwt preshared session shared sign signing stripe subscription webhook")

// references name what holds a secret, or who it belongs to.
var references = strings.Fields("name secretname key file path type kind user username login host port optional external namespace " +
	"driver enabled description sensitive defaultmode mode required provider secretkeyref valuefrom items")

// settings are values that no one takes for a password.
var settings = strings.Fields("true false yes no on off null nil none ~ required optional sufficient requisite include")

// label is a name in a document that says that a secret is near.
type label struct {
	from, to int
	how      certainty
	all      bool // every value under it is a secret, whatever its key
}

func isLabelByte(c byte) bool { return isLetter(c) || isDigit(c) || isNameSeparator(rune(c)) }

func (d *document) hideLabelled() {
	for at := 0; at < len(d.text); at++ {
		from := at
		for at < len(d.text) && isLabelByte(d.text[at]) {
			at++
		}
		// What is hidden needs no second look, so no byte is searched again and again.
		if name := d.text[from:at]; len(name) > 1 && !d.hidden[from] {
			if how := labelOf(name); how != never {
				d.hideAround(label{from: from, to: at, how: how})
			}
		}
	}
}

type labelForms struct {
	assigns, calls, element, named, value, valueBefore, nextName, nextItem, entry, block, heredoc, quoted *regexp.Regexp
}

var aroundLabels = sync.OnceValue(func() labelForms {
	const (
		q        = `\\?["']?`
		assign   = q + `[ \t]*(?:=>|[:=])[ \t]*`
		valueKey = `(?i)\b\w*(?:value|default|val)` + assign
	)
	return labelForms{
		// password: str = x, env["password"] = x, password ?= x, "password" => x
		assigns: regexp.MustCompile(`^(?:: ?(?:str|string|String|&str)| string)[ \t]*=[ \t]*|^` + q + `[\]}]?[ \t]*(?:=>|->|:=|[?+|]*=|:)[ \t]*`),
		// define('password', x), setPassword(x), {password, x}
		calls:   regexp.MustCompile(`^(?:` + q + `[ \t]*,\s*|\(\s*)(?:<<|[bru])?`),
		element: regexp.MustCompile(`^(?:[ \t][^<>]*)?>`),
		// name: password, <name>password, key="password", variable "password"
		named:       regexp.MustCompile(`(?i)(?:(?:name|key|id|param|property|variable|header)(?:` + assign + `|>\s*)|\b(?:variable|output) )` + q + `[\w./:-]*$`),
		value:       regexp.MustCompile(valueKey + `|<(?:[\w:-]*value|string)\b[^<>]*>`),
		valueBefore: regexp.MustCompile(valueKey + `(` + quotedValue + `|[^\n"']+)[\s,]+` + q + `\w+` + assign + q + `[\w./:-]*$`),
		nextName:    regexp.MustCompile(`(?i)\n[ \t]*- |[}]|/>|</(?:property|entry|param|dict)>|<key>|\n[ \t]*variable `),
		// An option and its value in a list of arguments.
		nextItem: regexp.MustCompile(`^` + q + `(?:[ \t]*,\s*|[ \t\r]*\n[ \t]*- +)`),
		entry:    regexp.MustCompile(`^[ \t]*(?:- +)?(?:["']?([\w./-]+)["']?[ \t]*(?::(?:[ \t]+|$)|=[ \t]*))?`),
		block:    regexp.MustCompile(`^(?:[!&]\S+[ \t]*)*(?:[|>][-+\d]*)?[ \t]*(?:#.*)?\r?$`),
		heredoc:  regexp.MustCompile(`^<<[-~<]?["']?(\w+)`),
		quoted:   regexp.MustCompile(`^(?s:""".*?(?:"""|\z)|'''.*?(?:'''|\z)|\\"(?:[^\\]|\\[^"])*(?:\\")?|"(?:[^"\\]|\\.|"")*"|'(?:[^'\\]|\\.|'')*'|` + "`[^`]*`)"),
	}
})

// near is how far a name and its value may be apart.
const near = 400

// hideAround finds the value that belongs to a label.
func (d *document) hideAround(l label) {
	forms := aroundLabels()
	before, after := d.text[max(0, l.from-near/4):l.from], d.text[l.to:min(len(d.text), l.to+near)]
	ends := func(suffixes ...string) bool {
		return slices.ContainsFunc(suffixes, func(suffix string) bool { return strings.HasSuffix(before, suffix) })
	}
	opensTag := strings.HasSuffix(strings.TrimRight(before, ":abcdefghijklmnopqrstuvwxyz"), "<")
	switch assigns, calls := forms.assigns.FindString(after), forms.calls.FindString(after); {
	case ends("</"), strings.EqualFold(d.text[l.from:l.to], "key") && strings.HasPrefix(after, `="`) && strings.LastIndexByte(before, '<') > strings.LastIndexByte(before, '>'):
	case opensTag && forms.element.MatchString(after):
		if l.how == sure {
			d.hideElement(l.to + len(forms.element.FindString(after)))
		}
	case assigns == "" && strings.ContainsAny(before, `:=>"`) && forms.named.MatchString(before):
		d.hidePaired(l)
	case assigns == "=" && ends(`"`, "'") && l.how == sure && d.quotedAt(l.from-1) > l.to+2-l.from: // "PASSWORD=a b"
		d.hide(l.to+1, l.from+d.quotedAt(l.from-1)-2)
	case assigns != "":
		if !isSubject(d.text[:l.to+1]) {
			d.hideValue(l, l.to+len(assigns))
		}
	case d.text[l.from] == '-' && l.how == sure && forms.nextItem.MatchString(after):
		d.hideValue(l, l.to+len(forms.nextItem.FindString(after)))
	case (ends("\n[") || before == "[") && strings.HasPrefix(after, "]") && l.how == sure:
		d.hideSection(l.to)
	case strings.HasPrefix(after, `("`) && l.how == sure && strings.Contains(strings.ToLower(d.text[l.from:l.to]), "credential"):
		d.hideBracketed(l, l.to)
	case calls != "" && l.how == sure:
		// In a list of names, the next is no value.
		if at := l.to + len(calls); strings.IndexAny(d.text[at:min(len(d.text), at+1)], `"'`) == 0 && (ends("(", `("`, `('`, "{", `( '`, `( "`, `{"`, `<<"`, `['`, `["`, " :") || after[0] == '(') {
			d.hideValue(l, at)
		}
	case !ends("/"):
		d.hideDirective(l)
	}
}

// hidePaired is for a label that is itself a value: name: DB_PASSWORD, with value: x beside it.
func (d *document) hidePaired(l label) {
	forms := aroundLabels()
	after := d.text[l.to:min(len(d.text), l.to+near)]
	if next := forms.nextName.FindStringIndex(after); next != nil {
		after = after[:next[0]]
	}
	at := forms.value.FindStringIndex(after)
	tag := forms.element.FindString(strings.TrimLeft(after, `"'`))
	switch {
	case at != nil && after[at[1]-1] == '>' && after[at[0]] == '<':
		d.hideElement(l.to + at[1])
	case at != nil:
		d.hideValue(label{from: l.to + at[0], how: sure}, l.to+at[1])
	case tag != "":
		d.hideElement(l.to + strings.IndexByte(after, '>') + 1)
	default:
		start := max(0, l.from-near)
		if at := forms.valueBefore.FindStringSubmatchIndex(d.text[start:l.from]); at != nil {
			d.hide(start+at[2], start+at[3])
		}
	}
}

// hideElement hides the content of an XML element.
func (d *document) hideElement(from int) {
	if strings.HasSuffix(d.text[:from], "/>") {
		return
	}
	rest, skip := d.text[from:min(len(d.text), from+16*near)], 0
	if strings.HasPrefix(strings.TrimSpace(rest), "<![CDATA[") {
		skip = max(0, strings.Index(rest, "]]>"))
	} else if inner := strings.TrimSpace(rest); strings.HasPrefix(inner, "<") && !strings.HasPrefix(inner, "<value") {
		return // its children have labels of their own
	}
	if end := strings.Index(rest[skip:], "</"); end >= 0 {
		d.hide(from, from+skip+end)
	}
}

// hideValue hides the value that starts at a byte, as far as any format would take it to go.
func (d *document) hideValue(l label, at int) {
	forms := aroundLabels()
	if next := strings.TrimLeft(d.text[at:min(len(d.text), at+near)], " \t\r\n"); strings.HasSuffix(d.text[:l.from], `"`) && strings.HasPrefix(next, `"`) {
		at += strings.IndexByte(d.text[at:], '"') // JSON may break the line anywhere
	}
	lineStart, lineEnd := d.line(at)
	rest := strings.TrimRight(d.text[at:lineEnd], " \t\r")
	lead := d.text[min(lineStart, l.from):l.from]
	depth := len(lead) - len(strings.TrimLeft(lead, " \t-"))
	bare := strings.Trim(rest, `"',; `)
	if l.how == maybe && !l.all && (rest == "" || rest[0] == '{' || rest[0] == '[' || isKnown(bare) || isPath(bare) || isNumber(bare) || namesAnother(rest)) ||
		strings.HasSuffix(strings.ToLower(d.text[l.from:max(l.from, l.to)]), "tokens") && isNumber(bare) ||
		slices.Contains(settings, strings.ToLower(bare)) {
		return
	}
	switch quoted, heredoc := d.quotedAt(at), forms.heredoc.FindStringSubmatch(rest); {
	case quoted > 0 && (at+quoted == len(d.text) || !isRunByte(d.text[at+quoted])):
		d.hide(at, at+quoted)
	case forms.block.MatchString(rest):
		d.hideBlock(l, at, depth, strings.ContainsAny(rest, "|>"))
	case heredoc != nil:
		body, _, _ := strings.Cut(d.text[lineEnd:], heredoc[1])
		d.hide(lineEnd, lineEnd+len(body))
	case opensList(rest) && d.hideBracketed(l, at):
	case startsEntry(lead) || strings.HasPrefix(rest, "'") || strings.HasPrefix(rest, `"`):
		// A phrase goes whole, with the lines that continue it.
		for strings.HasSuffix(strings.TrimRight(d.text[at:lineEnd], "\r"), `\`) && lineEnd+1 < len(d.text) {
			_, lineEnd = d.line(lineEnd + 1)
		}
		d.hide(at, at+valueLength(d.text[at:lineEnd]))
		if strings.HasSuffix(strings.TrimRight(d.text[:at], " \t"), ":") && strings.Trim(lead, " -") == "" {
			d.below(at, depth, func(from, to int) {
				if entry := forms.entry.FindString(d.text[from:to]); strings.TrimSpace(entry) == "" {
					d.hide(from, to)
				}
			})
		}
	case l.how == sure:
		word, _, _ := strings.Cut(rest, " ")
		if end := strings.IndexAny(word, `&;"'`); end > 0 && strings.ContainsAny(word[end:], `="'`) { // the next setting of a URL or a DSN
			word = word[:end]
		}
		d.hide(at, at+len(word))
	}
}

// namesAnother is true of a value that is itself a label, as in "key": "password".
func namesAnother(value string) bool {
	value = strings.TrimLeft(value, `\"'`)
	end := strings.IndexFunc(value+" ", func(r rune) bool { return r > unicode.MaxASCII || !isLabelByte(byte(r)) })
	return labelOf(value[:end]) == sure
}

// opensList tells a list or a mapping from a password that starts with a bracket.
func opensList(rest string) bool {
	kind := strings.IndexByte("[{(", rest[0])
	return kind >= 0 && (len(rest) == 1 || strings.IndexByte(` "'\`, rest[1]) >= 0 || strings.IndexByte(rest, "]})"[kind]) > 0 && strings.Contains(rest, ", "))
}

// startsEntry is true if the label after lead is the key of its line, and not a word in a sentence.
func startsEntry(lead string) bool {
	words := strings.Fields(strings.Trim(lead, " \t-+#;/*\"'$:@"))
	return len(words) == 0 || len(words) == 1 && all(words[0], isLabelByte)
}

var nextSetting = sync.OnceValue(func() *regexp.Regexp { return regexp.MustCompile(`[ ;][A-Za-z_]{3,}=\S`) })

// valueLength ends a value where a line of settings goes on to the next.
func valueLength(rest string) int {
	if at := nextSetting().FindStringIndex(rest); at != nil && isKnown(strings.ToLower(rest[at[0]+1:at[1]-2])) {
		return at[0]
	}
	return len(rest)
}

// quotedAt returns the length of the string in quotes that starts at a byte, or 0.
func (d *document) quotedAt(at int) int {
	return len(aroundLabels().quoted.FindString(d.text[at:min(len(d.text), at+16*near)]))
}

// hideBlock hides what is indented under a label. Unless that is literal text, it keeps the keys.
func (d *document) hideBlock(l label, at, depth int, literal bool) {
	keyDepth := -1
	d.below(at, depth, func(from, to int) {
		line := d.text[from:to]
		entry := aroundLabels().entry.FindStringSubmatch(line)
		switch inValue := keyDepth >= 0 && indentOf(line) > keyDepth; {
		case literal || inValue:
			d.hide(from, to)
		case l.all || !slices.Contains(references, strings.ToLower(entry[1])):
			d.hide(from+len(entry[0]), to)
			if keyDepth = -1; len(entry[0]) < len(line) {
				keyDepth = indentOf(line)
			}
		}
	})
}

// hideSection hides the values in a section of an INI file, up to the next section.
func (d *document) hideSection(at int) {
	section, _, _ := strings.Cut(d.text[at:], "\n[")
	for line := range strings.Lines(section) {
		if entry := aroundLabels().entry.FindStringSubmatch(line); entry[1] != "" && !slices.Contains(references, strings.ToLower(entry[1])) {
			d.hide(at+len(entry[0]), at+len(line))
		}
		at += len(line)
	}
}

// hideBracketed hides the values in a list or a mapping, and reports whether it found the end of that.
func (d *document) hideBracketed(l label, at int) bool {
	if at < d.inBrackets {
		return true
	}
	depth, key := 0, ""
	for i := at; i < len(d.text); {
		length := 1
		d.inBrackets = i
		switch c := d.text[i]; {
		case strings.IndexByte("[{(", c) >= 0:
			depth++
		case strings.IndexByte("]})", c) >= 0:
			if depth--; depth == 0 {
				return i+1 == len(d.text) || !isRunByte(d.text[i+1]) && i > at // {SHA}x is one value
			}
		case !isSpace(c) && strings.IndexByte(",:=>", c) < 0:
			if length = d.quotedAt(i); length == 0 {
				if length = strings.IndexAny(d.text[i:], " \t\r\n,:=[]{}()"); length < 0 {
					length = len(d.text) - i
				}
			}
			if next := strings.TrimLeft(d.text[i+length:], " "); strings.HasPrefix(next, ":") || strings.HasPrefix(next, "=") {
				key = strings.ToLower(strings.Trim(d.text[i:i+length], `\"'`))
			} else if l.all || !slices.Contains(references, key) {
				d.hide(i, i+length)
			}
		}
		i += length
	}
	return false
}

// fillers may stand between a label and its value, as in "the password is x" and "enable secret 5 x".
var fillers = strings.Fields("is was to now set 0 5 7 8 9 encrypted cipher simple plain ascii-text basic bearer = --")

// hideDirective is for a label that only space parts from its value. So it is in a sentence, where known words follow.
func (d *document) hideDirective(l label) {
	lineStart, lineEnd := d.line(l.from)
	if l.to >= lineEnd {
		return
	}
	name, lead := d.text[l.from:l.to], strings.TrimSpace(d.text[lineStart:l.from])
	rest := strings.TrimRight(d.text[l.to:lineEnd], " \t\r")
	end := l.to + len(rest)
	if rest = strings.TrimPrefix(strings.TrimPrefix(rest, `"`), `'`); rest == "" || !isSpace(rest[0]) || strings.HasSuffix(name, ".") {
		return
	}
	for filled := false; ; filled = true {
		rest = strings.TrimLeft(rest, " \t")
		word := rest
		if space := strings.IndexAny(rest, " \t"); space >= 0 {
			word = rest[:space]
		}
		bare, at, last := strings.TrimRight(word, ".,;:!)"), end-len(rest), word == rest
		switch quoted := d.quotedAt(at); {
		case !last && slices.Contains(fillers, strings.ToLower(word)):
			rest = rest[len(word):]
			continue
		case l.how == maybe && !strings.EqualFold(name, "authorization") && (lead != "" && !strings.Contains(name, "-") || isKnown(strings.Trim(bare, `"`))):
		case quoted > 0:
			d.hide(at, at+quoted)
		case word == "{":
			d.hideBracketed(l, at)
		case bare == "", isPath(bare), slices.Contains(settings, strings.ToLower(bare)):
		case (isKnown(bare) || isNumber(bare) && len(bare) < 4 || isAddress(bare)) && (!last || filled || lead != "" && isWord(name) && isProse(lead) || strings.HasSuffix(bare, "ed")):
		case lead == "":
			d.hide(at, at+len(strings.TrimSuffix(rest, ";")))
		default:
			d.hide(at, at+len(strings.TrimSuffix(word, ";")))
		}
		return
	}
}

// isProse is false of the start of a line in .netrc or haproxy.cfg.
func isProse(lead string) bool {
	first, _, _ := strings.Cut(lead, " ")
	return !slices.Contains([]string{"machine", "login", "default", "user", "username", "enable"}, first)
}
