package evidence

import (
	"crypto/sha256"
	"encoding/hex"
	"strings"

	"github.com/go-json-experiment/json/jsontext"
)

const digestPrefix = "sha256:"

func hexSHA256(data []byte) string {
	sum := sha256.Sum256(data)
	return hex.EncodeToString(sum[:])
}

func isDigest(s string) bool {
	digits, ok := strings.CutPrefix(s, digestPrefix)
	return ok && len(digits) == 2*sha256.Size && strings.Trim(digits, "0123456789abcdef") == ""
}

// canonicalSHA256 returns the hex digest of the RFC 8785 form of doc.
func canonicalSHA256(doc []byte) (string, error) {
	value := jsontext.Value(doc).Clone()
	if err := value.Canonicalize(); err != nil {
		return "", err
	}
	return hexSHA256(value), nil
}
