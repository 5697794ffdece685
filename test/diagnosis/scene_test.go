// Package diagnosis_test tries the built product's verdicts on real programs.
package diagnosis_test

import (
	"bytes"
	"cmp"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// A scene is a bash script that leaves processes in some state, and the right verdict on one of them.
// Processes are picked as "ROLE", "ROLE/NAME" or "/NAME": see testdata/waits/prelude.sh.
type scene struct {
	name, script string
	tools        []string
	root         bool
	target       string // by default the role "target"
	thread       string // the name of the thread to collect, if not the whole process
	// ready is a file that the script makes once it is set. Without one the scene is set when all of its
	// processes stand still.
	ready string

	kind evidence.WaitKind
	// healthy stands for the kinds idle and running, where it is chance which of them a look finds.
	healthy  bool
	culprits []string
	awaited  []string // at the end of the chain, and not at fault
	cycle    bool
	says     string // part of the summary
	unknown  string // the ID of the one unknown, if there is to be any
	noSearch bool   // the pass over the host's descriptors must not be made
	check    func(*testing.T, *stage, *evidence.Bundle)
}

// stage is a running script. Its processes are one group, which ends when the test does, or dies.
type stage struct {
	dir   string
	group int
}

var python = sync.OnceValues(func() ([]byte, error) { // python3 on PATH may be a wrapper script
	return exec.Command("python3", "-c", "import sys; print(sys.executable, end='')").Output()
})

func (s scene) start(t *testing.T, as *syscall.Credential) *stage {
	t.Helper()
	if s.root {
		lab.NeedRoot(t, "it makes namespaces, mounts or cgroups")
	}
	if scope, _ := os.ReadFile("/proc/sys/kernel/yama/ptrace_scope"); len(scope) > 0 && scope[0] != '0' && (as != nil || os.Geteuid() != 0) {
		lab.Skip(t, "needs root: Yama hides system calls from everyone else")
	}
	st := &stage{dir: lab.PublicDir(t)}
	prelude, err := os.ReadFile(filepath.Join(lab.Root(), "testdata", "waits", "prelude.sh"))
	if err != nil {
		t.Fatal(err)
	}
	cmd := exec.Command(lab.NeedTool(t, "bash"), "-c", `(eval "$1") </dev/null >log 2>&1 & read -r; kill -KILL 0`, "scene", string(prelude)+s.script)
	cmd.Dir, cmd.Env = st.dir, []string{"PATH=" + os.Getenv("PATH")}
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true, Credential: as}
	for word, tool := range map[string]string{"flock": "flock", "hold ": "flock", "contained ": "ip", "across ": "ip", "unshare": "unshare"} {
		if strings.Contains(s.script, word) {
			lab.NeedTool(t, tool)
		}
	}
	for _, tool := range s.tools {
		lab.NeedTool(t, tool)
	}
	if strings.Contains(s.script, "py ") || strings.Contains(s.script, "on_terminal") || strings.Contains(s.script, "$PYTHON") {
		lab.NeedTool(t, "python3")
		path, err := python()
		if err != nil {
			t.Fatal(err)
		}
		cmd.Env = append(cmd.Env, "PYTHON="+string(path))
	}
	for _, program := range []string{"mutexes", "server", "loops", "objects"} {
		if name := strings.ToUpper(program); strings.Contains(s.script, "$"+name) {
			cmd.Env = append(cmd.Env, name+"="+lab.Publish(t, lab.Program(t, "waits", program)))
		}
	}
	if strings.Contains(s.script, "$GOWAIT") {
		path, err := goProgram()
		if err != nil {
			t.Fatal(err)
		}
		cmd.Env = append(cmd.Env, "GOWAIT="+lab.Publish(t, path))
	}
	stdin, err := cmd.StdinPipe()
	if err == nil {
		err = cmd.Start()
	}
	if err != nil {
		t.Fatal(err)
	}
	st.group = cmd.Process.Pid
	t.Cleanup(func() {
		if log, _ := os.ReadFile(filepath.Join(st.dir, "log")); t.Failed() && len(log) > 0 {
			t.Logf("the script printed:\n%s", log)
		}
		_ = stdin.Close()
		_ = cmd.Wait()
		for _, pid := range st.pick("") { // those that ignore the hang-up of their terminal
			_ = syscall.Kill(pid, syscall.SIGKILL)
		}
		lab.Eventually(t, "the scene has ended", func() bool { return len(st.pick("")) == 0 })
	})
	st.settle(t, s)
	return st
}

var goProgram = sync.OnceValues(func() (string, error) {
	out := filepath.Join(lab.Root(), "bin", "test", "gowait")
	build := exec.Command("go", "build", "-trimpath", "-o", out, "./testdata/waits/gowait")
	build.Dir, build.Env = lab.Root(), append(os.Environ(), "CGO_ENABLED=0")
	if text, err := build.CombinedOutput(); err != nil {
		return "", fmt.Errorf("%w\n%s", err, text)
	}
	return out, nil
})

// settle waits until the target is there and the scene is set.
func (st *stage) settle(t *testing.T, s scene) {
	t.Helper()
	const stillPolls = 5 // longer than any pause in a script
	last, still := "", 0
	lab.Eventually(t, "the scene is set", func() bool {
		if s.ready != "" {
			_, err := os.Stat(filepath.Join(st.dir, s.ready))
			return err == nil
		}
		time.Sleep(10 * time.Millisecond)
		now, asleep := st.snapshot()
		if still++; now != last || !asleep {
			last, still = now, 0
		}
		return still >= stillPolls
	})
}

// snapshot returns a text that changes whenever a thread of the scene runs.
func (st *stage) snapshot() (text string, asleep bool) {
	var all []byte
	for _, pid := range st.pick("") {
		tasks, _ := filepath.Glob(fmt.Sprintf("/proc/%d/task/*/status", pid))
		for _, task := range tasks {
			status, _ := os.ReadFile(task)
			if bytes.Contains(status, []byte("State:\tR")) || bytes.Contains(status, []byte("State:\tD")) {
				return "", false
			}
			_, switches, _ := bytes.Cut(status, []byte("voluntary_ctxt_switches"))
			all = append(append(all, task...), switches...)
		}
	}
	return string(all), true
}

// pick returns the live processes of the scene that a selector names, or with "" all of them.
func (st *stage) pick(selector string) (pids []int) {
	role, name, _ := strings.Cut(selector, "/")
	all, _ := procfs.AllProcs()
	for _, p := range all {
		stat, err := p.Stat()
		if err != nil || stat.State == "Z" || name != "" && stat.Comm != name {
			continue
		}
		// A process on a terminal of its own has left the group, and ends when that terminal does.
		if cwd, _ := p.Cwd(); stat.PGRP != st.group && cwd != st.dir {
			continue
		}
		if role != "" {
			if environ, _ := p.Environ(); !slices.Contains(environ, "R="+role) {
				continue
			}
		}
		pids = append(pids, p.PID)
	}
	return pids
}

func (st *stage) all(t *testing.T, selectors []string) (all []int) {
	t.Helper()
	for _, selector := range selectors {
		pids := st.pick(selector)
		if all = append(all, pids...); len(pids) == 0 {
			t.Fatalf("%q names no process", selector)
		}
	}
	slices.Sort(all)
	return all
}

func (st *stage) one(t *testing.T, selector string) int {
	t.Helper()
	pids := st.pick(selector)
	if len(pids) != 1 {
		t.Fatalf("%q names the processes %v, want one", selector, pids)
	}
	return pids[0]
}

// arguments returns the target, and the flags that narrow it to the scene's thread.
func (s scene) arguments(t *testing.T, st *stage) (pid int, flags []string) {
	t.Helper()
	if pid = st.one(t, cmp.Or(s.target, "target")); lab.InVM() { // its processor is emulated
		flags = []string{"--surface-timeout", "20s", "--timeout", "60s"}
	}
	if s.thread == "" {
		return pid, flags
	}
	return pid, append(flags, "--tid", strconv.Itoa(threadNamed(t, pid, s.thread)))
}

func threadNamed(t *testing.T, pid int, name string) int {
	t.Helper()
	threads, _ := procfs.AllThreads(pid)
	for _, thread := range threads {
		if comm, _ := thread.Comm(); comm == name {
			return thread.PID
		}
	}
	t.Fatalf("PID %d has no thread %q", pid, name)
	return 0
}

func play(t *testing.T, scenes ...scene) {
	t.Helper()
	for _, s := range scenes {
		t.Run(s.name, func(t *testing.T) {
			t.Parallel()
			st := s.start(t, nil)
			pid, flags := s.arguments(t, st)
			recorder := lab.NewRecorder(t)
			b, _ := lab.Collect(t, pid, slices.Concat(flags, recorder.Flags())...)
			s.judge(t, st, b)
			recorder.Keep(t, b, s.says)
		})
	}
}

func (s scene) judge(t *testing.T, st *stage, b *evidence.Bundle) {
	t.Helper()
	want := st.all(t, s.culprits)
	d, kind := b.Diagnosis, s.kind
	t.Log(d.Summary)
	if s.healthy {
		if kind = evidence.KindIdle; d.Kind == evidence.KindRunning {
			kind = d.Kind
		}
	}
	if b.Completeness == evidence.Partial && os.Geteuid() != 0 && (kind == evidence.KindIdle || kind == evidence.KindRunning) {
		kind, s.says = evidence.KindUnclassified, "" // a partial bundle is never called healthy
	}
	if got := slices.Compact(lab.Culprits(b)); d.Kind != kind || d.Cycle != s.cycle || !slices.Equal(got, want) && s.unknown != "beyond_width" {
		t.Errorf("got kind %s, cycle %t, culprits %v; want %s, %t, %v\n%+v\n%v", d.Kind, d.Cycle, got, kind, s.cycle, want, b.Waits, lab.Gaps(b))
	}
	if s.awaited != nil {
		var got []int
		for _, h := range b.Waits[d.Chain[len(d.Chain)-1]].Holders {
			got = append(got, h.PID)
		}
		if slices.Sort(got); !slices.Equal(got, st.all(t, s.awaited)) {
			t.Errorf("the chain ends at %v, want %v", got, st.all(t, s.awaited))
		}
	}
	if !strings.Contains(d.Summary, s.says) {
		t.Errorf("the summary does not say %q", s.says)
	}
	var unknowns []string
	for _, u := range b.Unknowns {
		if !strings.HasPrefix(u.ID, "gap.") {
			unknowns = append(unknowns, u.ID)
		}
	}
	if got := strings.Join(unknowns, " "); got != s.unknown {
		t.Errorf("got the unknowns %q, want %q", got, s.unknown)
	}
	if s.noSearch && slices.ContainsFunc(b.Surfaces, func(s evidence.Surface) bool { return s.ID == "host.holders" }) {
		t.Error("the host was searched for holders, though no wait needs one")
	}
	if s.check != nil {
		s.check(t, st, b)
	}
}

// claims checks the type and confidence of the first wait's claim. A fact has none.
func claims(confidence float64) func(*testing.T, *stage, *evidence.Bundle) {
	return func(t *testing.T, _ *stage, b *evidence.Bundle) {
		t.Helper()
		i := slices.IndexFunc(b.Claims, func(c evidence.Claim) bool { return strings.HasPrefix(c.ID, "wait.") })
		if i < 0 {
			t.Fatal("no wait is claimed")
		}
		if c := b.Claims[i]; (c.Type == evidence.Fact) != (confidence == 0) || c.Confidence != nil && *c.Confidence != confidence {
			t.Errorf("got the claim %+v, want confidence %v", c, confidence)
		}
	}
}
