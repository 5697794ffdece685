package store

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/procwitness/procwitness/test/lab"
)

// lockedOut opens a store whose directory another one has, gives it some bundles, and closes it.
func lockedOut(t *testing.T, dir, spool string, from, to int) {
	t.Helper()
	s := Open(Config{Dir: dir, Spool: spool, Deadline: time.Minute})
	s.Key()
	for n := from; n < to; n++ {
		b, data := numbered(n)
		s.Begin(b, Pack(data), "api")
	}
	if err := s.Close(); !errors.Is(err, ErrUnavailable) {
		t.Fatal(err)
	}
}

func TestWaitingBundlesOutlastSeveralDaemons(t *testing.T) {
	dir, spool := t.TempDir(), filepath.Join(t.TempDir(), "spool")
	first := open(t, dir, Retention{})
	put(t, first, 1)
	lockedOut(t, dir, spool, 1, 4)
	lockedOut(t, dir, spool, 4, 7)
	must(t, os.Truncate(filepath.Join(spool, id(5)+suffix), 5000))
	must(t, first.Close())

	s := Open(Config{Dir: dir, Spool: spool, Deadline: time.Minute})
	s.Key()
	lab.Eventually(t, "the spool is stored", func() bool { return s.Stats().Backlog == 0 })
	for _, e := range expect(t, s, Query{}, 0, 1, 2, 3, 4, 6).Bundles {
		if _, want := numbered(e.Subject.PID); !bytes.Equal(get(t, s, e.ID), want) || e.Origin != "api" {
			t.Errorf("%+v has changed", e)
		}
	}
	must(t, s.Close())
	if left, _ := os.ReadDir(spool); len(left) > 0 || s.Stats().Missing != 1 {
		t.Errorf("%d files are left: %+v", len(left), s.Stats())
	}
}

func TestTheSpoolIsBounded(t *testing.T) {
	dir, spool := t.TempDir(), t.TempDir()
	put(t, open(t, dir, Retention{}), 1)
	earlier := filepath.Join(spool, "earlier")
	must(t, os.WriteFile(earlier, nil, 0o600))
	must(t, os.Truncate(earlier, maxSpoolBytes-7*blockSize))
	lockedOut(t, dir, spool, 2, 9)
	if ids, size := (&Store{spool: spool}).spooled(); len(ids) != 2 || size > maxSpoolBytes {
		t.Errorf("%d bundles in %d bytes", len(ids), size)
	}
}
