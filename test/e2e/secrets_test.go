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

// The program gets its secrets on stdin, as its command line is redacted in its own way.
const holdsSecrets = `
import ctypes, mmap, os, socket, sys, threading
folder, token, *names = sys.stdin.read().splitlines()
os.mkdir(f"{folder}/{token}")
files = [open(f"{folder}/{name}", "w+b", 0) for name in (f"{token}/data", "0f8fad5b-d9cb-469f-a165-70867728950e.lock")]
files[0].write(b"x")
mapped = mmap.mmap(files[0].fileno(), 1)
listener = socket.socket(socket.AF_UNIX)
listener.bind("\0app-" + token)
listener.listen()
os.mkfifo(f"{folder}/{token}/fifo")
named = threading.Barrier(len(names) + 1)
def work(name):
    ctypes.CDLL(None).prctl(15, name.encode())
    named.wait()
    open(f"{folder}/{token}/fifo")
for name in names:
    threading.Thread(target=work, args=(name,), name=name, daemon=True).start()
named.wait()
print("ready", flush=True)
threading.Event().wait(120)
`

func TestValuesInNamesOfThreadsAndFilesAreInNoOutput(t *testing.T) {
	const token = "Zq7xK2mW9vB4nJ6hT1cY8"
	ordinary := []string{"http-nio-8080-exec-3", "uWSGIWorker1Core0", "0f8fad5b-d9cb-469f-a165-70867728950e.lock"}
	names := []string{ordinary[0], ordinary[1], "pay 4111 1111 1111 1111", "to quill@example.com", "tiger2024", "ftp a:tigerlily@files1"}
	cmd := exec.Command(lab.NeedTool(t, "python3"), "-c", holdsSecrets)
	cmd.Stdin = strings.NewReader(strings.Join(append([]string{t.TempDir(), token}, names...), "\n"))
	stdout, err := cmd.StdoutPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _, _ = cmd.Process.Kill(), cmd.Wait() })
	if _, err := fmt.Fscanln(stdout, new(string)); err != nil {
		t.Fatal(err)
	}
	for _, engine := range []string{"auto", "procfs"} {
		output := everyOutput(t, cmd.Process.Pid, "--engine", engine)
		for _, secret := range []string{token, "4111 1111", "quill", "tiger"} {
			if at := strings.Index(output, secret); at >= 0 {
				t.Errorf("with the engine %s, %q got out: %s", engine, secret, output[max(0, at-200):at+len(secret)])
			}
		}
		// Without the right to read memory, only the 15 bytes that the kernel has of a name are there.
		for _, want := range []string{ordinary[0][:15], ordinary[1][:15], ordinary[2], "/[REDACTED]~"} {
			if !strings.Contains(output, want) {
				t.Errorf("with the engine %s, %q is missing", engine, want)
			}
		}
	}
}
