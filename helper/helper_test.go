package helper

import (
	"bytes"
	"context"
	"encoding/binary"
	"errors"
	"os"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"go.uber.org/goleak"
	"golang.org/x/sys/unix"

	"github.com/procwitness/procwitness/budget"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/kernel/procfile"
	"github.com/procwitness/procwitness/test/lab"
)

// script is a job that sends "before", misbehaves as told, and sends "after".
var script = Job[string, string]{Name: "script", Run: func(how string, out *Stream[string]) error {
	out.Send("before")
	out.Begin(Step{Surface: "test", Path: how})
	write := func(data []byte) {
		time.Sleep(10 * flushAfter)
		_, _ = unix.Write(socketFD, data)
		time.Sleep(time.Hour)
	}
	frame := func(length uint32, body string) []byte {
		return append(binary.BigEndian.AppendUint32(binary.BigEndian.AppendUint32(nil, frameMagic), length), body...)
	}
	switch how {
	case "stall":
		time.Sleep(time.Hour)
	case "slow":
		for range 30 {
			time.Sleep(100 * time.Millisecond)
			out.Begin(Step{Path: how})
		}
	case "crash":
		time.Sleep(10 * flushAfter)
		panic("on purpose")
	case "text":
		write([]byte("hello, world\n"))
	case "huge":
		write(frame(maxFrame+1, ""))
	case "garbage":
		write(frame(5, "\xff\x00abc"))
	case "flood":
		for big := strings.Repeat("x", 64<<10); ; {
			out.Send(big)
		}
	case "bulk":
		out.SendBulk(bytes.ToUpper(out.Bulk))
	case "merge":
		for range 3 {
			out.SendOrMerge("x", func(last *string) bool {
				*last += "x"
				return true
			})
		}
	case "denied":
		return unix.EACCES
	case "surroundings":
		cwd, _ := os.Getwd()
		stdout, _ := procfile.Root.Link("/proc/self/fd/1")
		group, _ := unix.Getpgid(0)
		out.Send(cwd + " " + stdout + " " + os.Getenv("PATH") + strconv.FormatBool(group == os.Getpid()))
	case "files":
		_, err := out.Files[0].WriteString("passed")
		null, _ := os.Open(os.DevNull)
		out.Give(null)
		return err
	}
	out.Send("after")
	return nil
}}

func TestMain(m *testing.M) {
	Serve(script)
	goleak.VerifyTestMain(m)
}

const patience = time.Second

func newBudget(t *testing.T, size int) *budget.Budget {
	t.Helper()
	b, err := budget.Open(lab.RuntimeDir(t), size)
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		defer b.Close()
		if state, err := b.State(); err != nil || len(state.Live)+len(state.Leaked) > 0 {
			t.Errorf("slots are still held: %+v, %v", state, err)
		}
	})
	return b
}

func newSession(t *testing.T, b *budget.Budget) *Session {
	s := NewSession(b, patience, time.Now().Add(time.Hour))
	t.Cleanup(func() { s.Close() })
	return s
}

func run(ctx context.Context, s *Session, how string, files ...*os.File) (result Result, got []string) {
	result = script.Do(ctx, s, Call[string, string]{Surface: "test", Request: how, Files: files, Each: func(record string) {
		if len(got) < 3 {
			got = append(got, record)
		}
	}})
	return result, got
}

func TestMisbehavingHelperCostsOneJob(t *testing.T) {
	for how, want := range map[string]struct {
		status evidence.Status
		reason string
	}{
		"stall":   {evidence.StatusTimeout, "no_progress"},
		"crash":   {evidence.StatusSelfError, "helper_crashed"},
		"text":    {evidence.StatusSelfError, "helper_protocol"},
		"huge":    {evidence.StatusSelfError, "helper_protocol"},
		"garbage": {evidence.StatusSelfError, "helper_protocol"},
		"flood":   {evidence.StatusSelfError, "helper_protocol"},
	} {
		t.Run(how, func(t *testing.T) {
			s := newSession(t, newBudget(t, 1))
			result, got := run(t.Context(), s, how)
			if result.Status != want.status || result.Reason != want.reason || !result.Lost || result.Step.Path != how {
				t.Errorf("got %+v, want %+v", result, want)
			}
			if len(got) == 0 || got[0] != "before" {
				t.Errorf("what was read before was lost: %.20q", got)
			}
			if result, got = run(t.Context(), s, "well"); !result.IsOK() || !slices.Equal(got, []string{"before", "after"}) {
				t.Errorf("the next job gives %+v, %q", result, got)
			}
		})
	}
}

func TestProgressRenewsTheDeadline(t *testing.T) {
	if result, _ := run(t.Context(), newSession(t, newBudget(t, 1)), "slow"); !result.IsOK() {
		t.Errorf("a job that takes three deadlines, and keeps moving, gives %+v", result)
	}
}

func TestErrorKeepsTheHelper(t *testing.T) {
	s := newSession(t, newBudget(t, 1))
	result, _ := run(t.Context(), s, "denied")
	first := s.child
	if _, _ = run(t.Context(), s, "well"); result.Status != evidence.StatusPermissionDenied || result.Lost || first == nil || s.child != first {
		t.Errorf("got %+v, and the helper changed: %t", result, s.child != first)
	}
}

func TestCancelEndsTheJob(t *testing.T) {
	s := NewSession(newBudget(t, 1), time.Hour, time.Now().Add(time.Hour))
	ctx, cancel := context.WithCancel(t.Context())
	defer cancel()
	result := script.Do(ctx, s, Call[string, string]{Request: "stall", Each: func(string) { cancel() }})
	if leaks := s.Close(); result.Reason != "interrupted" || result.Lost || len(leaks) > 0 {
		t.Errorf("got %+v and leaks %v", result, leaks)
	}
}

func TestHelperInheritsNothing(t *testing.T) {
	if _, got := run(t.Context(), newSession(t, newBudget(t, 1)), "surroundings"); len(got) != 3 || got[1] != "/ /dev/null true" {
		t.Errorf("got %q", got)
	}
}

func TestFilesTravelBothWays(t *testing.T) {
	file, err := os.CreateTemp(t.TempDir(), "")
	if err != nil {
		t.Fatal(err)
	}
	defer file.Close()
	result, _ := run(t.Context(), newSession(t, newBudget(t, 1)), "files", file)
	defer closeAll(result.Files)
	if data, _ := os.ReadFile(file.Name()); string(data) != "passed" || len(result.Files) != 1 {
		t.Errorf("the helper wrote %q and gave %d files", data, len(result.Files))
	}
}

func TestHelperEndsWhenItsSocketCloses(t *testing.T) {
	s := newSession(t, newBudget(t, 1))
	_, _ = run(t.Context(), s, "well")
	_ = s.child.wire.socket.Close()
	var info unix.Siginfo
	for err := error(unix.EINTR); errors.Is(err, unix.EINTR); {
		if err = unix.Waitid(unix.P_PID, s.child.pid, &info, unix.WEXITED|unix.WNOWAIT, nil); err != nil && !errors.Is(err, unix.EINTR) {
			t.Fatal(err)
		}
	}
}

func TestSessionsQueueForSlots(t *testing.T) {
	b := newBudget(t, 2)
	var sessions sync.WaitGroup
	for range 8 {
		sessions.Go(func() {
			s := NewSession(b, time.Minute, time.Now().Add(time.Hour))
			defer s.Close()
			if result, _ := run(t.Context(), s, "well"); !result.IsOK() {
				t.Errorf("%+v", result)
			}
		})
	}
	sessions.Wait()
}

func TestASpareHelperServesTheNextSession(t *testing.T) {
	helperOf := func(b *budget.Budget, spare *Spare) int {
		s := newSession(t, b)
		s.Spare = spare
		defer s.Close()
		result, _ := run(t.Context(), s, "well")
		if !result.IsOK() {
			t.Fatalf("%+v", result)
		}
		return result.Helper
	}
	const roomy = 1 << 30 // the race detector makes a helper large
	b, spare := newBudget(t, 8), &Spare{maxBytes: roomy}
	defer spare.Close()
	first := helperOf(b, spare)
	if again := helperOf(b, spare); again != first || spare.CPUTime() == 0 {
		t.Errorf("helper %d was followed by %d, and has used %v", first, again, spare.CPUTime())
	}
	for _, signal := range []unix.Signal{unix.SIGKILL, unix.SIGSTOP} {
		_ = unix.Kill(first, signal)
		for errors.Is(unix.Waitid(unix.P_PID, first, new(unix.Siginfo), unix.WEXITED|unix.WSTOPPED|unix.WNOWAIT, nil), unix.EINTR) {
			continue
		}
		if spare.take() != nil {
			t.Fatalf("a helper is passed on after %v", signal)
		}
		spare.ending.Wait()
		first = helperOf(b, spare)
	}
	small, none := newBudget(t, 2), &Spare{maxBytes: roomy}
	defer none.Close()
	if helperOf(small, none); none.child != nil {
		t.Error("a helper is kept in one of two slots")
	}
	tight := &Spare{maxBytes: 1}
	defer tight.Close()
	if helperOf(b, tight); tight.child != nil {
		t.Error("a helper is kept that has grown too large")
	}
}

// Whatever bytes a helper sends, the parent gets reports or an error.
func FuzzReports(f *testing.F) {
	f.Add([]byte("pwh1\x00\x00\x00\x00pwh1\x00\x00\x00\x03abc"))
	f.Add([]byte("pwh1\xff\xff\xff\xff"))
	f.Fuzz(func(t *testing.T, data []byte) {
		ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
		if err != nil {
			t.Fatal(err)
		}
		defer unix.Close(ends[1])
		_, _ = unix.Write(ends[1], data)
		_ = unix.Shutdown(ends[1], unix.SHUT_WR)
		child := &process{wire: newWire(os.NewFile(uintptr(ends[0]), "fuzz"))}
		defer child.wire.socket.Close()
		result, err := script.converse(t.Context(), child, time.Minute, 0, Call[string, string]{Each: func(string) {}})
		if err == nil && result.Status == "" {
			t.Error("a job ended without a status")
		}
	})
}

func TestBulkDataKeepsItsPlaceAmongResults(t *testing.T) {
	var got []string
	large := bytes.Repeat([]byte("bulk"), 1<<20) // more than a socket holds
	result := script.Do(t.Context(), newSession(t, newBudget(t, 2)), Call[string, string]{
		Surface: "test", Request: "bulk", Bulk: large,
		Each: func(record string) { got = append(got, record) }, EachBulk: func(data []byte) { got = append(got, string(data)) },
	})
	if want := []string{"before", string(bytes.ToUpper(large)), "after"}; !result.IsOK() || !slices.Equal(got, want) {
		t.Errorf("got %.20q, %v", got, result.Outcome)
	}
}

// Which results are merged depends on when they are sent, but none may be lost.
func TestMergedResultsAllArrive(t *testing.T) {
	var got string
	result := script.Do(t.Context(), newSession(t, newBudget(t, 2)), Call[string, string]{
		Surface: "test", Request: "merge", Each: func(record string) { got += record },
	})
	if !result.IsOK() || got != "beforexxxafter" {
		t.Errorf("got %q, %v", got, result.Outcome)
	}
}
