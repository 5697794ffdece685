//go:build integration

package ship_test

import (
	"fmt"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// host is a daemon with a host name of its own.
type host struct {
	*daemonlab.Daemon
	t    *testing.T
	name string
}

type bundle struct {
	*evidence.Bundle
	data []byte
}

func startHost(t *testing.T, name string, server *s3) *host {
	return startHostWith(t, name, server, daemonlab.NoRules)
}

func shipTable(t *testing.T, server *s3) string {
	keys := write(t, filepath.Join(t.TempDir(), "keys"), "[default]\naws_access_key_id = host\naws_secret_access_key = host-secret\n")
	return fmt.Sprintf("[ship]\nendpoint = %q\nbucket = %q\ncredentials_file = %q\n", server.EndpointURL(), bucket, keys)
}

func startHostWith(t *testing.T, name string, server *s3, more string) *host {
	h := &host{daemonlab.New(t, shipTable(t, server)+more), t, name}
	h.start()
	return h
}

// start gives the test's thread a new UTS namespace for the daemon to inherit. The thread stays
// locked, so it ends with the test and nothing else sees the name.
func (h *host) start() {
	runtime.LockOSThread()
	daemonlab.Must(h.t, unix.Unshare(unix.CLONE_NEWUTS))
	daemonlab.Must(h.t, unix.Sethostname([]byte(h.name)))
	h.Start()
}

func (h *host) collect(target *lab.Hang) bundle {
	h.t.Helper()
	data := []byte(h.Ask("/v1/collections", fmt.Sprintf(`{"pid": %d}`, target.Target)).Body)
	b, err := evidence.Verify(data, evidence.VerifyOptions{})
	daemonlab.Must(h.t, err)
	return bundle{b, data}
}

// await waits until a metric of shipping has at least this value.
func (h *host) await(metric string, least float64) {
	h.t.Helper()
	lab.Eventually(h.t, fmt.Sprint(metric, " reaches ", least), func() bool { return h.Metric("procwitness_ship_"+metric) >= least })
}
