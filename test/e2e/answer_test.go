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
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func savedBundles(t *testing.T, path string) []*evidence.Bundle {
	t.Helper()
	data, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	return lab.Result{Stdout: string(data)}.Bundles(t)
}

func TestDistinctStacksAreCutToTheBudget(t *testing.T) {
	const threads = 600
	pid := lab.Hold(t, exec.Command(fragile(t), "deep", strconv.Itoa(threads), "400")).Target
	settled(t, pid)
	result := lab.Run(t, collectIn(t, lab.RuntimeDir(t), pid, "--timeout", "2m", "--surface-timeout", "30s"))
	b := result.Bundle(t)
	wantExit(t, b, result.Code, 3)
	wantStatus(t, b, "thread.user_stack", evidence.StatusTruncated)
	if size := len(result.Stdout); size > 20<<20 || b.Universe.TerminationReason != evidence.Limit || len(b.Threads) != threads+1 {
		t.Errorf("%d MiB, with %d threads and the universe %+v", size>>20, len(b.Threads), b.Universe)
	}
	for _, thread := range b.Threads[1:] {
		stack := b.Stacks[*thread.UserStack]
		if len(stack.Frames) < 3 || stack.End != evidence.EndComplete && thread.Status["thread.user_stack"] != evidence.StatusTruncated {
			t.Fatalf("%+v has %d frames, and ends in %s", thread, len(stack.Frames), stack.End)
		}
	}
}

func TestAReportIsPrintedThoughNothingCanBeSealed(t *testing.T) {
	contract := filepath.Join(t.TempDir(), "contract.json")
	small := strings.NewReplacer("268435456", "8192").Replace(lab.Run(t, lab.Command(t, "contract")).Stdout)
	if err := os.WriteFile(contract, []byte(small), 0o600); err != nil {
		t.Fatal(err)
	}
	pid := strconv.Itoa(lab.Start(t, "idle").Target)
	result := lab.Run(t, lab.Command(t, "collect", pid, "--contract", contract))
	if result.Code != 1 || !strings.Contains(result.Stderr, "cannot seal") || !strings.Contains(result.Stdout, "UNSEALED") {
		t.Errorf("%+v", result)
	}
}

func TestAFullStandardOutputKeepsTheFile(t *testing.T) {
	saved := filepath.Join(t.TempDir(), "hang.json")
	full, err := os.OpenFile("/dev/full", os.O_WRONLY, 0)
	if err != nil {
		t.Fatal(err)
	}
	defer full.Close()
	cmd := lab.Command(t, "collect", strconv.Itoa(lab.Start(t, "idle").Target), "--output", saved)
	cmd.Stdout = full
	if _ = cmd.Run(); cmd.ProcessState.ExitCode() != 1 || len(savedBundles(t, saved)) != 1 {
		t.Errorf("it ended with %v", cmd.ProcessState)
	}
}

func TestAHangupSavesThePartialBundle(t *testing.T) {
	dir := t.TempDir()
	saved, pid := filepath.Join(dir, "hang.json"), strconv.Itoa(lab.Start(t, "mmap_lock").Target)
	cmd := lab.Command(t, "collect", pid, "--surface-timeout", "1m", "--timeout", "2m", "--output", saved)
	// The tests themselves may run under nohup.
	cmd = exec.Command(lab.NeedTool(t, "env"), slices.Concat([]string{"--default-signal=HUP"}, cmd.Args)...)
	held := startHeldUp(t, cmd)
	if left, _ := os.ReadDir(dir); len(left) > 0 {
		t.Errorf("SIGKILL would leave %v", left)
	}
	for range 2 { // from the shell, and from the kernel
		_ = cmd.Process.Signal(syscall.SIGHUP)
	}
	result := held.wait()
	if left, _ := os.ReadDir(dir); result.Code != 3 || len(left) != 1 || len(savedBundles(t, saved)) != 1 {
		t.Errorf("exit %d, and it left %v", result.Code, left)
	}
}

func TestAReaderThatWaitsHoldsUpNothing(t *testing.T) {
	const children = 16
	script := fmt.Sprintf(`exec 3<&0; for i in $(seq %d); do cat <&3 & done; echo "{\"target\": $$}"; wait`, children)
	pid, saved, runtimeDir := lab.Hold(t, exec.Command("sh", "-c", script)).Target, filepath.Join(t.TempDir(), "tree.jsonl"), lab.RuntimeDir(t)
	pager, w, err := os.Pipe()
	if err != nil {
		t.Fatal(err)
	}
	defer pager.Close()
	if _, err := unix.FcntlInt(w.Fd(), unix.F_SETPIPE_SZ, 4096); err != nil {
		t.Fatal(err)
	}
	cmd := collectIn(t, runtimeDir, pid, "--tree", "--timeout", "1m", "--output", saved)
	cmd.Stdout, cmd.Stderr = w, w
	if err := cmd.Start(); err != nil {
		t.Fatal(err)
	}
	_ = w.Close()
	lab.Eventually(t, "the file is saved, with nothing read", func() bool { return unix.Access(saved, unix.F_OK) == nil })
	if got, live := len(savedBundles(t, saved)), helpers(runtimeDir); got != children+2 || len(live) > 0 {
		t.Errorf("%d bundles were saved, and the helpers %v are left", got, live)
	}
	printed, _ := io.ReadAll(pager)
	if _ = cmd.Wait(); strings.Count(string(printed), `{"schema":`) != children+2 {
		t.Errorf("the reader got %d bytes", len(printed))
	}
}

func TestShowOnASmallFileStaysSmall(t *testing.T) {
	list := func(n int, entry func(i int) string) string {
		entries := make([]string, n)
		for i := range entries {
			entries[i] = entry(i)
		}
		return "[" + strings.Join(entries, ",") + "]"
	}
	same := func(text string) func(int) string { return func(int) string { return text } }
	oneStack := `"stacks":[{"end":"complete","frames":` + list(5000, same(`{"function":"f","module":"m"}`)) + `}],"threads":`
	for name, body := range map[string]string{
		"empty entries": `"leaked_helpers":` + list(1_000_000, same("{}")),
		"nulls":         `"li\u006eks":` + list(1_000_000, same("null")),
		"groups":        oneStack + list(5000, func(i int) string { return fmt.Sprintf(`{"pid":1,"state":"%d","user_stack":0}`, i) }),
		"processes":     oneStack + list(20_000, func(i int) string { return fmt.Sprintf(`{"pid":%d,"name":"%[1]d","user_stack":0}`, i) }),
	} {
		for _, format := range []string{"text", "html", "folded", "pprof"} {
			cmd := lab.Command(t, "show", "--format", format)
			cmd.Stdin = strings.NewReader("{" + body + "}")
			result := lab.Run(t, cmd)
			peak := cmd.ProcessState.SysUsage().(*syscall.Rusage).Maxrss >> 10
			if refused := strings.Contains(result.Stderr, "limit"); peak > 400 || result.Code != 0 && !refused {
				t.Errorf("%s as %s: %d MiB, exit %d: %.200s", name, format, peak, result.Code, result.Stderr)
			}
		}
	}
}
