package bpf

import (
	"math"
	"os"
	"testing"

	"golang.org/x/sys/unix"
)

// test/readers holds the tests of the watch and the timers on real processes.

func TestLockRanges(t *testing.T) {
	for request, want := range map[[2]int64][2]int64{
		{0, 0}: {0, math.MaxInt64}, {10, 1}: {10, 10}, {10, -4}: {6, 9}, {10, math.MaxInt64}: {10, math.MaxInt64},
	} {
		if got := decodeLock(&callsAttempt{Start: request[0], Length: request[1]}, "POSIX"); [2]int64{got.Start, got.End} != want {
			t.Errorf("start and length %d: got %+v, want %d", request, got, want)
		}
	}
}

func TestAddresses(t *testing.T) {
	for raw, want := range map[string]string{
		"\x02\x00\x00\x50\x7f\x00\x00\x01":                            "127.0.0.1:80",
		"\x0a\x00\x00\x50" + string(make([]byte, 19)) + "\x01":        "[::1]:80",
		"\x0a\x00\x00\x50" + string(make([]byte, 14)) + "\xff\xff\n1": "10.49.0.0:80",
		"\x01\x00/run/a\x00left over":                                 "/run/a",
		"\x01\x00\x00name":                                            "@name",
		"\x01\x00":                                                    "",
		"\x10\x00netlink":                                             "",
	} {
		var text [callsLimitTEXT_BYTES]byte
		copy(text[:], raw)
		if got := decodeAddress(&text); got != want {
			t.Errorf("%q: got %q, want %q", raw, got, want)
		}
	}
}

func FuzzAttempts(f *testing.F) {
	f.Add([]byte("\x01\x00/run/a"), uint8(callsObjectOBJECT_ADDRESS), uint32(unix.SYS_CONNECT), uint16(unix.ENOENT))
	f.Add([]byte("lock"), uint8(callsObjectOBJECT_FLOCK), uint32(unix.SYS_FLOCK), uint16(512))
	f.Fuzz(func(t *testing.T, text []byte, object uint8, call uint32, errno uint16) {
		attempt := callsAttempt{Object: object, Error: errno}
		attempt.By.Call = call
		copy(attempt.Text[:], text)
		try := decodeTry(&attempt, callsTally{Fd: -7})
		if try.Call == "" || try.FD != -1 || (try.Err == 0) != (errno == 0) || try.Address != "" && try.Path != "" || len(try.Path) > len(text) {
			t.Errorf("got %+v", try)
		}
	})
}

func startWatch(b *testing.B, pid int) *Watch {
	watch, err := StartWatch(WatchOptions{PIDs: []int{pid}, Families: true})
	if err != nil {
		b.Fatal(err)
	}
	return watch
}

func BenchmarkWatchStartAndEnd(b *testing.B) {
	load(b)
	for b.Loop() {
		startWatch(b, os.Getpid()).Close()
	}
}

func BenchmarkReadTimers(b *testing.B) {
	load(b)
	for b.Loop() {
		if _, err := ReadTimers(os.Getpid(), []int{0}, func() {}); err != nil {
			b.Fatal(err)
		}
	}
}

// BenchmarkCallUnderWatch times a trivial system call with no watch, during that of another process, and during its own.
func BenchmarkCallUnderWatch(b *testing.B) {
	load(b)
	for name, pid := range map[string]int{"none": 0, "other": math.MaxInt32, "own": os.Getpid()} {
		b.Run(name, func(b *testing.B) {
			if pid != 0 {
				defer startWatch(b, pid).Close()
			}
			for b.Loop() {
				unix.Getppid()
			}
		})
	}
}
