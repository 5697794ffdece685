package store

import (
	"os"
	"path/filepath"
	"reflect"
	"testing"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/keys"
)

func firstRelease(t *testing.T) (dir string, entries []Entry) {
	dir = t.TempDir()
	must(t, os.CopyFS(dir, os.DirFS("testdata/first-release/state")))
	data, err := os.ReadFile("testdata/first-release/listing.json")
	must(t, err)
	var listing struct {
		Bundles []Entry `json:"bundles"`
	}
	must(t, json.Unmarshal(data, &listing))
	return dir, listing.Bundles
}

func TestTheStoreOfTheFirstReleaseOpensWhole(t *testing.T) {
	dir, want := firstRelease(t)
	trusted, err := keys.LoadPublic(filepath.Join(dir, publicKeyFile))
	must(t, err)
	for _, when := range []string{"as it was left", "after this version has written to it"} {
		s := open(t, dir, Retention{MaxAge: 30 * 24 * time.Hour})
		put(t, s, 1)
		page, err := s.List(Query{Limit: len(want)})
		must(t, err)
		if len(want) != 3 || !reflect.DeepEqual(page.Bundles, want) {
			t.Fatalf("%s:\n got %+v\nwant %+v", when, page.Bundles, want)
		}
		for _, e := range want {
			if b, err := evidence.Verify(get(t, s, e.ID), evidence.VerifyOptions{Trust: trusted}); err != nil || b.ID() != e.ID {
				t.Errorf("%s: %s: %v", when, e.ID, err)
			}
		}
		if page := expect(t, s, Query{After: want[2].Cursor}, 0, 1); page.Reset || !trusted[0].Equal(s.Key().Public()) {
			t.Errorf("%s: the cursor or the key has changed", when)
		}
		must(t, s.Close())
		if stats := s.Stats(); stats.Missing > 0 || stats.KeyErr != nil || !stats.KeyChangedAt.IsZero() {
			t.Errorf("%s: %+v", when, stats)
		}
	}
}
