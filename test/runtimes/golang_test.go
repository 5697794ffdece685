package runtimes_test

import (
	"fmt"
	"maps"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// goScenes builds the fixture, stripped. The directory lasts, so that an unchanged program is not linked again.
func goScenes(t *testing.T, tool, variant string, flags ...string) string {
	t.Helper()
	if dir := os.Getenv("PROCWITNESS_TEST_BIN"); dir != "" {
		return filepath.Join(dir, "scenes")
	}
	out := filepath.Join(lab.Root(), "bin", "test", "go", variant, "scenes")
	cmd := exec.Command(tool, slices.Concat([]string{"build", "-ldflags=-s -w", "-o", out}, flags, []string{"scenes.go"})...)
	cmd.Dir = fixture("golang", "")
	cmd.Env = append(os.Environ(), "CGO_ENABLED=0", "GO111MODULE=off", "GOFLAGS=", "GOROOT=", "GOTOOLCHAIN=local")
	if text, err := cmd.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, text)
	}
	return out
}

func systemGoScenes(t *testing.T) string { return goScenes(t, "go", "system") }

func startGo(t *testing.T, program string, args ...string) int {
	t.Helper()
	pid, _ := start(t, exec.Command(program, args...))
	return pid
}

// visible leaves out what runtime.Stack does not print, or prints only in some versions.
func visible(function, file string, line int) string {
	if strings.Contains(file, "/src/runtime/") {
		return ""
	}
	return fmt.Sprintf("%s %s:%d\n", function, file, line)
}

// dumpedStacks counts the goroutines in the text of runtime.Stack by their frames, apart from the one that made it.
func dumpedStacks(dump string) map[string]int {
	counts, frame := map[string]int{}, regexp.MustCompile(`(?m)^(\S+)\(.*\)\n\t(\S+):(\d+)`)
	for _, goroutine := range strings.Split(dump, "\n\n")[1:] {
		stack := ""
		for _, f := range frame.FindAllStringSubmatch(goroutine, -1) {
			var line int
			_, _ = fmt.Sscan(f[3], &line) // it is digits
			stack += visible(f[1], f[2], line)
		}
		counts[stack]++
	}
	return counts
}

func checkZoo(t *testing.T, program string) {
	file := filepath.Join(t.TempDir(), "dump")
	pid := startGo(t, program, "zoo", file)
	settle(t, pid)
	b, _ := collect(t, pid)
	facts, got, waits := tasksOf(t, b, pid), map[string]int{}, map[string]string{}
	for _, task := range facts.Tasks {
		stack, own := "", ""
		for _, f := range facts.Frames(task) {
			if stack += visible(f.Function, f.File, f.Line); own == "" && !f.Library {
				own = f.Function
			}
		}
		if waits[own] = task.Waits; stack != "" && task.ID != 1 && task.Waits != "" {
			got[stack] += task.Count
		}
		if own == "main.flush" && task.WaitedMS == 0 {
			t.Error("a wait that three garbage collections have seen has no age")
		}
	}
	dump, err := os.ReadFile(file)
	if want := dumpedStacks(string(dump)); err != nil || len(want) < 10 || !maps.Equal(got, want) {
		t.Errorf("the stacks are\n%v\nand runtime.Stack has\n%v %v", got, want, err)
	}
	for function, want := range map[string]string{
		"main.(*ledger).post": "a sync.Mutex", "main.(*ledger).audit": "a sync.RWMutex to read", "main.flush": "a sync.WaitGroup",
		"main.(*ledger).rewrite": "a sync.RWMutex to write", "main.work": "a value on a channel", "main.loop": "a case of a select",
		"main.deliver[...]": "a receiver on a channel", "main.wake": "a sync.Cond", "main.nap": "a timer",
	} {
		if waits[function] != want {
			t.Errorf("%s waits for %q, want %q", function, waits[function], want)
		}
	}
	if b.Diagnosis.Kind != evidence.KindRuntimeLock {
		t.Errorf("the verdict is %s", b.Diagnosis.Kind)
	}
}

// eachGo runs a test on the fixture as the system's Go builds it, and as each version in the matrix does.
func eachGo(t *testing.T, test func(t *testing.T, program string)) {
	t.Run("system", func(t *testing.T) { test(t, systemGoScenes(t)) })
	if matrixDir == "" {
		return
	}
	t.Run("pie", func(t *testing.T) { test(t, goScenes(t, "go", "pie", "-buildmode=pie")) })
	dirs, _ := filepath.Glob(filepath.Join(matrixDir, "go-*"))
	for _, dir := range dirs {
		tool, name := filepath.Join(dir, "bin", "go"), filepath.Base(dir)
		t.Run(name, func(t *testing.T) { test(t, goScenes(t, tool, name)) })
		// Each PIE costs another build of the standard library.
		if name == "go-1.18" || name == "go-1.23" {
			t.Run(name+"-pie", func(t *testing.T) { test(t, goScenes(t, tool, name+"-pie", "-buildmode=pie")) })
		}
	}
}

func TestGoStacksEqualTheRuntimesOwn(t *testing.T) { eachGo(t, checkZoo) }

// wantAtRest fails unless the verdict is idle or running, and blames nobody.
func wantAtRest(t *testing.T, pid int) {
	t.Helper()
	b, _ := collect(t, pid)
	if d := b.Diagnosis; d.Kind != evidence.KindIdle && d.Kind != evidence.KindRunning || len(d.Culprits) > 0 {
		t.Errorf("a healthy process is %s: %s", d.Kind, d.Summary)
	}
}

// wantBlamed fails unless a process is the only culprit, and the top of the report matches the patterns.
func wantBlamed(t *testing.T, pid, culprit int, patterns ...string) *evidence.Bundle {
	t.Helper()
	b, report := collect(t, pid)
	if d := b.Diagnosis; len(d.Culprits) != 1 || d.Culprits[0].PID != culprit {
		t.Errorf("the culprits are %v, want %d: %s", d.Culprits, culprit, d.Summary)
	}
	top, _, _ := strings.Cut(report, "\n\n")
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(top) {
			t.Errorf("the verdict and its chain lack /%s/", pattern)
		}
	}
	return b
}

func TestGoHangs(t *testing.T) {
	program := systemGoScenes(t)
	for scene, pattern := range map[string]string{
		"send to nobody":         `main\.deliver\S* \(scenes\.go:\d+\).* channel`,
		"missing Done":           `main\.flush \(scenes\.go:\d+\).* sync\.WaitGroup`,
		"wait before reading":    `main\.deliver\S* \(scenes\.go:\d+\).* channel`,
		"handlers behind a lock": `post \(scenes\.go:\d+\).* sync\.Mutex`,
		"nil channel":            `main\.work \(scenes\.go:\d+\).* nil channel`,
	} {
		t.Run(scene, func(t *testing.T) {
			t.Parallel()
			pid := startGo(t, program, scene)
			if wantBlamed(t, pid, pid, pattern).Diagnosis.Cycle {
				t.Error("a deadlock is claimed, though Go records no holder")
			}
		})
	}
}

func TestGoHealthy(t *testing.T) {
	program := systemGoScenes(t)
	for _, scene := range []string{"at rest", "main joins its servers", "long line that moves", "back pressure", "under load"} {
		t.Run(scene, func(t *testing.T) { wantAtRest(t, startGo(t, program, scene)) })
	}
}

// The kubelet does this.
func TestGoWaitingOnABackgroundContextIsNotBlamed(t *testing.T) {
	t.Parallel()
	b, report := collect(t, startGo(t, systemGoScenes(t), "background context"))
	if len(b.Diagnosis.Culprits) > 0 || !strings.Contains(report, "a nil channel") {
		t.Error(report)
	}
}

func TestGoServerAtRestInEachVersion(t *testing.T) {
	eachGo(t, func(t *testing.T, program string) { wantAtRest(t, startGo(t, program, "at rest")) })
}

// The program is alone in its root and its PID namespace, and its file is gone.
func TestGoInAContainer(t *testing.T) {
	root := t.TempDir()
	if out, err := exec.Command("cp", systemGoScenes(t), root).CombinedOutput(); err != nil {
		t.Fatal(err, string(out))
	}
	cmd := exec.Command("/scenes", "send to nobody")
	cmd.Dir, cmd.SysProcAttr = "/", &syscall.SysProcAttr{Chroot: root, Cloneflags: syscall.CLONE_NEWPID | syscall.CLONE_NEWNS}
	pid, _ := start(t, cmd)
	if err := os.Remove(filepath.Join(root, "scenes")); err != nil {
		t.Fatal(err)
	}
	wantBlamed(t, pid, pid, `main\.deliver`)
}

func TestGoStoppedIsReadWithoutHarmOrSecrets(t *testing.T) {
	const secret = "plum-heron-4471"
	cmd := exec.Command(systemGoScenes(t), "zoo", filepath.Join(t.TempDir(), "dump"))
	cmd.Env = append(os.Environ(), "SECRET="+secret)
	pid, _ := start(t, cmd)
	// Only a stop keeps the runtime's own timers from waking its threads.
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
	wantNoHarm(t, pid)
	wantNoSecret(t, pid, secret)
	b, _ := collect(t, pid)
	if !slices.ContainsFunc(tasksOf(t, b, pid).Tasks, func(task evidence.Task) bool { return task.Waits == "a sync.Mutex" && task.Count == 3 }) {
		t.Error("the three goroutines that wait for the mutex are not one group")
	}
}
