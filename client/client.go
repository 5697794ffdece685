// Package client talks to a procwitness daemon, over its Unix socket or over mutual TLS, and
// verifies every bundle that it receives.
//
// It is portable, and imports only evidence and text.
package client

import (
	"bytes"
	"cmp"
	"context"
	"crypto/ed25519"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"strconv"
	"strings"
	"sync/atomic"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/internal/text"
)

// DefaultSocket is where the packaged daemon listens.
const DefaultSocket = "/run/procwitness/api.sock"

// ErrUnreachable marks a request that got no answer, as the daemon is down or the TLS handshake failed.
var ErrUnreachable = errors.New("cannot reach the daemon")

const (
	defaultRetries = 5
	firstPause     = 250 * time.Millisecond
	maxPause       = time.Minute
	maxRetryAfter  = time.Hour
	// patience is how long a daemon gets to answer, beyond the time that it was asked to take.
	patience  = time.Minute
	maxAnswer = 1 << 30
)

// Config says how to reach a daemon. The zero value reaches the one on this host.
type Config struct {
	// Remote is the path of a socket, or an https URL. It defaults to DefaultSocket.
	Remote string
	// TLS holds the client certificate and the server's authorities, for an https URL.
	TLS *tls.Config
	// Trust, if set, holds the keys of which one must have signed every bundle.
	Trust []ed25519.PublicKey
	// Retries is how often a request is repeated while the daemon is busy or restarting: 5 if zero,
	// and never if negative. Pauses double from 250 ms up to 60 s, and honour Retry-After.
	Retries int
	// OnRetry, if set, is told of each pause before it begins.
	OnRetry func(cause error, pause time.Duration)
}

// Client is safe for concurrent use. A refusal by the daemon is returned as a *Problem.
type Client struct {
	config  Config
	base    string
	http    *http.Client
	reached atomic.Bool
}

// New checks the configuration. It does not connect.
func New(config Config) (*Client, error) {
	config.Remote = cmp.Or(config.Remote, DefaultSocket)
	config.Retries = cmp.Or(config.Retries, defaultRetries)
	dialer := &net.Dialer{Timeout: 10 * time.Second}
	// The idle limit is below the daemon's, so that a request never meets a closing connection.
	transport := &http.Transport{DialContext: dialer.DialContext, TLSHandshakeTimeout: 10 * time.Second, IdleConnTimeout: 15 * time.Second}
	c := &Client{config: config, http: &http.Client{
		Transport:     transport,
		CheckRedirect: func(*http.Request, []*http.Request) error { return http.ErrUseLastResponse },
	}}
	if socket := strings.TrimPrefix(config.Remote, "unix://"); !strings.Contains(socket, "://") {
		c.base = "http://localhost"
		transport.DialContext = func(ctx context.Context, _, _ string) (net.Conn, error) {
			return dialer.DialContext(ctx, "unix", socket)
		}
		return c, nil
	}
	u, err := url.Parse(config.Remote)
	if err != nil || u.Scheme != "https" || u.Host == "" || u.RawQuery != "" {
		return nil, fmt.Errorf("%q is neither the path of a socket nor a URL like https://db1:9443", config.Remote)
	}
	c.base, transport.TLSClientConfig = strings.TrimRight(config.Remote, "/"), config.TLS
	return c, nil
}

// Close drops idle connections.
func (c *Client) Close() { c.http.CloseIdleConnections() }

// call is one request to the API.
type call struct {
	path  string
	body  []byte        // makes it a POST
	takes time.Duration // how long the daemon was asked to take
}

type answer struct {
	header http.Header
	body   []byte
}

// do repeats a call until it succeeds, fails for good or runs out of retries.
func (c *Client) do(ctx context.Context, call call) (answer, error) {
	for attempt := 0; ; attempt++ {
		got, err := c.once(ctx, call)
		if err == nil {
			return got, nil
		}
		pause := max(backoff(attempt), retryAfter(got.header.Get("Retry-After")))
		if ctx.Err() != nil || attempt >= c.config.Retries || pause > maxRetryAfter || !c.retryable(call, err) {
			return answer{}, err
		}
		if c.config.OnRetry != nil {
			c.config.OnRetry(err, pause)
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return answer{}, fmt.Errorf("%w, after: %w", ctx.Err(), err)
		}
	}
}

func backoff(attempt int) time.Duration { return min(firstPause<<min(attempt, 16), maxPause) }

// retryAfter reads either form of the header (RFC 9110, section 10.2.3).
func retryAfter(value string) time.Duration {
	if seconds, err := strconv.ParseUint(value, 10, 32); err == nil {
		return time.Duration(seconds) * time.Second
	}
	if at, err := http.ParseTime(value); err == nil {
		return time.Until(at)
	}
	return 0
}

func (c *Client) retryable(call call, err error) bool {
	if problem, ok := errors.AsType[*Problem](err); ok {
		return problem.Status == http.StatusTooManyRequests || problem.Status == http.StatusServiceUnavailable
	}
	// A daemon that never answered is more likely a wrong address than a restart. A collection that
	// may have begun is not asked for twice.
	op, ok := errors.AsType[*net.OpError](err)
	return c.reached.Load() && (call.body == nil || (ok && op.Op == "dial"))
}

func (c *Client) once(ctx context.Context, call call) (answer, error) {
	limit := call.takes + patience
	ctx, cancel := context.WithTimeoutCause(ctx, limit, fmt.Errorf("no answer within %v", limit))
	defer cancel()
	method := http.MethodGet
	if call.body != nil {
		method = http.MethodPost
	}
	req, err := http.NewRequestWithContext(ctx, method, c.base+call.path, bytes.NewReader(call.body))
	if err != nil {
		return answer{}, err
	}
	if call.body != nil {
		req.Header.Set("Content-Type", "application/json")
	}
	resp, err := c.http.Do(req)
	if err != nil {
		return answer{}, c.unreachable(err)
	}
	defer resp.Body.Close()
	c.reached.Store(true)
	body := bytes.NewBuffer(make([]byte, 0, min(max(resp.ContentLength, 0), 64<<20)+bytes.MinRead))
	if _, err := body.ReadFrom(io.LimitReader(resp.Body, maxAnswer+1)); err != nil {
		return answer{}, fmt.Errorf("reading the answer of %s: %w", c.config.Remote, err)
	}
	if body.Len() > maxAnswer {
		return answer{}, fmt.Errorf("the answer of %s is larger than 1 GiB", c.config.Remote)
	}
	got := answer{resp.Header, body.Bytes()}
	if resp.StatusCode == http.StatusOK {
		return got, nil
	}
	var problem Problem
	if json.Unmarshal(got.body, &problem) != nil || problem.Detail == "" {
		problem = Problem{Detail: fmt.Sprintf("%s answered %.200q", c.config.Remote, bytes.TrimSpace(got.body))}
	}
	// The detail ends up in terminals, and the daemon may be on a host that was broken into.
	problem.Status, problem.Detail = resp.StatusCode, text.Printable(text.Clip(problem.Detail, 2000))
	return got, &problem
}

func (c *Client) unreachable(err error) error {
	if wrapped, ok := errors.AsType[*url.Error](err); ok {
		err = wrapped.Err
	}
	hint := ""
	switch {
	case errors.Is(err, fs.ErrPermission):
		hint = " (the socket is for root and the procwitness group)"
	case errors.Is(err, fs.ErrNotExist):
		hint = " (is the daemon running?)"
	}
	return fmt.Errorf("%w at %s: %w%s", ErrUnreachable, c.config.Remote, err, hint)
}
