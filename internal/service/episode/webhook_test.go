package episode

import (
	"context"
	"fmt"
	"net/http"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/evidence"
)

// receiver stands in for the network, so that days pass at once on the clock of synctest.
type receiver struct {
	*Webhook
	stop func()

	mu     sync.Mutex
	url    string
	answer func(key string) (status int, retryAfter string) // a status of 0 is no answer at all
	tries  []time.Time
	got    []string
}

func (r *receiver) RoundTrip(req *http.Request) (*http.Response, error) {
	key := req.Header.Get("Idempotency-Key")
	r.mu.Lock()
	status, retryAfter := r.answer(key)
	if r.tries = append(r.tries, time.Now()); status == http.StatusOK {
		r.got = append(r.got, key)
	}
	r.mu.Unlock()
	if status == 0 {
		<-req.Context().Done()
		return nil, req.Context().Err()
	}
	return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {retryAfter}}, Body: http.NoBody}, nil
}

func (r *receiver) answers(status int, retryAfter string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.answer = func(string) (int, string) { return status, retryAfter }
}

// expect lets some time pass, and checks what has arrived so far. It returns the times of all tries.
func (r *receiver) expect(t *testing.T, after time.Duration, want ...string) []time.Time {
	t.Helper()
	time.Sleep(after)
	synctest.Wait()
	r.mu.Lock()
	defer r.mu.Unlock()
	if !slices.Equal(r.got, want) {
		t.Fatalf("got %v, want %v", r.got, want)
	}
	return r.tries
}

// post runs a history and its webhook. The receiver's stop returns once both have ended.
func post(t *testing.T, dir string, status int, retryAfter string) (*History, *receiver) {
	h, stopHistory := open(t, dir)
	r := &receiver{url: "http://receiver.invalid"}
	r.answers(status, retryAfter)
	r.Webhook = NewWebhook(h, func() string { r.mu.Lock(); defer r.mu.Unlock(); return r.url }, hclog.NewNullLogger())
	r.transport = r
	ctx, cancel := context.WithCancel(t.Context())
	var running sync.WaitGroup
	running.Go(func() { r.Run(ctx) })
	r.stop = func() { cancel(); running.Wait(); stopHistory() }
	t.Cleanup(r.stop)
	return h, r
}

// current is an episode of its own cause that began n seconds into an hour ago. One that is over ends now.
func current(n int, open bool) evidence.Episode {
	e := lasting(n)
	e.Cause, e.BeganAt = e.ID, time.Now().Add(time.Duration(n)*time.Second-time.Hour)
	if !open {
		e.Open, e.EndedAt = false, time.Now()
	}
	return e
}

func TestTheStartOfAHangWaitsForAsLongAsItLasts(t *testing.T) {
	for status, pause := range map[int]time.Duration{
		0: longestPause + tryTimeout, 500: longestPause, 503: longestPause, 429: longestPause, 302: refusedPause, 403: refusedPause,
	} {
		t.Run(fmt.Sprint(status), func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				h, r := post(t, t.TempDir(), status, "")
				h.Put(current(0, true))
				const outage = endKept + time.Hour
				if tries := r.expect(t, outage); len(tries) > int(outage/pause)+9 || r.Stats().Err == nil {
					t.Errorf("%d tries, and %+v", len(tries), r.Stats())
				}
				r.answers(http.StatusOK, "")
				if r.expect(t, pause+firstPause, "0-began"); r.Stats() != (WebhookStats{Delivered: 1}) {
					t.Errorf("%+v", r.Stats())
				}
			})
		})
	}
}

func TestRetryAfterIsHonoured(t *testing.T) {
	for header, want := range map[string]time.Duration{
		"120": 2 * time.Minute, "2.5": 3 * time.Second, "Sat, 01 Jan 2000 00:10:00 GMT": 10 * time.Minute, "1e99": maxRetryAfter,
		"Fri, 31 Dec 1999 00:00:00 GMT": firstPause, "-5": firstPause, "NaN": firstPause, "soon": firstPause,
	} {
		synctest.Test(t, func(t *testing.T) {
			h, r := post(t, t.TempDir(), http.StatusTooManyRequests, header)
			h.Put(current(0, true))
			h.Put(current(1, true))
			if tries := r.expect(t, want); len(tries) != 2 || tries[1].Sub(tries[0]) != want {
				t.Errorf("%s: tries at %v", header, tries)
			}
		})
	}
}

func TestWhatIsNoLongerTrueOrTooOldIsNotTold(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		h, r := post(t, t.TempDir(), http.StatusServiceUnavailable, "")
		h.SetLimit(3)
		h.Put(current(0, false))
		time.Sleep(time.Second)
		for n := 1; n <= 3; n++ { // the history has no room for the first
			h.Put(current(n, n > 1))
		}
		r.expect(t, endKept)
		h.Put(current(2, false))
		r.expect(t, time.Minute)
		r.answers(http.StatusOK, "")
		if r.expect(t, time.Minute, "3-began", "2-ended"); r.Stats().Dropped != 2 {
			t.Errorf("%+v", r.Stats())
		}
	})
}

func TestAnEventThatIsRefusedHoldsUpNoOtherAndGoesToANewURL(t *testing.T) {
	for _, status := range []int{http.StatusBadRequest, http.StatusInternalServerError} {
		synctest.Test(t, func(t *testing.T) {
			h, r := post(t, t.TempDir(), status, "")
			r.mu.Lock()
			r.answer = func(key string) (int, string) {
				if key == "2-began" || r.url == "http://new.invalid" {
					return http.StatusOK, ""
				}
				return status, ""
			}
			r.mu.Unlock()
			for n := range 3 {
				h.Put(current(n, true))
			}
			r.expect(t, time.Minute, "2-began")
			r.mu.Lock()
			r.url = "http://new.invalid"
			r.mu.Unlock()
			r.expect(t, firstPause, "2-began", "0-began", "1-began")
		})
	}
}

func TestEventsOutliveARestartAndArriveOnceInOrder(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		dir := t.TempDir()
		h, r := post(t, dir, http.StatusBadGateway, "")
		h.Put(current(0, true))
		h.Put(current(1, false))
		r.expect(t, time.Hour)
		r.stop()

		_, r = post(t, dir, http.StatusOK, "")
		r.expect(t, time.Minute, "0-began", "1-ended")
		r.stop()

		h, r = post(t, dir, http.StatusOK, "")
		h.Put(current(0, false))
		r.expect(t, time.Minute, "0-ended")
	})
}
