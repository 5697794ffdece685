//go:build integration

package ship_test

import (
	"context"
	"fmt"
	"io"
	"net"
	"net/http"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/lab"
)

// host is a daemon with a host name of its own.
type host struct {
	t    *testing.T
	dir  string
	argv []string
	api  *http.Client
	stop func(syscall.Signal)
}

type bundle struct {
	*evidence.Bundle
	data []byte
}

func startHost(t *testing.T, name string, server *s3) *host {
	h := &host{t: t, dir: t.TempDir()}
	socket := filepath.Join(h.dir, "api.sock")
	keys := write(t, filepath.Join(h.dir, "keys"), "[default]\naws_access_key_id = host\naws_secret_access_key = host-secret\n")
	// The built-in rule is off: whatever else is stuck on this machine is not part of the test.
	config := write(t, filepath.Join(h.dir, "config.toml"), fmt.Sprintf(`
[[rule]]
name = "uninterruptible"
enabled = false

[ship]
endpoint = %q
bucket = %q
credentials_file = %q
`, server.EndpointURL(), bucket, keys))
	h.argv = []string{
		lab.NeedTool(t, "unshare"), "--uts", "sh", "-c", `hostname "$0" && exec "$@"`, name,
		lab.Binary(t), "daemon", "--config", config, "--socket", socket, "--state-dir", h.stateDir(), "--runtime-dir", lab.RuntimeDir(t),
	}
	h.api = &http.Client{Transport: &http.Transport{
		DisableKeepAlives: true,
		DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
			return new(net.Dialer).DialContext(ctx, "unix", socket)
		},
	}}
	h.start()
	return h
}

func (h *host) stateDir() string { return filepath.Join(h.dir, "state") }

func (h *host) start() {
	h.stop = serve(h.t, h.dir, h.argv...)
	lab.Eventually(h.t, "the daemon answers", func() bool {
		_, err := h.call(http.MethodGet, "/v1/bundles", "")
		return err == nil
	})
}

func (h *host) call(method, path, body string) ([]byte, error) {
	req, err := http.NewRequestWithContext(h.t.Context(), method, "http://localhost"+path, strings.NewReader(body))
	must(h.t, err)
	req.Header.Set("Content-Type", "application/json")
	resp, err := h.api.Do(req)
	if err != nil {
		return nil, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	if err == nil && resp.StatusCode >= 300 {
		err = fmt.Errorf("%s: %s", resp.Status, data)
	}
	return data, err
}

func (h *host) collect(target *lab.Hang) bundle {
	h.t.Helper()
	data, err := h.call(http.MethodPost, "/v1/collections", fmt.Sprintf(`{"pid": %d}`, target.Target))
	must(h.t, err)
	b, err := evidence.Verify(data, evidence.VerifyOptions{})
	must(h.t, err)
	return bundle{b, data}
}

// await waits until a metric of shipping has at least this value.
func (h *host) await(metric string, least int) {
	h.t.Helper()
	lab.Eventually(h.t, fmt.Sprint(metric, " reaches ", least), func() bool {
		page, err := h.call(http.MethodGet, "/metrics", "")
		must(h.t, err)
		_, rest, _ := strings.Cut(string(page), "\nprocwitness_ship_"+metric+" ")
		value, _, _ := strings.Cut(rest, "\n")
		n, err := strconv.Atoi(value)
		must(h.t, err)
		return n >= least
	})
}
