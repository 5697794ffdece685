package e2e

import (
	"fmt"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func TestHeldMmapLock(t *testing.T) {
	hang, dir := lab.Start(t, "mmap_lock"), lab.RuntimeDir(t)
	result := lab.Run(t, collectIn(t, dir, hang.Target))
	b := result.Bundle(t)
	wantExit(t, b, result.Code, 3)
	wantStatus(t, b, "process.cmdline", evidence.StatusTimeout)
	wantStatus(t, b, "thread.kernel_stack", evidence.StatusOK)
	if s := wantStatus(t, b, "thread.user_stack", evidence.StatusTimeout); s.Reason != "blocked_behind" || !strings.Contains(s.Detail, "process.") {
		t.Errorf("the user stacks say %s (%s), want the read that they wait behind", s.Reason, s.Detail)
	}
	if stalls := slices.DeleteFunc(b.Surfaces, func(s evidence.Surface) bool { return s.Reason != "no_progress" }); len(stalls) != 1 {
		t.Errorf("one lock cost %d timeouts", len(stalls))
	}
	if left := helpers(dir); len(left) > 0 || len(b.LeakedHelpers) > 0 {
		t.Errorf("helpers %v are left", left)
	}
	if !strings.HasPrefix(b.Diagnosis.Summary, "Partial") || !strings.Contains(result.Stderr, "still collecting") {
		t.Errorf("the verdict is %q, and stderr %q", b.Diagnosis.Summary, result.Stderr)
	}
}

func TestOverallDeadlineCutsAStall(t *testing.T) {
	hang := lab.Start(t, "mmap_lock")
	b, code := lab.Collect(t, hang.Target, "--surface-timeout", "1h", "--timeout", "2s")
	wantExit(t, b, code, 3)
	wantStatus(t, b, "identity.recheck", evidence.StatusOK)
	if s := wantStatus(t, b, "process.cmdline", evidence.StatusTimeout); s.Reason != "deadline" {
		t.Errorf("the reason is %s", s.Reason)
	}
}

// However little time there is, the answer is a valid bundle.
func TestAnyDeadlineGivesABundle(t *testing.T) {
	hang := lab.Start(t, "flock_cycle")
	for timeout := time.Microsecond; timeout < 200*time.Millisecond; timeout += timeout/2 + time.Millisecond/2 {
		b, code := lab.Collect(t, hang.Target, "--timeout", timeout.String())
		if (code == 3) != (b.Completeness == evidence.Partial) || code == 4 {
			t.Errorf("in %s: exit %d for a %s bundle", timeout, code, b.Completeness)
		}
	}
}

func TestInterruptGivesPartialBundle(t *testing.T) {
	hang, dir := lab.Start(t, "mmap_lock"), lab.RuntimeDir(t)
	held := startHeldUp(t, collectIn(t, dir, hang.Target, "--surface-timeout", "1h", "--timeout", "1h"))
	if len(helpers(dir)) == 0 {
		t.Error("no helper is at work")
	}
	_ = held.cmd.Process.Signal(os.Interrupt)
	result := held.wait()
	b := result.Bundle(t)
	wantExit(t, b, result.Code, 3)
	wantStatus(t, b, "thread.kernel_stack", evidence.StatusOK)
	if s := wantStatus(t, b, "process.cmdline", evidence.StatusTimeout); s.Reason != "interrupted" {
		t.Errorf("the reason is %s", s.Reason)
	}
	if left := helpers(dir); len(left) > 0 {
		t.Errorf("helpers %v are left", left)
	}
}

func TestKilledHelperCostsOneRead(t *testing.T) {
	hang, dir := lab.Start(t, "mmap_lock"), lab.RuntimeDir(t)
	held := startHeldUp(t, collectIn(t, dir, hang.Target, "--surface-timeout", "3s", "--timeout", "1m"))
	for _, pid := range helpers(dir) {
		_ = syscall.Kill(pid, syscall.SIGKILL)
	}
	b := held.wait().Bundle(t)
	crashed := slices.DeleteFunc(slices.Clone(b.Surfaces), func(s evidence.Surface) bool { return s.Reason != "helper_crashed" })
	if len(crashed) == 0 || crashed[0].Status != evidence.StatusSelfError || !slices.Equal(lab.Culprits(b), []int{hang.Culprit}) {
		t.Errorf("not ok: %q; verdict: %s", lab.Gaps(b), b.Diagnosis.Summary)
	}
}

func TestDeadMountLeaksOneHelper(t *testing.T) {
	dead, healthy, dir := lab.Start(t, "dead_exe"), lab.Start(t, "idle"), lab.RuntimeDir(t)
	var leaked []evidence.LeakedHelper
	for _, result := range inParallel(t, 50, 8, func(int) *exec.Cmd { return collectIn(t, dir, dead.Target) }) {
		b := result.Bundle(t)
		wantExit(t, b, result.Code, 3)
		wantStatus(t, b, "thread.kernel_stack", evidence.StatusOK)
		switch exe := lab.Surface(t, b, "process.exe"); {
		case len(b.LeakedHelpers) != 1:
			t.Fatalf("the bundle points at %d leaks; not ok: %q", len(b.LeakedHelpers), lab.Gaps(b))
		case exe.Status == evidence.StatusUnreapedHelper:
			leaked = append(leaked, b.LeakedHelpers[0])
		case exe.Status != evidence.StatusSelfError || exe.Reason != "quarantined":
			t.Errorf("process.exe is %s: %s", exe.Status, exe.Reason)
		}
		if !slices.ContainsFunc(b.Unknowns, func(u evidence.Unknown) bool { return strings.Contains(u.Question, "/mnt") }) {
			t.Errorf("no unknown names the mount: %+v", b.Unknowns)
		}
	}
	journal := leaks(t, dir).Leaked
	if len(leaked) != 1 || len(journal) != 1 || !slices.Equal(helpers(dir), []int{leaked[0].PID}) {
		t.Fatalf("bundles report %+v, the journal %+v, and the kernel has %v", leaked, journal, helpers(dir))
	}
	leak := leaked[0]
	stat, _ := os.ReadFile(fmt.Sprintf("/proc/%d/stat", leak.PID))
	if strings.Fields(string(stat))[21] != fmt.Sprint(leak.StartTicks) || leak.Target.PID != dead.Target || leak.Surface != "process.exe" ||
		leak.Signal != "SIGKILL" || journal[0].PID != leak.PID || journal[0].StartTicks != leak.StartTicks {
		t.Errorf("the bundle has %+v and the journal %+v, for %s", leak, journal[0], stat)
	}
	if report := lab.Run(t, exec.Command(lab.Binary(t), "--runtime-dir", dir, "leaks")).Stdout; !strings.Contains(report, fmt.Sprint(leak.PID)) {
		t.Errorf("leaks prints %q", report)
	}

	for _, result := range inParallel(t, 24, 8, func(int) *exec.Cmd { return collectIn(t, dir, healthy.Target) }) {
		wantExit(t, result.Bundle(t), result.Code, 0)
	}

	dead.Release()
	lab.Eventually(t, "the leak has gone", func() bool { return len(leaks(t, dir).Leaked) == 0 })
	if data, _ := os.ReadFile(filepath.Join(dir, "budget", "journal.json")); !strings.Contains(string(data), `"leaks":[]`) {
		t.Errorf("the journal still holds %s", data)
	}
}

func TestDeadLibraryCostsOnlyItsFrames(t *testing.T) {
	dead, dir := lab.Start(t, "dead_library"), lab.RuntimeDir(t)
	for _, want := range []evidence.Status{evidence.StatusUnreapedHelper, evidence.StatusSelfError} {
		b := lab.Run(t, collectIn(t, dir, dead.Target)).Bundle(t)
		wantStatus(t, b, "process.exe", evidence.StatusOK)
		wantStatus(t, b, "thread.user_stack", want)
		if frames := lab.Functions(b, b.Threads[0].UserStack); len(frames) == 0 || frames[0] == "" || len(b.LeakedHelpers) != 1 || len(helpers(dir)) != 1 {
			t.Errorf("the frames are %q, and the leaks %+v", frames, b.LeakedHelpers)
		}
	}
}

// What the caller's shell left open must not end up in a helper that may never exit.
func TestLeakedHelperKeepsNothing(t *testing.T) {
	dead, dir := lab.Start(t, "dead_exe"), lab.RuntimeDir(t)
	r, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer r.Close()
	cmd := collectIn(t, dir, dead.Target)
	cmd.ExtraFiles, cmd.Dir = []*os.File{w, w, w, w}, t.TempDir()
	b := lab.Run(t, cmd).Bundle(t)
	_ = w.Close()
	_ = r.SetReadDeadline(time.Now().Add(time.Minute))
	if _, err := r.Read(make([]byte, 1)); os.IsTimeout(err) {
		t.Error("the leaked helper holds a pipe of the caller's")
	}
	pid := b.LeakedHelpers[0].PID
	for _, tid := range tidsOf(pid) {
		if cwd, err := os.Readlink(fmt.Sprintf("/proc/%d/task/%d/cwd", pid, tid)); err == nil && cwd != "/" {
			t.Errorf("the leaked helper works in %s", cwd)
		}
	}
}

const smallBudget = 4

func deadMounts(t *testing.T) (hangs []*lab.Hang) {
	t.Helper()
	for range smallBudget + 2 {
		hangs = append(hangs, lab.Start(t, "dead_exe"))
	}
	return hangs
}

// checkExhausted collects every dead mount twice, and returns how many reads the budget refused.
func checkExhausted(t *testing.T, dir string, hangs []*lab.Hang) (refused int) {
	t.Helper()
	for _, result := range inParallel(t, 2*len(hangs), len(hangs), func(i int) *exec.Cmd {
		return collectIn(t, dir, hangs[i%len(hangs)].Target, "--leak-budget", fmt.Sprint(smallBudget))
	}) {
		b := result.Bundle(t)
		wantStatus(t, b, "thread.kernel_stack", evidence.StatusOK)
		switch exe := lab.Surface(t, b, "process.exe"); {
		case len(b.LeakedHelpers) == 0 && !strings.Contains(exe.Detail, "in slot risky-"):
			t.Errorf("process.exe is %s (%s), and points at no leak", exe.Status, exe.Detail)
		case exe.Status == evidence.StatusSelfError && exe.Reason == "leak_budget_exhausted":
			refused++
		case exe.Status != evidence.StatusUnreapedHelper && exe.Reason != "quarantined":
			t.Errorf("process.exe is %s: %s", exe.Status, exe.Reason)
		}
	}
	if state := leaks(t, dir); len(state.Leaked) != smallBudget/2 || len(helpers(dir)) != smallBudget/2 {
		t.Errorf("the journal has %+v and the kernel %v, want half of the budget", state, helpers(dir))
	}
	return refused
}

func TestMoreDeadMountsThanBudget(t *testing.T) {
	hangs, dir := deadMounts(t), lab.RuntimeDir(t)
	peak := watchHelpers(dir)
	defer peak()
	if checkExhausted(t, dir, hangs) == 0 {
		t.Error("no read was refused")
	}

	journal := filepath.Join(dir, "budget", "journal.json")
	whole, err := os.ReadFile(journal)
	if err != nil {
		t.Fatal(err)
	}
	for _, length := range []int{len(whole) / 2, 0} {
		if err := os.Truncate(journal, int64(length)); err != nil {
			t.Fatal(err)
		}
		if state := leaks(t, dir); !state.JournalDamaged || len(state.Leaked) != smallBudget/2 || state.Leaked[0].PID == 0 {
			t.Errorf("with the journal cut to %d bytes: %+v", length, state)
		}
		if rebuilt, _ := os.ReadFile(journal); string(rebuilt) != string(whole) {
			t.Errorf("the journal was rebuilt as %s, from %s", rebuilt, whole)
		}
	}
	// With every description gone the locks still count.
	files, _ := filepath.Glob(filepath.Join(dir, "budget", "*"))
	for _, file := range files {
		if err := os.Truncate(file, 0); err != nil {
			t.Fatal(err)
		}
	}
	if checkExhausted(t, dir, hangs) != 2*len(hangs) {
		t.Error("a read got past a budget whose files were emptied")
	}
	if most := peak(); most > smallBudget || most < smallBudget/2 {
		t.Errorf("%d helpers existed at once, with a budget of %d", most, smallBudget)
	}
}

func killAtRandom(t *testing.T, n int, command func(i int) *exec.Cmd) {
	t.Helper()
	random := rand.New(rand.NewPCG(1, 2))
	for round := range n / 6 {
		var running sync.WaitGroup
		for i := range 6 {
			cmd, delay := command(6*round+i), time.Duration(random.Int64N(int64(time.Duration(round+1)*15*time.Millisecond)))
			if err := cmd.Start(); err != nil {
				t.Fatal(err)
			}
			running.Go(func() {
				time.Sleep(delay)
				_ = cmd.Process.Kill()
				_ = cmd.Wait()
			})
		}
		running.Wait()
	}
}

func TestCollectorsKilledAtRandom(t *testing.T) {
	hangs, dir := deadMounts(t), lab.RuntimeDir(t)
	peak := watchHelpers(dir)
	defer peak()
	command := func(i int) *exec.Cmd {
		return collectIn(t, dir, hangs[i%len(hangs)].Target, "--leak-budget", fmt.Sprint(smallBudget))
	}
	var (
		survivors []lab.Result
		meanwhile sync.WaitGroup
	)
	meanwhile.Go(func() { survivors = inParallel(t, 12, 1, command) })
	killAtRandom(t, 120, command)
	meanwhile.Wait()
	for _, result := range survivors {
		wantStatus(t, result.Bundle(t), "thread.kernel_stack", evidence.StatusOK)
	}
	checkExhausted(t, dir, hangs)
	if most := peak(); most > smallBudget {
		t.Errorf("%d helpers existed at once, with a budget of %d", most, smallBudget)
	}
}

func TestKilledCollectorStillQuarantines(t *testing.T) {
	dead, dir := lab.Start(t, "dead_exe"), lab.RuntimeDir(t)
	killAtRandom(t, 120, func(int) *exec.Cmd { return collectIn(t, dir, dead.Target) })
	b := lab.Run(t, collectIn(t, dir, dead.Target)).Bundle(t)
	if left := helpers(dir); len(left) != 1 || len(b.LeakedHelpers) != 1 || b.LeakedHelpers[0].PID != left[0] {
		t.Errorf("the kernel has helpers %v, and the bundle %+v", left, b.LeakedHelpers)
	}
}

func TestAbortedMountIsAnIOError(t *testing.T) {
	dead := lab.Start(t, "dead_exe")
	if err := syscall.Kill(dead.Culprit, syscall.SIGKILL); err != nil {
		t.Fatal(err)
	}
	lab.Eventually(t, "the server has ended", func() bool { return strings.Contains(vitals(dead.Culprit), "zombie") })
	b, _ := lab.Collect(t, dead.Target)
	wantStatus(t, b, "process.exe", evidence.StatusIOError)
}
