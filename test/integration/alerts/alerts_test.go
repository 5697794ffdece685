//go:build integration

// Package alerts_test runs the daemon with real Prometheus and Alertmanager, on loopback.
package alerts_test

import (
	"fmt"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/client"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

var rules = filepath.Join(lab.Root(), "contrib", "prometheus", "alerts.yml")

func check(t *testing.T, stdin, tool string, args ...string) {
	t.Helper()
	cmd := exec.Command(lab.NeedTool(t, tool), args...)
	cmd.Stdin = strings.NewReader(stdin)
	if stdout, stderr, code := dl.Run(t, cmd); code != 0 {
		t.Errorf("%s %q: %s%s", tool, args, stdout, stderr)
	}
}

func write(t *testing.T, content string) string {
	path := filepath.Join(t.TempDir(), "file.yml")
	dl.Must(t, os.WriteFile(path, []byte(content), 0o600))
	return path
}

// serve starts a server on a free port, and returns its address.
func serve(t *testing.T, tool string, args ...string) string {
	free, err := net.Listen("tcp", "127.0.0.1:0")
	dl.Must(t, err)
	address := free.Addr().String()
	dl.Must(t, free.Close())
	var log strings.Builder
	cmd := exec.Command(lab.NeedTool(t, tool), append(args, "--web.listen-address="+address)...)
	cmd.Stderr, cmd.SysProcAttr = &log, &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	dl.Must(t, cmd.Start())
	t.Cleanup(func() {
		_ = cmd.Process.Kill()
		if _ = cmd.Wait(); t.Failed() {
			t.Log(log.String())
		}
	})
	lab.Eventually(t, tool+" is ready", func() bool {
		a, _ := dl.Ask(http.DefaultClient, "http://"+address+"/-/ready", "")
		return a.Status == http.StatusOK
	})
	return address
}

func TestPromtoolAcceptsTheRulesAndTheMetrics(t *testing.T) {
	check(t, "", "promtool", "check", "rules", rules)
	check(t, "", "promtool", "test", "rules", strings.TrimSuffix(rules, ".yml")+"_test.yml")

	// Nothing is stored, so nothing is sent to the endpoint.
	d := dl.Start(t, dl.NoRules+"[scan]\ninterval = '100ms'\n[ship]\nendpoint = 'http://127.0.0.1:1'\nbucket = 'unused'\ncredentials_file = '/dev/null'\n")
	d.AwaitScans(1)
	metrics := d.Ask("/metrics", "").Body
	check(t, metrics, "promtool", "check", "metrics")
	text, err := os.ReadFile(rules)
	dl.Must(t, err)
	for _, name := range regexp.MustCompile(`procwitness_\w+`).FindAllString(string(text), -1) {
		if !strings.Contains(metrics, "# TYPE "+name+" ") {
			t.Errorf("a rule uses %s, which the daemon does not have", name)
		}
	}
}

func TestAnAlertIsCollectedOnceDespiteRepeats(t *testing.T) {
	hang, ca := lab.Start(t, "vfork"), dl.NewAuthority(t)
	d := dl.Start(t, dl.NoRules+dl.TLSTable(ca.Server(t), ca)+`allow_collect = ["alertmanager.test"]
[scan]
interval = "200ms"
[metrics]
listen = "127.0.0.1:0"
[alertmanager]
hosts = ["127.0.0.1"]
`)
	id := ca.Client(t, "", "alertmanager.test")
	alertmanager := serve(t, "prometheus-alertmanager", "--cluster.listen-address=", "--storage.path="+t.TempDir(), "--config.file="+write(t, fmt.Sprintf(`
route: {receiver: procwitness, group_wait: 0s, group_interval: 1s, repeat_interval: 1s}
receivers:
  - name: procwitness
    webhook_configs:
      - url: https://%s/v1/alertmanager
        http_config: {tls_config: {ca_file: %s, cert_file: %s, key_file: %s}}
`, d.Address("tls"), ca.CertFile, id.CertFile, id.KeyFile)))
	alert := write(t, fmt.Sprintf(`
groups:
  - name: test
    rules: [{alert: Stuck, expr: 'max by (instance) (procwitness_stuck_threads{kind="vfork"}) > 0', labels: {pid: "%d"}}]
`, hang.Target))
	serve(t, "prometheus", "--storage.tsdb.path="+t.TempDir(), "--config.file="+write(t, fmt.Sprintf(`
global: {scrape_interval: 1s, evaluation_interval: 1s}
rule_files: [%s, %s]
alerting: {alertmanagers: [{static_configs: [{targets: [%q]}]}]}
scrape_configs: [{job_name: procwitness, static_configs: [{targets: [%q]}]}]
`, rules, alert, alertmanager, d.Address("metrics"))))

	d.AwaitLog("alert repeated")
	lab.Eventually(t, "three repeats", func() bool { return d.Metric(`procwitness_alerts_total{action="repeated"`) >= 3 })
	all := d.List(client.Query{})
	if len(all) != 2 || all[1].Subject.PID != hang.Target || all[0].Subject.Receiver != "procwitness" {
		t.Fatalf("%+v", all)
	}
	delivery, err := d.Client.Pull(t.Context(), all[0].ID)
	dl.Must(t, err)
	process, err := d.Client.Pull(t.Context(), all[1].ID)
	dl.Must(t, err)
	edges := dl.Edges(delivery.Bundle)
	if !slices.Equal(edges, []string{"prometheus_firing", "alertmanager_receipt", "route", "receiver_delivery"}) ||
		delivery.Bundle.Transition.SuccessReceipt != "acknowledgement" || process.Bundle.Links[0].Digest != delivery.Bundle.Seal.Digest {
		t.Errorf("edges %q, links %+v", edges, process.Bundle.Links)
	}
}

func documentedConfig(t *testing.T) string {
	doc, err := os.ReadFile(filepath.Join(lab.Root(), "docs", "operating", "alerts.md"))
	dl.Must(t, err)
	return regexp.MustCompile("(?s)```yaml\n(route:.*?)```").FindStringSubmatch(string(doc))[1]
}

func TestTheDocumentedRouteIsValid(t *testing.T) {
	check(t, "", "amtool", "config", "routes", "test", "--config.file="+write(t, documentedConfig(t)),
		"--verify.receivers=procwitness-db1,pager", "instance=db1.example.com:9100")
}

// In a shared group, the second alert would wait for five minutes.
func TestTheDocumentedRouteDeliversEachAlertAtOnce(t *testing.T) {
	ca := dl.NewAuthority(t)
	d := dl.Start(t, dl.NoRules+dl.TLSTable(ca.Server(t), ca)+`allow_collect = ["alertmanager.test"]
[alertmanager]
hosts = ["db1.example.com"]
`)
	id := ca.Client(t, "", "alertmanager.test")
	config := strings.NewReplacer("db1.example.com:9715", d.Address("tls"), "ca.crt", ca.CertFile,
		"alertmanager.crt", id.CertFile, "alertmanager.key", id.KeyFile).Replace(documentedConfig(t))
	alertmanager := serve(t, "prometheus-alertmanager", "--cluster.listen-address=", "--storage.path="+t.TempDir(),
		"--config.file="+write(t, config))
	for range 3 {
		pid := lab.Start(t, "idle").Target
		check(t, "", "amtool", "alert", "add", "--alertmanager.url=http://"+alertmanager,
			"Stuck", "instance=db1.example.com:9100", fmt.Sprint("pid=", pid))
		lab.Eventually(t, "the alert is collected", func() bool { return len(d.List(client.Query{PID: pid})) == 1 })
	}
}
