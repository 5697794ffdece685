//go:build integration

// Package release_test builds the earlier releases from the history, and tries them on what this one seals and serves,
// and this one on what they stored. Agents that were built on them stay deployed while hosts upgrade.
package release_test

import (
	"context"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

const firstRelease, secondRelease = "c82c324", "cce11d6"

func buildRelease(t *testing.T, commit string) string {
	t.Helper()
	dir := t.TempDir()
	for _, argv := range [][]string{
		{"git", "-c", "safe.directory=*", "-C", lab.Root(), "archive", "--output", filepath.Join(dir, "source.tar"), commit},
		{"tar", "xf", "source.tar"},
		{"go", "build", "-trimpath", "-o", "released", "./cmd/procwitness"},
	} {
		cmd := exec.Command(lab.NeedTool(t, argv[0]), argv[1:]...)
		cmd.Dir, cmd.Env = dir, append(os.Environ(), "CGO_ENABLED=0")
		if out, err := cmd.CombinedOutput(); err != nil {
			t.Fatalf("%v: %v\n%s", argv, err, out)
		}
	}
	return filepath.Join(dir, "released")
}

// hold starts a script that ends with the test, and that prints the PID of its target.
func hold(t *testing.T, script string) int {
	t.Helper()
	cmd := exec.Command(lab.NeedTool(t, "bash"), "-c", script+` & echo "{\"target\": $!}"; read -r; kill $!`)
	cmd.Dir = t.TempDir()
	return lab.Hold(t, cmd).Target
}

func TestEarlierReleases(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	for _, commit := range []string{firstRelease, secondRelease} {
		t.Run(commit, func(t *testing.T) {
			released := buildRelease(t, commit)
			t.Run("collections", func(t *testing.T) { itAcceptsCollections(t, released) })
			t.Run("steps", func(t *testing.T) { itVerifiesEveryStep(t, released) })
			t.Run("its incident", func(t *testing.T) { itsIncidentStillRuns(t, released) })
			if commit == firstRelease {
				t.Run("its false closures", func(t *testing.T) { itsFalseClosuresProveNothing(t, released) })
			}
		})
	}
}

func itAcceptsCollections(t *testing.T, released string) {
	daemon := daemonlab.Start(t, daemonlab.NoRules)
	requests := []client.Request{{Triage: true}, {Tree: lab.Start(t, "wait_child").Target}}
	for _, scenario := range []string{"flock_cycle", "mutex_cycle", "tcp_send", "spin", "chain", "zombie", "mmap_lock", "odd_name"} {
		requests = append(requests, client.Request{PID: lab.Start(t, scenario).Target})
	}
	python := lab.NeedTool(t, "python3")
	for _, script := range []string{
		`exec 9>lock; flock 9; until flock -n lock true 9>&-; do sleep 0.1; done`,
		`exec 9>lock; flock 9; flock -w 500 lock true 9>&-`,
		python + ` -c 'import threading; l = threading.Lock(); l.acquire(); l.acquire(timeout=500)'`,
		python + ` -c 'import asyncio; asyncio.run(asyncio.wait_for(asyncio.Event().wait(), 500))'`,
	} {
		requests = append(requests, client.Request{PID: hold(t, script)})
	}
	for _, request := range requests {
		_, err := daemon.Client.Collect(context.Background(), request)
		daemonlab.Must(t, err)
	}

	run := func(stdin string, args ...string) string {
		t.Helper()
		cmd := exec.Command(released, args...)
		cmd.Stdin = strings.NewReader(stdin)
		result := lab.Run(t, cmd)
		if result.Code != 0 && result.Code != 3 { // 3 is for a partial bundle
			t.Errorf("%v exits with %d: %s", args, result.Code, result.Stderr)
		}
		return result.Stdout
	}
	stored, listed := daemon.List(client.Query{}), run("", "list", "--json", "--remote", daemon.Socket)
	if len(stored) < len(requests) {
		t.Fatalf("%d bundles were stored of %d collections", len(stored), len(requests))
	}
	key := filepath.Join(daemon.StateDir, "host.pub")
	for _, entry := range stored {
		bundle := run("", "pull", entry.ID, "--remote", daemon.Socket, "--trust", key)
		if run(bundle, "verify", "--trust", key, "-"); !strings.Contains(bundle, entry.ID) || !strings.Contains(listed, entry.ID) {
			t.Errorf("%s was not listed, or not pulled", entry.ID)
		}
		run(bundle, "show", "-")
	}
	for _, args := range [][]string{{"triage"}, {"scan", "--state", "all"}, {"collect", strconv.Itoa(os.Getpid()), "--full-command-lines"}} {
		run(lab.Run(t, lab.Command(t, append(args, "--json")...)).Stdout, "verify", "-")
	}
	asked := run("", "collect", strconv.Itoa(requests[2].PID), "--json", "--remote", daemon.Socket)
	if !strings.Contains(asked, `"file_lock"`) {
		t.Errorf("its collect --remote printed %.300s", asked)
	}
}
