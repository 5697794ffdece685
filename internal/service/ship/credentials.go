package ship

import (
	"errors"
	"fmt"
	"os"
	"regexp"
	"strings"

	"github.com/procwitness/procwitness/internal/textfile"
)

const maxFile = 1 << 20

type accessKeys struct{ id, secret, token string }

// credentials reads the keys from the one place that the configuration names. The providers of
// minio-go are not used: they fall back to the home directory, run programs and ask metadata services.
func (c Config) credentials() (accessKeys, error) {
	if c.CredentialsFile == "" {
		for _, v := range [][2]string{{"access_key_env", c.AccessKeyEnv}, {"secret_key_env", c.SecretKeyEnv}} {
			if os.Getenv(v[1]) == "" {
				return accessKeys{}, fmt.Errorf("the environment variable that %s names is not set", v[0])
			}
		}
		return accessKeys{os.Getenv(c.AccessKeyEnv), os.Getenv(c.SecretKeyEnv), os.Getenv(c.SessionTokenEnv)}, nil
	}
	data, err := textfile.ReadText(c.CredentialsFile, maxFile)
	if err != nil {
		return accessKeys{}, fmt.Errorf("credentials_file: %w", err)
	}
	keys, err := parseCredentials(data)
	if err != nil {
		return keys, fmt.Errorf("%s %w", c.CredentialsFile, err)
	}
	return keys, nil
}

// setting matches "name = value". The value may be in quotes. A comment after it needs a space in front.
var setting = regexp.MustCompile(`^(?:export\s+)?(\w+)\s*[=:]\s*(?:"(.*?)"|'(.*?)'|(.*?))(?:\s+[#;].*)?$`)

// parseCredentials reads the default profile of an AWS credentials file, or the same names from an
// environment file. It uses no INI library: those give a meaning to backticks and backslashes, and a
// secret may hold any character.
func parseCredentials(data []byte) (accessKeys, error) {
	profile, isDefault := map[string]string{}, true
	for line := range strings.Lines(string(data)) {
		line = strings.TrimSpace(line)
		if heading, ok := strings.CutPrefix(line, "["); ok {
			name, _, _ := strings.Cut(heading, "]")
			isDefault = strings.EqualFold(strings.TrimSpace(name), "default")
		} else if m := setting.FindStringSubmatch(line); m != nil && isDefault {
			profile[strings.ToLower(m[1])] = m[2] + m[3] + m[4]
		}
	}
	keys := accessKeys{profile["aws_access_key_id"], profile["aws_secret_access_key"], profile["aws_session_token"]}
	if keys.id == "" || keys.secret == "" {
		return accessKeys{}, errors.New("needs aws_access_key_id and aws_secret_access_key, under [default] or under no heading")
	}
	return keys, nil
}
