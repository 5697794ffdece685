package daemonlab

import (
	"crypto/ecdsa"
	"crypto/elliptic"
	"crypto/rand"
	"crypto/x509"
	"crypto/x509/pkix"
	"encoding/pem"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"testing"
	"time"
)

// Identity is a certificate and its key, in files.
type Identity struct {
	CertFile, KeyFile string
	cert              *x509.Certificate
	key               *ecdsa.PrivateKey
}

// NewAuthority makes a certificate authority.
func NewAuthority(t testing.TB) *Identity {
	return issue(t, nil, &x509.Certificate{Subject: pkix.Name{CommonName: rand.Text()}, IsCA: true, BasicConstraintsValid: true, KeyUsage: x509.KeyUsageCertSign})
}

// Client issues a certificate with a common name and any alternative names.
func (ca *Identity) Client(t testing.TB, common string, alternative ...string) *Identity {
	return issue(t, ca, &x509.Certificate{Subject: pkix.Name{CommonName: common}, DNSNames: alternative, ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageClientAuth}})
}

// Server issues a certificate for the loopback address, and any others.
func (ca *Identity) Server(t testing.TB, addresses ...net.IP) *Identity {
	return issue(t, ca, &x509.Certificate{IPAddresses: append(addresses, net.IPv4(127, 0, 0, 1)), ExtKeyUsage: []x509.ExtKeyUsage{x509.ExtKeyUsageServerAuth}})
}

// TLSTable is the start of a [tls] table on a free loopback port.
func TLSTable(server, clientCA *Identity) string {
	return fmt.Sprintf("\n[tls]\nlisten = '127.0.0.1:0'\ncert_file = %q\nkey_file = %q\nclient_ca_file = %q\n", server.CertFile, server.KeyFile, clientCA.CertFile)
}

func issue(t testing.TB, ca *Identity, cert *x509.Certificate) *Identity {
	t.Helper()
	key, err := ecdsa.GenerateKey(elliptic.P256(), rand.Reader)
	Must(t, err)
	dir := t.TempDir()
	id := &Identity{filepath.Join(dir, "cert.pem"), filepath.Join(dir, "key.pem"), cert, key}
	if ca == nil {
		ca = id
	}
	cert.NotBefore, cert.NotAfter = time.Now().Add(-time.Hour), time.Now().Add(24*time.Hour)
	der, err := x509.CreateCertificate(rand.Reader, cert, ca.cert, key.Public(), ca.key)
	Must(t, err)
	id.cert, err = x509.ParseCertificate(der)
	Must(t, err)
	private, err := x509.MarshalPKCS8PrivateKey(key)
	Must(t, err)
	Must(t, os.WriteFile(id.CertFile, pem.EncodeToMemory(&pem.Block{Type: "CERTIFICATE", Bytes: der}), 0o600))
	Must(t, os.WriteFile(id.KeyFile, pem.EncodeToMemory(&pem.Block{Type: "PRIVATE KEY", Bytes: private}), 0o600))
	return id
}
