//go:build bench

package daemon_test

import (
	"context"
	"errors"
	"net/http"
	"sync"
	"testing"
	"time"

	"github.com/procwitness/procwitness/client"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

func TestSoak(t *testing.T) {
	const rounds, perRound, clients = 10, 1000, 4
	d := dl.Start(t, dl.NoRules+"[scan]\ninterval = '500ms'\n[store]\nmax_bundles = 500\n[api]\nallow_ptrace = true\n")
	var first, last usage
	for round := range rounds {
		// New targets in each round, so that whatever is kept for each target would show.
		var (
			hangs    []*lab.Hang
			requests []client.Request
		)
		start := func(scenario string, args ...string) int {
			hangs = append(hangs, lab.Start(t, scenario, args...))
			return hangs[len(hangs)-1].Target
		}
		for _, scenario := range []string{
			"idle", "spin", "flock", "ofd_lock", "mutex_cycle", "pipe_full", "unix_recv", "tcp_send", "vfork", "sigstop",
			"zombie", "frozen", "fuse_read", "unkillable", "chain", "dead_exe", "odd_name",
		} {
			requests = append(requests, client.Request{PID: start(scenario), SurfaceTimeout: "300ms"})
		}
		many, locked := start("threads", "200"), start("mmap_lock")
		requests = append(requests,
			client.Request{PID: many, Engine: "procfs"}, client.Request{PID: many}, client.Request{PID: many, TID: many},
			client.Request{PID: start("idle"), Ptrace: true}, client.Request{Tree: start("wait_child")}, client.Request{Scan: true},
			client.Request{PID: locked, SurfaceTimeout: "50ms"}, client.Request{PID: 1 << 22},
		)
		var running sync.WaitGroup
		for c := range clients {
			running.Go(func() {
				for n := c; n < perRound && !t.Failed(); n += clients {
					soakOnce(t, d, requests[n%len(requests)], n)
				}
			})
		}
		running.Wait()
		for _, hang := range hangs {
			hang.Release()
		}
		lab.Eventually(t, "the leaks end", func() bool { return len(leaked(t, d)) == 0 })
		if last = measure(t, d); round == 0 {
			first = last
		}
		t.Logf("%5d: %+v", (round+1)*perRound, last)
	}
	expectFlat(t, first, last)
}

func soakOnce(t *testing.T, d *dl.Daemon, r client.Request, n int) {
	// Some clients give up in mid-collection, and ask again.
	if n%47 == 0 {
		brief, cancel := context.WithTimeout(t.Context(), 3*time.Millisecond)
		_, _ = d.Client.Collect(brief, r)
		cancel()
	}
	got, err := d.Client.Collect(t.Context(), r)
	if p, ok := errors.AsType[*client.Problem](err); ok && p.Status == http.StatusNotFound && r.PID == 1<<22 {
		return
	}
	if err == nil && got.StoreError == "" && n%10 == 0 {
		_, err = d.Client.Pull(t.Context(), got.Bundles[0].Bundle.ID())
	}
	if err != nil {
		t.Errorf("%+v: %v", r, err)
	}
}
