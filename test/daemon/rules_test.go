package daemon_test

import (
	"fmt"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/server"
	"github.com/procwitness/procwitness/internal/service/trigger"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

const quickScans = dl.NoRules + "[scan]\ninterval = '100ms'\n"

func rule(name, states, when string) string {
	return fmt.Sprintf("\n[[rule]]\nname = %q\nstates = %q\nwhen = %q\nfor = '300ms'\ncooldown = '0'\n", name, states, when)
}

func ruleStatus(t *testing.T, d *dl.Daemon, name string) trigger.Status {
	t.Helper()
	rules := dl.Decode[struct {
		Rules []trigger.Status `json:"rules"`
	}](t, d.Ask("/v1/rules", "")).Rules
	if i := slices.IndexFunc(rules, func(r trigger.Status) bool { return r.Name == name }); i >= 0 {
		return rules[i]
	}
	return trigger.Status{}
}

func awaitOutcome(t *testing.T, d *dl.Daemon, name string, outcome trigger.Outcome) {
	t.Helper()
	lab.Eventually(t, fmt.Sprint("rule ", name, " has ", outcome), func() bool { return ruleStatus(t, d, name).Totals[outcome] > 0 })
}

func TestAHangIsCapturedOnceAcrossReloadAndRestart(t *testing.T) {
	hang := lab.Start(t, "vfork")
	config := quickScans + rule("stuck", "D", fmt.Sprintf(`.pid == %d and .state == "D" and .kind == "vfork" and (.progressed | not)`, hang.Target))
	d := dl.Start(t, config)
	awaitOutcome(t, d, "stuck", trigger.Captured)
	d.Reload(config)
	d.AwaitScans(6)
	d.Stop(syscall.SIGTERM)
	d.Start()
	d.AwaitScans(8)
	all, runs := d.List(client.Query{}), ruleStatus(t, d, "stuck").Runs
	if len(all) != 1 || all[0].Subject.PID != hang.Target || all[0].Kind != evidence.KindVfork || all[0].Origin != "rule:stuck" || runs[0].Reason != "unchanged" {
		t.Errorf("%+v\n%+v", all, runs)
	}
	if d.Metric(`procwitness_stuck_threads{kind="vfork"`) < 1 {
		t.Error("the stuck thread is not counted")
	}
}

// example returns a rule of the packaged config, for the given processes only.
func example(t *testing.T, name string, pids ...int) string {
	file, err := os.ReadFile(filepath.Join(lab.Root(), "systemd", "config.toml"))
	dl.Must(t, err)
	_, rest, _ := strings.Cut(string(file), fmt.Sprintf("#name = %q\n", name))
	rest, _, _ = strings.Cut(rest, "#for = ")
	only := fmt.Sprintf("when = '(.pid | IN(%s)) and ", strings.ReplaceAll(strings.Trim(fmt.Sprint(pids), "[]"), " ", ","))
	return fmt.Sprintf("\n[[rule]]\nname = %q\nfor = '300ms'\n%s", name, strings.NewReplacer("#when = '", only, "#", "").Replace(rest))
}

func TestTheDeadlockExampleKeepsOnlyCycles(t *testing.T) {
	mutexes, locks, waiting := lab.Start(t, "mutex_cycle").Target, lab.Start(t, "flock_cycle").Target, lab.Start(t, "flock").Target
	d := dl.Start(t, quickScans+example(t, "deadlock", mutexes, locks, waiting))
	lab.Eventually(t, "all three are judged", func() bool {
		totals := ruleStatus(t, d, "deadlock").Totals
		return totals[trigger.Captured]+totals[trigger.Discarded] == 3
	})
	if all := d.List(client.Query{}); len(all) != 2 || all[0].Subject.PID == waiting || all[1].Subject.PID == waiting {
		t.Errorf("%+v", all)
	}
}

func TestTheFrozenExample(t *testing.T) {
	frozen := lab.Start(t, "frozen").Target
	d := dl.Start(t, quickScans+example(t, "frozen", frozen, lab.Start(t, "idle").Target))
	awaitOutcome(t, d, "frozen", trigger.Captured)
	d.AwaitScans(5)
	if all := d.List(client.Query{}); len(all) != 1 || all[0].Kind != evidence.KindFrozenCgroup {
		t.Errorf("%+v", all)
	}
}

func TestAStormOfFiveHundred(t *testing.T) {
	lab.Hold(t, exec.Command(lab.Program(t, "storm", "storm"), "500"))
	d := dl.Start(t, quickScans+"captures_per_minute = 3\n"+rule("storm", "D", `.process == "pw_storm"`))
	awaitOutcome(t, d, "storm", trigger.Summarised)
	d.AwaitScans(5)
	all := d.List(client.Query{})
	if len(all) != 4 || all[3].Subject.Kind != evidence.SubjectHost {
		t.Fatalf("%d bundles: %+v", len(all), ruleStatus(t, d, "storm").Runs)
	}
	host, err := d.Client.Pull(t.Context(), all[3].ID)
	dl.Must(t, err)
	if n := len(slices.DeleteFunc(host.Bundle.Threads, func(t evidence.Thread) bool { return t.Name != "pw_storm" })); n != 500 {
		t.Errorf("the host bundle has %d of them", n)
	}
}

func leaked(t *testing.T, d *dl.Daemon) []evidence.LeakedHelper {
	t.Helper()
	leaks, err := d.Client.Leaks(t.Context())
	dl.Must(t, err)
	return leaks.Leaked
}

func TestALeakedHelperTriggersNothingAndOutlivesARestart(t *testing.T) {
	d, hang := dl.Start(t, quickScans), lab.Start(t, "dead_exe")
	if sealed, _ := d.Collect(hang.Target); sealed.Bundle.Completeness != evidence.Partial || len(leaked(t, d)) != 1 {
		t.Fatalf("leaked: %+v", leaked(t, d))
	}
	helper := leaked(t, d)[0].PID
	for _, restart := range []bool{false, true} {
		if restart {
			if code := d.Stop(syscall.SIGTERM); code != 0 {
				t.Errorf("exit %d", code)
			}
			d.Start()
		}
		d.Reload(quickScans + rule("own", "all", fmt.Sprintf(`.pid == %d or .pid == %d`, helper, d.PID())) + rule("control", "all", fmt.Sprint(`.pid == `, hang.Target)))
		d.AwaitScans(3)
		if own, control := ruleStatus(t, d, "own"), ruleStatus(t, d, "control"); len(own.Runs) > 0 || len(control.Runs) == 0 {
			t.Errorf("%+v\n%+v", own, control)
		}
		if now := leaked(t, d); len(now) != 1 || now[0].PID != helper || d.Metric("procwitness_leaked_helpers") != 1 {
			t.Errorf("leaked: %+v", now)
		}
	}
	hang.Release()
	lab.Eventually(t, "the leak ends", func() bool { return len(leaked(t, d)) == 0 })
}

func TestABadConfigIsNamedAndTheOldOneStays(t *testing.T) {
	saved := func(config string) string { return "\ufeff" + strings.ReplaceAll(config, "\n", "\r\n") }
	d := dl.Start(t, saved(quickScans+rule("first", "D", "false")))
	d.Reload(saved(quickScans + "intervall = '1s'\n"))
	const fault = "config.toml:9: scan.intervall: unknown key; did you mean scan.interval?"
	d.AwaitLog("the old one stays", fault)
	if h := health(t, d); h.Status != server.Degraded || !ruleStatus(t, d, "first").Enabled || d.Metric("procwitness_config_last_reload_successful") != 0 {
		t.Errorf("%+v", h)
	}
	if _, stderr, code := dl.CLI(t, append(d.Args(), "--check")...); code != 1 || !strings.Contains(stderr, fault) {
		t.Errorf("--check: exit %d: %s", code, stderr)
	}
	d.Reload(quickScans + rule("second", "D", "false") + "[api]\nqueue = 1")
	d.AwaitLog("need a restart", "api.queue")
	if ruleStatus(t, d, "first").Enabled || !ruleStatus(t, d, "second").Enabled || d.Metric("procwitness_config_last_reload_successful") != 1 {
		t.Error("the good config was not taken")
	}
	if stdout, _, code := dl.CLI(t, append(d.Args(), "--check")...); code != 0 || !strings.Contains(stdout, "rule second") {
		t.Errorf("--check: exit %d: %s", code, stdout)
	}
	if _, stderr, code := dl.CLI(t, d.Args()...); code != 1 || !strings.Contains(stderr, "another daemon is listening") {
		t.Errorf("a second daemon: exit %d: %s", code, stderr)
	}
	health(t, d)
}

func TestItSpeaksSystemdsNotifyProtocol(t *testing.T) {
	d := dl.New(t, dl.NoRules)
	manager, err := net.ListenPacket("unixgram", filepath.Join(d.Dir, "notify"))
	dl.Must(t, err)
	defer manager.Close()
	dl.Must(t, manager.SetDeadline(time.Now().Add(time.Minute)))
	await := func(want string) {
		for buffer := make([]byte, 100); ; {
			n, _, err := manager.ReadFrom(buffer)
			if dl.Must(t, err); string(buffer[:n]) == want {
				return
			}
		}
	}
	d.Env = []string{"NOTIFY_SOCKET=" + manager.LocalAddr().String(), "WATCHDOG_USEC=2000000"}
	d.Start()
	await("READY=1")
	await("WATCHDOG=1")
	await("WATCHDOG=1")
	d.Stop(syscall.SIGTERM)
	await("STOPPING=1")
}
