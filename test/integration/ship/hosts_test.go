//go:build integration

package ship_test

import (
	"net/http"
	"net/http/httputil"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

const acrossHosts = "Who waits for another host, and what is the root cause there?"

func TestTheRowsOfThreeHostsJoin(t *testing.T) {
	lab.NeedTool(t, "duckdb")
	server, c := startS3(t), daemonlab.NewChain(t)
	hosts := []*daemonlab.Host{c.Web, c.Edge, c.DB}
	for _, h := range hosts { // each reaches the bucket at the same address, on its own loopback
		relay := &http.Server{Handler: httputil.NewSingleHostReverseProxy(server.EndpointURL())}
		listener := h.Listen(server.EndpointURL().Host)
		go func() { _ = relay.Serve(listener) }()
		h.StartDaemon(shipTable(t, server) + daemonlab.NoRules)
	}
	result := c.Web.Run(append(c.Flags(hosts...), "collect", strconv.Itoa(c.Client), "--remote", c.Web.Daemon.Socket, "--timeout", "40s")...)
	if !strings.Contains(result.Stdout, "waits for db, through edge") {
		t.Fatalf("the chain was not followed: %+v", result)
	}
	for _, h := range hosts {
		lab.Eventually(t, h.Name+" has shipped", func() bool { return h.Daemon.Metric("procwitness_ship_bundles_total") == 1 })
	}
	dir := t.TempDir()
	server.syncTo(dir)
	view, queries := documentedQueries(t)
	view, _, _ = strings.Cut(view, "CREATE VIEW episodes")
	got := ask(t, dir, view+queries[acrossHosts])
	for i := range got {
		if !strings.Contains(got[i].BundleKey, "/host=db/") {
			t.Errorf("got %+v", got[i])
		}
		got[i].BundleKey = ""
	}
	want := []answer{{Host: "web", Hosts: 3, Kind: "file_lock", CulpritName: "sleep"}, {Host: "edge", Hosts: 2, Kind: "file_lock", CulpritName: "sleep"}}
	if !slices.Equal(got, want) {
		t.Errorf("got  %+v\nwant %+v\n%+v", got, want, result)
	}
}
