package keys

import (
	"crypto/ecdh"
	"crypto/rand"
	"crypto/x509"
	"encoding/pem"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestKeysAsPeopleHandThemOver(t *testing.T) {
	path := filepath.Join(t.TempDir(), "key")
	if err := Generate(path); err != nil {
		t.Fatal(err)
	}
	private, err := LoadPrivate(path)
	if err != nil {
		t.Fatal(err)
	}
	public, err := os.ReadFile(path + ".pub")
	if err != nil {
		t.Fatal(err)
	}
	if got, err := ParsePublic([]byte(strings.ReplaceAll(string(public)+"the same again\n"+string(public), "\n", "\r\n"))); err != nil || len(got) != 2 || !got[1].Equal(private.Public()) {
		t.Errorf("%v, %v", got, err)
	}

	x25519, _ := ecdh.X25519().GenerateKey(rand.Reader)
	der, _ := x509.MarshalPKIXPublicKey(x25519.PublicKey())
	for data, says := range map[string]string{
		string(PrivatePEM(private)): `"PRIVATE KEY" where a "PUBLIC KEY" is needed`,
		"ssh-ed25519 AAAA":          "holds no PEM",
		string(pem.EncodeToMemory(&pem.Block{Type: publicType, Bytes: der})):      "not Ed25519",
		string(pem.EncodeToMemory(&pem.Block{Type: publicType, Bytes: der[:20]})): "damaged",
	} {
		if _, err := ParsePublic([]byte(data)); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("want %q, got %v", says, err)
		}
	}
}
