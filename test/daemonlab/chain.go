package daemonlab

import (
	"fmt"
	"path/filepath"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

// Chain is three hosts: a client on Web waits for a proxy on Edge, which waits for a backend on DB that is blocked
// on a file lock. An earlier request went the same way and waits for another lock, which Decoy holds.
type Chain struct {
	*Network
	Web, Edge, DB                         *Host
	Client, Proxy, Backend, Holder, Decoy int
}

// NewChain makes the hang. It starts no daemon.
func NewChain(t testing.TB) *Chain {
	for _, tool := range []string{"python3", "curl", "flock", "ss"} {
		lab.NeedTool(t, tool)
	}
	c := &Chain{Network: NewNetwork(t)}
	c.Web, c.Edge, c.DB = c.Add("web"), c.Add("edge"), c.Add("db")
	python := "env PATH=/usr/bin:$PATH python3 " + filepath.Join(lab.Root(), "testdata", "hosts")
	c.Backend = c.DB.Spawn(python + "/backend.py 9000")
	c.Proxy = c.Edge.Spawn(python + "/proxy.py 80 " + c.DB.Address + " 9000")
	c.DB.Await("ss -Hltn | grep -q :9000")
	c.Edge.Await("ss -Hltn | grep -q :80")
	dir := t.TempDir()
	request := func(n int) (holder, client int) {
		lock := fmt.Sprintf("%s/lock%d", dir, n)
		holder = c.DB.Spawn("flock --no-fork " + lock + " sleep 600")
		c.DB.Await(fmt.Sprintf("grep -q sleep /proc/%d/comm", holder))
		client = c.Web.Spawn("curl --noproxy '*' http://" + c.Edge.Address + lock)
		c.DB.Await(fmt.Sprintf("[ $(grep -c -- '-> FLOCK.* %d ' /proc/locks) = %d ]", c.Backend, n))
		return holder, client
	}
	c.Decoy, _ = request(1)
	c.DB.Sh("sleep 0.2") // the kernel dates requests in ticks of its clock
	c.Holder, c.Client = request(2)
	return c
}
