package client

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"testing"
	"testing/synctest"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

// scripted is a daemon that the test plays, in memory.
type scripted func(*http.Request) (*http.Response, error)

func (s scripted) RoundTrip(r *http.Request) (*http.Response, error) { return s(r) }

func against(t *testing.T, config Config, daemon scripted) *Client {
	c, err := New(config)
	if err != nil {
		t.Fatal(err)
	}
	c.http.Transport = daemon
	return c
}

func reply(status int, retryAfter string, body []byte) (*http.Response, error) {
	return &http.Response{StatusCode: status, Header: http.Header{"Retry-After": {retryAfter}}, Body: io.NopCloser(bytes.NewReader(body))}, nil
}

func TestRetriesAreFiniteDoubleAndHonourRetryAfter(t *testing.T) {
	for _, c := range []struct {
		status, retries int
		after, want     string
	}{
		{429, 11, "", "[250ms 500ms 1s 2s 4s 8s 16s 32s 1m0s 1m0s 1m0s]"},
		{503, 0, "1", "[1s 1s 1s 2s 4s]"},
		{429, 2, "90", "[1m30s 1m30s]"},
		{429, 2, "Sat, 01 Jan 2000 00:00:07 GMT", "[7s 500ms]"}, // synctest's clock starts on that day
		{429, 2, "4000000000", "[]"},
		{429, -1, "1", "[]"},
		{403, 5, "1", "[]"},
	} {
		synctest.Test(t, func(t *testing.T) {
			var (
				pauses []time.Duration
				last   time.Time
			)
			_, err := against(t, Config{Retries: c.retries}, func(*http.Request) (*http.Response, error) {
				if !last.IsZero() {
					pauses = append(pauses, time.Since(last))
				}
				last = time.Now()
				return reply(c.status, c.after, []byte(`{"detail": "no\u001b[2J"}`))
			}).Collect(t.Context(), Request{PID: 1})
			if p, ok := errors.AsType[*Problem](err); !ok || p.Status != c.status || p.Detail != `no\x1b[2J` || fmt.Sprint(pauses) != c.want {
				t.Errorf("%+v: paused %v, and then %v", c, pauses, err)
			}
		})
	}
}

func TestOnlyWhatIsSafeIsRepeatedAfterALostConnection(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var (
			calls atomic.Int32
			fault error
		)
		c := against(t, Config{}, func(*http.Request) (*http.Response, error) {
			if calls.Add(1); fault != nil {
				return nil, fault
			}
			return reply(200, "", []byte("{}"))
		})
		list := func() { _, _ = c.List(t.Context(), Query{}) }
		collect := func() { _, _ = c.Collect(t.Context(), Request{PID: 1}) }
		refused := &net.OpError{Op: "dial", Err: errors.New("refused")}
		for i, step := range []struct {
			fault error
			do    func()
			calls int32
		}{{refused, list, 1}, {nil, list, 1}, {refused, collect, 6}, {io.EOF, list, 6}, {io.EOF, collect, 1}} {
			fault = step.fault
			if step.do(); calls.Swap(0) != step.calls {
				t.Errorf("step %d did not take %d calls", i, step.calls)
			}
		}
	})
}

func TestEveryBundleIsVerified(t *testing.T) {
	none := 0
	b := &evidence.Bundle{
		Schema: evidence.BundleSchema, StartedAt: time.Now().UTC(), FinishedAt: time.Now().UTC(),
		Subject:    evidence.Subject{Kind: evidence.SubjectAlertDelivery, Fingerprint: "ab", Receiver: "pager", RouteGeneration: "1"},
		Universe:   evidence.Universe{Selector: "none", ExpectedCount: &none, TerminationReason: evidence.Exhausted, CoverageSurfaces: []string{"s"}},
		Surfaces:   []evidence.Surface{{ID: "s", Source: "test", Authority: "test", Status: evidence.StatusTimeout, Reason: "deadline", DeadlineUS: 1}},
		Transition: evidence.Transition{Name: "TRACE_ALERT_DELIVERY", SuccessReceipt: "route"},
	}
	good, err := evidence.BuiltinContract().Seal(b, nil)
	if err != nil {
		t.Fatal(err)
	}
	var sent []byte
	c := against(t, Config{}, func(*http.Request) (*http.Response, error) { return reply(200, "", sent) })
	sent = good
	if got, err := c.Pull(t.Context(), b.Seal.Digest); err != nil || !bytes.Equal(got.Data, good) {
		t.Fatal(err)
	}
	if _, err := c.Pull(t.Context(), strings.Repeat("0", 64)); err == nil || !strings.Contains(err.Error(), "the daemon sent") {
		t.Errorf("another bundle: %v", err)
	}
	for _, sent = range [][]byte{nil, good[:len(good)/2], append(bytes.Clone(good), bytes.Replace(good, []byte("pager"), []byte("other"), 1)...)} {
		_, pullErr := c.Pull(t.Context(), b.ID())
		if _, err := c.Collect(t.Context(), Request{PID: 1}); err == nil || pullErr == nil {
			t.Errorf("accepted %q", sent)
		}
	}
}

func TestPlainHTTPIsRefused(t *testing.T) {
	if _, err := New(Config{Remote: "http://127.0.0.1:1"}); err == nil {
		t.Error("it was accepted")
	}
}
