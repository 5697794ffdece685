package redact

import (
	"slices"
	"strings"
	"sync"
)

// A name is that of a secret if it ends in one of secretEndings, or if its last word is one of
// secretWords. So --password-file and --bypass are not.
const (
	secretEndings = "password passwd passphrase secret token credential credentials signature bearer cookie " +
		"authorization apikey accesskey secretkey privatekey accountkey licensekey encryptionkey masterkey keybase " +
		"requirepass storepass keypass sshpass dbpass userpass masterauth passcode bindpw rootpw authtok"
	secretWords = "pass pw pwd auth sig passin passout pin otp psk"
)

var secretNames = sync.OnceValues(func() (endings, words []string) {
	return strings.Fields(secretEndings), strings.Fields(secretWords)
})

func isNameSeparator(r rune) bool { return r == '-' || r == '_' || r == '.' }

func namesSecret(name string) bool {
	endings, words := secretNames()
	parts := strings.FieldsFunc(strings.ToLower(name), isNameSeparator)
	if len(parts) == 0 || parts[0] == "no" {
		return false
	}
	joined := strings.Join(parts, "")
	return slices.Contains(words, parts[len(parts)-1]) ||
		slices.ContainsFunc(endings, func(ending string) bool { return strings.HasSuffix(joined, ending) })
}

// namesKey is true of a name whose value is a key as often as it is the path of one.
func namesKey(name string) bool { return strings.HasSuffix(strings.ToLower(name), "key") }

// shortSecret is how a well-known program takes a secret under a letter.
type shortSecret struct {
	letters  string
	attached bool // only as -pSECRET
}

func shortSecretOf(program string) (shortSecret, bool) {
	is := func(prefixes ...string) bool {
		return slices.ContainsFunc(prefixes, func(prefix string) bool { return strings.HasPrefix(program, prefix) })
	}
	switch {
	case is("mysql", "mariadb", "7z", "unrar"):
		return shortSecret{"p", true}, true
	case is("sshpass", "mongo", "cqlsh"), program == "login":
		return shortSecret{letters: "p"}, true
	case is("redis-cli", "valkey-cli"):
		return shortSecret{letters: "a"}, true
	case is("ipmitool", "sqlcmd", "mosquitto_", "unzip"), program == "zip": //nolint:misspell // the broker's name
		return shortSecret{letters: "P"}, true
	case is("ldap"):
		return shortSecret{letters: "w"}, true
	case program == "curl":
		return shortSecret{letters: "uUb"}, true
	case program == "openssl":
		return shortSecret{letters: "kK"}, true
	}
	return shortSecret{}, false
}

// knownSecret redacts a word that the word before it, or its own start, shows to be a secret.
func (l *commandLine) knownSecret(word string) (clean string, known bool) {
	if word != "" && word != "=" && l.followsSecretName(word) {
		return Mark, true
	}
	// The second name is that in --env=NAME=VALUE.
	for start, names := 0, 0; names < 2; names++ {
		name, value, _ := strings.Cut(word[start:], "=")
		if value == "" || !isName(name, "-_.:") {
			break
		}
		if start += len(name) + 1; isSecretUnder(name, value) {
			return word[:start] + Mark, true
		}
	}
	if at, _ := l.secretLetter(word); at > 0 && at+1 < len(word) {
		return word[:at+1] + Mark, true
	}
	return "", false
}

func (l *commandLine) followsSecretName(word string) bool {
	if at, option := l.secretLetter(l.previous); at > 0 && at+1 == len(l.previous) && !option.attached {
		return true
	}
	if strings.HasPrefix(word, "--") && isKnown(word[2:]) {
		return false // the option before it takes no value
	}
	if strings.HasPrefix(l.previous, "-") {
		return isName(l.previous, "-_.") && isSecretUnder(l.previous, word)
	}
	if l.prose && isKnown(strings.TrimRight(word, ".,!")) { // as in "password authentication failed"
		return false
	}
	// As in "config set password VALUE", in SQL and in the commands of Redis.
	return slices.Contains([]string{"password", "requirepass", "masterauth", "bearer", "obscure"}, strings.ToLower(l.previous)) ||
		l.previous == "AUTH"
}

func isSecretUnder(name, value string) bool {
	if slices.Contains([]string{"-u", "-U", "--user", "--proxy-user"}, name) {
		return strings.ContainsAny(value, ":%") && !strings.Contains(value, "://")
	}
	return namesSecret(name) || namesKey(name) && !isPath(value)
}

// secretLetter finds the letter of a secret among short options, which may be joined as in -su.
func (l *commandLine) secretLetter(word string) (at int, option shortSecret) {
	if !strings.HasPrefix(word, "-") {
		return 0, option
	}
	for i := 1; i < min(len(word), 1+maxCluster) && isLetter(word[i]); i++ {
		for _, option := range l.shortSecrets {
			if strings.IndexByte(option.letters, word[i]) >= 0 {
				return i, option
			}
		}
	}
	return 0, option
}

// withoutKnownForms looks inside one argument, which may be a script, a header, JSON or a DSN.
func (l *commandLine) withoutKnownForms(word string) string {
	word = hideForms(word)
	if gapLength(word) == 0 && wordLength(word) == len(word) {
		return word
	}
	return l.script(word)
}

// mayNameSecret is a quick test that is true of every name of a secret.
func mayNameSecret(text string) bool {
	endings, words := secretNames()
	text = strings.ToLower(text)
	has := func(word string) bool { return strings.Contains(text, word) }
	return has("key") || slices.ContainsFunc(endings, has) || slices.ContainsFunc(words, has)
}
