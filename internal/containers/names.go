package containers

import (
	"strings"

	"github.com/procwitness/procwitness/internal/redact"
)

const (
	alphanumerics = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789"
	maxName       = 253
	maxImage      = 512
)

// clean returns a name that a runtime could have accepted, and nothing for any other text.
func clean(text, signs string, limit int) string {
	if text == "" || len(text) > limit || !strings.Contains(alphanumerics, text[:1]) || strings.Trim(text, alphanumerics+signs) != "" {
		return ""
	}
	return redact.Label(text)
}

func cleanName(text string) string { return clean(text, "_.-", maxName) }

// cleanImage lets no "user:password@" through: a reference has an @ only before its digest.
func cleanImage(text string) string {
	if _, digest, ok := strings.Cut(text, "@"); ok {
		algorithm, hex, _ := strings.Cut(digest, ":")
		if algorithm != "sha256" && algorithm != "sha512" || strings.Trim(hex, "0123456789abcdef") != "" {
			return ""
		}
	}
	return clean(text, "_.-:/@[]", maxImage)
}

func podName(namespace, pod string) string {
	if namespace, pod = cleanName(namespace), cleanName(pod); namespace == "" || pod == "" {
		return ""
	}
	return namespace + "/" + pod
}
