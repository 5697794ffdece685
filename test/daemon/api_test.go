// Package daemon_test runs the built daemon, and uses it as its clients do.
package daemon_test

import (
	"bufio"
	"bytes"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

func expectProblem(t *testing.T, what string, a dl.Answer, status int, detail string) {
	t.Helper()
	var p client.Problem
	err := json.Unmarshal([]byte(a.Body), &p)
	if err != nil || a.Status != status || p.Status != status || !strings.Contains(p.Detail, detail) || a.Header.Get("Content-Type") != "application/problem+json" {
		t.Errorf("%.80s: got %d %.300s, want %d %q", what, a.Status, a.Body, status, detail)
	}
}

// exitFor is the exit code of a command that wrote a bundle. Without root, bundles are partial.
func exitFor(c evidence.Completeness) int {
	if c == evidence.Complete {
		return 0
	}
	return 3
}

func TestCollectListAndPull(t *testing.T) {
	d, hang := dl.Start(t, dl.NoRules), lab.Start(t, "flock")
	sealed, problem := d.Collect(hang.Target)
	id := sealed.Bundle.ID()
	if problem != "" || sealed.Bundle.Diagnosis.Culprits[0].PID != hang.Culprit {
		t.Fatalf("%q %+v", problem, sealed.Bundle.Diagnosis)
	}
	d.AwaitLog("audit", fmt.Sprintf("uid=%d", os.Getuid()), fmt.Sprintf("pid=%d", os.Getpid()), fmt.Sprint(hang.Target), id)

	table, _, _ := dl.CLI(t, "list", "--runtime-dir", d.RuntimeDir, "--kind", "file_lock", "--since", "1h", "--pid", fmt.Sprint(hang.Target))
	if !strings.Contains(table, id[:12]+" ") {
		t.Errorf("list:\n%s", table)
	}
	key := filepath.Join(d.Dir, "key.pub")
	dl.Must(t, os.WriteFile(key, []byte(d.Ask("/v1/key", "").Body), 0o600))
	if stdout, stderr, code := dl.CLI(t, "pull", id[:12], "--remote", d.Socket, "--trust", key); code != exitFor(sealed.Bundle.Completeness) || stdout != string(sealed.Data) {
		t.Errorf("pull: exit %d: %s", code, stderr)
	}
	other := dl.Start(t, dl.NoRules)
	dl.Must(t, os.WriteFile(key, []byte(other.Ask("/v1/key", "").Body), 0o600))
	if stdout, stderr, code := dl.CLI(t, "pull", id, "--remote", d.Socket, "--trust", key); code != 1 || stdout != "" || !strings.Contains(stderr, "does not verify") {
		t.Errorf("pull, trusting another host: exit %d: %s", code, stderr)
	}
	if a := d.Ask("/v1/bundles/"+id+"/handoff", ""); a.Status != http.StatusOK || len(a.Body) > 8<<10 || !strings.Contains(a.Body, "/v1/bundles/"+id) {
		t.Errorf("handoff: %+v", a)
	}

	tree, err := d.Client.Collect(t.Context(), client.Request{Tree: hang.Target})
	dl.Must(t, err)
	last := tree.Bundles[len(tree.Bundles)-1].Bundle
	if last.Subject.Kind != evidence.SubjectHost || len(last.Links) != len(tree.Bundles)-1 || last.Links[0].Digest != tree.Bundles[0].Bundle.Seal.Digest {
		t.Errorf("a selection of %d ends with %+v", len(tree.Bundles), last.Links)
	}
	for _, filter := range []struct {
		client.Query
		want int
	}{
		{client.Query{Limit: 1}, 1 + len(tree.Bundles)}, {client.Query{Subject: evidence.SubjectHost}, 1}, {client.Query{PID: hang.Target, Origin: "api"}, 2},
		{client.Query{Origin: "rule"}, 0}, {client.Query{Name: "none"}, 0}, {client.Query{Unit: "none"}, 0}, {client.Query{Since: last.FinishedAt.AddDate(0, 0, 1)}, 0},
	} {
		if got := d.List(filter.Query); len(got) != filter.want {
			t.Errorf("%+v: %d entries", filter, len(got))
		}
	}
}

func TestAnOddNameStaysTextInTheListAndTheLog(t *testing.T) {
	d := dl.Start(t, dl.NoRules)
	d.Collect(lab.Start(t, "odd_name").Target)
	d.Ask("/v1/collections", `{"name": "x\n[INFO]  audit: forged\u001b[2J"}`)
	d.Ask("/v1/bundles/%0a%1b%5b2J", "")
	d.AwaitLog("/v1/bundles/")
	table, _, _ := dl.CLI(t, "list", "--remote", d.Socket)
	if strings.Count(table, "\n") != 2 || strings.Contains(table+d.Log(), "\x1b") || strings.Contains(d.Log(), "\n[INFO]") {
		t.Errorf("%q", table)
	}
}

func TestFollowOutlastsARestart(t *testing.T) {
	d, target := dl.Start(t, dl.NoRules), lab.Start(t, "idle").Target
	first, _ := d.Collect(target)
	var stderr bytes.Buffer
	follow := exec.CommandContext(t.Context(), lab.Binary(t), "pull", "--follow", "--remote", d.Socket)
	follow.Stderr = &stderr
	stdout, err := follow.StdoutPipe()
	dl.Must(t, err)
	dl.Must(t, follow.Start())
	lines := bufio.NewReader(stdout)
	expect := func(want client.Sealed, _ string) {
		t.Helper()
		if line, err := lines.ReadBytes('\n'); !bytes.Equal(line, want.Data) {
			t.Fatalf("got %.100s: %v", line, err)
		}
	}
	expect(first, "")
	expect(d.Collect(target))
	if code := d.Stop(syscall.SIGTERM); code != 0 {
		t.Errorf("the daemon exited with %d", code)
	}
	d.Start()
	expect(d.Collect(target))
	dl.Must(t, follow.Process.Signal(os.Interrupt))
	if err := follow.Wait(); err != nil || !strings.Contains(stderr.String(), "--after "+d.List(client.Query{})[2].Cursor) {
		t.Errorf("%v: %s", err, &stderr)
	}
}

func TestClearRefusals(t *testing.T) {
	d, target := dl.Start(t, dl.NoRules), lab.Start(t, "idle").Target
	pid := func(more string) string { return fmt.Sprintf(`{"pid": %d%s}`, target, more) }
	const post = "/v1/collections"
	for _, c := range []struct {
		path, body string
		status     int
		detail     string
	}{
		{post, strings.Repeat(" ", 65<<10) + pid(""), 413, "at most 64 KiB"},
		{post, `{"pid": `, 400, "not valid JSON"},
		{post, pid("") + "{}", 400, "not valid JSON"},
		{post, pid(`, "pid": 5`), 400, "duplicate"},
		{post, `[]`, 400, "JSON object"},
		{post, `{}`, 400, "exactly one"},
		{post, `{"pdi": 5}`, 400, `no field "pdi"`},
		{post, `{"pid": "5"}`, 400, `"pid" has a value of the wrong type`},
		{post, `{"pid": -5}`, 400, "from 1 to"},
		{post, `{"pid": 4194304}`, 404, "4194304"},
		{post, pid(`, "expect_start_ticks": 1`), 404, "tick"},
		{post, pid(`, "unit": "x"`), 400, "exactly one"},
		{post, pid(`, "scan": true`), 400, "scan takes only"},
		{post, pid(`, "state": "D"`), 400, "state needs scan"},
		{post, `{"scan": true, "state": "?"}`, 400, "state"},
		{post, pid(`, "engine": "magic"`), 400, "engine"},
		{post, pid(`, "timeout": "soon"`), 400, "positive duration"},
		{post, pid(`, "timeout": "1h"`), 400, "api.max_timeout"},
		{post, pid(`, "ptrace": true`), 403, "api.allow_ptrace"},
		{post, "", 405, "only POST"},
		{"/v1/bundles/abc", "", 400, "64 lower-case hex"},
		{"/v1/bundles/" + strings.Repeat("g", 64) + "/handoff", "", 400, "64 lower-case hex"},
		{"/v1/bundles/a%2fb", "", 400, "64 lower-case hex"},
		{"/v1/bundles/../host.key", "", 404, "no route"},
		{"/v1/bundles/..%2fhost.key", "", 404, "no route"},
		{"/v1/bundles/" + strings.Repeat("0", 64), "", 404, "no such bundle"},
		{"/v1/bundles?after=7", "", 400, "cursor"},
		{"/v1/bundles?wait=1h", "", 400, "at most 5m"},
		{"/v1/bundles?limit=0", "", 400, "from 1 to 1000"},
		{"/v1/bundles?pdi=1", "", 400, `no parameter "pdi"`},
		{"/v1/alertmanager", `{"version": "3"}`, 400, `version "4"`},
		{"/v1/alertmanager", `{"version": "4", "receiver": "r", "alerts": [{"status": "firing"}]}`, 400, "alerts[0]: fingerprint"},
		{"/v2", "", 404, "no route"},
	} {
		expectProblem(t, c.path+" "+c.body, d.Ask(c.path, c.body), c.status, c.detail)
	}
	if n := len(d.List(client.Query{})); n != 0 {
		t.Errorf("refused requests left %d bundles", n)
	}
	if a := d.Ask(post, "\ufeff"+pid("\r\n")+"\r\n"); a.Status != http.StatusOK {
		t.Errorf("a body as Windows saves it: %+v", a)
	}
	d.Reload("[api]\nallow_ptrace = true" + dl.NoRules)
	if a := d.Ask(post, pid(`, "ptrace": true`)); a.Status != http.StatusOK {
		t.Errorf("ptrace, once it is allowed: %+v", a)
	}
}

func TestSlowAndEndlessRequests(t *testing.T) {
	t.Parallel()
	d := dl.Start(t, dl.NoRules)
	const head = "POST /v1/collections HTTP/1.1\r\nHost: x\r\n"
	cases := []struct {
		sent   string
		status int
		detail string
		conn   net.Conn
	}{
		{sent: "POST /v1/coll", status: 408, detail: "within 5s"},
		{sent: head, status: 408, detail: "within 5s"},
		{sent: head + "Content-Le", status: 408, detail: "within 5s"},
		{sent: head + "Content-Length: 20\r\n\r\n{", status: 408, detail: "within 5s"},
		{sent: head + "Content-Length: 99999999999\r\n\r\n", status: 413, detail: "64 KiB"},
		{sent: head + "Transfer-Encoding: chunked\r\n\r\nfffffff\r\n" + strings.Repeat(" ", 70<<10), status: 413, detail: "64 KiB"},
	}
	for i := range cases {
		conn, err := net.Dial("unix", d.Socket)
		dl.Must(t, err)
		defer conn.Close()
		_, err = io.WriteString(conn, cases[i].sent)
		dl.Must(t, err)
		cases[i].conn = conn
	}
	health(t, d)
	for _, c := range cases {
		resp, err := http.ReadResponse(bufio.NewReader(c.conn), nil)
		dl.Must(t, err)
		body, _ := io.ReadAll(resp.Body)
		_ = resp.Body.Close()
		expectProblem(t, c.sent, dl.Answer{Status: resp.StatusCode, Header: resp.Header, Body: string(body)}, c.status, c.detail)
	}
}

// Many clients write the whole request before they read, and this one is larger than a socket's buffer.
func TestARefusalReachesAClientThatIsStillWriting(t *testing.T) {
	d, body := dl.Start(t, dl.NoRules), strings.Repeat(" ", 2<<20)
	for _, c := range []struct {
		path   string
		status int
	}{{"/v1/collections", 413}, {"/v1/alertmanager", 413}, {"/v1/bundles", 405}, {"/v2", 404}} {
		conn, err := net.Dial("unix", d.Socket)
		dl.Must(t, err)
		defer conn.Close()
		_, err = fmt.Fprintf(conn, "POST %s HTTP/1.1\r\nHost: x\r\nConnection: close\r\nContent-Length: %d\r\n\r\n%s", c.path, len(body), body)
		dl.Must(t, err)
		resp, err := http.ReadResponse(bufio.NewReader(conn), nil)
		dl.Must(t, err)
		if _ = resp.Body.Close(); resp.StatusCode != c.status {
			t.Errorf("%s: %s", c.path, resp.Status)
		}
	}
}

func TestPeerCredentialsDecide(t *testing.T) {
	lab.NeedRoot(t, "it acts as other users")
	const group, user = 54321, 54322
	d := dl.Start(t, fmt.Sprintf("[api]\ngroup = '%d'", group)+dl.NoRules)
	// The checkout may be closed to other users.
	program, err := os.ReadFile(lab.Binary(t))
	dl.Must(t, err)
	binary := filepath.Join(d.Dir, "procwitness")
	dl.Must(t, os.WriteFile(binary, program, 0o755))
	expect := func(want string, gid uint32, groups ...uint32) {
		t.Helper()
		cmd := exec.Command(binary, "list", "--remote", d.Socket)
		cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Credential: &syscall.Credential{Uid: user, Gid: gid, Groups: groups}}
		if stdout, stderr, _ := dl.Run(t, cmd); !strings.Contains(stdout+stderr, want) {
			t.Errorf("gid %d with %d groups: %s%s", gid, len(groups), stdout, stderr)
		}
	}
	many := make([]uint32, 100)
	for i := range many {
		many[i] = uint32(group - i)
	}
	expect("No stored bundle", group)
	expect("No stored bundle", user, many...)
	expect("the socket is for root and the procwitness group", user)
	dl.Must(t, os.Chmod(d.Socket, 0o666))
	expect("not in the group", user, many[1:]...)
	d.AwaitLog("audit", fmt.Sprintf("uid=%d", user), "status=403")
}
