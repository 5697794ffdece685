package store

import (
	"crypto/ed25519"
	"os"
	"path/filepath"
	"testing"

	"github.com/procwitness/procwitness/internal/keys"
	"github.com/procwitness/procwitness/test/lab"
)

// snapshot copies a directory, which of a running store is what a crash would leave.
func snapshot(t *testing.T, dir string) string {
	to := t.TempDir()
	must(t, os.CopyFS(to, os.DirFS(dir)))
	return to
}

func TestACursorCountsWhatACrashDestroyed(t *testing.T) {
	for name, destroy := range map[string]func(string) error{
		"deleted": os.Remove,
		"emptied": func(path string) error { return os.Truncate(path, 0) },
		"cut":     func(path string) error { return os.Truncate(path, 5000) },
	} {
		t.Run(name, func(t *testing.T) {
			s := open(t, t.TempDir(), Retention{})
			put(t, s, 1, 2, 3, 4)
			before := expect(t, s, Query{}, 0, 1, 2, 3, 4)
			dir := snapshot(t, s.dir)
			for _, n := range []int{3, 4} {
				must(t, destroy(filepath.Join(dir, bundlesDir, id(n)+suffix)))
			}
			s = open(t, dir, Retention{})
			put(t, s, 5, 6, 7)
			expect(t, s, Query{After: before.Next}, 0, 5, 6, 7)
			expect(t, s, Query{After: before.Bundles[1].Cursor}, 2, 5, 6, 7)
			must(t, s.Close())
			again := open(t, dir, Retention{})
			must(t, again.Close())
			if s.Stats().Missing != 2 || again.Stats().Missing != 0 {
				t.Errorf("the loss was reported as %d, and then as %d", s.Stats().Missing, again.Stats().Missing)
			}
		})
	}
}

func TestACursorIsResetByARestore(t *testing.T) {
	s := open(t, t.TempDir(), Retention{})
	put(t, s, 1)
	backup := snapshot(t, s.dir)
	put(t, s, 2, 3)
	cursor := expect(t, s, Query{}, 0, 1, 2, 3).Next
	s = open(t, backup, Retention{})
	put(t, s, 4, 5, 6)
	if page := expect(t, s, Query{After: cursor}, 0, 1, 4, 5, 6); !page.Reset {
		t.Error("the reader is not told")
	}
}

func TestTheStoreHealsFromDeletions(t *testing.T) {
	t.Parallel()
	for name, lost := range map[string]uint64{
		"": 1, bundlesDir: 1, filepath.Join(bundlesDir, id(1)+suffix): 1, tempDir: 0, stateFile: 0, keyFile: 0, publicKeyFile: 0,
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			dir := filepath.Join(t.TempDir(), "state")
			s := open(t, dir, Retention{})
			start, key := expect(t, s, Query{}, 0).Next, s.Key()
			put(t, s, 1)
			must(t, os.RemoveAll(filepath.Join(dir, name)))
			put(t, s, 2)
			lab.Eventually(t, "the loss is seen and the keys are back", func() bool {
				_, err := keys.LoadPublic(filepath.Join(dir, publicKeyFile))
				_, keyErr := keys.LoadPrivate(filepath.Join(dir, keyFile))
				return s.Stats().Missing == lost && err == nil && keyErr == nil
			})
			must(t, s.Close())
			s = open(t, dir, Retention{})
			expect(t, s, Query{After: start}, lost, []int{1, 2}[lost:]...)
			if !key.Equal(s.Key()) {
				t.Error("the key has changed")
			}
		})
	}
}

func TestEveryPublicKeyIsKept(t *testing.T) {
	dir := t.TempDir()
	var all []ed25519.PublicKey
	for round, change := range []func(path string) error{
		func(string) error { return nil },
		os.Remove,
		func(path string) error {
			_, key, _ := ed25519.GenerateKey(nil)
			return os.WriteFile(path, keys.PrivatePEM(key), 0o600)
		},
		os.Remove,
	} {
		must(t, change(filepath.Join(dir, keyFile)))
		s := open(t, dir, Retention{})
		put(t, s, round)
		all = append(all, public(s.Key()))
		must(t, s.Close())
		current, err := keys.LoadPublic(filepath.Join(dir, publicKeyFile))
		must(t, err)
		if !current[0].Equal(all[round]) || s.Stats().KeyChangedAt.IsZero() != (round == 0) {
			t.Errorf("round %d: host.pub is stale, or the change is not reported: %+v", round, s.Stats())
		}
	}
	kept := open(t, dir, Retention{}).PublicKeys()
	for i, key := range all {
		if !holds(kept, key) || len(kept) != len(all) {
			t.Errorf("key %d is not among the %d that are kept", i, len(kept))
		}
	}
}

func TestADamagedKeyStopsNothingAndIsNotReplaced(t *testing.T) {
	t.Parallel()
	dir, old := firstRelease(t)
	path := filepath.Join(dir, keyFile)
	whole, err := os.ReadFile(path)
	must(t, err)
	must(t, os.WriteFile(path, whole[:60], 0o600))
	s := open(t, dir, Retention{})
	put(t, s, 1)
	get(t, s, old[0].ID)
	if left, _ := os.ReadFile(path); s.Key() != nil || s.Stats().KeyErr == nil || len(left) != 60 {
		t.Fatalf("%+v; the key file holds %q", s.Stats(), left)
	}
	must(t, os.WriteFile(path, whole, 0o600))
	lab.Eventually(t, "the restored key is used", func() bool { return s.Key() != nil && s.Stats().KeyErr == nil })
}
