package ship

import (
	"fmt"
	"os"
	"strings"

	"github.com/minio/minio-go/v7/pkg/credentials"

	"github.com/procwitness/procwitness/internal/textfile"
)

const maxSecretFile = 1 << 20

// credentials reads the keys from the one place that the configuration names. The providers of
// minio-go are not used: they fall back to the home directory, run programs and ask metadata services.
func (c Config) credentials() (credentials.Value, error) {
	if c.CredentialsFile == "" {
		for _, v := range [][2]string{{"access_key_env", c.AccessKeyEnv}, {"secret_key_env", c.SecretKeyEnv}} {
			if os.Getenv(v[1]) == "" {
				return credentials.Value{}, fmt.Errorf("the environment variable that %s names is not set", v[0])
			}
		}
		return credentials.Value{
			AccessKeyID: os.Getenv(c.AccessKeyEnv), SecretAccessKey: os.Getenv(c.SecretKeyEnv), SessionToken: os.Getenv(c.SessionTokenEnv),
		}, nil
	}
	data, err := readText(c.CredentialsFile)
	if err != nil {
		return credentials.Value{}, fmt.Errorf("credentials_file: %w", err)
	}
	keys := parseCredentials(string(data))
	if keys.AccessKeyID == "" || keys.SecretAccessKey == "" {
		return keys, fmt.Errorf("%s needs aws_access_key_id and aws_secret_access_key, under [default] or under no heading", c.CredentialsFile)
	}
	return keys, nil
}

func readText(path string) ([]byte, error) {
	data, err := textfile.ReadFile(path, maxSecretFile)
	if err != nil {
		return nil, err
	}
	return textfile.Decode(data)
}

// parseCredentials reads the default profile of an AWS credentials file, or the same names from an
// environment file.
func parseCredentials(text string) (keys credentials.Value) {
	wanted := true
	for line := range strings.Lines(text) {
		if line = strings.TrimSpace(line); strings.HasPrefix(line, "[") {
			wanted = strings.HasPrefix(line, "[default]")
		}
		name, value, _ := strings.Cut(strings.TrimPrefix(line, "export "), "=")
		// No key holds a space, so whatever follows one is a comment.
		words := strings.Fields(value)
		if !wanted || len(words) == 0 {
			continue
		}
		switch value = strings.Trim(words[0], `"'`); strings.ToLower(strings.TrimSpace(name)) {
		case "aws_access_key_id":
			keys.AccessKeyID = value
		case "aws_secret_access_key":
			keys.SecretAccessKey = value
		case "aws_session_token":
			keys.SessionToken = value
		}
	}
	return keys
}
