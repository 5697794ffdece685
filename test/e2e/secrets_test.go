package e2e

import (
	"encoding/base64"
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
)

// startAs starts a program that waits, under any command line.
func startAs(t *testing.T, args []string) int {
	t.Helper()
	cmd := exec.Command(lab.Program(t, "targets", "waiter"))
	cmd.Args = args
	return lab.Hold(t, cmd).Target
}

// everyOutput is all that the commands make of one collection.
func everyOutput(t *testing.T, pid int, flags ...string) string {
	t.Helper()
	saved := filepath.Join(t.TempDir(), "bundle.json")
	live := lab.Run(t, lab.Command(t, append([]string{"collect", strconv.Itoa(pid), "--output", saved}, flags...)...))
	bundle, err := os.ReadFile(saved)
	if err != nil {
		t.Fatalf("%v\n%s", err, live.Stderr)
	}
	page, handoff := lab.Run(t, lab.Command(t, "show", saved, "--format", "html")), lab.Run(t, lab.Command(t, "handoff", saved))
	return live.Stdout + live.Stderr + string(bundle) + page.Stdout + handoff.Stdout
}

func TestARandomSecretIsInNoOutput(t *testing.T) {
	r := rand.New(rand.NewPCG(2, 7))
	programs := [][]string{
		{"python3", "/srv/shop/manage.py", "runserver", "--port", "8080"}, {"java", "-Xmx1g", "-Dlog.level=info", "com.example.Main"},
		{"sh", "-c", "cd /srv && ./backup.sh | gzip"}, {"curl", "-sS", "https://example.com/"}, {"nginx: worker process"},
		{"env", "PORT=80", "unheard-of", "--host=db1"},
	}
	for i := range 18 {
		random := make([]byte, 18+r.IntN(16))
		for j := range random {
			random[j] = byte(r.Uint32())
		}
		secret := base64.RawURLEncoding.EncodeToString(random)
		args := slices.Clone(programs[i%len(programs)])
		if at := r.IntN(len(args)); r.IntN(2) == 0 {
			args = slices.Insert(args, at+1, secret)
		} else {
			cut := r.IntN(len(args[at]) + 1)
			args[at] = args[at][:cut] + secret + args[at][cut:]
		}
		if output := everyOutput(t, startAs(t, args)); strings.Contains(output, secret) || !strings.Contains(output, "[REDACTED]") {
			t.Errorf("%q is not redacted in %q", secret, args)
		}
	}
}

func TestFullCommandLinesAreOptIn(t *testing.T) {
	pid := startAs(t, []string{"app", "frobnicate", "--password", "hunter2"})
	if output := everyOutput(t, pid); strings.Contains(output, "frobnicate") {
		t.Error("an unknown word was kept by default")
	}
	if output := everyOutput(t, pid, "--full-command-lines"); !strings.Contains(output, "app frobnicate --password [REDACTED]") ||
		strings.Contains(output, "hunter2") {
		t.Errorf("with the flag:\n%.2000s", output)
	}
}

func TestSecretsStayOutOfMountsAndErrors(t *testing.T) {
	const secret = "Zq7madeUpXw9"
	if !inNamespaces(t, "") {
		return
	}
	for _, source := range []string{"https://example.com/dav?x=%s", ":s3,key_id=a b,key=%s:bucket", "bob:%s@files:/", "%s"} {
		dir := t.TempDir()
		if err := syscall.Mount(fmt.Sprintf(source, secret), dir, "tmpfs", 0, "size=64k"); err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = syscall.Unmount(dir, 0) })
	}
	if output := everyOutput(t, startAs(t, []string{"app"})); strings.Contains(output, secret) || !strings.Contains(output, "https://example.com/[REDACTED] rw") {
		t.Errorf("the mounts are not redacted:\n%s", output)
	}
	result := lab.Run(t, lab.Command(t, "collect", "1", "--remote", "ftp://bob:"+secret+"@localhost/"))
	if result.Code == 0 || strings.Contains(result.Stderr, secret) {
		t.Errorf("exit %d: %s", result.Code, result.Stderr)
	}
}
