// Package report_test runs show, and the programs that read its formats, on bundles of real processes.
package report_test

import (
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"unicode"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

type result struct {
	stdout, stderr string
	code           int
}

func run(t *testing.T, stdin string, argv ...string) result {
	t.Helper()
	cmd := exec.CommandContext(t.Context(), argv[0], argv[1:]...)
	cmd.Stdin = strings.NewReader(stdin)
	stdout, stderr, code := daemonlab.Run(t, cmd)
	return result{stdout, stderr, code}
}

func procwitness(t *testing.T, stdin string, args ...string) result {
	t.Helper()
	return run(t, stdin, append([]string{lab.Binary(t), "--runtime-dir", lab.RuntimeDir(t)}, args...)...)
}

// collect allows a partial bundle, which is what an unprivileged user gets.
func collect(t *testing.T, pid int, flags ...string) string {
	t.Helper()
	r := procwitness(t, "", append([]string{"collect", fmt.Sprint(pid), "--surface-timeout=10s", "--timeout=1m"}, flags...)...)
	if r.code != 0 && r.code != 3 {
		t.Fatalf("collect: %+v", r)
	}
	return r.stdout
}

func show(t *testing.T, bundles string, flags ...string) string {
	t.Helper()
	r := procwitness(t, bundles, append([]string{"show", "-"}, flags...)...)
	if r.code != 0 {
		t.Fatalf("show: %+v", r)
	}
	return r.stdout
}

// saved writes a format of a bundle to a file.
func saved(t *testing.T, bundle, format string) string {
	t.Helper()
	path := filepath.Join(t.TempDir(), "report."+format)
	if out := show(t, bundle, "--format", format, "--output", path); out != "" {
		t.Errorf("with --output, show printed %q", out)
	}
	return path
}

func wantMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}

func TestShowVerifiesFirst(t *testing.T) {
	pid := lab.Start(t, "idle").Target
	sealed, raw := collect(t, pid, "--json"), collect(t, pid, "--json", "--raw")
	forged := strings.Replace(sealed, `"summary":"`, `"summary":"all is well, `, 1)

	wantMatch(t, show(t, sealed), `\nBundle [0-9a-f]{64} \(`)
	wantMatch(t, show(t, raw), `\nUNSEALED`)
	wantMatch(t, show(t, raw, "--format=html"), `unsealed, not verified`)
	wantMatch(t, procwitness(t, raw, "show", "--format=folded").stderr, `is unsealed`)
	wantMatch(t, show(t, sealed+"\n"+raw), `(?s)\nBundle [0-9a-f]{64}.*\nUNSEALED`)
	if got := show(t, "\ufeff"+strings.ReplaceAll(sealed, "\n", "\r\n")); got != show(t, sealed) {
		t.Errorf("a byte order mark and CRLF changed the report:\n%s", got)
	}

	dir := t.TempDir()
	for _, c := range []struct {
		input, flag string
		code        int
		cause       string
	}{
		{forged, "--format=html", 1, "changed after it was sealed"},
		{sealed + forged, "--format=text", 1, "line 2"},
		{sealed[:len(sealed)/2], "--format=text", 1, "standard input is not valid"},
		{"", "--format=text", 1, "standard input"},
		{raw, "--max-age=1h", 1, "not sealed"},
		{sealed, "--contract=" + filepath.Join(dir, "gone"), 1, "no such file"},
		{sealed, "--format=svg", 2, "must be text or html"},
	} {
		r := procwitness(t, c.input, "show", c.flag, "--output", filepath.Join(dir, "out"))
		if left, _ := os.ReadDir(dir); r.code != c.code || !strings.Contains(r.stderr, c.cause) || len(left) > 0 {
			t.Errorf("%s: %+v, and left %v; want exit %d and %q", c.flag, r, left, c.code, c.cause)
		}
	}
}

func TestColourOnlyOnATerminalThatWantsIt(t *testing.T) {
	script, bundle := lab.NeedTool(t, "script"), filepath.Join(t.TempDir(), "bundle.json")
	collect(t, lab.Start(t, "idle").Target, "--output", bundle)
	onTerminal := func(env, flags string) string {
		return run(t, "", script, "-qc", fmt.Sprintf("env -u NO_COLOR TERM=xterm %s '%s' show '%s' %s", env, lab.Binary(t), bundle, flags), os.DevNull).stdout
	}
	for _, c := range []struct {
		env, flags string
		want       bool
	}{{"", "", true}, {"NO_COLOR=", "", true}, {"NO_COLOR=1", "", false}, {"TERM=dumb", "", false}, {"", "| cat", false}} {
		if out := onTerminal(c.env, c.flags); strings.Contains(out, "\x1b[") != c.want || !strings.Contains(out, "Bundle ") {
			t.Errorf("%+v: %q", c, out)
		}
	}
	wantMatch(t, onTerminal("", "--format pprof"), "^procwitness: a pprof profile is binary")
}

func pprof(t *testing.T, bundle, view string) string {
	t.Helper()
	r := run(t, "", lab.NeedTool(t, "go"), "tool", "pprof", view, saved(t, bundle, "pprof"))
	if r.code != 0 || r.stderr != "" {
		t.Fatalf("go tool pprof: %+v", r)
	}
	return r.stdout
}

func TestProfilesCountEveryThread(t *testing.T) {
	lab.NeedRoot(t, "kernel stacks")
	bundle := collect(t, lab.Start(t, "threads", "50").Target, "--json")
	threads := strings.Count(bundle, `"kernel_stack":`)
	wantMatch(t, pprof(t, bundle, "-top"), "Type: threads", fmt.Sprint("100% of ", threads, " total"))
	wantMatch(t, pprof(t, bundle, "-traces"), `lab_inner\s+lab_middle\s+lab_outer`)

	folded, sum := show(t, bundle, "--format=folded"), 0
	wantMatch(t, folded, `;lab_outer;lab_middle;lab_inner;.*_\[k\] \d+\n`)
	for line := range strings.Lines(folded) {
		var n int
		_, err := fmt.Sscan(line[strings.LastIndexByte(line, ' '):], &n)
		daemonlab.Must(t, err)
		sum += n
	}
	if sum != threads || threads < 50 {
		t.Errorf("the folded stacks count %d threads of %d", sum, threads)
	}
}

// hostileName fits in the 15 bytes that the kernel keeps of a name.
const hostileName = "<img>\x1b[2J\n`*;\xff"

// startHostile starts a process that has that name, as have its program and the lock that it waits for.
func startHostile(t *testing.T) int {
	dir := t.TempDir()
	program, err := os.ReadFile(lab.NeedTool(t, "flock"))
	daemonlab.Must(t, err)
	path := filepath.Join(dir, hostileName)
	daemonlab.Must(t, os.WriteFile(path, program, 0o700))
	lock, err := os.Create(path + "<script>alert(1)<")
	daemonlab.Must(t, err)
	daemonlab.Must(t, unix.Flock(int(lock.Fd()), unix.LOCK_EX))
	cmd := exec.Command(path, lock.Name(), "true", "\u009b31m\u202e</title><img src=x onerror=alert(1)>")
	daemonlab.Must(t, cmd.Start())
	t.Cleanup(func() {
		lock.Close()
		_ = cmd.Wait()
	})
	lab.Eventually(t, "it waits for the lock", func() bool {
		locks, _ := os.ReadFile("/proc/locks")
		return regexp.MustCompile(fmt.Sprintf(`-> FLOCK +\w+ +WRITE %d `, cmd.Process.Pid)).Match(locks)
	})
	return cmd.Process.Pid
}

func TestAHostileNameStaysText(t *testing.T) {
	pid := startHostile(t)
	bundle := collect(t, pid, "--json")
	const escaped = "<img>\\x1b[2J\\x0a`*;\\xff"
	for format, c := range map[string]struct{ got, want string }{
		"collect": {collect(t, pid), escaped},
		"text":    {show(t, bundle), escaped},
		"folded":  {show(t, bundle, "--format=folded"), strings.ReplaceAll(escaped, ";", `\x3b`) + "+0x"},
		"pprof":   {pprof(t, bundle, "-traces"), escaped},
		"html":    {show(t, bundle, "--format=html"), strings.NewReplacer("<", "&lt;", ">", "&gt;").Replace(escaped)},
	} {
		hidden := strings.ContainsFunc(c.got, func(r rune) bool { return r != '\n' && !unicode.IsGraphic(r) || r == unicode.ReplacementChar })
		if hidden || !strings.Contains(c.got, c.want) || strings.Contains(c.got, "\n`*") || format == "html" && strings.Contains(c.got, "<img") {
			t.Errorf("%s does not show the name as %s:\n%q", format, c.want, c.got)
		}
	}
}
