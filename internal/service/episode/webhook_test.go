package episode

import (
	"io"
	"net/http"
	"net/http/httptest"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

func TestRetriesAreFinite(t *testing.T) {
	for status, want := range map[int]int32{http.StatusBadGateway: tries, http.StatusForbidden: 1, http.StatusFound: 1} {
		var got atomic.Int32
		receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			got.Add(1)
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
		}))
		t.Cleanup(receiver.Close)
		w := NewWebhook(func() string { return receiver.URL }, hclog.NewNullLogger())
		w.pause = time.Millisecond
		go w.Run(t.Context())
		w.Shown(nil, &evidence.Episode{Open: true})
		lab.Eventually(t, "it gives up", func() bool { return w.Stats().Dropped == 1 })
		if got.Load() != want {
			t.Errorf("%d: %d tries", status, got.Load())
		}
	}
}

func TestASilentReceiverIsGivenUpAndAFullQueueBlocksNoOne(t *testing.T) {
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	t.Cleanup(receiver.Close)
	w := NewWebhook(func() string { return receiver.URL }, hclog.NewNullLogger())
	w.pause, w.timeout = time.Millisecond, 10*time.Millisecond
	for range maxQueued + 5 {
		w.Shown(nil, &evidence.Episode{Open: true})
	}
	if n := w.Stats().Dropped; n != 5 {
		t.Errorf("%d dropped", n)
	}
	go w.Run(t.Context())
	lab.Eventually(t, "it gives up", func() bool { return w.Stats().Dropped > 5 })
}
