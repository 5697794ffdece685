package evidence

import (
	"bytes"
	"crypto/ed25519"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"github.com/go-json-experiment/json/jsontext"
)

const (
	examplesDir = "../testdata/evidence"
	goldenDir   = "../testdata/golden/1"
)

var noon = time.Date(2026, 3, 2, 12, 0, 0, 0, time.UTC)

func testKey(seed byte) ed25519.PrivateKey {
	return ed25519.NewKeyFromSeed(bytes.Repeat([]byte{seed}, ed25519.SeedSize))
}

func publicOf(key ed25519.PrivateKey) []ed25519.PublicKey {
	return []ed25519.PublicKey{ed25519.PublicKey(key[ed25519.SeedSize:])}
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func rawExample(name string) []byte {
	return must(os.ReadFile(filepath.Join(examplesDir, name+".raw.json")))
}

// example returns a raw bundle of testdata/evidence.
func example(name string) *Bundle { return must(Parse(rawExample(name))) }

func addSurface(b *Bundle, id string, status Status) {
	s := Surface{ID: id, Source: "/proc", Authority: "kernel", Status: status, DurationUS: 40, DeadlineUS: 1e6}
	if status == StatusOK {
		s.Artifact = b.Attach([]byte("output of "+id), false)
	} else {
		s.Reason = "made_so"
	}
	b.Surfaces = append(b.Surfaces, s)
}

func surface(b *Bundle, id string) *Surface { return indexSurfaces(b)[id] }

func setStatus(b *Bundle, id string, status Status) {
	surface(b, id).Status, surface(b, id).Reason = status, "made_so"
}

// stuck returns a raw bundle, shaped like the collector's, of a process whose first thread waits for
// a lock that process 77 holds.
func stuck(threads int) *Bundle {
	b := &Bundle{
		Subject:   Subject{Kind: SubjectProcess, Host: "db1", BootID: "b1", PID: 812, StartTicks: new(uint64(5521)), UID: new(uint32(0))},
		StartedAt: noon, FinishedAt: noon.Add(40 * time.Millisecond),
		Collector: &Collector{Version: "test"},
		Universe:  Universe{Selector: "pid=812", ExpectedCount: &threads, ObservedCount: threads, TerminationReason: Exhausted},
		Stacks: []Stack{
			{Frames: []Frame{{Function: "locks_lock_inode_wait", Module: "kernel", Offset: "0x3a0"}}, End: EndComplete},
			{Frames: []Frame{{Function: "futex_wait", Module: "kernel", Offset: "0x10"}}, End: EndComplete},
		},
		Related: []Related{{
			Process: Process{PID: 77, StartTicks: 903, Name: "backup"}, BootID: "b1", Recheck: StatusOK,
			Threads: []Thread{{PID: 77, TID: 77, Name: "backup", State: "S", Switches: 3}},
		}},
		Waits:     []Wait{{Waiter: Waiter{812, 812}, Kind: KindFileLock, Resource: "/var/lib/app.lock", Holders: []Holder{{PID: 77, StartTicks: 903}}, Evidence: []string{"host.locks"}}},
		Diagnosis: &Diagnosis{Summary: "812 waits for a lock held by 77", Kind: KindFileLock, Culprits: []Holder{{PID: 77, StartTicks: 903, Name: "backup"}}, Chain: []int{0}},
		Claims: []Claim{
			{ID: "lock", Type: Fact, Statement: "77 holds the lock", Evidence: []string{"host.locks"}},
			{ID: "verdict", Type: Inference, Statement: "77 is at fault", Evidence: []string{"thread.syscall"}, Confidence: new(0.9), Falsifier: new("812 stays stuck once 77 is gone")},
			{ID: "no_eio", Type: Absence, Statement: "the kernel log has no I/O error", Evidence: []string{"host.kernel_log"}, NegativeControl: new("host.kernel_log.control")},
		},
		Unknowns: []Unknown{{
			ID: "why", Question: "Why does 77 keep the lock?", BlockedTransitions: []string{"CLOSED"}, Owner: "on-call", Probe: "procwitness collect 77",
			Discriminator: "77 waits too, or is idle", Deadline: noon.Add(time.Hour), AbortConditions: []string{"77 exits"},
		}},
		Transition: Transition{Name: "DISCRIMINATE", SuccessReceipt: "follow_up_bundle"},
	}
	for _, id := range append(BuiltinContract().Coverage(SubjectProcess), "thread.wchan", "host.locks", "host.kernel_log", "host.kernel_log.control", "identity.recheck@77", "thread.state@77") {
		addSurface(b, id, StatusOK)
	}
	surface(b, "host.locks").Facts = jsontext.Value(`{"rows":2,"inode":"18446744073709551615"}`)
	for i := range threads {
		b.Threads = append(b.Threads, Thread{
			PID: 812, TID: 812 + i, StartTicks: 5521, Name: fmt.Sprint("worker-", i), State: "S", Wchan: "futex_wait_queue", Switches: 10, KernelStack: new(min(i, 1)),
			Syscall: &Syscall{Name: "futex", Number: 202, Args: []string{"0x7f3a5c0012a0", "0x189", "0x0", "0x0", "0x0", "0xffffffff"}},
		})
	}
	return b
}

// race marks the subject of a stuck bundle as the collector does after an identity race.
func race(b *Bundle) {
	for _, id := range append(BuiltinContract().Coverage(SubjectProcess)[1:], "thread.wchan") {
		setStatus(b, id, StatusIdentityRace)
	}
	b.Claims = slices.Delete(b.Claims, 1, 2)
}

// sealed returns b after a round trip through Seal and Verify.
func sealed(t testing.TB, b *Bundle) *Bundle {
	t.Helper()
	data, err := BuiltinContract().Seal(b, nil)
	if err == nil {
		b, err = Verify(data, VerifyOptions{})
	}
	if err != nil {
		t.Fatal(err)
	}
	return b
}

// refusedBy fails unless err is a refusal for exactly that rule, and returns its first violation.
func refusedBy(t testing.TB, err error, rule string) Violation {
	t.Helper()
	refusal, ok := errors.AsType[*Refusal](err)
	if !ok {
		t.Fatalf("want a refusal by %s, got %v", rule, err)
	}
	for _, v := range refusal.Violations {
		if v.Rule != rule || v.Message == "" || v.Remedy == "" {
			t.Fatalf("want only %s, with a message and a remedy, got %v", rule, err)
		}
	}
	return refusal.Violations[0]
}
