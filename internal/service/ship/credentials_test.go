package ship

import (
	"fmt"
	"strings"
	"testing"
	"unicode"
	"unicode/utf8"
)

func FuzzASecretIsReadWhole(f *testing.F) {
	for _, secret := range []string{
		"a#b", "a;b", "#a", ";a", "a#", `a\`, "`a", "`a`", `"""a`, `"a`, `a'`, `a"#b`, "a=b:c", "%(aws_access_key_id)s", "$HOME", "[a]", "pä§",
	} {
		f.Add(secret)
	}
	f.Fuzz(func(t *testing.T, secret string) {
		_, _ = parseCredentials([]byte(secret))
		if secret == "" || !utf8.ValidString(secret) || strings.ContainsFunc(secret, unicode.IsSpace) {
			return
		}
		forms := []string{`aws_secret_access_key="%s"`, `export AWS_SECRET_ACCESS_KEY='%s' # it's "new"`}
		if first := secret[0]; first != secret[len(secret)-1] || first != '"' && first != '\'' {
			forms = append(forms, "aws_secret_access_key = %s", "aws_secret_access_key: %s ; of May", "AWS_SECRET_ACCESS_KEY=%s\r")
		}
		for _, form := range forms {
			file := "[default] # ours\n" + fmt.Sprintf(form, secret) + "\naws_access_key_id = id\n# aws_session_token = old\n[other]\naws_access_key_id = no"
			if got, err := parseCredentials([]byte(file)); err != nil || got != (accessKeys{id: "id", secret: secret}) {
				t.Errorf("%q gives %q, %v", file, got, err)
			}
		}
	})
}

func TestQuotesKeepTheSpacesOfASecret(t *testing.T) {
	if got, err := parseCredentials([]byte("aws_access_key_id=a b\naws_secret_access_key = ' c # d' # e")); got != (accessKeys{id: "a b", secret: " c # d"}) {
		t.Errorf("%q, %v", got, err)
	}
}

func TestBadCredentialsAreRefusedWithoutQuotingThem(t *testing.T) {
	for _, text := range []string{"[hunter2", "aws_secret_access_key = `hunter2", "[other]\naws_access_key_id=a\naws_secret_access_key=hunter2"} {
		if _, err := parseCredentials([]byte(text)); err == nil || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%q: %v", text, err)
		}
	}
}
