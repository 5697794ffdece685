package ship

import (
	"bytes"
	"cmp"
	"context"
	"crypto/x509"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"time"

	"github.com/minio/minio-go/v7"
	"github.com/minio/minio-go/v7/pkg/credentials"
)

const (
	// An upload gets putTimeout, and a second more for each slowestRate bytes.
	putTimeout  = 30 * time.Second
	slowestRate = 64 << 10
	// With a region given, minio-go does not ask the server for it, which would need a right to read.
	defaultRegion = "us-east-1"
)

// errTooLarge marks the one refusal that is about the object, and so would never pass.
var errTooLarge = errors.New("the server refuses an object of this size")

// bucket creates objects, and does nothing else.
type bucket struct {
	name      string
	client    *minio.Client
	transport *http.Transport
}

// connect reads the credentials and the CA as they are now. It sends nothing.
func connect(c Config) (*bucket, error) {
	endpoint, err := url.Parse(c.Endpoint)
	if err != nil {
		return nil, err
	}
	keys, err := c.credentials()
	if err != nil {
		return nil, err
	}
	secure := endpoint.Scheme == "https"
	transport, err := minio.DefaultTransport(secure)
	if err != nil {
		return nil, err
	}
	if secure && c.CAFile != "" {
		pem, err := readText(c.CAFile)
		if err != nil {
			return nil, fmt.Errorf("ca_file: %w", err)
		}
		transport.TLSClientConfig.RootCAs = x509.NewCertPool()
		if !transport.TLSClientConfig.RootCAs.AppendCertsFromPEM(pem) {
			return nil, fmt.Errorf("ca_file: %s holds no PEM certificate", c.CAFile)
		}
	}
	client, err := minio.New(endpoint.Host, &minio.Options{
		Creds:  credentials.NewStaticV4(keys.AccessKeyID, keys.SecretAccessKey, keys.SessionToken),
		Secure: secure, Transport: transport, Region: cmp.Or(c.Region, defaultRegion),
		MaxRetries: 1, // one try: the shipper paces the others
	})
	return &bucket{c.Bucket, client, transport}, err
}

func (b *bucket) close() { b.transport.CloseIdleConnections() }

// create puts an object unless its key is taken. A key holds its bundle's digest, so a taken key
// means that an earlier try got through and its answer was lost.
func (b *bucket) create(ctx context.Context, key string, data []byte) error {
	ctx, cancel := context.WithTimeout(ctx, putTimeout+time.Duration(len(data)/slowestRate)*time.Second)
	defer cancel()
	opts := minio.PutObjectOptions{ContentType: "application/json", SendContentMd5: true, DisableMultipart: true}
	opts.SetMatchETagExcept("*")
	_, err := b.client.PutObject(ctx, b.name, key, bytes.NewReader(data), int64(len(data)), opts)
	switch answer := minio.ToErrorResponse(err); {
	case err == nil, answer.StatusCode == http.StatusPreconditionFailed:
		return nil
	case answer.StatusCode == http.StatusRequestEntityTooLarge, answer.Code == minio.EntityTooLarge:
		return errTooLarge
	case answer.StatusCode != 0:
		return fmt.Errorf("the server answered %d %s: %w", answer.StatusCode, answer.Code, err)
	default:
		return err
	}
}
