// Package keys reads and writes Ed25519 keys in the PEM forms that openssl uses. It imports only the
// standard library and textfile.
package keys

import (
	"crypto/ed25519"
	"crypto/x509"
	"encoding/pem"
	"errors"
	"fmt"

	"github.com/procwitness/procwitness/internal/textfile"
)

const (
	privateType = "PRIVATE KEY"
	publicType  = "PUBLIC KEY"
	maxFile     = 1 << 20
)

// PrivatePEM returns key as PKCS #8.
func PrivatePEM(key ed25519.PrivateKey) []byte {
	der, _ := x509.MarshalPKCS8PrivateKey(key) // fails only for a type that it does not know
	return pem.EncodeToMemory(&pem.Block{Type: privateType, Bytes: der})
}

// PublicPEM returns key as a SubjectPublicKeyInfo.
func PublicPEM(key ed25519.PublicKey) []byte {
	der, _ := x509.MarshalPKIXPublicKey(key) // fails only for a type that it does not know
	return pem.EncodeToMemory(&pem.Block{Type: publicType, Bytes: der})
}

// ParsePublic returns the one or more keys in PEM text.
func ParsePublic(data []byte) ([]ed25519.PublicKey, error) {
	return parse[ed25519.PublicKey](data, publicType, x509.ParsePKIXPublicKey)
}

// LoadPublic returns the one or more keys in a file.
func LoadPublic(path string) ([]ed25519.PublicKey, error) { return load(path, ParsePublic) }

// LoadPrivate returns the key in a file.
func LoadPrivate(path string) (ed25519.PrivateKey, error) {
	found, err := load(path, func(data []byte) ([]ed25519.PrivateKey, error) {
		return parse[ed25519.PrivateKey](data, privateType, x509.ParsePKCS8PrivateKey)
	})
	if err != nil {
		return nil, err
	}
	if len(found) > 1 {
		return nil, fmt.Errorf("%s: holds %d private keys; keep one", path, len(found))
	}
	return found[0], nil
}

func load[K any](path string, parse func([]byte) ([]K, error)) ([]K, error) {
	data, err := textfile.ReadText(path, maxFile)
	if err != nil {
		return nil, err
	}
	found, err := parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return found, nil
}

func parse[K any](data []byte, want string, fromDER func([]byte) (any, error)) ([]K, error) {
	var found []K
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != want {
			return nil, fmt.Errorf("holds a PEM %q where a %q is needed ('procwitness keygen' makes KEY to sign with and KEY.pub to trust)", block.Type, want)
		}
		parsed, err := fromDER(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("the key is damaged: %w", err)
		}
		key, ok := parsed.(K)
		if !ok {
			return nil, errors.New("the key is not Ed25519 ('procwitness keygen' makes one)")
		}
		found = append(found, key)
	}
	if len(found) == 0 {
		return nil, fmt.Errorf("holds no PEM %q ('procwitness keygen' makes one)", want)
	}
	return found, nil
}
