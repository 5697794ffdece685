package budget

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

func open(t *testing.T, dir string, size int) *Budget {
	t.Helper()
	b, err := Open(dir, size)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(b.Close)
	return b
}

func fileOf(b *Budget, name string) string { return fmt.Sprintf("/proc/self/fd/%d/%s", b.dir, name) }

func reserve(t *testing.T, b *Budget, risky bool) *Slot {
	t.Helper()
	slot, err := b.TryReserve(risky)
	if slot == nil {
		t.Fatalf("no slot: %v", err)
	}
	return slot
}

// inherit stands in for a helper: it shares the slot's lock until the returned function is called.
func inherit(t *testing.T, slot *Slot) (exit func()) {
	t.Helper()
	fd, err := unix.Dup(int(slot.File().Fd()))
	if err != nil {
		t.Fatal(err)
	}
	exit = sync.OnceFunc(func() { _ = unix.Close(fd) })
	t.Cleanup(exit)
	return exit
}

func entry(pid int, devices ...string) evidence.LeakedHelper {
	return evidence.LeakedHelper{
		PID: pid, StartTicks: 5, Surface: "process.exe", Signal: "SIGKILL", At: time.Unix(1, 0).UTC(), Devices: devices,
		Target: evidence.Subject{Kind: evidence.SubjectProcess, PID: 7, StartTicks: new(uint64(9))},
	}
}

func leak(t *testing.T, b *Budget, risky bool, what evidence.LeakedHelper) (exit func()) {
	t.Helper()
	slot := reserve(t, b, risky)
	exit = inherit(t, slot)
	slot.Leak(what)
	return exit
}

func soon(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), 50*time.Millisecond)
	t.Cleanup(cancel)
	return ctx
}

func TestLiveHelpersQueueAndLeaksRefuse(t *testing.T) {
	b := open(t, t.TempDir(), 4)
	live, exit := reserve(t, b, true), leak(t, b, true, entry(1))
	if _, err := b.Reserve(soon(t), true); observe.OutcomeOf(err).Status != evidence.StatusTimeout {
		t.Errorf("behind a live helper: %v, want a wait", err)
	}
	live.Release()
	leak(t, b, true, entry(2))
	_, err := b.Reserve(t.Context(), true)
	if refusal, ok := errors.AsType[*Refusal](err); !ok || len(refusal.Leaks) != 2 || observe.OutcomeOf(err).Reason != "leak_budget_exhausted" {
		t.Errorf("with the risky half leaked: %v", err)
	}
	leak(t, b, false, entry(3))
	leak(t, b, false, entry(4))
	if _, err := b.Reserve(t.Context(), false); observe.OutcomeOf(err).Status != evidence.StatusSelfError {
		t.Errorf("with all leaked: %v", err)
	}
	exit()
	reserve(t, b, true).Release()
}

func TestSmallerBudgetCountsEverySlot(t *testing.T) {
	dir := t.TempDir()
	large := open(t, dir, 16)
	leak(t, large, true, entry(1))
	leak(t, large, true, entry(2))
	if slot, err := open(t, dir, 2).TryReserve(false); slot != nil || err == nil {
		t.Errorf("a budget of 2 admits a third helper: %v", err)
	}
}

func TestConcurrentReservationsStayWithinBudget(t *testing.T) {
	const size = 4
	dir := t.TempDir()
	var (
		all, risky atomic.Int32
		workers    sync.WaitGroup
	)
	for worker := range 12 {
		b, share := open(t, dir, size), int32(worker%2)
		workers.Go(func() {
			for range 30 {
				slot, err := b.Reserve(t.Context(), share == 1)
				if err != nil {
					t.Errorf("nothing has leaked, yet: %v", err)
					return
				}
				if held, ofThem := all.Add(1), risky.Add(share); held > size || ofThem > size/2 {
					t.Errorf("%d slots are held, %d of them risky", held, ofThem)
				}
				time.Sleep(100 * time.Microsecond)
				all.Add(-1)
				risky.Add(-share)
				slot.Release()
			}
		})
	}
	workers.Wait()
}

func TestLeakOfAKilledCollectorIsFound(t *testing.T) {
	b := open(t, t.TempDir(), 4)
	slot := reserve(t, b, true)
	exit := inherit(t, slot)
	slot.Note(entry(42, "0:50"))
	_, _ = slot.file.Close(), slot.owner.Close() // all that SIGKILL does
	if state, _ := b.Reconcile(); len(state.Leaked) != 1 || state.Leaked[0].PID != 42 || state.RefuseDevice("0:50") == nil || state.RefuseDevice("0:51") != nil {
		t.Errorf("%+v", state)
	}
	if err := os.Truncate(fileOf(b, "risky-0"), 0); err != nil {
		t.Fatal(err)
	}
	if state, _ := b.State(); len(state.Leaked) != 1 || state.Leaked[0].PID != 42 {
		t.Errorf("without the note, the journal gives %+v", state)
	}
	exit()
	state, _ := b.Reconcile()
	if recorded, damaged := b.readJournal(); len(state.Leaked)+len(recorded) > 0 || damaged {
		t.Errorf("after the helper has gone: %+v and %+v", state, recorded)
	}
}

func TestDyingOrphanIsNoLeak(t *testing.T) {
	b := open(t, t.TempDir(), 4)
	slot := reserve(t, b, false)
	exit := inherit(t, slot)
	slot.Note(entry(42))
	_, _ = slot.file.Close(), slot.owner.Close()
	if glimpse, _ := b.look(); len(b.unconfirmed(glimpse.Leaked)) != 1 {
		t.Fatalf("it is not suspected: %+v", glimpse)
	}
	time.AfterFunc(time.Millisecond, exit)
	if state, _ := b.State(); len(state.Leaked) > 0 {
		t.Errorf("%+v", state)
	}
}

func TestQuarantineOfARead(t *testing.T) {
	b := open(t, t.TempDir(), 4)
	leak(t, b, false, entry(1))
	state, _ := b.State()
	target := entry(1).Target
	reused := evidence.Subject{PID: target.PID, StartTicks: new(uint64(10))}
	if state.RefuseRead(target, "process.exe") == nil || state.RefuseRead(target, "process.fds") != nil || state.RefuseRead(reused, "process.exe") != nil {
		t.Error("only the same read of the same process is ruled out")
	}
}

func TestGateAdmitsOneAndPassesOnItsOutcome(t *testing.T) {
	b := open(t, t.TempDir(), 4)
	leave, err := b.Gate(t.Context(), "0:50")
	if err != nil {
		t.Fatal(err)
	}
	if _, err := b.Gate(soon(t), "0:50"); observe.OutcomeOf(err).Status != evidence.StatusTimeout {
		t.Errorf("a second reader: %v, want a wait", err)
	}
	other, err := b.Gate(t.Context(), "0:51")
	if err != nil {
		t.Fatal(err)
	}
	other()
	leak(t, b, true, entry(1, "0:50"))
	leave()
	if _, err := b.Gate(t.Context(), "0:50"); observe.OutcomeOf(err).Reason != observe.ReasonQuarantined {
		t.Errorf("after a leak: %v", err)
	}
}

func TestHeldJournalLockStopsNothing(t *testing.T) {
	b := open(t, t.TempDir(), 4)
	lock, _ := b.tryLock("journal.lock")
	defer unlock(lock)
	leak(t, b, true, entry(1))
	if state, err := b.Reconcile(); err != nil || len(state.Leaked) != 1 {
		t.Errorf("%+v, %v", state, err)
	}
}

func TestUnsafeDirectoryIsRefused(t *testing.T) {
	open, link := t.TempDir(), t.TempDir()
	if err := errors.Join(os.Mkdir(open+"/budget", 0o700), os.Chmod(open+"/budget", 0o777), os.Symlink(t.TempDir(), link+"/budget")); err != nil {
		t.Fatal(err)
	}
	for _, dir := range []string{open, link} {
		if _, err := Open(dir, 4); err == nil || !strings.Contains(err.Error(), dir) {
			t.Errorf("%s: %v", dir, err)
		}
	}
}

// A journal of format 1 must open in every later release: its helpers outlive an upgrade.
func TestReleasedJournalOpens(t *testing.T) {
	b := open(t, t.TempDir(), 4)
	data, err := os.ReadFile("testdata/journal-1.json")
	if err == nil {
		err = os.WriteFile(fileOf(b, journalName), data, 0o600)
	}
	if err != nil {
		t.Fatal(err)
	}
	leaks, damaged := b.readJournal()
	if damaged || len(leaks) != 1 || leaks[0].PID != 90 || leaks[0].Slot != "risky-0" || leaks[0].Devices[0] != "0:45" || *leaks[0].Target.StartTicks != 5521 {
		t.Errorf("%+v, damaged %t", leaks, damaged)
	}
}

// Whatever is in the journal and the note, a held slot is a leak.
func FuzzDamagedFiles(f *testing.F) {
	f.Add([]byte(`{"schema":"procwitness.leaks/1","leaks":[]}`), []byte("{\"pid\":1}\n"))
	f.Add([]byte(`{"schema":"procwitness.leaks/1","leaks":[{"pid":`), []byte("null\n"))
	f.Fuzz(func(t *testing.T, journal, note []byte) {
		b := open(t, t.TempDir(), 2)
		leak(t, b, true, entry(1))
		dir := fileOf(b, "")
		if err := errors.Join(os.WriteFile(filepath.Join(dir, journalName), journal, 0o600), os.WriteFile(filepath.Join(dir, "risky-0"), note, 0o600)); err != nil {
			t.Fatal(err)
		}
		state, err := b.Reconcile()
		if slot, _ := b.TryReserve(true); err != nil || len(state.Leaked) != 1 || state.Leaked[0].Surface == "" || slot != nil {
			t.Errorf("%+v, %v", state, err)
		}
	})
}

func TestADeletedDirectoryIsMadeAgainAndShared(t *testing.T) {
	dir := t.TempDir() + "/run"
	first, second := open(t, dir, 1), open(t, dir, 1)
	if err := os.RemoveAll(dir); err != nil {
		t.Fatal(err)
	}
	defer reserve(t, first, false).Release()
	if slot, err := second.TryReserve(false); slot != nil || err != nil {
		t.Errorf("the two no longer share one budget: %v, %v", slot, err)
	}
}

// This is a pod beside the host's service. systemd may remove the host's directory, and make it anew.
func TestTwoRuntimeDirectoriesShareOneBudget(t *testing.T) {
	hostDir, podDir := filepath.Join(t.TempDir(), "run"), t.TempDir()
	t.Setenv(placeVariable, hostDir)
	pod := open(t, podDir, 4)
	t.Setenv(placeVariable, "")
	host := open(t, hostDir, 4)
	for range 2 {
		leak(t, pod, true, entry(1))
		leak(t, host, true, entry(2))
		for _, b := range []*Budget{pod, host} {
			if _, err := b.TryReserve(true); observe.OutcomeOf(err).Reason != "leak_budget_exhausted" {
				t.Errorf("after a leak of each: %v", err)
			}
		}
		if err := os.RemoveAll(hostDir); err != nil {
			t.Fatal(err)
		}
	}
	if files, err := os.ReadDir(podDir); err != nil || len(files) > 0 {
		t.Errorf("the pod's own directory has %v, %v", files, err)
	}
	for _, bad := range []string{"run", "/dev/null/run"} {
		t.Setenv(placeVariable, bad)
		if _, err := Open(podDir, 4); err == nil || !strings.Contains(err.Error(), placeVariable) {
			t.Errorf("%s: %v, want an error and no budget of its own", bad, err)
		}
	}
}
