package ship

import (
	"bytes"
	"context"
	"crypto/md5"
	"crypto/sha256"
	"crypto/tls"
	"encoding/base64"
	"encoding/xml"
	"errors"
	"fmt"
	"io"
	"net/http"
	"net/url"
	"strings"
	"time"

	"github.com/minio/minio-go/v7/pkg/s3utils"
	"github.com/minio/minio-go/v7/pkg/signer"

	"github.com/procwitness/procwitness/internal/certs"
)

const (
	// An upload gets putTimeout, and a second more for each slowestRate bytes.
	putTimeout  = 30 * time.Second
	slowestRate = 64 << 10
	maxRefusal  = 64 << 10
)

var (
	// errTooLarge marks the one refusal that is about the object, and so would never pass.
	errTooLarge       = errors.New("the server refuses an object of this size")
	errNotImplemented = errors.New("the server does not implement a header")
)

// bucket creates objects, and does nothing else. It uses the signer of minio-go but not its client, which
// replaces an Amazon endpoint by a host from its own table, and by us-east-1 for a region that is not in it.
type bucket struct {
	base      url.URL
	region    string
	keys      accessKeys
	transport *http.Transport
}

// connect reads the credentials and the CA as they are now. It sends nothing.
func connect(c Config) (*bucket, error) {
	endpoint, err := url.Parse(c.Endpoint)
	if err != nil {
		return nil, err
	}
	b := &bucket{
		base: bucketURL(*endpoint, c.Bucket), region: c.region(*endpoint),
		transport: &http.Transport{Proxy: http.ProxyFromEnvironment},
	}
	if b.keys, err = c.credentials(); err != nil {
		return nil, err
	}
	if c.CAFile != "" {
		authorities, err := certs.LoadAuthorities(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		b.transport.TLSClientConfig = &tls.Config{RootCAs: authorities.Pool()}
	}
	return b, nil
}

// bucketURL is on the configured host, or under it where the provider wants the bucket in the host's name.
func bucketURL(endpoint url.URL, name string) url.URL {
	u := url.URL{Scheme: endpoint.Scheme, Host: endpoint.Host, Path: "/" + name}
	// Servers check the signature against the host without its default port.
	if u.Scheme+u.Port() == "https443" || u.Scheme+u.Port() == "http80" {
		u.Host = strings.TrimSuffix(u.Host, ":"+u.Port())
	}
	if s3utils.IsVirtualHostSupported(u, name) {
		u.Host, u.Path = name+"."+u.Host, ""
	}
	return u
}

func (b *bucket) close() { b.transport.CloseIdleConnections() }

// put writes an object. With onlyIfNew it leaves one that exists: a key holds its bundle's digest, so a
// taken key means that an earlier try got through and its answer was lost.
func (b *bucket) put(ctx context.Context, key string, data []byte, onlyIfNew bool) error {
	ctx, cancel := context.WithTimeout(ctx, putTimeout+time.Duration(len(data)/slowestRate)*time.Second)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPut, b.base.String()+"/"+s3utils.EncodePath(key), bytes.NewReader(data))
	if err != nil {
		return err
	}
	sum := md5.Sum(data)
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("Content-MD5", base64.StdEncoding.EncodeToString(sum[:]))
	req.Header.Set("X-Amz-Content-Sha256", fmt.Sprintf("%x", sha256.Sum256(data)))
	if onlyIfNew {
		req.Header.Set("If-None-Match", "*")
	}
	// A bare transport follows no redirect.
	resp, err := b.transport.RoundTrip(signer.SignV4(*req, b.keys.id, b.keys.secret, b.keys.token, b.region))
	if err != nil {
		return err
	}
	defer resp.Body.Close()
	var refusal struct{ Code, Message string }
	_ = xml.NewDecoder(io.LimitReader(resp.Body, maxRefusal)).Decode(&refusal) // a proxy sends only a status
	answer := fmt.Errorf("the server answered %d %s: %s", resp.StatusCode, refusal.Code, refusal.Message)
	switch status := resp.StatusCode; {
	case status == http.StatusOK, status == http.StatusNoContent, onlyIfNew && status == http.StatusPreconditionFailed:
		return nil
	case status == http.StatusRequestEntityTooLarge, refusal.Code == "EntityTooLarge":
		return errTooLarge
	case status == http.StatusNotImplemented, refusal.Code == "NotImplemented":
		return fmt.Errorf("%w: %w", errNotImplemented, answer)
	}
	return answer
}
