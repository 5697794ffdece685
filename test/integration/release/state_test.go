//go:build integration

package release_test

import (
	"bytes"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"sync"
	"sync/atomic"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

// TestTheStateOfTheSecondReleaseOpensWhole upgrades a daemon that has bundles, an episode that has ended, one that is
// open, and events that its webhook has not taken.
func TestTheStateOfTheSecondReleaseOpensWhole(t *testing.T) {
	if !lab.Alone(t) {
		return
	}
	var (
		up   atomic.Bool
		told sync.Map
	)
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		if _, _ = io.Copy(io.Discard, r.Body); up.Load() {
			told.Store(r.Header.Get("Idempotency-Key"), true)
		} else {
			<-r.Context().Done()
		}
	}))
	t.Cleanup(receiver.Close)
	d := daemonlab.New(t, fmt.Sprintf("[episodes]\ninterval = '300ms'\nfor = '1s'\nwebhook = '%s'", receiver.URL))
	d.Binary = buildRelease(t, secondRelease)
	d.Start()
	await := func(hang *lab.Hang, open bool) (found evidence.Episode) {
		t.Helper()
		lab.Eventually(t, "the episode of "+hang.Scenario+" moves on", func() bool {
			return slices.ContainsFunc(d.History().Episodes, func(e evidence.Episode) bool {
				found = e
				return e.Open == open && len(e.Bundles) > 0 && slices.ContainsFunc(e.Waiters, func(p evidence.Party) bool { return p.PID == hang.Target })
			})
		})
		return found
	}
	stays, goes := lab.Start(t, "flock"), lab.Start(t, "mutex_cycle")
	open := await(stays, true)
	await(goes, true)
	goes.Release()
	ended := await(goes, false)
	d.Collect(stays.Culprit)
	entries, sealed := d.List(client.Query{}), map[string][]byte{}
	for _, entry := range entries {
		got, err := d.Client.Pull(t.Context(), entry.ID)
		daemonlab.Must(t, err)
		sealed[entry.ID] = got.Data
	}
	keyFile := filepath.Join(d.StateDir, "host.pub")
	key, err := os.ReadFile(keyFile)
	daemonlab.Must(t, err)
	d.Stop(syscall.SIGTERM)

	up.Store(true)
	d.Binary = ""
	d.Start()
	d.AwaitLooks(5)
	if now := d.List(client.Query{}); len(entries) < 3 || !reflect.DeepEqual(now, entries) {
		t.Errorf("it stored %+v\nand we list %+v", entries, now)
	}
	for id, want := range sealed {
		if got, err := d.Client.Pull(t.Context(), id); err != nil || !bytes.Equal(got.Data, want) {
			t.Errorf("%s has changed: %v", id, err)
		}
	}
	if now := await(goes, false); !reflect.DeepEqual(now, ended) {
		t.Errorf("it ended %+v\nand we give %+v", ended, now)
	}
	stays.Release()
	if now := await(stays, false); now.ID != open.ID || !now.BeganAt.Equal(open.BeganAt) || !slices.Equal(now.Bundles, open.Bundles) || now.End != evidence.EndingCleared {
		t.Errorf("it left %+v\nand we ended %+v", open, now)
	}
	for _, event := range []string{open.ID + "-began", ended.ID + "-ended"} {
		lab.Eventually(t, "the webhook has "+event, func() bool { _, ok := told.Load(event); return ok })
	}
	if now, _ := os.ReadFile(keyFile); !bytes.Equal(now, key) || d.Metric(`procwitness_problem{cause="loss"`)+d.Metric(`procwitness_problem{cause="key"`) != 0 {
		t.Error(d.Ask("/healthz", "").Body)
	}
}
