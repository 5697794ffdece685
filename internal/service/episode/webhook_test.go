package episode

import (
	"context"
	"io"
	"net/http"
	"net/http/httptest"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/test/lab"
)

// post runs a webhook. stop returns once it has ended.
func post(t *testing.T, h *History, to *httptest.Server, pause, timeout time.Duration) (w *Webhook, stop func()) {
	w = NewWebhook(h, func() string { return to.URL }, hclog.NewNullLogger())
	w.pause, w.timeout = pause, timeout
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { w.Run(ctx) })
	stop = func() { cancel(); running.Wait() }
	t.Cleanup(stop)
	return w, stop
}

func TestRetriesAreFinite(t *testing.T) {
	for status, want := range map[int]int32{http.StatusBadGateway: tries, http.StatusForbidden: 1, http.StatusFound: 1} {
		var got atomic.Int32
		receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			got.Add(1)
			w.Header().Set("Location", "/elsewhere")
			w.WriteHeader(status)
		}))
		t.Cleanup(receiver.Close)
		h, _ := open(t, t.TempDir())
		w, _ := post(t, h, receiver, time.Millisecond, tryTimeout)
		h.Put(lasting(0))
		lab.Eventually(t, "it gives up", func() bool { return w.Stats().Dropped == 1 })
		if got.Load() != want {
			t.Errorf("%d: %d tries", status, got.Load())
		}
	}
}

func TestASilentReceiverIsGivenUp(t *testing.T) {
	receiver := httptest.NewServer(http.HandlerFunc(func(_ http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		<-r.Context().Done()
	}))
	t.Cleanup(receiver.Close)
	h, _ := open(t, t.TempDir())
	w, _ := post(t, h, receiver, time.Millisecond, 10*time.Millisecond)
	h.Put(ended(0))
	lab.Eventually(t, "it gives up on both events", func() bool { return w.Stats().Dropped == 2 })
}

func TestEventsOutliveARestartAndArriveOnceInOrder(t *testing.T) {
	var down atomic.Bool
	got := make(chan string, 16)
	receiver := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if down.Load() {
			w.WriteHeader(http.StatusBadGateway)
			return
		}
		got <- r.Header.Get("Idempotency-Key")
	}))
	t.Cleanup(receiver.Close)
	dir := t.TempDir()
	for _, life := range []struct {
		put  []evidence.Episode
		want []string
	}{
		{put: []evidence.Episode{lasting(0), ended(1)}},
		{want: []string{"0-began", "1-began", "1-ended"}},
		{put: []evidence.Episode{ended(0), lasting(2)}, want: []string{"0-ended", "2-began"}},
	} {
		down.Store(life.want == nil)
		h, stopHistory := open(t, dir)
		for _, e := range life.put {
			h.Put(e)
		}
		lab.Eventually(t, "all are shown", func() bool {
			return !slices.ContainsFunc(life.put, func(e evidence.Episode) bool {
				return !slices.ContainsFunc(all(h), func(shown evidence.Episode) bool { return shown.ID == e.ID && shown.Open == e.Open })
			})
		})
		w, stop := post(t, h, receiver, time.Hour, tryTimeout)
		lab.Eventually(t, "it has tried", func() bool {
			left, _ := h.untold()
			return left == nil || w.Stats().Err != nil
		})
		stop()
		stopHistory()
		var keys []string
		for len(got) > 0 {
			keys = append(keys, <-got)
		}
		if !slices.Equal(keys, life.want) || w.Stats().Dropped > 0 {
			t.Fatalf("got %v, want %v; %+v", keys, life.want, w.Stats())
		}
	}
}
