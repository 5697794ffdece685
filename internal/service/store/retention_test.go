package store

import (
	"bytes"
	"os"
	"path/filepath"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/test/lab"
)

func TestANoisySourcePushesOutOnlyItself(t *testing.T) {
	for name, keep := range map[string]Retention{"count": {MaxBundles: 5}, "size": {MaxBytes: 5 * 3 * blockSize}} {
		t.Run(name, func(t *testing.T) {
			s := open(t, t.TempDir(), keep)
			must(t, putFrom(s, "rule:quiet", 1))
			must(t, putFrom(s, "api", 2))
			for n := 10; n < 20; n++ {
				must(t, putFrom(s, "rule:noisy", n))
			}
			expect(t, s, Query{}, 0, 1, 2, 17, 18, 19)
			// All alerts are one source, or a storm of them would be many quiet ones.
			for n := 20; n < 30; n++ {
				must(t, putFrom(s, "alert:"+id(n), n))
			}
			expect(t, s, Query{}, 0, 1, 2, 19, 28, 29)
		})
	}
}

func TestOnlySizeRemovesWhatIsStillToBeShipped(t *testing.T) {
	keep := Retention{MaxBundles: 1, MaxAge: time.Nanosecond, MaxBytes: 4 * 3 * blockSize}
	s := Open(Config{Dir: t.TempDir(), Retention: keep, Ships: true, Deadline: time.Minute})
	defer func() { must(t, s.Close()) }()
	put(t, s, 1, 2, 3, 4, 5)
	page := expect(t, s, Query{}, 0, 2, 3, 4, 5)
	s.Shipped(page.Bundles[2].Cursor, id(4))
	put(t, s, 6)
	expect(t, s, Query{}, 0, 4, 5, 6)
}

// restamp stands in for a host whose clock showed another year when a bundle was stored.
func restamp(t *testing.T, dir string, e Entry, year string) {
	path, stamp := filepath.Join(dir, bundlesDir, e.ID+suffix), e.StoredAt.Format(time.RFC3339Nano)
	file, err := os.ReadFile(path)
	must(t, err)
	changed := bytes.Replace(file, []byte(`"stored_at":"`+stamp), []byte(`"stored_at":"`+year+stamp[4:]), 1)
	if bytes.Equal(file, changed) {
		t.Fatal("the time of storing is not in the file")
	}
	must(t, os.WriteFile(path, changed, 0o600))
}

func TestAgeDoesNotFollowTheHostsClock(t *testing.T) {
	dir := t.TempDir()
	s := open(t, dir, Retention{})
	put(t, s, 1, 2, 3)
	entries := expect(t, s, Query{}, 0, 1, 2, 3).Bundles
	must(t, s.Close())
	restamp(t, dir, entries[0], "2099")
	restamp(t, dir, entries[1], "1971")
	s = open(t, dir, Retention{MaxAge: time.Hour})
	put(t, s, 4)
	expect(t, s, Query{}, 0, 1, 2, 3, 4)
	must(t, s.Close())

	// The host restarts, and has then been up for longer than these bundles may stay.
	st := s.saved
	st.Clock.Boot, st.Clock.UptimeNS = "an earlier boot", 1<<60
	data, err := json.Marshal(st)
	must(t, err)
	must(t, os.WriteFile(filepath.Join(dir, stateFile), data, 0o600))
	s = open(t, dir, Retention{MaxAge: time.Duration(uptime()) / 2})
	put(t, s, 5)
	expect(t, s, Query{}, 0, 5)
}

func TestBundlesOfTheFirstReleaseAgeWhateverTheirDate(t *testing.T) {
	dir, old := firstRelease(t)
	restamp(t, dir, old[0], "2099")
	restamp(t, dir, old[1], "2001")
	restamp(t, dir, old[2], "2001")
	s := open(t, dir, Retention{MaxAge: time.Hour})
	must(t, s.Close())
	if s.Stats().Bundles != 3 {
		t.Fatalf("a clock that is far ahead left %d bundles", s.Stats().Bundles)
	}
	s = open(t, dir, Retention{MaxAge: time.Nanosecond})
	lab.Eventually(t, "all expire", func() bool { return s.Stats().Removed == 3 })
}
