package server

import (
	"crypto/tls"
	"crypto/x509"
	"errors"
	"fmt"
	"net"
	"net/http"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"github.com/procwitness/procwitness/internal/certs"
	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/text"
)

// Certificates holds the TLS listener's identity and authorities, which can change while it serves.
type Certificates struct{ current atomic.Pointer[Material] }

// Material is one reading of the certificate files.
type Material struct {
	config      *tls.Config
	authorities certs.Authorities
}

// LoadMaterial reads the files that the [tls] table names.
func LoadMaterial(c *config.Config) (*Material, error) {
	pair, err := certs.LoadPair(c.TLS.CertFile, c.TLS.KeyFile)
	if err != nil {
		return nil, c.Fault("tls.cert_file", err)
	}
	authorities, err := certs.LoadAuthorities(c.TLS.ClientCAFile)
	if err != nil {
		return nil, c.Fault("tls.client_ca_file", err)
	}
	return &Material{authorities: authorities, config: &tls.Config{
		Certificates: []tls.Certificate{pair}, ClientCAs: authorities.Pool(), ClientAuth: tls.RequireAndVerifyClientCert,
		MinVersion: tls.VersionTLS12, SessionTicketsDisabled: true, NextProtos: []string{"http/1.1"},
	}}, nil
}

// Use makes later handshakes and requests use m, and reports whether it differs from what was in use.
func (c *Certificates) Use(m *Material) (changed bool) {
	old := c.current.Swap(m)
	return old == nil || !old.config.Certificates[0].Leaf.Equal(m.config.Certificates[0].Leaf) || !old.config.ClientCAs.Equal(m.config.ClientCAs)
}

// Expired returns an error if clients must refuse the certificate in use.
func (c *Certificates) Expired() error {
	if end := c.current.Load().config.Certificates[0].Leaf.NotAfter; time.Now().After(end) {
		return fmt.Errorf("the certificate of tls.cert_file expired at %s", end.UTC().Format(time.RFC3339))
	}
	return nil
}

// TLS prepares a TCP listener for HTTP. No client gets past the handshake without a certificate.
func (c *Certificates) TLS(l net.Listener) net.Listener {
	return tls.NewListener(Limit(l), &tls.Config{
		GetConfigForClient: func(*tls.ClientHelloInfo) (*tls.Config, error) { return c.current.Load().config, nil },
	})
}

// authorizeTLS judges each request afresh, since a connection can outlive its certificate, its
// authority and its place on the list.
func (s *Server) authorizeTLS(r *http.Request, needs right) (who string, err error) {
	if len(r.TLS.VerifiedChains) == 0 {
		return r.RemoteAddr, errors.New("a client certificate is required")
	}
	leaf := r.TLS.VerifiedChains[0][0]
	names := clientNames(leaf)
	who = fmt.Sprintf("cert=%s addr=%s", text.Clip(strings.Join(names, ","), 200), r.RemoteAddr)
	trusted := s.Certificates.current.Load().authorities
	if time.Now().After(leaf.NotAfter) || !slices.ContainsFunc(r.TLS.VerifiedChains, func(chain []*x509.Certificate) bool {
		return slices.ContainsFunc(trusted, chain[len(chain)-1].Equal)
	}) {
		return who, errors.New("the client certificate has expired, or its authority is no longer trusted")
	}
	lists := s.Config().TLS
	allowed, key := slices.Concat(lists.AllowRead, lists.AllowCollect), "tls.allow_read or tls.allow_collect"
	switch needs {
	case mayRead:
		allowed, key = lists.AllowRead, "tls.allow_read"
	case mayCollect:
		allowed, key = lists.AllowCollect, "tls.allow_collect"
	}
	if !slices.ContainsFunc(names, func(name string) bool { return slices.Contains(allowed, name) }) {
		return who, fmt.Errorf("the client certificate names %.200q, and none of them is in %s", names, key)
	}
	return who, nil
}

// clientNames falls back on the common name only without alternative names, which are what an
// authority vets and constrains.
func clientNames(cert *x509.Certificate) []string {
	names := slices.Concat(cert.DNSNames, cert.EmailAddresses)
	for _, uri := range cert.URIs {
		names = append(names, uri.String())
	}
	for _, ip := range cert.IPAddresses {
		names = append(names, ip.String())
	}
	if len(names) == 0 && cert.Subject.CommonName != "" {
		return []string{cert.Subject.CommonName}
	}
	return names
}
