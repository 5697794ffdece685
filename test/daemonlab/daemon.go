// Package daemonlab runs the real daemon for tests, with private directories, disks and certificates.
// Only tests import it.
package daemonlab

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// NoRules turns the built-in rule and episodes off. Every config needs it, or a rule that names its own
// processes, so that a test collects nothing that it did not start.
const NoRules = "\n[episodes]\nenabled = false\n[[rule]]\nname = 'uninterruptible'\nenabled = false\n"

// Daemon is a daemon under test. Change its fields before Start.
type Daemon struct {
	Dir, Socket, StateDir, RuntimeDir string
	Binary                            string // by default this version
	Env                               []string
	Client                            *client.Client // it does not retry
	HTTP                              *http.Client   // to the socket, whatever the URL's host

	t      testing.TB
	cmd    *exec.Cmd
	exited chan struct{}
}

// Must fails the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// New prepares a daemon, and Start starts it.
func New(t testing.TB, config string) *Daemon {
	t.Helper()
	// The path of a socket must be short, and other users must be able to reach it.
	dir, err := os.MkdirTemp("", "pw")
	Must(t, err)
	Must(t, os.Chmod(dir, 0o755))
	d := &Daemon{t: t, Dir: dir, StateDir: filepath.Join(dir, "state"), RuntimeDir: filepath.Join(dir, "run"), Socket: filepath.Join(dir, "run", "api.sock")}
	d.Configure(config)
	d.Client, err = client.New(client.Config{Remote: d.Socket, Retries: -1})
	Must(t, err)
	d.HTTP = &http.Client{Transport: &http.Transport{DisableKeepAlives: true, DialContext: func(ctx context.Context, _, _ string) (net.Conn, error) {
		return new(net.Dialer).DialContext(ctx, "unix", d.Socket)
	}}}
	t.Cleanup(func() {
		if d.cmd != nil {
			d.Stop(syscall.SIGTERM)
		}
		if t.Failed() {
			log := regexp.MustCompile(`(?m)^.* audit: .* method=GET .* status=200 .*\n`).ReplaceAllString(d.Log(), "") // tests poll
			t.Log("the end of the daemon's log:\n" + log[max(0, len(log)-6000):])
		}
		_ = os.RemoveAll(dir)
	})
	return d
}

// Start is New and then Daemon.Start.
func Start(t testing.TB, config string) *Daemon {
	t.Helper()
	d := New(t, config)
	d.Start()
	return d
}

// Configure writes the config file.
func (d *Daemon) Configure(config string) {
	Must(d.t, os.WriteFile(filepath.Join(d.Dir, "config.toml"), []byte(config), 0o644))
}

// Args are those that run this daemon.
func (d *Daemon) Args() []string {
	return []string{"daemon", "--config", filepath.Join(d.Dir, "config.toml"), "--state-dir", d.StateDir, "--runtime-dir", d.RuntimeDir}
}

// Start returns once the daemon is ready.
func (d *Daemon) Start() {
	d.t.Helper()
	log, err := os.Create(filepath.Join(d.Dir, "log"))
	Must(d.t, err)
	defer log.Close()
	cmd, exited := exec.Command(cmp.Or(d.Binary, lab.Binary(d.t)), d.Args()...), make(chan struct{})
	cmd.Stderr, cmd.Env = log, append(os.Environ(), d.Env...)
	cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	Must(d.t, cmd.Start())
	d.cmd, d.exited = cmd, exited
	go func() { _ = cmd.Wait(); close(exited) }()
	lab.Eventually(d.t, "the daemon is ready", func() bool {
		if d.hasExited() {
			d.t.Fatal("the daemon exited")
		}
		return strings.Contains(d.Log(), " ready: ")
	})
}

func (d *Daemon) hasExited() bool {
	select {
	case <-d.exited:
		return true
	default:
		return false
	}
}

// PID is the daemon's.
func (d *Daemon) PID() int { return d.cmd.Process.Pid }

// Stop sends a signal, waits for the end and returns the exit code.
func (d *Daemon) Stop(signal syscall.Signal) int {
	d.t.Helper()
	_ = d.cmd.Process.Signal(signal)
	lab.Eventually(d.t, "the daemon exits", d.hasExited)
	d.Client.Close()
	return d.cmd.ProcessState.ExitCode()
}

// Abandon sends a signal to a daemon that a frozen disk keeps from exiting. It returns once another can be started.
func (d *Daemon) Abandon(signal syscall.Signal) {
	d.t.Helper()
	_ = d.cmd.Process.Signal(signal)
	lab.Eventually(d.t, "the daemon's main thread ends", func() bool {
		status, _ := os.ReadFile(fmt.Sprintf("/proc/%d/status", d.PID()))
		return d.hasExited() || bytes.Contains(status, []byte("State:\tZ")) || bytes.Contains(status, []byte("Threads:\t1\n"))
	})
	d.Client.Close()
}

// Reload changes the config, and waits until the daemon has taken or refused it.
func (d *Daemon) Reload(config string) {
	d.t.Helper()
	before := strings.Count(d.Log(), "the config was")
	d.Configure(config)
	Must(d.t, d.cmd.Process.Signal(syscall.SIGHUP))
	lab.Eventually(d.t, "the daemon reloads", func() bool { return strings.Count(d.Log(), "the config was") > before })
}

// Log returns what the daemon has logged since it last started.
func (d *Daemon) Log() string {
	data, _ := os.ReadFile(filepath.Join(d.Dir, "log"))
	return string(data)
}

// AwaitLog waits for a line that holds all of the parts.
func (d *Daemon) AwaitLog(parts ...string) {
	d.t.Helper()
	lab.Eventually(d.t, fmt.Sprintf("the log has %q", parts), func() bool {
		return slices.ContainsFunc(strings.Split(d.Log(), "\n"), func(line string) bool {
			return !slices.ContainsFunc(parts, func(part string) bool { return !strings.Contains(line, part) })
		})
	})
}

// Address returns where the listener "tls" or "metrics" is.
func (d *Daemon) Address(role string) string {
	return regexp.MustCompile(`for=` + role + ` address=(\S+)`).FindStringSubmatch(d.Log())[1]
}

// Answer is a whole HTTP response.
type Answer struct {
	Status int
	Header http.Header
	Body   string
}

// Ask makes one request, which is a POST if it has a body.
func Ask(c *http.Client, url, body string) (Answer, error) {
	method := http.MethodGet
	if body != "" {
		method = http.MethodPost
	}
	req, err := http.NewRequest(method, url, strings.NewReader(body))
	if err != nil {
		return Answer{}, err
	}
	resp, err := c.Do(req)
	if err != nil {
		return Answer{}, err
	}
	defer resp.Body.Close()
	data, err := io.ReadAll(resp.Body)
	return Answer{resp.StatusCode, resp.Header, string(data)}, err
}

// Ask makes one request on the socket.
func (d *Daemon) Ask(path, body string) Answer {
	d.t.Helper()
	answer, err := Ask(d.HTTP, "http://localhost"+path, body)
	Must(d.t, err)
	return answer
}

// Decode reads a successful answer.
func Decode[T any](t testing.TB, a Answer) T {
	t.Helper()
	var value T
	if err := json.Unmarshal([]byte(a.Body), &value); err != nil || a.Status != http.StatusOK {
		t.Fatalf("%d %.500s: %v", a.Status, a.Body, err)
	}
	return value
}

// Metric returns the sum of the series that start with a name, and fails if there is none.
func (d *Daemon) Metric(name string) float64 {
	d.t.Helper()
	lines := regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(name)+`(?:[{,}].*)? (\S+)$`).FindAllStringSubmatch(d.Ask("/metrics", "").Body, -1)
	if lines == nil {
		d.t.Fatalf("there is no metric %s", name)
	}
	sum := 0.0
	for _, line := range lines {
		value, err := strconv.ParseFloat(line[1], 64)
		Must(d.t, err)
		sum += value
	}
	return sum
}

// AwaitScans waits for n more scans.
func (d *Daemon) AwaitScans(n float64) { d.awaitMore("procwitness_scans_total", n) }

// AwaitLooks waits for n more looks for root causes.
func (d *Daemon) AwaitLooks(n float64) { d.awaitMore("procwitness_looks_total", n) }

func (d *Daemon) awaitMore(metric string, n float64) {
	d.t.Helper()
	goal := d.Metric(metric) + n
	lab.Eventually(d.t, metric+" has grown", func() bool { return d.Metric(metric) >= goal })
}

// History returns every episode.
func (d *Daemon) History() client.History {
	d.t.Helper()
	history, err := d.Client.History(context.Background(), time.Time{}, time.Time{})
	Must(d.t, err)
	return history
}

// Collect returns the one bundle of a process.
func (d *Daemon) Collect(pid int) (client.Sealed, string) {
	d.t.Helper()
	got, err := d.Client.Collect(context.Background(), client.Request{PID: pid})
	Must(d.t, err)
	return got.Bundles[0], got.StoreError
}

// List returns every entry that a query selects.
func (d *Daemon) List(q client.Query) []client.Entry {
	d.t.Helper()
	var all []client.Entry
	for {
		page, err := d.Client.List(context.Background(), q)
		Must(d.t, err)
		if all, q.After = append(all, page.Bundles...), page.Next; !page.More {
			return all
		}
	}
}

// Run runs a command to its end.
func Run(t testing.TB, cmd *exec.Cmd) (stdout, stderr string, code int) {
	t.Helper()
	var out, complaints bytes.Buffer
	cmd.Stdout, cmd.Stderr = &out, &complaints
	if err := cmd.Run(); !errors.As(err, new(*exec.ExitError)) {
		Must(t, err)
	}
	return out.String(), complaints.String(), cmd.ProcessState.ExitCode()
}

// CLI runs procwitness.
func CLI(t testing.TB, args ...string) (stdout, stderr string, code int) {
	t.Helper()
	return Run(t, exec.Command(lab.Binary(t), args...))
}

// Edges lists the kinds of a bundle's receipts.
func Edges(b *evidence.Bundle) []string {
	var kinds []string
	for _, receipt := range b.Receipts {
		kinds = append(kinds, receipt.Kind)
	}
	return kinds
}
