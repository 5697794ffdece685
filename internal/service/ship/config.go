// Package ship copies every stored bundle, and a flat summary of it, to S3-compatible storage.
//
// It follows the store with a cursor from a goroutine of its own, so nothing that collects ever waits
// for it. It imports store, evidence and report, and talks only to the endpoint that is configured.
package ship

import (
	"cmp"
	"fmt"
	"net/url"
	"path/filepath"
	"slices"
	"strings"

	"github.com/minio/minio-go/v7/pkg/s3utils"
)

// Config is the [ship] table. `make docs` reads the comment after each key. Its zero value ships nothing.
type Config struct {
	Endpoint        string `toml:"endpoint"`          // † The URL of the S3-compatible server. Without it nothing is shipped
	Bucket          string `toml:"bucket"`            // † The name of the bucket, which must exist already
	Prefix          string `toml:"prefix"`            // † A path to put before the key of every object
	Region          string `toml:"region"`            // † The bucket's region. The default is the one in an Amazon endpoint's name, or else `us-east-1`
	CAFile          string `toml:"ca_file"`           // † A PEM file of certificate authorities to trust instead of the system's
	CredentialsFile string `toml:"credentials_file"`  // † An INI file with `aws_access_key_id`, `aws_secret_access_key` and, if needed, `aws_session_token`
	AccessKeyEnv    string `toml:"access_key_env"`    // † The environment variable that holds the access key. Use this and the next two instead of `credentials_file`
	SecretKeyEnv    string `toml:"secret_key_env"`    // † The environment variable that holds the secret key
	SessionTokenEnv string `toml:"session_token_env"` // † The environment variable that holds the session token, if there is one
}

// Enabled reports whether there is anywhere to ship to.
func (c Config) Enabled() bool { return c.Endpoint != "" }

// Validate calls fault for each key that is wrong. It reads no file, and repeats no value that could
// be a secret put in the wrong place.
func (c Config) Validate(fault func(key, cause string)) {
	if !c.Enabled() {
		if c != (Config{}) {
			fault("endpoint", "is missing, and there is no default")
		}
		return
	}
	if u, err := url.Parse(c.Endpoint); err != nil || (u.Scheme != "https" && u.Scheme != "http") || u.Hostname() == "" ||
		u.User != nil || strings.Trim(u.Path, "/") != "" || u.RawQuery != "" || u.Fragment != "" {
		fault("endpoint", `must be a URL such as "https://s3.example.com", without a bucket, a path or a password`)
	} else if c.CAFile != "" && u.Scheme == "http" {
		fault("ca_file", "would do nothing, as the endpoint is not https")
	} else if named := s3utils.GetRegionFromURL(*u); named != "" && named != c.region(*u) {
		fault("region", fmt.Sprintf("is not %q, which the endpoint names", named))
	}
	if c.Bucket == "" {
		fault("bucket", "is missing")
	} else if err := s3utils.CheckValidBucketName(c.Bucket); err != nil {
		fault("bucket", fmt.Sprintf("is %.80q: %v", c.Bucket, err))
	}
	if prefix := c.prefix(); prefix != "" && (len(prefix) > 256 || slices.ContainsFunc(strings.Split(prefix, "/"), badSegment)) {
		fault("prefix", `must be a path such as "prod/procwitness": up to 256 letters, digits, dots, hyphens, underscores and slashes`)
	}
	if !only(c.Region, keyLetters) {
		fault("region", `must be a name such as "eu-west-1"`)
	}
	for _, file := range [][2]string{{"ca_file", c.CAFile}, {"credentials_file", c.CredentialsFile}} {
		if file[1] != "" && !filepath.IsAbs(file[1]) {
			fault(file[0], "must be an absolute path")
		}
	}
	c.validateCredentials(fault)
}

func (c Config) validateCredentials(fault func(key, cause string)) {
	variables := [][2]string{{"access_key_env", c.AccessKeyEnv}, {"secret_key_env", c.SecretKeyEnv}, {"session_token_env", c.SessionTokenEnv}}
	for _, v := range variables {
		if v[1] != "" && c.CredentialsFile != "" {
			fault(v[0], "cannot be used together with credentials_file")
		} else if !only(v[1], alphanumerics+"_") {
			fault(v[0], "must be the name of an environment variable, not its value")
		}
	}
	if c.CredentialsFile == "" && (c.AccessKeyEnv == "" || c.SecretKeyEnv == "") {
		fault("credentials_file", "is missing: set it, or both access_key_env and secret_key_env")
	}
}

const (
	alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	// keyLetters need no escaping in an object's key, a URL, a file name or a glob.
	keyLetters = alphanumerics + "._-"
)

func only(s, letters string) bool { return strings.Trim(s, letters) == "" }

func badSegment(s string) bool { return only(s, ".") || !only(s, keyLetters) }

func (c Config) region(endpoint url.URL) string {
	return cmp.Or(c.Region, s3utils.GetRegionFromURL(endpoint), "us-east-1")
}

func (c Config) prefix() string { return strings.Trim(c.Prefix, "/") }

// destination identifies where bundles go, so that a new place gets the whole store.
func (c Config) destination() string {
	return strings.TrimRight(c.Endpoint, "/") + "/" + c.Bucket + "/" + c.prefix()
}
