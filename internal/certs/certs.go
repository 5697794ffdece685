// Package certs reads the PEM files of mutual TLS, for the daemon and for its clients. It imports
// only textfile.
package certs

import (
	"crypto/tls"
	"crypto/x509"
	"encoding/pem"
	"fmt"

	"github.com/procwitness/procwitness/internal/textfile"
)

const maxFile = 4 << 20

// LoadPair reads a certificate chain and its key.
func LoadPair(certFile, keyFile string) (tls.Certificate, error) {
	cert, err := textfile.ReadText(certFile, maxFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	key, err := textfile.ReadText(keyFile, maxFile)
	if err != nil {
		return tls.Certificate{}, err
	}
	pair, err := tls.X509KeyPair(cert, key)
	if err != nil {
		return tls.Certificate{}, fmt.Errorf("%s with %s: %w", certFile, keyFile, err)
	}
	return pair, nil
}

// Authorities are the certificates that one side trusts.
type Authorities []*x509.Certificate

// LoadAuthorities reads one or more certificates. Unlike a CertPool it refuses a damaged one.
func LoadAuthorities(path string) (Authorities, error) {
	data, err := textfile.ReadText(path, maxFile)
	if err != nil {
		return nil, err
	}
	var list Authorities
	for block, rest := pem.Decode(data); block != nil; block, rest = pem.Decode(rest) {
		if block.Type != "CERTIFICATE" {
			continue
		}
		cert, err := x509.ParseCertificate(block.Bytes)
		if err != nil {
			return nil, fmt.Errorf("%s: certificate %d: %w", path, len(list)+1, err)
		}
		list = append(list, cert)
	}
	if len(list) == 0 {
		return nil, fmt.Errorf("%s holds no certificate in PEM form", path)
	}
	return list, nil
}

// Pool returns the authorities as crypto/tls takes them.
func (a Authorities) Pool() *x509.CertPool {
	pool := x509.NewCertPool()
	for _, cert := range a {
		pool.AddCert(cert)
	}
	return pool
}
