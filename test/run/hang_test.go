// Package run_test tries `procwitness run` on real jobs, as a user without privileges.
package run_test

import (
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/test/lab"
	"github.com/procwitness/procwitness/test/run/jobs"
)

// patient are flags under which a busy machine changes no result.
const patient = "--timeout 10m --report-timeout 40s"

func newUser(t *testing.T, testdata string, path ...string) *jobs.User {
	t.Helper()
	t.Parallel()
	return jobs.NewUser(t, lab.Publish(t, lab.Binary(t)), testdata, path...)
}

func wantMatch(t *testing.T, text string, patterns ...string) {
	t.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			t.Errorf("nothing matches %q in:\n%s", pattern, text)
		}
	}
}

// toolFolder returns where any user can run a tool. Rust's toolchain is as a rule in a home folder.
func toolFolder(t *testing.T, tool string) string {
	path := lab.NeedTool(t, tool)
	if tool != "cargo" {
		return filepath.Dir(path)
	}
	dir := lab.PublicDir(t)
	const script = `from=$(rustc --print sysroot); cp -al "$from/bin" "$from/lib" "$0" || cp -an "$from/bin" "$from/lib" "$0"`
	if out, err := exec.Command("sh", "-c", script, dir).CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	return dir + "/bin"
}

func TestAHungRunNamesItsTestAndLine(t *testing.T) {
	t.Parallel()
	for _, hang := range jobs.Wanted(os.Getenv("PROCWITNESS_ALL_JOBS") != "") {
		t.Run(hang.Name, func(t *testing.T) {
			u := newUser(t, hang.Dir, toolFolder(t, hang.Tool))
			if r := lab.Run(t, u.Command(cmp.Or(hang.Prepare, "true"))); r.Code != 0 {
				t.Fatalf("%+v", r)
			}
			wantMatch(t, u.Check(t, "--stall 2 "+patient, hang.Command, hang.Says).Stderr, "has done nothing for 2")
		})
	}
}

func TestATimeoutEndsOrphansAndThoseThatIgnoreSIGTERM(t *testing.T) {
	u := newUser(t, "")
	const job = `sh -c 'trap "" TERM; (setsid sleep 600 &); sleep 601 & kill -STOP $!; wait'`
	r := u.Check(t, "--timeout 2 --kill-after 200ms --report-timeout 40s", job, "stop signal")
	wantMatch(t, r.Stderr, "has run for 2")
	wantMatch(t, lab.Run(t, u.Command("procwitness show --all hang.json")).Stdout, "sleep 600")
}

func TestWhatRanBeforeTheJobIsLeftAlone(t *testing.T) {
	u := newUser(t, "")
	r := lab.Run(t, u.Command(`while :; do echo work; sleep 0.1; done >/dev/null 2>&1 & echo $!; exec procwitness run --stall 1 `+patient+` -- sleep 600`))
	if r.Code != 124 || !strings.Contains(fmt.Sprint(u.Running()), strings.TrimSpace(r.Stdout)) {
		t.Errorf("%+v, and %v are running", r, u.Running())
	}
	wantMatch(t, r.Stderr, "has done nothing", "asleep")
}

func TestAJobIsEndedThoughNobodyReadsItsReport(t *testing.T) {
	u := newUser(t, "")
	r := lab.Run(t, u.Command(`mkfifo log; exec 3<>log; procwitness run --stall 1 -o hang.json `+patient+` -- sh -c 'yes >&2' 2>log; echo $?; procwitness show hang.json`))
	wantMatch(t, r.Stdout, `^124\n`, `yes.*pipe is full`)
}

func TestADeadlockIsReportedAtOnceAndEndsNothing(t *testing.T) {
	u := newUser(t, "")
	j := start(t, u.Command("exec procwitness run --report-timeout 40s -- flock lock flock lock true"))
	j.await("has a deadlock", "is deadlocked", "closes the cycle", "show --all")
	if left := u.Running(); len(left) < 3 {
		t.Errorf("only %v are running", left)
	}
}

func TestADeadlockIsToldInFullOnlyOnce(t *testing.T) {
	u := newUser(t, "")
	j := start(t, u.Command("exec procwitness run --report-timeout 40s -- "+lab.Publish(t, lab.Program(t, "hanglab", "hanglab"))+" flock_cycle"))
	j.await("has a deadlock", "Also waiting for this: hanglab", "show --all")
	if err := j.cmd.Process.Signal(syscall.SIGTERM); err != nil {
		t.Fatal(err)
	}
	j.await("told to stop")
	if j.finish(); strings.Count(j.seen, "closes the cycle") != 1 {
		t.Error(j.seen)
	}
}

// Each of these is quiet for three times the limit. All that it does is in step, ten times a second.
func TestAQuietJobThatWorksIsNeverEnded(t *testing.T) {
	t.Parallel()
	lab.NeedTool(t, "python3")
	const (
		serve = `import socket,sys,time
s = socket.socket(%s); s.bind(%s); s.listen(); open("address", "w").write(repr(s.getsockname())); print(flush=True)
c = s.accept()[0]
for _ in range(30): time.sleep(0.1); c.send(b"x")`
		fetch = `import socket
s = socket.socket(%s); s.settimeout(600); s.connect(eval(open("address").read()))
while s.recv(1): pass`
		each = "import os,time\nfor _ in range(30):\n time.sleep(0.1)\n "
	)
	for name, c := range map[string]struct{ outside, job string }{
		"computes":        {job: each + "end = time.process_time() + 0.005\n while time.process_time() < end: pass"},
		"prints":          {job: each + "os.write(1, b'working\\n')"},
		"in an orphan":    {job: "import os\nr, w = os.pipe()\nif os.fork(): os.close(w); os.read(r, 1); exit()\nif os.fork(): exit()\n" + each + "os.write(1, b'.')"},
		"downloads":       {fmt.Sprintf(serve, "", `("127.0.0.1", 0)`), fmt.Sprintf(fetch, "")},
		"from a socket":   {fmt.Sprintf(serve, "socket.AF_UNIX", `"socket"`), fmt.Sprintf(fetch, "socket.AF_UNIX")},
		"reads its input": {"print(flush=True)\n" + each + "os.write(1, b'.')", "import os\nwhile os.read(0, 1): pass"},
	} {
		t.Run(name, func(t *testing.T) {
			script := `python3 -c "${1:-print()}" | { read -r; procwitness run --stall 1 -- python3 -c "$2"; }`
			if r := lab.Run(t, newUser(t, "").Command(script, c.outside, c.job)); r.Code != 0 || r.Stderr != "" {
				t.Errorf("%+v", r)
			}
		})
	}
}

func TestATimerIsNoWork(t *testing.T) {
	lab.NeedTool(t, "python3")
	u := newUser(t, "")
	const job = `import threading,time
def tick():
    while True: time.sleep(0.2)
threading.Thread(target=tick, daemon=True).start()
threading.Event().wait()`
	if err := os.WriteFile(u.Dir+"/ticks.py", []byte(job), 0o644); err != nil {
		t.Fatal(err)
	}
	wantMatch(t, u.Check(t, "--stall 2 "+patient, "python3 ticks.py", `ticks\.py:5`).Stderr, "has done nothing")
}

func TestAJobsTextIsNoWorkflowCommand(t *testing.T) {
	u := newUser(t, "")
	u.Env = append(u.Env, "GITHUB_ACTIONS=true", "GITHUB_WORKSPACE="+u.Dir)
	r := lab.Run(t, u.Command(`cp /usr/bin/flock ::warning::x; name=$'##[group]\n::notice::x'
		procwitness run --stall 1 `+patient+` -- ./::warning::x "$name" ./::warning::x "$name" true`))
	commands := regexp.MustCompile(`(?m)^\s*::.*|##\[`).FindAllString(r.Stderr, -1)
	for _, command := range commands {
		wantMatch(t, command, `^::error title=procwitness%3A the job[^:]*::`)
	}
	if r.Code != 124 || len(commands) == 0 {
		t.Errorf("%+v", r)
	}
}
