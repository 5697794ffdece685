package store

import (
	"bytes"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"math/rand/v2"
	"os"
	"path/filepath"
	"runtime"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

func open(t *testing.T, dir string, keep Retention) *Store {
	t.Helper()
	s := Open(Config{Dir: dir, Retention: keep, Deadline: time.Minute})
	t.Cleanup(func() { must(t, s.Close()) })
	return s
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// numbered is 10 KB that do not compress. The store does not look inside what it is given.
func numbered(n int) (*evidence.Bundle, []byte) {
	data := make([]byte, 10_000)
	_, _ = rand.NewChaCha8([32]byte{byte(n), byte(n >> 8)}).Read(data)
	return &evidence.Bundle{Subject: evidence.Subject{PID: n}, Seal: &evidence.Seal{Digest: fmt.Sprintf("sha256:%x", sha256.Sum256(data))}}, data
}

func id(n int) string {
	b, _ := numbered(n)
	return b.ID()
}

func put(t *testing.T, s *Store, numbers ...int) {
	t.Helper()
	for _, n := range numbers {
		must(t, putFrom(s, "api", n))
	}
}

func putFrom(s *Store, origin string, n int) error {
	b, data := numbered(n)
	return s.Begin(b, Pack(data), origin).Wait()
}

func get(t *testing.T, s *Store, id string) []byte {
	t.Helper()
	packed, err := s.Get(t.Context(), id)
	must(t, err)
	data, err := packed.Bytes()
	must(t, err)
	return data
}

func expect(t *testing.T, s *Store, q Query, removed uint64, want ...int) Page {
	t.Helper()
	page, err := s.List(q)
	must(t, err)
	var got []int
	for _, e := range page.Bundles {
		got = append(got, e.Subject.PID)
	}
	if !slices.Equal(got, want) || page.Removed != removed {
		t.Fatalf("after %q: got %v and %d removed, want %v and %d", q.After, got, page.Removed, want, removed)
	}
	return page
}

func TestBundlesKeyAndCursorSurviveARestart(t *testing.T) {
	dir := filepath.Join(t.TempDir(), "state")
	s := open(t, dir, Retention{})
	put(t, s, 1, 2, 2, 3)
	first, key := expect(t, s, Query{Limit: 2}, 0, 1, 2), s.Key()
	must(t, s.Close())

	s = open(t, dir, Retention{})
	put(t, s, 4)
	rest := expect(t, s, Query{After: first.Next, Limit: 2}, 0, 3, 4)
	expect(t, s, Query{After: first.Bundles[0].Cursor, Match: func(e *Entry) bool { return e.Subject.PID%2 == 0 }}, 0, 2, 4)
	if now := expect(t, s, Query{After: "now"}, 0); !first.More || rest.More || now.Next != rest.Next || key == nil || !key.Equal(s.Key()) {
		t.Errorf("%+v\n%+v\n%+v", first, rest, now)
	}
	_, want := numbered(2)
	if !bytes.Equal(get(t, s, id(2)), want) {
		t.Error("other bytes came back")
	}
	must(t, s.Close())
	must(t, filepath.Walk(dir, func(path string, info fs.FileInfo, err error) error {
		if err == nil && info.Mode().Perm()&0o077 != 0 {
			t.Errorf("%s has mode %v", path, info.Mode())
		}
		return err
	}))
	if page := expect(t, open(t, t.TempDir(), Retention{}), Query{After: rest.Next}, 0); !page.Reset {
		t.Error("another store took the cursor for its own")
	}
}

func TestRetentionTellsAReaderWhatItMissed(t *testing.T) {
	for name, keep := range map[string]Retention{"count": {MaxBundles: 2}, "size": {MaxBytes: 30_000}} {
		t.Run(name, func(t *testing.T) {
			dir := t.TempDir()
			s := open(t, dir, keep)
			put(t, s, 1)
			cursor := expect(t, s, Query{}, 0, 1).Next
			put(t, s, 2, 3, 4, 5)
			lab.Eventually(t, "three are removed", func() bool { return s.Stats().Removed == 3 })
			expect(t, s, Query{After: cursor}, 2, 4, 5)
			if _, err := s.Get(t.Context(), id(3)); !errors.Is(err, ErrNotFound) {
				t.Error(err)
			}
			must(t, s.Close())

			// An empty store must not give out its old numbers again.
			s = open(t, dir, Retention{MaxAge: time.Nanosecond})
			lab.Eventually(t, "all expire", func() bool { return s.Stats().Removed == 2 })
			must(t, s.Close())
			s = open(t, dir, keep)
			put(t, s, 6)
			expect(t, s, Query{After: cursor}, 4, 6)
			if files, _ := os.ReadDir(filepath.Join(dir, bundlesDir)); len(files) != 1 {
				t.Errorf("left on disk: %v", files)
			}
		})
	}
}

func TestWaitEndsWithTheNextBundle(t *testing.T) {
	s := open(t, t.TempDir(), Retention{})
	cursor := expect(t, s, Query{}, 0).Next
	brief, cancel := context.WithTimeout(t.Context(), time.Millisecond)
	defer cancel()
	if err := s.Wait(brief, cursor); !errors.Is(err, context.DeadlineExceeded) {
		t.Fatal(err)
	}
	done := make(chan error)
	go func() { done <- s.Wait(t.Context(), cursor) }()
	put(t, s, 1)
	must(t, <-done)
}

func TestBadNamesAreRefused(t *testing.T) {
	s := open(t, t.TempDir(), Retention{})
	for _, bad := range []string{"", "../host.key", strings.ToUpper(id(1)), id(1)[1:], "aa/../" + id(1)[8:] + "aa"} {
		if _, err := s.Get(t.Context(), bad); !errors.Is(err, ErrBadID) {
			t.Errorf("%q: %v", bad, err)
		}
	}
	for _, bad := range []string{"0", "x-1", "0123456789ab-", "0123456789ab--1", "0123456789ab-99999999999999999999"} {
		if _, err := s.List(Query{After: bad}); !errors.Is(err, ErrBadCursor) {
			t.Errorf("%q: %v", bad, err)
		}
	}
}

func TestDamageIsReportedAndNothingIsDestroyed(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Retention{})
	start := expect(t, s, Query{}, 0).Next
	put(t, s, 1, 2, 3)
	must(t, s.Close())
	file, err := os.ReadFile(s.path(id(2)))
	must(t, err)
	file[len(file)/2] ^= 1
	must(t, os.WriteFile(s.path(id(2)), file, 0o600))
	must(t, os.Truncate(s.path(id(3)), 20))

	s = open(t, dir, Retention{})
	expect(t, s, Query{After: start}, 1, 1, 2)
	if _, err := s.Get(t.Context(), id(2)); err == nil || !strings.Contains(err.Error(), "damaged") {
		t.Error(err)
	}
	lab.Eventually(t, "both are set aside", func() bool {
		aside, _ := os.ReadDir(filepath.Join(dir, damagedDir))
		return len(aside) == 2 && s.Stats().Missing == 2
	})
	expect(t, s, Query{After: start}, 2, 1)
}

func TestASecondStoreWaitsForTheFirst(t *testing.T) {
	dir := t.TempDir()
	first := open(t, dir, Retention{})
	put(t, first, 1)
	second := open(t, dir, Retention{})
	key := second.Key()
	if err := putFrom(second, "api", 2); !errors.Is(err, ErrUnavailable) || !first.Key().Equal(key) {
		t.Fatal(err)
	}
	must(t, first.Close())
	lab.Eventually(t, "the second has the directory", func() bool { return second.Stats().Backlog == 0 })
	put(t, second, 3)
	expect(t, second, Query{}, 0, 1, 2, 3)
}

// A FIFO in a file's place blocks its reader, as a dead disk would.
func TestADeadDiskCostsFixedGoroutinesAndMemory(t *testing.T) {
	dir := t.TempDir()
	fifo := filepath.Join(dir, stateFile)
	must(t, syscall.Mkfifo(fifo, 0o600))
	s := Open(Config{Dir: dir, Deadline: 20 * time.Millisecond})
	lab.Eventually(t, "the store stalls", func() bool { return s.Stats().Err != nil })
	before := runtime.NumGoroutine()
	for n := range 1500 {
		if !errors.Is(putFrom(s, "api", n), ErrUnavailable) {
			t.Fatal("a bundle was acknowledged")
		}
	}
	stats := s.Stats()
	if stats.Backlog != maxBacklogBytes/(3*blockSize) || stats.Backlog+int(stats.Lost) != 1500 || runtime.NumGoroutine() > before {
		t.Errorf("%+v, with %d goroutines after %d", stats, runtime.NumGoroutine(), before)
	}
	must(t, os.WriteFile(fifo, nil, 0))
	lab.Eventually(t, "the backlog is stored", func() bool { return s.Stats().Bundles == stats.Backlog })

	fifo = s.path(id(0))
	must(t, os.Remove(fifo))
	must(t, syscall.Mkfifo(fifo, 0o600))
	var readers sync.WaitGroup
	for range 50 {
		readers.Go(func() {
			if _, err := s.Get(t.Context(), id(0)); !errors.Is(err, ErrUnavailable) {
				t.Error(err)
			}
		})
	}
	readers.Wait()
	lab.Eventually(t, "only the readers are left", func() bool { return runtime.NumGoroutine() <= before+maxReaders })
	lab.Eventually(t, "the readers end", func() bool {
		if file, err := os.OpenFile(fifo, os.O_WRONLY|syscall.O_NONBLOCK, 0); err == nil {
			file.Close()
		}
		return len(s.readers) == 0
	})
	lab.Eventually(t, "the store closes", func() bool { return s.Close() == nil })
}

func FuzzFile(f *testing.F) {
	b, _ := numbered(1)
	head, _ := (&record{Format: format, Seq: 1, Entry: Describe(b, 2, "api")}).header()
	f.Add(append(head, Pack([]byte("{}")).frame...))
	f.Fuzz(func(t *testing.T, file []byte) {
		if r, err := parseHeader(bytes.NewReader(file), int64(len(file))); err == nil {
			if data, err := (Packed{file, r.Entry.Bytes}).Bytes(); err == nil && int64(len(data)) != r.Entry.Bytes {
				t.Error("the size is not the one promised")
			}
		}
	})
}
