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

// stopGo stops a program, as nothing else keeps the runtime's own timers from waking its threads.
func stopGo(t *testing.T, pid int) {
	t.Helper()
	if err := syscall.Kill(pid, syscall.SIGSTOP); err != nil {
		t.Fatal(err)
	}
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
	tried := map[string]bool{}
	for _, dir := range dirs {
		root, _ := filepath.EvalSymlinks(dir) // a broken link fails in the build
		if tried[root] {                      // go-latest is mostly one of the others
			continue
		}
		tried[root] = true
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
	wantHealthy(t, b)
}

func wantHealthy(t *testing.T, b *evidence.Bundle) {
	t.Helper()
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

// goHangs has a pattern for the verdict and the chain of each scene.
var goHangs = map[string]string{
	"send to nobody":         `main\.deliver\S* \(scenes\.go:\d+\).* channel`,
	"missing Done":           `main\.flush \(scenes\.go:\d+\).* sync\.WaitGroup`,
	"wait before reading":    `main\.deliver\S* \(scenes\.go:\d+\).* channel`,
	"handlers behind a lock": `post \(scenes\.go:\d+\).* sync\.Mutex, whose holder Go does not record`,
	"nil channel":            `main\.work \(scenes\.go:\d+\).* nil channel`,

	"main and its worker wait for each other": `root cause: goroutine \d+ waits in main\.load .*\n.*goroutine 1 .*\[inferred]`,
	"handler awaits a lost reply":             `main\.work .* nothing is left .* nothing can wake 1 goroutine`,
	"locks twice":                             `post \(scenes\.go:\d+\) for a sync\.Mutex that it seems to hold itself`,
	"writes under its read lock":              `rewrite .* sync\.RWMutex to write that it seems to hold itself`,

	"lock held for a long sleep": `post \(scenes\.go:\d+\) for a sync\.Mutex`,
	"lock held over many sleeps": `post \(scenes\.go:\d+\) for a sync\.Mutex`,

	"full channel":         `2 tasks wait in main\.offer .* room in a channel of 2, which is full`,
	"rows never closed":    `main\.query .* the database/sql pool of 12, which is exhausted`,
	"query inside a query": `main\.query .* the database/sql pool of 1, which is exhausted +borrowed by goroutine`,
	"bodies never closed":  `main\.get .* the net/http connection pool of 2, which is exhausted`,
}

func checkGoHangs(t *testing.T, program string, scenes ...string) {
	for _, scene := range scenes {
		t.Run(scene, func(t *testing.T) {
			t.Parallel()
			pid := startGo(t, program, scene)
			if wantBlamed(t, pid, pid, goHangs[scene]).Diagnosis.Cycle {
				t.Error("a deadlock is claimed, though Go records no holder")
			}
		})
	}
}

func TestGoHangs(t *testing.T) {
	checkGoHangs(t, systemGoScenes(t), slices.Sorted(maps.Keys(goHangs))...)
}

// These rest on more of a version's structures and compiler than the others do.
func TestGoHangsInEachVersion(t *testing.T) {
	needMatrix(t)
	eachGo(t, func(t *testing.T, program string) {
		checkGoHangs(t, program, "locks twice", "rows never closed", "query inside a query", "bodies never closed")
	})
}

func TestGoHealthy(t *testing.T) {
	program := systemGoScenes(t)
	for _, scene := range []string{
		"at rest", "main joins its servers", "long line that moves", "back pressure", "under load", "main waits for ever", "busy pools",
		"busy server", "crowd that moves", "another goroutine awaits the signal",
	} {
		t.Run(scene, func(t *testing.T) { wantAtRest(t, startGo(t, program, scene)) })
	}
}

func TestGoWaitsThatWillEndAreNotBlamed(t *testing.T) {
	for scene, says := range map[string]string{
		"slow taker of a global channel": "room in a full channel", "main awaits a deadline": "main.untilDone",
		"main joins a ticker's loop": "main.flush", "main awaits a computation": "goroutine 1 waits",
		"one of two candidates is in a short sleep": "sync.Mutex",
	} {
		t.Run(scene, func(t *testing.T) {
			t.Parallel()
			b, report := collect(t, startGo(t, systemGoScenes(t), scene))
			if len(b.Diagnosis.Culprits) > 0 || !strings.Contains(b.Diagnosis.Summary, says) {
				t.Error(report)
			}
		})
	}
}

func TestGoHolderInAShortSleepIsNotBlamed(t *testing.T) {
	eachGo(t, func(t *testing.T, program string) {
		b, report := collect(t, startGo(t, program, "lock held for a short sleep"))
		if d := b.Diagnosis; d.Kind != evidence.KindRuntimeLock || len(d.Culprits) > 0 {
			t.Error(report)
		}
	})
}

// The test's line leads: not that of go test's main, nor that of the module in which it waits.
func TestGoTestThatHangsInAModule(t *testing.T) {
	t.Parallel()
	dir := t.TempDir()
	if err := os.Mkdir(dir+"/queue", 0o755); err != nil {
		t.Fatal(err)
	}
	write(t, dir+"/go.mod", "module app\ngo 1.18\nrequire example.com/queue v1.2.3\nreplace example.com/queue => ./queue\n")
	write(t, dir+"/queue/go.mod", "module example.com/queue\n")
	write(t, dir+"/queue/queue.go", "package queue\nvar Items = make(chan int)\nfunc Take() { <-Items }\n")
	write(t, dir+"/app_test.go", `package app
import ("example.com/queue"; "os"; "testing")
func TestTake(t *testing.T) { t.Run("empty", func(*testing.T) { os.Stdout.WriteString("ready\n"); queue.Take() }) }`)
	build := exec.Command(lab.NeedTool(t, "go"), "test", "-c", "-vet=off", "-trimpath", "-o", "app")
	build.Dir, build.Env = dir, append(os.Environ(), "CGO_ENABLED=0", "GOFLAGS=")
	if out, err := build.CombinedOutput(); err != nil {
		t.Fatalf("%v\n%s", err, out)
	}
	pid := startGo(t, dir+"/app", "-test.timeout=5m")
	wantBlamed(t, pid, pid, `root cause: goroutine \d+ waits in app\.TestTake\S* \(app_test\.go:3\)`)
}

func TestGoCrowdIsCountedWhole(t *testing.T) {
	pid := startGo(t, systemGoScenes(t), "crowd", "30000")
	wantBlamed(t, pid, pid, `15000 tasks wait in .*post .* sync\.Mutex`)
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
	stopGo(t, pid)
	wantNoHarm(t, pid)
	wantNoSecret(t, pid, secret)
	b, _ := collect(t, pid)
	if !slices.ContainsFunc(tasksOf(t, b, pid).Tasks, func(task evidence.Task) bool { return task.Waits == "a sync.Mutex" && task.Count == 3 }) {
		t.Error("the three goroutines that wait for the mutex are not one group")
	}
}
