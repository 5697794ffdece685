package ship

import (
	"cmp"
	"errors"
	"fmt"
	"os"

	"gopkg.in/ini.v1"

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

// parseCredentials reads the default profile of an AWS credentials file, or the same names from an
// environment file.
func parseCredentials(data []byte) (accessKeys, error) {
	file, err := ini.LoadSources(ini.LoadOptions{Insensitive: true, SkipUnrecognizableLines: true}, data)
	if err != nil {
		// The library's error quotes the line, which may hold a secret.
		return accessKeys{}, errors.New("is not an INI file: check its brackets and quotes")
	}
	profile := file.Section(ini.DefaultSection).KeysHash()
	value := func(name string) string { return cmp.Or(profile[name], profile["export "+name]) }
	keys := accessKeys{value("aws_access_key_id"), value("aws_secret_access_key"), value("aws_session_token")}
	if keys.id == "" || keys.secret == "" {
		return accessKeys{}, errors.New("needs aws_access_key_id and aws_secret_access_key, under [default] or under no heading")
	}
	return keys, nil
}
