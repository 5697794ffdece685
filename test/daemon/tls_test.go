package daemon_test

import (
	"crypto/tls"
	"fmt"
	"net/http"
	"os"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/internal/certs"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// as returns a client that trusts ca and presents id, if there is one.
func as(t *testing.T, ca, id *dl.Identity) *http.Client {
	authorities, err := certs.LoadAuthorities(ca.CertFile)
	dl.Must(t, err)
	config := &tls.Config{RootCAs: authorities.Pool()}
	if id != nil {
		pair, err := certs.LoadPair(id.CertFile, id.KeyFile)
		dl.Must(t, err)
		config.GetClientCertificate = func(*tls.CertificateRequestInfo) (*tls.Certificate, error) { return &pair, nil }
	}
	c := &http.Client{Transport: &http.Transport{TLSClientConfig: config}}
	t.Cleanup(c.CloseIdleConnections)
	return c
}

func TestMutualTLS(t *testing.T) {
	ca, foreign := dl.NewAuthority(t), dl.NewAuthority(t)
	d := dl.Start(t, dl.NoRules+dl.TLSTable(ca.Server(t), ca)+"allow_read = ['reader', 'agent.test']\nallow_collect = ['agent.test', 'pager']\n")
	url, target := "https://"+d.Address("tls"), lab.Start(t, "idle").Target
	body := fmt.Sprintf(`{"pid": %d}`, target)

	for why, id := range map[string]*dl.Identity{"didn't provide a certificate": nil, "unknown authority": foreign.Client(t, "", "agent.test")} {
		if a, err := dl.Ask(as(t, ca, id), url+"/healthz", ""); err == nil {
			t.Errorf("%s: %+v", why, a)
		}
		d.AwaitLog("TLS handshake error", why)
	}
	if a, _ := dl.Ask(http.DefaultClient, "http://"+d.Address("tls")+"/healthz", ""); a.Status == http.StatusOK {
		t.Error("plain HTTP was served")
	}
	for name, c := range map[string]struct {
		id            *dl.Identity
		read, collect int
	}{
		"unlisted":                 {ca.Client(t, "", "other.test"), 403, 403},
		"listed only as its CN":    {ca.Client(t, "agent.test", "other.test"), 403, 403},
		"read-only":                {ca.Client(t, "reader"), 200, 403},
		"collect-only":             {ca.Client(t, "pager"), 403, 200},
		"both, by its second name": {ca.Client(t, "", "other.test", "agent.test"), 200, 200},
	} {
		for _, r := range []struct {
			path, body string
			want       int
		}{
			{"/v1/bundles", "", c.read}, {"/metrics", "", c.read}, {"/v1/collections", body, c.collect},
			{"/v1/alertmanager", `{"version": "4", "receiver": "r"}`, c.collect},
		} {
			if a, err := dl.Ask(as(t, ca, c.id), url+r.path, r.body); a.Status != r.want {
				t.Errorf("%s, %s: %d %.200s %v", name, r.path, a.Status, a.Body, err)
			}
		}
	}
	d.AwaitLog("audit", "cert=reader", "/v1/collections", "status=403", "tls.allow_collect")
	stored := d.List(client.Query{})
	reader := ca.Client(t, "reader")
	flags := []string{"--remote", url, "--tls-ca", ca.CertFile, "--tls-cert", reader.CertFile, "--tls-key", reader.KeyFile}
	if _, stderr, code := dl.CLI(t, append(flags, "pull", stored[0].ID)...); code != exitFor(stored[0].Completeness) || len(stored) != 2 {
		t.Errorf("%d stored; pull: exit %d: %s", len(stored), code, stderr)
	}
	if stdout, stderr, code := dl.CLI(t, append(flags, "collect", fmt.Sprint(target))...); code != 1 || stdout != "" || !strings.Contains(stderr, "tls.allow_collect") {
		t.Errorf("collect: exit %d: %s", code, stderr)
	}
}

func TestCertificatesAndRightsReload(t *testing.T) {
	t.Parallel()
	ca, next := dl.NewAuthority(t), dl.NewAuthority(t)
	server := ca.Server(t)
	table := dl.NoRules + dl.TLSTable(server, ca)
	d := dl.Start(t, table+"allow_read = ['one', 'two']")
	one, two := as(t, ca, ca.Client(t, "one")), as(t, ca, ca.Client(t, "two"))
	status := func(c *http.Client) int {
		a, _ := dl.Ask(c, "https://"+d.Address("tls")+"/healthz", "")
		return a.Status
	}
	before := status(one) + status(two)
	d.Reload(table + "allow_read = ['one']")
	if before != 2*http.StatusOK || status(two) != http.StatusForbidden {
		t.Error("a connection outlived its place on the list")
	}
	dl.Must(t, os.Truncate(server.KeyFile, 50))
	d.Reload(table + "allow_read = ['one']")
	if d.AwaitLog("the old one stays", "tls.cert_file"); status(as(t, ca, ca.Client(t, "one"))) != http.StatusOK {
		t.Error("a broken key replaced the good one")
	}

	// No signal this time.
	renewed, client := next.Server(t), as(t, next, next.Client(t, "one"))
	dl.Must(t, os.Rename(renewed.CertFile, server.CertFile))
	dl.Must(t, os.Rename(renewed.KeyFile, server.KeyFile))
	dl.Must(t, os.Rename(next.CertFile, ca.CertFile))
	d.AwaitLog("the certificates were reloaded")
	lab.Eventually(t, "the new authority is served", func() bool { return status(client) == http.StatusOK })
	if status(one) == http.StatusOK {
		t.Error("a connection outlived its authority")
	}
}

func TestTheMetricsListenerServesNothingElse(t *testing.T) {
	d := dl.Start(t, quickScans+"[metrics]\nlisten = '127.0.0.1:0'\n")
	url := "http://" + d.Address("metrics")
	d.Collect(lab.Start(t, "idle").Target)
	d.Ask("/v1/alertmanager", webhook("resolved", "aa", "2030-01-01T00:00:00Z", ""))
	for path, body := range map[string]string{"/healthz": "", "/v1/bundles": "", "/v1/leaks": "", "/v1/collections": "{}", "/debug/pprof/": "", "/": ""} {
		if a, err := dl.Ask(http.DefaultClient, url+path, body); a.Status != http.StatusNotFound {
			t.Errorf("%s: %+v, %v", path, a, err)
		}
	}
	a, err := dl.Ask(http.DefaultClient, url+"/metrics", "")
	dl.Must(t, err)
	if d.Metric(`procwitness_collections_total{origin="api",result="done"`) != 1 || d.Metric("procwitness_store_bundles") != 1 {
		t.Error(a.Body)
	}
}
