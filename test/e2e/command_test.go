package e2e

import (
	"fmt"
	"io"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/go-json-experiment/json"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/doctor"
	"github.com/procwitness/procwitness/test/lab"
)

func TestRefusalsAreOneClearLine(t *testing.T) {
	hang := lab.Start(t, "threads", "2")
	pid, tid := strconv.Itoa(hang.Target), strconv.Itoa(tidsOf(hang.Target)[1])
	dir := t.TempDir()
	for _, c := range []struct {
		args string
		code int
		says string
	}{
		{"collect 4194304", 1, "PID 4194304: no such process"},
		{"collect 0", 2, "not a PID"},
		{"collect nginx", 2, "use --name"},
		{"collect 99999999999", 2, "from 1 to"},
		{"collect", 2, "exactly one of"},
		{"collect 1 x", 2, "not a PID"},
		{"collect " + pid + " --name x", 2, "exactly one of"},
		{"collect " + tid, 1, "is a thread of process " + pid},
		{"collect " + pid + " --tid 1", 1, "not a thread of process"},
		{"collect " + pid + " --tid 0", 2, "above 0"},
		{"collect " + pid + " --engine gdb", 2, "auto, ebpf or procfs"},
		{"collect " + pid + " --timeout 0s", 2, "above 0"},
		{"collect " + pid + " --timeout soon", 2, "not a duration"},
		{"collect " + pid + " --leak-budget 100000", 2, "from 1 to"},
		{"collect " + pid + " --runtime-dir /proc/none", 1, "runtime directory"},
		{"collect " + pid + " --sign /none", 1, "signing key"},
		{"collect " + pid + " --output /proc/none/bundle.json", 1, "cannot write /proc/none/bundle.json"},
		{"collect " + pid + " --output " + dir, 1, "is a directory"},
		{"collect " + pid + " --output /dev/full", 1, "no space left"},
		{"collect --name no-such-name", 1, "no process matches"},
		{"collect --tree", 2, "needs the one PID"},
		{"scan --state Q", 2, "letters out of"},
	} {
		args := strings.Fields(c.args)
		result := lab.Run(t, lab.Command(t, slices.Insert(args, 1, "--output", filepath.Join(dir, "bundle.json"))...))
		reported := strings.Contains(c.args, "--output") // a report does not depend on the file
		if result.Code != c.code || (result.Stdout != "") != reported || strings.Count(result.Stderr, "\n") != 1 || !strings.Contains(result.Stderr, c.says) {
			t.Errorf("%s: got %+v, want exit %d and %q", c.args, result, c.code, c.says)
		}
		if left, _ := os.ReadDir(dir); len(left) > 0 {
			t.Fatalf("%s left %v", c.args, left)
		}
	}
}

func TestKernelThread(t *testing.T) {
	lab.NeedRoot(t, rootForStacks)
	if comm, _ := os.ReadFile("/proc/2/comm"); string(comm) != "kthreadd\n" {
		lab.Skip(t, "needs the host's PID namespace")
	}
	for _, engine := range []string{"procfs", "ebpf"} {
		b, code := lab.Collect(t, 2, "--engine", engine)
		wantExit(t, b, code, 0)
		if !b.Processes[0].Kernel || lab.Surface(t, b, "process.cmdline").Reason != "kernel_thread" || len(b.Diagnosis.Culprits) > 0 {
			t.Errorf("%+v: %s", b.Processes[0], b.Diagnosis.Summary)
		}
		if thread := b.Threads[0]; thread.Activity == "" && thread.State != "R" && !slices.Contains(lab.Functions(b, thread.KernelStack), "kthreadd") {
			t.Errorf("its stack is %v", lab.Functions(b, thread.KernelStack))
		}
	}
}

func TestCollectorItself(t *testing.T) {
	lab.NeedRoot(t, rootForStacks)
	cmd := exec.Command("sh", "-c", `exec "$0" --runtime-dir "$1" collect $$ --json --ptrace`, lab.Binary(t), lab.RuntimeDir(t))
	result := lab.Run(t, cmd)
	b := result.Bundle(t)
	if wantExit(t, b, result.Code, 0); b.Subject.PID != cmd.Process.Pid || len(b.Diagnosis.Culprits) > 0 {
		t.Errorf("PID %d: %s", b.Subject.PID, b.Diagnosis.Summary)
	}
}

func TestSavedBundleVerifiesAndShows(t *testing.T) {
	hang, dir := lab.Start(t, "flock"), t.TempDir()
	pid, saved := strconv.Itoa(hang.Target), filepath.Join(dir, "hang.json")
	live := lab.Run(t, lab.Command(t, "collect", pid, "--output", saved))
	if first, _, _ := strings.Cut(live.Stdout, "\n"); !strings.Contains(first, fmt.Sprintf("root cause: holder (%d)", hang.Culprit)) || strings.Contains(live.Stdout, "\x1b") {
		t.Errorf("the report is\n%s", live.Stdout)
	}
	if shown := lab.Run(t, lab.Command(t, "show", saved)); shown.Stdout != live.Stdout {
		t.Errorf("show prints\n%s\nand collect printed\n%s", shown.Stdout, live.Stdout)
	}
	if result := lab.Run(t, lab.Command(t, "verify", "--input", saved)); result.Code != 0 {
		t.Errorf("verify: %+v", result)
	}
	raw := lab.Run(t, lab.Command(t, "collect", pid, "--raw", "--json"))
	seal := lab.Command(t, "seal", "--input", "-")
	seal.Stdin = strings.NewReader(raw.Stdout)
	if b := lab.Run(t, seal).Bundle(t); strings.Contains(raw.Stdout, `"seal"`) || raw.Code != live.Code || b.Subject.PID != hang.Target {
		t.Errorf("the raw bundle ended with %d, and sealed to %+v", raw.Code, b.Subject)
	}
}

func TestClosedPipeKeepsTheFile(t *testing.T) {
	hang, dir := lab.Start(t, "idle"), t.TempDir()
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer w.Close()
	_ = r.Close()
	cmd := lab.Command(t, "collect", strconv.Itoa(hang.Target), "--output", filepath.Join(dir, "hang.json"))
	cmd.Stdout = w
	_ = cmd.Run()
	data, _ := os.ReadFile(filepath.Join(dir, "hang.json"))
	left, _ := os.ReadDir(dir)
	if _, err := evidence.Verify(data, evidence.VerifyOptions{}); err != nil || len(left) != 1 {
		t.Errorf("%v; the directory has %v", err, left)
	}
}

// onTerminal returns what a command writes to a terminal.
func onTerminal(t *testing.T, cmd *exec.Cmd, env ...string) string {
	t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		lab.Skip(t, "needs a pseudo-terminal")
	}
	defer master.Close()
	number, err := unix.IoctlGetInt(int(master.Fd()), unix.TIOCGPTN)
	if err == nil {
		err = unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0)
	}
	if err != nil {
		t.Fatal(err)
	}
	terminal, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|unix.O_NOCTTY, 0)
	if err != nil {
		t.Fatal(err)
	}
	cmd.Stdout, cmd.Stderr, cmd.Env = terminal, terminal, append([]string{"TERM=xterm"}, env...)
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_ = terminal.Close()
	screen, _ := io.ReadAll(master) // it ends in EIO
	_ = cmd.Wait()
	return string(screen)
}

func TestNamesStayText(t *testing.T) {
	for name, want := range map[string]string{
		"a) Z 9\n(b": "a) Z 9\n(b", "half \xc3": `half \xc3`, "\x1b[2J\x1b]0;x\a": "\x1b[2J\x1b]0;x\a", `back\slash`: `back\x5cslash`, " lead\ttab ": " lead\ttab ",
	} {
		hang := target(t, "named", name)
		settled(t, hang.Target)
		for _, engine := range []string{"procfs", "ebpf"} {
			if b, _ := lab.Collect(t, hang.Target, "--engine", engine); b.Processes[0].Name != want || b.Threads[0].Name != want || b.Threads[0].State != "S" {
				t.Errorf("%s: %q became %q, and thread %+v", engine, name, b.Processes[0].Name, b.Threads[0])
			}
		}
		pid := strconv.Itoa(hang.Target)
		coloured, plain := onTerminal(t, lab.Command(t, "collect", pid)), onTerminal(t, lab.Command(t, "collect", pid), "NO_COLOR=1")
		if !strings.Contains(coloured, "\x1b[0m") || strings.Contains(coloured, "\x1b[2J") || strings.ContainsAny(plain, "\x1b\a") {
			t.Errorf("%q on a terminal:\n%q\nand with NO_COLOR:\n%q", name, coloured, plain)
		}
	}
}

func TestSecretsStayOut(t *testing.T) {
	cmd := exec.Command(lab.Program(t, "targets", "targets"), "named", "app", "--password=s3cret-a", "--token", "s3cret-b", "postgres://u:s3cret-c@db/x", "--user", "bob")
	cmd.Env = []string{"PLAIN=s3cret-d"}
	result := lab.Run(t, collectIn(t, lab.RuntimeDir(t), lab.Hold(t, cmd).Target))
	b := result.Bundle(t)
	want := []string{"--password=[REDACTED]", "--token", "[REDACTED]", "postgres://[REDACTED]@db/x", "--user", "bob"}
	if p := b.Processes[0]; !slices.Equal(p.Cmdline[3:], want) || p.Redacted < 3 || strings.Contains(result.Stdout, "s3cret") {
		t.Errorf("the bundle has %q, with %d redacted", p.Cmdline, p.Redacted)
	}
	if text := b.Artifacts[lab.Surface(t, b, "process.cmdline").Artifact.Digest].Text; !strings.Contains(*text, want[0]) {
		t.Errorf("what was hashed is %q", *text)
	}
}

func TestHugeDescriptorTable(t *testing.T) {
	lab.NeedRoot(t, "it raises its descriptor limit")
	hang := target(t, "descriptors")
	settled(t, hang.Target)
	b, code := lab.Collect(t, hang.Target, "--timeout", "5m", "--surface-timeout", "30s")
	wantExit(t, b, code, 0)
	s, call := wantStatus(t, b, "process.fds", evidence.StatusTruncated), b.Threads[0].Syscall
	if t.Logf("it waits on descriptor %d", *call.FD); *call.FD < 10_000 || !strings.HasPrefix(call.Path, "pipe:[") || !s.Artifact.Truncated || s.Artifact.Bytes > 1<<20 {
		t.Errorf("the call is %+v, and the artifact %+v", call, s.Artifact)
	}
}

func TestWithoutRoot(t *testing.T) {
	run := func(args ...string) lab.Result {
		return lab.Run(t, lab.Unprivileged(t, lab.Binary(t), append([]string{"--runtime-dir", filepath.Join(lab.PublicDir(t), "run")}, args...)...))
	}
	t.Run("own process", func(t *testing.T) {
		hang := lab.Hold(t, lab.Unprivileged(t, lab.Program(t, "hanglab", "hanglab"), "flock"))
		result := run("collect", strconv.Itoa(hang.Target), "--json")
		b := result.Bundle(t)
		wantExit(t, b, result.Code, 3)
		wantStatus(t, b, "thread.kernel_stack", evidence.StatusPermissionDenied)
		wantStatus(t, b, "process.fds", evidence.StatusOK)
		if !slices.Equal(lab.Culprits(b), []int{hang.Culprit}) {
			t.Errorf("%s; not ok: %q", b.Diagnosis.Summary, lab.Gaps(b))
		}
		if report := run("collect", strconv.Itoa(hang.Target)).Stdout; !strings.Contains(report, "root would") && !strings.Contains(report, "Root would") {
			t.Errorf("the report does not say what root would add:\n%s", report)
		}
	})
	t.Run("root's process", func(t *testing.T) {
		lab.NeedRoot(t, "it needs a process of another user")
		hang := lab.Start(t, "idle")
		settled(t, hang.Target)
		b := run("collect", strconv.Itoa(hang.Target), "--json").Bundle(t)
		wantStatus(t, b, "thread.state", evidence.StatusOK)
		wantStatus(t, b, "thread.wchan", evidence.StatusProviderAmbiguous)
		if wantStatus(t, b, "process.fds", evidence.StatusPermissionDenied); b.Diagnosis.Kind != evidence.KindUnclassified {
			t.Errorf("what was not read is called %s", b.Diagnosis.Kind)
		}
	})
	t.Run("doctor", func(t *testing.T) {
		if check := checkOf(t, run("doctor", "--json"), "kernel stacks"); check.Status != evidence.StatusPermissionDenied || check.Remedy != "run as root" {
			t.Errorf("%+v", check)
		}
	})
}

func checkOf(t *testing.T, result lab.Result, name string) doctor.Check {
	t.Helper()
	var report doctor.Report
	if err := json.Unmarshal([]byte(result.Stdout), &report); err != nil {
		t.Fatalf("%v: %+v", err, result)
	}
	i := slices.IndexFunc(report.Checks, func(c doctor.Check) bool { return c.Name == name })
	if i < 0 || report.CanCollect != (result.Code == 0) {
		t.Fatalf("exit %d, and no %s in %+v", result.Code, name, report)
	}
	return report.Checks[i]
}

func TestDoctor(t *testing.T) {
	lab.NeedRoot(t, rootForStacks)
	result := lab.Run(t, lab.Command(t, "doctor", "--json"))
	for _, name := range []string{"leak budget", "helpers", "kernel stacks", "system calls", "user stacks", "binaries", "sockets"} {
		if check := checkOf(t, result, name); check.Status != evidence.StatusOK {
			t.Errorf("%+v", check)
		}
	}
	result = lab.Run(t, lab.Command(t, "doctor", "--json", "--runtime-dir", "/proc/none"))
	if check := checkOf(t, result, "leak budget"); result.Code != 1 || !strings.Contains(check.Remedy, "--runtime-dir") {
		t.Errorf("exit %d: %+v", result.Code, check)
	}
}
