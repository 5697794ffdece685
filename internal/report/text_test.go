package report

import (
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"
	"testing"

	"github.com/procwitness/procwitness/evidence"
)

func TestVerdictAndChainComeFirst(t *testing.T) {
	want := `waiter (812) is blocked; root cause: fuse-server (790) is not answering
  812 waiter      flock /srv/lock          held by 803
  803 holder      write, pipe is full      read by 799
  799 log-reader  read /mnt/x/file (FUSE)  served by 790

`
	b := chainBundle()
	b.Related = []evidence.Related{b.Related[2], related(5, "bystander"), b.Related[1], b.Related[0]}
	out := render(t, texts, b)
	if !strings.HasPrefix(out, want) {
		t.Fatalf("got:\n%s\nwant it to open with:\n%s", out, want)
	}
	wantInOrder(t, out, "waiter (812) on db1", "(1 value redacted)", "app.service", "38 ms, procfs engine",
		"locks_lock_inode_wait", "app+0x10", "holder (803)", "fuse-server (790)", "Bundle 0123abcd (complete)\n")
	wantNone(t, out, "bystander", "do_syscall_64", "UNSEALED", "Not read", "\x1b")
}

func TestChainMarks(t *testing.T) {
	b := chainBundle()
	b.Waits[1].Threads = 40
	b.Waits[2] = wait(803, "write", "pipe:[7]", "read by", 799, 790)
	b.Waits[0] = wait(799, "read", "/mnt", "served by", 790, 812)
	b.Waits[0].Inferred, b.Diagnosis.Cycle, b.Diagnosis.Culprits = true, true, nil
	wantInOrder(t, render(t, texts, b), "held by 803  [40 threads]\n",
		"read by 799 log-reader, 790 fuse-server\n",
		"served by one of 2 candidates: 790 fuse-server, 812 waiter  [inferred, closes the cycle]\n")
}

func TestThreadsGroupOnFramesWithTheRareFirst(t *testing.T) {
	b := chainBundle()
	b.Stacks = append(b.Stacks, frames("/usr/bin/app", "nanosleep", "worker")) // equal to stack 2
	b.Threads = nil
	for i := range 10000 {
		worker := thread(812, 1000+i, "worker", "S", 0, 2+i%2)
		worker.Syscall = &evidence.Syscall{Name: "futex", Args: []string{fmt.Sprintf("%#x", i)}}
		b.Threads = append(b.Threads, worker)
	}
	b.Threads = append(b.Threads, thread(812, 20, "rare", "S", 0, 1), thread(812, 21, "disk", "D", 0, 2),
		thread(812, 22, "disk", "D", 0, 2), thread(812, 812, "waiter", "S", 1, 1))
	wantInOrder(t, render(t, texts, b), "10004 threads in 4 groups", "812\n", "2 threads uninterruptible (D)", "10001 more threads in 2 groups; --all")
	out := render(t, wholeTexts, b)
	wantInOrder(t, out, "10004 threads in 4 groups", "812\n", "2 threads uninterruptible (D)", "20  rare",
		"10000 threads sleeping (S) in futex", "1005, 1006", "10999")
	if n := strings.Count(out, "\n"); n > 70 {
		t.Errorf("the report has %d lines", n)
	}
}

func TestGroupsBeyondTheBoundAreCounted(t *testing.T) {
	b := chainBundle()
	for i := range 100 {
		b.Stacks = append(b.Stacks, frames("app", fmt.Sprint("f", i)))
		b.Threads = append(b.Threads, thread(812, 2*i, "a", "S", 0, 3+i), thread(812, 2*i+1, "a", "S", 0, 3+i))
	}
	wantInOrder(t, render(t, texts, b), "201 threads in 101 groups", "200 more threads in 100 groups")
	wantInOrder(t, render(t, wholeTexts, b), "f0 ", "f99 ")
	b.Diagnosis = &evidence.Diagnosis{Summary: "idle", Kind: evidence.KindIdle}
	wantInOrder(t, render(t, texts, b), "flock < main", "200 more threads in 100 groups")
}

func TestAStackSaysHowItEnds(t *testing.T) {
	b := chainBundle()
	b.Stacks[1].Frames[1].Guessed, b.Stacks[1].End = true, evidence.EndNoUnwindInfo
	b.Threads[0].KernelStack, b.Threads[0].Wchan = nil, "do_wait"
	b.Threads[0].Status = map[string]evidence.Status{kernelStackSurface: evidence.StatusPermissionDenied}
	b.Stacks[2].End, b.Collector.EngineReason = evidence.EndMissingRegister, "no BTF"
	wantInOrder(t, render(t, texts, b), "no BTF", "at do_wait", "not read: permission_denied", "main", "(guessed)", "ends early: this code has no unwind tables")
}

func TestWhatWasNotRead(t *testing.T) {
	b := chainBundle()
	b.Completeness, b.Collector.UID, b.Seal = evidence.Partial, 1000, nil
	b.Universe.ExpectedCount, b.Universe.TerminationReason = new(9), evidence.Deadline
	b.Surfaces = []evidence.Surface{
		{ID: "host.pressure", Status: evidence.StatusUnsupported, Reason: "no_psi"},
		{ID: "process.limits", Status: evidence.StatusOK},
		{ID: "process.cmdline", Status: evidence.StatusTimeout, Reason: "blocked_behind", Detail: "maps stalled"},
		{ID: kernelStackSurface, Status: evidence.StatusPermissionDenied, Reason: "eacces"},
		{ID: userStackSurface, Status: evidence.StatusTimeout, Reason: "blocked_behind", Detail: "maps stalled"},
		{ID: "process.exe", Status: evidence.StatusTimeout, Reason: "blocked_behind", Detail: "so did exe"},
	}
	b.LeakedHelpers = []evidence.LeakedHelper{{PID: 90, Surface: "process.exe", Path: "/mnt/x/app", Signal: "SIGKILL"}}
	b.Unknowns = []evidence.Unknown{{Question: "Who serves /mnt/x?", Probe: "findmnt /mnt/x"}}
	b.Diagnosis.NextSteps = []string{"restart the server"}
	out := render(t, texts, b)
	wantInOrder(t, out, "restart the server", "evidence is partial", "timeout, blocked behind", "Root would add: kernel stacks. --all shows 1 gap")
	wantNone(t, out, "permission_denied", "host.pressure")
	out = render(t, wholeTexts, b)
	wantInOrder(t, out, "evidence is partial", "1 observed of 9 expected", "ended early: deadline",
		"process.cmdline, thread.user_stack, process.exe: timeout, blocked behind\n    maps stalled; so did exe\n", "thread.kernel_stack: permission_denied",
		"helper 90 is stuck", "/mnt/x/app", "Other gaps", "host.pressure: unsupported", "Root would add: kernel stacks.",
		"Who serves /mnt/x?", "probe: findmnt /mnt/x", "UNSEALED")
	wantNone(t, out, "process.limits")
	b.Collector.UID = 0
	wantNone(t, render(t, texts, b), "Root would add")
}

func TestAScanPutsTheLargestPileUpFirst(t *testing.T) {
	b := chainBundle()
	b.Subject, b.Related, b.Diagnosis = evidence.Subject{Kind: evidence.SubjectHost, Host: "db1"}, nil, &evidence.Diagnosis{Summary: "4 threads in D"}
	b.Processes = []evidence.Process{{PID: 1, Name: "lone"}, {PID: 2, Name: "pg", Unit: "pg.service"}, {PID: 3, Name: "web", ContainerID: strings.Repeat("ab", 32)}}
	b.Threads = []evidence.Thread{thread(1, 1, "", "D", 1, 1), thread(2, 2, "", "D", 0, 1), thread(2, 4, "", "D", 0, 1), thread(3, 3, "", "D", 0, 1)}
	wantInOrder(t, render(t, texts, b), "3 threads uninterruptible", "pg (2) ×2, web (3)", "pg.service ×2", "abababababab\n", "1 thread uninterruptible", "lone (1)")
}

func TestOtherSubjectsShowTheirClaims(t *testing.T) {
	b := &evidence.Bundle{
		Subject:    evidence.Subject{Kind: evidence.SubjectAlertDelivery, Fingerprint: "f00", Receiver: "oncall"},
		Claims:     []evidence.Claim{{Type: evidence.Hypothesis, Statement: "it was routed", Confidence: new(0.5), Falsifier: new("no log line"), State: evidence.Falsified}},
		Unknowns:   []evidence.Unknown{{Question: "Was it acknowledged?"}},
		Links:      []evidence.Link{{Relation: "member", Digest: "sha256:beef", Subject: evidence.Subject{PID: 7}}},
		Transition: evidence.Transition{Name: "TRACE_ALERT_DELIVERY", SuccessReceipt: "acknowledgement"},
	}
	wantInOrder(t, render(t, texts, b), "1 claim, 1 unknown\n", "fingerprint=f00 receiver=oncall", "member PID 7  beef",
		"Was it acknowledged?", "hypothesis 0.5, falsified", "it was routed (wrong if: no log line)", "TRACE_ALERT_DELIVERY is not checked")
}

func TestOnlyFindingsOfTheKernelLogAreShown(t *testing.T) {
	b := chainBundle()
	b.Claims = []evidence.Claim{
		{ID: "wait.812.file_lock", Type: evidence.Fact, Statement: "the lock is held", Evidence: []string{"host.locks"}},
		{ID: "kernel_log.absent.oom", Type: evidence.Absence, Statement: "no OOM kill", Evidence: []string{kernelLogSurface}},
		{ID: "kernel_log.io_error", Type: evidence.Fact, Statement: "3 I/O errors", Evidence: []string{kernelLogSurface}},
	}
	wantInOrder(t, render(t, texts, b), "In the kernel log\n  3 I/O errors\n\n")
}

func TestColourChangesNothingElse(t *testing.T) {
	for _, b := range append(bundlesOf("x"), chainBundle()) {
		var coloured strings.Builder
		if err := Texts(&coloured, []*evidence.Bundle{b}, Options{Color: true}); err != nil {
			t.Fatal(err)
		}
		stripped := regexp.MustCompile("\x1b\\[[0-9;]*m").ReplaceAllString(coloured.String(), "")
		if want := render(t, texts, b); stripped != want || stripped == coloured.String() {
			t.Errorf("coloured:\n%s\nplain:\n%s", &coloured, want)
		}
	}
}

func TestWideNamesKeepTheColumns(t *testing.T) {
	b := chainBundle()
	b.Processes[0].Name = "待機"
	wantInOrder(t, render(t, texts, b), "  812 待機        flock", "  799 log-reader  read")
}

type fullDisk struct{}

var errFull = errors.New("no space left")

func (fullDisk) Write([]byte) (int, error) { return 0, errFull }

func TestWriteErrorsAreReturned(t *testing.T) {
	for i, format := range []func(io.Writer, []*evidence.Bundle) error{texts, pages, Folded, Pprof} {
		if err := format(fullDisk{}, []*evidence.Bundle{chainBundle()}); !errors.Is(err, errFull) {
			t.Errorf("format %d returned %v", i, err)
		}
	}
}
