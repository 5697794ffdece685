package daemon_test

import (
	"fmt"
	"slices"
	"strconv"
	"testing"

	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// Each host changes both addresses, so the two sockets have none in common.
func TestAChainThroughNATOnBothHosts(t *testing.T) {
	t.Parallel()
	lab.NeedTool(t, "nft")
	c := dl.NewChain(t)
	c.DB.StartDaemon(dl.NoRules)
	nat := func(h *dl.Host, hook, rule string) {
		h.Sh(fmt.Sprintf("nft 'add table ip nat; add chain ip nat %[1]s { type nat hook %[1]s priority 0; }; add rule ip nat %[1]s %s'", hook, rule))
	}
	nat(c.Web, "output", "tcp dport 5000 dnat to "+c.DB.Address+":8000")
	nat(c.Web, "postrouting", "tcp dport 8000 masquerade to :2000-2100")
	nat(c.DB, "prerouting", "tcp dport 8000 redirect to :9000")
	nat(c.DB, "input", "tcp dport 9000 snat to 192.0.2.200:3000-3100")
	lock := t.TempDir() + "/lock"
	holder := c.DB.Spawn("flock --no-fork " + lock + " sleep 600")
	c.DB.Await(fmt.Sprintf("grep -q sleep /proc/%d/comm", holder))
	c.DB.Sh("sleep 0.2") // the kernel dates requests in ticks of its clock
	client := c.Web.Spawn("curl --noproxy '*' http://192.0.2.100:5000" + lock)
	c.DB.Await(fmt.Sprintf("[ $(grep -c -- '-> FLOCK.* %d ' /proc/locks) = 3 ]", c.Backend))

	result := c.Web.Run(slices.Concat([]string{"collect", strconv.Itoa(client), "--json", "--timeout", "40s"}, c.Flags(c.DB))...)
	bundles := result.Bundles(t)
	if chain := bundles[len(bundles)-1]; result.Code != 0 || !slices.Equal(lab.Culprits(chain), []int{holder}) {
		t.Errorf("exit %d: %+v", result.Code, chain.Diagnosis)
	}
}
