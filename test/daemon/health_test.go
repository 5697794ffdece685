package daemon_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/internal/keys"
	"github.com/procwitness/procwitness/internal/service/metrics"
	"github.com/procwitness/procwitness/internal/service/server"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// awaitProblem waits until both /healthz and the metric show a problem.
func awaitProblem(t *testing.T, d *dl.Daemon, cause metrics.Cause, says string) {
	t.Helper()
	lab.Eventually(t, "the daemon admits: "+says, func() bool {
		h := health(t, d)
		return h.Status == server.Degraded && d.Metric(fmt.Sprintf("procwitness_problem{cause=%q", cause)) == 1 &&
			slices.ContainsFunc(h.Problems, func(p string) bool { return strings.Contains(p, says) })
	})
}

func TestAFailingRuleIsNotHealthy(t *testing.T) {
	target := lab.Start(t, "idle").Target
	when := fmt.Sprintf(`when = 'if .pid == %d then error("odd") else false end'`, target)
	d := dl.Start(t, quickScans+"[[rule]]\nname = 'mine'\nstates = 'S'\n"+when)
	awaitProblem(t, d, metrics.CauseRule, "rule mine: when")
	if d.Metric("procwitness_rule_failing") != 1 {
		t.Error("the rule's own metric does not say so")
	}
	d.Reload(quickScans)
	if d.Metric(`procwitness_problem{cause="rule"`) != 0 {
		t.Errorf("%+v", health(t, d))
	}
}

func TestDeletedDirectoriesComeBack(t *testing.T) {
	t.Parallel()
	target := lab.Start(t, "idle").Target
	d := dl.Start(t, quickScans+rule("mine", "S", fmt.Sprint(".pid == ", target)))
	captures := func() []client.Entry { return d.List(client.Query{Origin: "rule:mine"}) }
	lab.Eventually(t, "the hang is captured", func() bool { return len(captures()) == 1 })
	first, key := captures()[0].ID, d.Ask("/v1/key", "").Body
	// A rename takes a directory away at once, whatever the daemon is writing to it.
	for _, dir := range []string{d.StateDir, d.RuntimeDir} {
		dl.Must(t, os.Rename(dir, dir+".gone"))
		dl.Must(t, os.RemoveAll(dir+".gone"))
	}
	d.Client.Close()
	d.AwaitLog("the socket was deleted")
	awaitProblem(t, d, metrics.CauseLoss, "1 stored bundles were deleted")
	lab.Eventually(t, "the hang is captured again", func() bool { all := captures(); return len(all) == 1 && all[0].ID != first })
	if sealed, problem := d.Collect(target); problem != "" || len(sealed.Bundle.Threads) == 0 || d.Ask("/v1/key", "").Body != key {
		t.Errorf("%q, %d threads", problem, len(sealed.Bundle.Threads))
	}
}

func TestALostKeyIsReportedAndItsBundlesStayTrusted(t *testing.T) {
	d, target := dl.Start(t, dl.NoRules), lab.Start(t, "idle").Target
	old, _ := d.Collect(target)
	d.Stop(syscall.SIGTERM)
	dl.Must(t, os.Remove(filepath.Join(d.StateDir, "host.key")))
	d.Start()
	awaitProblem(t, d, metrics.CauseKey, "the host key changed")
	trusted, err := keys.ParsePublic([]byte(d.Ask("/v1/keys", "").Body))
	dl.Must(t, err)
	c, err := client.New(client.Config{Remote: d.Socket, Trust: trusted})
	dl.Must(t, err)
	defer c.Close()
	signedAnew, _ := d.Collect(target)
	for _, sealed := range []client.Sealed{old, signedAnew} {
		_, err := c.Pull(t.Context(), sealed.Bundle.ID())
		dl.Must(t, err)
	}
}

func TestTruncatedAlertsAreReported(t *testing.T) {
	d := dl.Start(t, dl.NoRules)
	a := d.Ask("/v1/alertmanager", `{"version": "4", "receiver": "pw", "truncatedAlerts": 7, "alerts": []}`)
	awaitProblem(t, d, metrics.CauseAlerts, "max_alerts")
	if !strings.Contains(a.Body, `"truncated":7`) || d.Metric(`procwitness_alerts_total{action="truncated"`) != 7 {
		t.Errorf("%+v", a)
	}
}

func TestEveryCauseHasATestedAlertAndIsDocumented(t *testing.T) {
	for file, form := range map[string]string{"contrib/prometheus/alerts_test.yml": "cause: %s,", "docs/operating/service.md": "`%s`"} {
		content, err := os.ReadFile(filepath.Join(lab.Root(), file))
		dl.Must(t, err)
		for _, cause := range metrics.Causes() {
			// These have alerts on metrics that say more.
			own := []metrics.Cause{metrics.CauseStore, metrics.CauseBudget, metrics.CauseReload, metrics.CauseShip}
			if !strings.Contains(string(content), fmt.Sprintf(form, cause)) && !slices.Contains(own, cause) {
				t.Errorf("%s lacks %s", file, cause)
			}
		}
	}
}

func TestTheUnitsReloadNeedsOnlyAShell(t *testing.T) {
	unit, err := os.ReadFile(filepath.Join(lab.Root(), "systemd", "procwitness.service"))
	dl.Must(t, err)
	line := regexp.MustCompile(`(?m)^ExecReload=/bin/sh -c '(.*)'$`).FindSubmatch(unit)
	if line == nil {
		t.Fatal("the unit has no such reload")
	}
	d := dl.Start(t, dl.NoRules)
	// systemd turns $$ into $.
	cmd := exec.Command("/bin/sh", "-c", strings.ReplaceAll(string(line[1]), "$$", "$"))
	cmd.Env = []string{"PATH=" + t.TempDir(), fmt.Sprint("MAINPID=", d.PID())}
	dl.Must(t, cmd.Run())
	d.AwaitLog("the config was reloaded")
}

// After the runtime directory was deleted, systemd still passes the socket that lost its file.
func TestAPassedSocketThatNoOneCanReachIsReplaced(t *testing.T) {
	t.Parallel()
	d := dl.New(t, dl.NoRules)
	dl.Must(t, os.Mkdir(d.RuntimeDir, 0o755))
	listen := func() *net.UnixListener {
		listener, err := net.ListenUnix("unix", &net.UnixAddr{Name: d.Socket})
		dl.Must(t, err)
		return listener
	}
	original := listen()
	passed, err := original.File()
	dl.Must(t, err)
	defer passed.Close()
	dl.Must(t, original.Close())
	ofAKilledDaemon := listen()
	ofAKilledDaemon.SetUnlinkOnClose(false)
	dl.Must(t, ofAKilledDaemon.Close())

	args := append([]string{"-c", `LISTEN_FDS=1 LISTEN_PID=$$ exec "$0" "$@"`, lab.Binary(t)}, d.Args()...)
	cmd := exec.Command("/bin/sh", args...)
	cmd.ExtraFiles, cmd.SysProcAttr = []*os.File{passed}, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	dl.Must(t, cmd.Start())
	defer func() { _ = cmd.Process.Signal(syscall.SIGTERM); _ = cmd.Wait() }()
	lab.Eventually(t, "the daemon can be reached", func() bool {
		_, err := d.Client.List(t.Context(), client.Query{})
		return err == nil
	})
}
