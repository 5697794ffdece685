package daemon_test

import (
	"strings"
	"syscall"
	"testing"

	dl "github.com/procwitness/procwitness/test/daemonlab"
)

func TestAProbeFailsOnlyWhereARestartHelps(t *testing.T) {
	t.Parallel()
	d := dl.Start(t, dl.NoRules)
	if out, _, code := dl.CLI(t, "status", "--probe", "--remote", d.Socket); code != 0 || out != "" {
		t.Errorf("a healthy daemon: exit %d, %q", code, out)
	}
	d.Reload("no_such_key = 1\n")
	_, _, plain := dl.CLI(t, "status", "--remote", d.Socket)
	if _, _, code := dl.CLI(t, "status", "--probe", "--remote", d.Socket); code != 0 || plain != 3 {
		t.Errorf("after a refused reload: exit %d, and %d without --probe", code, plain)
	}
	d.Stop(syscall.SIGTERM)
	if _, stderr, code := dl.CLI(t, "status", "--probe", "--remote", d.Socket); code != 1 || !strings.Contains(stderr, "cannot reach") {
		t.Errorf("without a daemon: exit %d, %q", code, stderr)
	}
}
