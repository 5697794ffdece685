package daemon_test

import (
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// byHand runs on a host the command that a report prints for the other end.
func byHand(t *testing.T, report string, next *dl.Host) lab.Result {
	t.Helper()
	step := regexp.MustCompile(`On the host of ` + next.Address + `:\d+: procwitness (collect --peer .*)`).FindStringSubmatch(report)
	if step == nil {
		t.Fatalf("no command for %s in:\n%s", next.Name, report)
	}
	return next.Run(strings.Fields(step[1])...)
}

func hostsOf(bundles []*evidence.Bundle) (names []string) {
	for _, b := range bundles {
		names = append(names, b.Subject.Host)
	}
	return names
}

func TestAChainAcrossThreeHosts(t *testing.T) {
	t.Parallel()
	c := dl.NewChain(t)
	c.Edge.StartDaemon(dl.NoRules)
	c.DB.StartDaemon(dl.NoRules)
	follow := func(more ...string) lab.Result {
		return c.Web.Run(slices.Concat([]string{"collect", strconv.Itoa(c.Client)}, c.Flags(c.DB, c.Edge), more)...)
	}
	blame := fmt.Sprintf("root cause: sleep (%d)", c.Holder)

	last := byHand(t, byHand(t, c.Web.Run("collect", strconv.Itoa(c.Client)).Stdout, c.Edge).Stdout, c.DB)
	if verdict, _, _ := strings.Cut(last.Stdout, "\n"); !strings.Contains(verdict, blame) {
		t.Errorf("by hand: %+v", last)
	}

	saved := filepath.Join(t.TempDir(), "chain.json")
	result := follow("-o", saved, "--timeout", "40s")
	told, _, _ := strings.Cut(result.Stdout, "\n\n")
	for _, want := range []string{"on web waits for db, through edge", blame, fmt.Sprintf("peer is %d on edge", c.Proxy), fmt.Sprintf("peer is %d on db", c.Backend)} {
		if !strings.Contains(told, want) || result.Code != 0 {
			t.Errorf("exit %d, and no %q in:\n%s%s", result.Code, want, told, result.Stderr)
		}
	}
	data, err := os.ReadFile(saved)
	dl.Must(t, err)
	bundles := lab.Result{Stdout: string(data)}.Bundles(t)
	if got := hostsOf(bundles); !slices.Equal(got, []string{"web", "edge", "db", "db"}) {
		t.Fatalf("bundles of %v", got)
	}
	chain := bundles[3]
	if got := lab.Culprits(chain); chain.Diagnosis.Kind != evidence.KindFileLock || !slices.Equal(got, []int{c.Holder}) {
		t.Errorf("got %+v, and the decoy is %d", chain.Diagnosis, c.Decoy)
	}
	for i, h := range []*dl.Host{c.Edge, c.DB} {
		own, stored := bundles[i+1], h.Daemon.List(client.Query{})
		if own.Seal.Signature == nil || len(stored) != 1 || stored[0].ID != own.ID() {
			t.Errorf("%s has stored %+v", h.Name, stored)
		}
		if own.Links[0].Digest != bundles[i].Seal.Digest || chain.Links[i+1].Digest != own.Seal.Digest {
			t.Errorf("%s links to %+v, and the chain to %+v", h.Name, own.Links, chain.Links)
		}
	}

	endsAtTheEdge := func(result lab.Result, status evidence.Status, reason string) {
		t.Helper()
		bundles := result.Bundles(t)
		chain := bundles[len(bundles)-1]
		end := lab.Surface(t, chain, "host.chain")
		if result.Code != 3 || chain.Subject.Host != "edge" || end.Status != status || end.Reason != reason || len(chain.Diagnosis.Culprits) > 0 {
			t.Errorf("exit %d, %s (%s): %+v", result.Code, end.Status, end.Reason, chain.Diagnosis)
		}
	}
	c.DB.Sh(fmt.Sprint("kill -STOP ", c.DB.DaemonPID))
	endsAtTheEdge(follow("--json", "--timeout", "8s"), evidence.StatusTimeout, "daemon_silent")
	c.DB.Sh(fmt.Sprintf("kill -KILL %d; wait %[1]d || true", c.DB.DaemonPID))
	endsAtTheEdge(follow("--json", "--timeout", "40s"), evidence.StatusIOError, "daemon_unreachable")
	withoutDB := slices.Concat([]string{"collect", strconv.Itoa(c.Client), "--json", "--timeout", "40s"}, c.Flags(c.Edge))
	endsAtTheEdge(c.Web.Run(withoutDB...), evidence.StatusNotFound, "no_such_connection")
}

func TestAPeerThatIsNotAcceptedYet(t *testing.T) {
	t.Parallel()
	c := dl.NewChain(t)
	c.Edge.Sh(fmt.Sprint("kill -STOP ", c.Proxy))
	late := c.Web.Spawn("curl --noproxy '*' http://" + c.Edge.Address)
	c.Edge.Await("ss -Hltn | grep -q 'LISTEN *1 '")
	result := byHand(t, c.Web.Run("collect", strconv.Itoa(late)).Stdout, c.Edge)
	if verdict, _, _ := strings.Cut(result.Stdout, "\n"); !strings.Contains(verdict, "1 connection not accepted") || !strings.Contains(verdict, "stop signal") {
		t.Errorf("got %+v", result)
	}
	// The address of a server selects its clients, and on its own host the server.
	if got := c.Web.Run("collect", "--json", "--peer", c.Edge.Address+":80").Bundles(t); len(got) != 4 {
		t.Errorf("%d bundles for three clients", len(got))
	}
	if got := c.DB.Run("collect", "--json", "--peer", c.DB.Address+":9000").Bundle(t); got.Subject.PID != c.Backend {
		t.Errorf("got %+v", got.Subject)
	}
	for peer, code := range map[string]int{c.Web.Address + ":1": 1, "web:80": 2, c.Web.Address: 2} {
		if got := c.DB.Run("collect", "--peer", peer); got.Code != code || !strings.Contains(got.Stderr, peer) {
			t.Errorf("%s: %+v", peer, got)
		}
	}
}
