package daemon_test

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/client"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// typed is a command line, and what it must give.
type typed struct {
	line   string
	code   int // a partial bundle counts as 0
	prints string
}

func tryAll(t *testing.T, flags []string, cases ...typed) {
	t.Helper()
	for _, c := range cases {
		stdout, stderr, code := dl.CLI(t, slices.Concat(strings.Fields(c.line), flags)...)
		if code%3 != c.code || !strings.Contains(stdout+stderr, c.prints) {
			t.Errorf("%s: exit %d, want %d and %q:\n%.1500s%s", c.line, code, c.code, c.prints, stdout, stderr)
		}
	}
}

func TestWhatPeopleTypeToCollect(t *testing.T) {
	t.Parallel()
	lock, stopped, page := lab.Start(t, "flock"), lab.Start(t, "sigstop"), filepath.Join(t.TempDir(), "report.HTML")
	pid, both := strconv.Itoa(lock.Target), fmt.Sprintf("pids=%d,%d", min(lock.Target, stopped.Target), max(lock.Target, stopped.Target))
	tryAll(t, []string{"--runtime-dir", lab.RuntimeDir(t)},
		typed{"collect -p " + pid + " --timeout 20 --engine PROCFS -o " + page, 0, "holds the lock"},
		typed{fmt.Sprintf("collect --json %s --pid %d", pid, stopped.Target), 0, both},
		typed{"collect -p " + pid + ",4194303", 0, "matched, 1 no longer existed"},
		typed{"collect --json --tree=" + pid, 0, `"tree=` + pid},
		typed{"collect --json " + pid + "/" + pid, 0, `"kind":"thread"`},
		typed{"collect 1/2 3", 2, "PID/TID"},
		typed{"collect 1 --timeout soon", 2, "not a duration"},
		typed{"scan --json --state d,t", 0, `"state=DtT"`},
		typed{"version", 0, "procwitness version "},
	)
	if html, err := os.ReadFile(page); err != nil || !strings.HasPrefix(strings.TrimSpace(string(html)), "<!DOCTYPE html>") {
		t.Errorf("%.100s, %v", html, err)
	}
}

func TestStoredBundlesByEveryName(t *testing.T) {
	t.Parallel()
	d := dl.Start(t, dl.NoRules)
	first, _ := d.Collect(lab.Start(t, "flock").Target)
	last, _ := d.Collect(lab.Start(t, "sigstop").Target)
	file, name := filepath.Join(d.StateDir, "bundles", first.Bundle.ID()+".json.zst"), d.List(client.Query{})[0].Name
	cases := []typed{
		{"list --kind FILE_LOCK --since 2d", 0, "holds the lock"},
		{"list --until 1h", 0, "No stored bundle"},
		{"list --kind bogus", 2, "file_lock"},
		{"list --origin bogus", 2, "rule:NAME"},
		{"list --name " + name + "x", 0, "did you mean " + name},
		{"history --since 00:00 --format TEXT", 0, ""},
		{"show latest --max-age 7d", 0, last.Bundle.ID()},
		{"pull LATEST", 0, last.Bundle.ID()},
		{"handoff " + strings.ToUpper(first.Bundle.ID()[:9]), 0, first.Bundle.ID()},
		{"verify latest " + file, 0, "valid sha256:" + first.Bundle.ID()},
		{"verify " + strings.Repeat("0", 20) + " latest", 1, "valid sha256:" + last.Bundle.ID()},
	}
	running := []string{"--runtime-dir", d.RuntimeDir}
	tryAll(t, running, cases...)
	tryAll(t, running, typed{"status", 0, "2 bundles"}, typed{"status --json", 0, `"uninterruptible"`}, typed{"doctor", 0, "2 bundles stored"})
	if got := d.Ask("/v1/bundles?kind=bogus", ""); got.Status != 400 {
		t.Errorf("got %+v", got)
	}
	d.Reload("nonsense")
	if stdout, _, code := dl.CLI(t, "status", "--remote", d.Socket); code != 3 || !strings.Contains(stdout, "degraded") {
		t.Errorf("exit %d: %s", code, stdout)
	}

	d.Stop(syscall.SIGTERM)
	tryAll(t, running, typed{"list", 1, "--state-dir"}, typed{"status", 1, "cannot reach"}, typed{"doctor", 0, "none is running"})
	tryAll(t, []string{"--state-dir", d.StateDir}, cases...)
	tryAll(t, []string{"--state-dir", d.Dir}, typed{"history", 1, "cannot be read as a state directory"})
}
