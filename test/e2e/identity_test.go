package e2e

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/identity"
	"github.com/procwitness/procwitness/test/lab"
)

func wantRace(t *testing.T, b *evidence.Bundle, code int) {
	t.Helper()
	wantExit(t, b, code, 4)
	wantStatus(t, b, "identity.recheck", evidence.StatusIdentityRace)
	for _, s := range b.Surfaces {
		ofTarget := strings.HasPrefix(s.ID, "thread.") || strings.HasPrefix(s.ID, "process.") || s.ID == "identity.stat"
		if ofTarget && !strings.Contains(s.ID, "@") && s.Status == evidence.StatusOK {
			t.Errorf("%s is still ok", s.ID)
		}
	}
	if len(b.Waits)+len(b.Diagnosis.Culprits) > 0 || b.Diagnosis.Kind != evidence.KindUnclassified {
		t.Errorf("a raced target is diagnosed: %+v", b.Diagnosis)
	}
}

// poke makes a target do its one thing, and waits until it has.
func poke(t *testing.T, pid int) func() {
	return func() {
		before := vitals(pid)
		if err := syscall.Kill(pid, syscall.SIGUSR1); err != nil {
			t.Fatal(err)
		}
		lab.Eventually(t, "the target has changed", func() bool { return vitals(pid) != before })
		if vitals(pid) != "" {
			lab.Eventually(t, "the target is at rest", func() bool {
				now := vitals(pid)
				return now == "" || strings.Contains(now, "(sleeping)") && !strings.Contains(now, "(running)") && !strings.Contains(now, "(disk")
			})
		}
	}
}

func TestChangeOfIdentityIsARace(t *testing.T) {
	for mode, reason := range map[string]string{"exit": "exited", "exec": "exec", "thread_exec": "exec", "same_exec": "exec", "setuid": "uid_changed"} {
		t.Run(mode, func(t *testing.T) {
			if t.Parallel(); mode != "exit" {
				lab.NeedRoot(t, "it changes UID, or reads the address space of a process that is not its child")
			}
			hang := target(t, mode)
			settled(t, hang.Target)
			b, code := collectAround(t, hang.Target, poke(t, hang.Target))
			if wantRace(t, b, code); lab.Surface(t, b, "identity.recheck").Reason != reason {
				t.Errorf("the reason is %s, want %s", lab.Surface(t, b, "identity.recheck").Reason, reason)
			}
			if mode == "exit" {
				wantStatus(t, b, "process.exe", evidence.StatusNotFound) // and never io_error
			}
		})
	}
}

func TestNoRaceWithoutAChange(t *testing.T) {
	t.Run("the first thread exits", func(t *testing.T) {
		hang := target(t, "leader_exit")
		settled(t, hang.Target)
		b, _ := collectAround(t, hang.Target, poke(t, hang.Target))
		wantStatus(t, b, "identity.recheck", evidence.StatusOK)
	})
	t.Run("it was pinned as a zombie", func(t *testing.T) {
		hang := lab.Start(t, "zombie")
		b, _ := lab.Collect(t, hang.Target)
		wantStatus(t, b, "identity.recheck", evidence.StatusOK)
		wantStatus(t, b, "thread.user_stack", evidence.StatusNotFound)
	})
}

func TestReusedPIDNeverMixes(t *testing.T) {
	if !inNamespaces(t, "") {
		return
	}
	hang, generation := target(t, "reuse", "120000"), regexp.MustCompile(`gen-\d+\.`)
	exits := map[int]int{}
	for i := 0; i < 100 || exits[4] == 0 && i < 1000; i++ {
		result := lab.Run(t, collectIn(t, lab.RuntimeDir(t), hang.Target, "--engine", []string{"procfs", "ebpf"}[i%2]))
		if exits[result.Code]++; result.Code == 1 { // between two generations
			continue
		}
		b := result.Bundle(t)
		if len(b.Processes) == 0 {
			t.Fatal(b.Diagnosis.Summary)
		}
		// Now and then a helper wins the race for the PID, and is what the next collection finds there.
		seen := slices.Compact(generation.FindAllString(result.Stdout, -1))
		if name := b.Processes[0].Name; generation.MatchString(name) && len(seen) != 1 {
			t.Fatalf("the bundle of %s holds %v", name, seen)
		}
		if result.Code == 4 {
			wantRace(t, b, result.Code)
		}
	}
	if t.Logf("runs by exit code: %v", exits); exits[4] == 0 {
		t.Error("the PID was never reused during a collection")
	}
}

// A PID that is between two owners is there or not there. It is never hidden or unreadable.
func TestPinningAPIDThatChangesHands(t *testing.T) {
	if !inNamespaces(t, "") {
		return
	}
	var lane identity.Lane
	hang, pinned, missed := target(t, "reuse", "100"), 0, 0
	for i := 0; i < 10_000 || min(pinned, missed) == 0 && i < 1_000_000; i++ {
		pin, err := lane.Pin(t.Context(), identity.Host{}, hang.Target, time.Minute)
		switch {
		case errors.Is(err, identity.ErrNoProcess):
			missed++
		case err != nil:
			t.Fatalf("try %d: %v", i, err)
		default:
			pinned++
			pin.Close()
		}
	}
	if t.Logf("%d pinned, %d missed", pinned, missed); min(pinned, missed) == 0 {
		t.Error("the PID did not come and go")
	}
}

func TestBusyProcessIsComplete(t *testing.T) {
	lab.NeedRoot(t, rootForStacks)
	hang, dir := target(t, "churn"), lab.RuntimeDir(t)
	exited := 0
	for i := range 40 {
		result := lab.Run(t, collectIn(t, dir, hang.Target, "--engine", []string{"auto", "ebpf"}[i%2]))
		b := result.Bundle(t)
		exited += b.Universe.ExitedCount
		if kind := b.Diagnosis.Kind; result.Code != 0 || len(b.Diagnosis.Culprits) > 0 || kind != evidence.KindIdle && kind != evidence.KindRunning {
			t.Fatalf("run %d: exit %d, %s; not ok: %q", i, result.Code, b.Diagnosis.Summary, lab.Gaps(b))
		}
	}
	if exited == 0 {
		t.Error("no thread ended during any collection, so the test proves little")
	}
}

func TestExpectStartTicks(t *testing.T) {
	hang := lab.Start(t, "idle")
	first, _ := lab.Collect(t, hang.Target)
	ticks := *first.Subject.StartTicks
	if again, _ := lab.Collect(t, hang.Target, "--expect-start-ticks", fmt.Sprint(ticks)); *again.Subject.StartTicks != ticks {
		t.Errorf("start ticks went from %d to %d", ticks, *again.Subject.StartTicks)
	}
	result := lab.Run(t, collectIn(t, lab.RuntimeDir(t), hang.Target, "--expect-start-ticks", fmt.Sprint(ticks+1)))
	if result.Code != 1 || result.Stdout != "" || !strings.Contains(result.Stderr, "another process") {
		t.Errorf("with other ticks: %+v", result)
	}
}

func TestTimeNamespaceIsRecorded(t *testing.T) {
	lab.NeedRoot(t, "it makes a time namespace")
	unshare, hang := lab.NeedTool(t, "unshare"), lab.Start(t, "idle")
	here, _ := lab.Collect(t, hang.Target)
	cmd := collectIn(t, lab.RuntimeDir(t), hang.Target, "--engine", "ebpf")
	cmd.Path, cmd.Args = unshare, append([]string{unshare, "--time", "--boottime", "1000", "--fork"}, cmd.Args...)
	there := lab.Run(t, cmd).Bundle(t)
	shift := *there.Subject.StartTicks - *here.Subject.StartTicks
	if there.Collector.TimeNamespace == here.Collector.TimeNamespace || shift != 100_000 || there.Threads[0].StartTicks != *there.Subject.StartTicks {
		t.Errorf("ticks shift by %d between %s and %s", shift, here.Collector.TimeNamespace, there.Collector.TimeNamespace)
	}
}

func TestHiddenProcessIsNotGone(t *testing.T) {
	if !inNamespaces(t, "hidepid=2") {
		return
	}
	hang := lab.Start(t, "idle")
	dir := filepath.Join(lab.PublicDir(t), "run")
	result := lab.Run(t, lab.Unprivileged(t, lab.Binary(t), "--runtime-dir", dir, "collect", strconv.Itoa(hang.Target), "--json"))
	b := result.Bundle(t)
	wantExit(t, b, result.Code, 3)
	wantStatus(t, b, "identity.stat", evidence.StatusPermissionDenied)
	if b.Subject.Kind != evidence.SubjectHost || b.Universe.Selector != fmt.Sprint("pid=", hang.Target) {
		t.Errorf("subject %+v, selector %q", b.Subject, b.Universe.Selector)
	}
	result = lab.Run(t, lab.Unprivileged(t, lab.Binary(t), "--runtime-dir", dir, "collect", "--name", "idle", "--json"))
	wantStatus(t, result.Bundle(t), "host.selection", evidence.StatusPermissionDenied)
}

func TestHelpersStartAfterAnUpgrade(t *testing.T) {
	hang, dir := lab.Start(t, "mmap_lock"), lab.RuntimeDir(t)
	binary := lab.Publish(t, lab.Binary(t))
	held := startHeldUp(t, exec.Command(binary, "--runtime-dir", dir, "collect", strconv.Itoa(hang.Target), "--json", "--surface-timeout", "2s"))
	if err := os.Remove(binary); err != nil {
		t.Fatal(err)
	}
	// The holder search comes after the stall, in a new helper.
	if b := held.wait().Bundle(t); !slices.Equal(lab.Culprits(b), []int{hang.Culprit}) {
		t.Errorf("%s; not ok: %q", b.Diagnosis.Summary, lab.Gaps(b))
	}
}
