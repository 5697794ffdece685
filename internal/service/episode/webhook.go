package episode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"strconv"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/version"
)

const (
	// The pause between the tries of an event doubles, from the first to the longest.
	firstPause, longestPause = time.Second, 30 * time.Second
	// An event that was refused is tried only this often, until someone mends the receiver or the URL.
	refusedPause  = 5 * time.Minute
	maxRetryAfter = time.Hour
	tryTimeout    = 10 * time.Second
	// maxTold bounds the waiters in an event, which counts them all.
	maxTold = 64
)

// failure is why a try failed, and what follows for the next one.
type failure struct {
	error
	// down says that any other event would fail too.
	down    bool
	atLeast time.Duration
}

// Event is the body of a webhook.
type Event struct {
	Event EventName `json:"event"`
	// Text is the one field that the webhooks of chat services need.
	Text    string           `json:"text"`
	Episode evidence.Episode `json:"episode"`
}

// Webhook posts the start and the end of each episode, in order. The history keeps what is still to be posted, so no
// one waits for the receiver, and a restart loses nothing.
type Webhook struct {
	url       func() string // the current one, or ""
	log       hclog.Logger
	history   *History
	transport http.RoundTripper

	mu    sync.Mutex
	stats WebhookStats
}

// WebhookStats counts events since the start.
type WebhookStats struct {
	Delivered, Dropped uint64
	DroppedAt          time.Time
	Err                error // of the last try
}

// NewWebhook returns a webhook that sends nothing until Run.
func NewWebhook(history *History, url func() string, log hclog.Logger) *Webhook {
	return &Webhook{url: url, log: log, history: history, transport: &http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}}
}

// backoff says when a receiver may be tried again. The events of one cause keep their order, and one that the
// receiver cannot take holds up no other cause.
type backoff struct {
	url     string
	until   time.Time
	byCause map[string]retry
}

type retry struct {
	at    time.Time
	pause time.Duration
}

// next returns the oldest event that may be tried now.
func (b *backoff) next(events []Event) (Event, bool) {
	for _, event := range events {
		if now := time.Now(); !now.Before(b.until) && !now.Before(b.byCause[event.Episode.Cause].at) {
			return event, true
		}
	}
	return Event{}, false
}

func (b *backoff) note(event Event, f *failure) {
	cause, now := event.Episode.Cause, time.Now()
	if f == nil {
		delete(b.byCause, cause)
		return
	}
	pause := min(max(2*b.byCause[cause].pause, firstPause), longestPause)
	at := now.Add(max(pause, f.atLeast))
	if b.byCause[cause], b.until = (retry{at, pause}), now.Add(firstPause); f.down {
		b.until = at
	}
}

// Run sends until ctx ends.
func (w *Webhook) Run(ctx context.Context) {
	var b backoff
	for ctx.Err() == nil {
		events, changed := w.history.undelivered()
		if url := w.url(); url != b.url || len(events) == 0 {
			b = backoff{url: url, byCause: map[string]retry{}}
		}
		if event, ok := b.next(events); ok {
			b.note(event, w.try(ctx, b.url, event))
			continue
		}
		var tick <-chan time.Time
		if len(events) > 0 {
			tick = time.After(firstPause) // a reload may bring another URL
		}
		select {
		case <-changed:
		case <-tick:
		case <-ctx.Done():
		}
	}
}

func worded(event Event) Event {
	e, lead := &event.Episode, "Stuck"
	switch {
	case event.Event == Began && e.Count > 1:
		lead = fmt.Sprintf("Stuck again (%d times so far)", e.Count)
	case event.Event == Ended && len(e.Killed) > 0:
		lead = "Ended by a kill after " + text.Duration(e.Lasted(e.EndedAt))
	case event.Event == Ended && e.End == evidence.EndingCleared:
		lead = "Cleared after " + text.Duration(e.Lasted(e.EndedAt))
	case event.Event == Ended && e.End == evidence.EndingUnconfirmed:
		lead = "Nobody waits now, but the cause may remain,"
	case event.Event == Ended:
		lead = "No longer watched"
	}
	e.Waiters = e.Waiters[:min(len(e.Waiters), maxTold)]
	event.Text = fmt.Sprintf("%s on %s: %s", lead, text.Inert(e.Host), defang(e.Summary))
	return event
}

func (w *Webhook) try(ctx context.Context, url string, event Event) *failure {
	if url == "" { // a reload has taken the webhook away
		w.history.markDelivered(event)
		return nil
	}
	f := w.post(ctx, url, worded(event))
	if f == nil {
		w.history.markDelivered(event)
	}
	w.mu.Lock()
	defer w.mu.Unlock()
	switch {
	case f == nil:
		w.stats.Delivered, w.stats.Err = w.stats.Delivered+1, nil
	case ctx.Err() == nil:
		if w.stats.Err == nil {
			w.log.Error("the webhook was not told, and will be tried again", "event", event.Event, "episode", event.Episode.ID, "error", f.error)
		}
		w.stats.Err = f.error
	}
	return f
}

// post uses a bare transport, which follows no redirect, and keeps the URL and so its token out of errors.
func (w *Webhook) post(ctx context.Context, url string, event Event) *failure {
	body, err := json.Marshal(event)
	if err != nil {
		return &failure{error: err, atLeast: refusedPause}
	}
	ctx, cancel := context.WithTimeout(ctx, tryTimeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return &failure{error: errors.New("the URL is malformed"), down: true}
	}
	if password, ok := req.URL.User.Password(); ok {
		req.SetBasicAuth(req.URL.User.Username(), password)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "procwitness/"+version.String())
	key := event.Episode.ID + "-" + string(event.Event)
	if event.Episode.Count > 1 {
		key += "-" + strconv.Itoa(event.Episode.Count)
	}
	req.Header.Set("Idempotency-Key", key)
	resp, err := w.transport.RoundTrip(req)
	if err != nil {
		return &failure{error: errors.New(text.Clip(text.Printable(err.Error()), 300)), down: true}
	}
	defer resp.Body.Close()
	status, wait := resp.StatusCode, retryAfterOf(resp.Header)
	switch {
	case status/100 == 2:
		return nil
	case status >= 500, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests, wait > 0:
		// A 500 may be the receiver's answer to this one event.
		return &failure{fmt.Errorf("the receiver answered %d", status), status != http.StatusInternalServerError || wait > 0, wait}
	}
	return &failure{error: fmt.Errorf("the receiver refused it with %d", status), atLeast: refusedPause}
}

// retryAfterOf takes seconds, with the fraction that some chat services send, or a date. It returns 0 for anything else.
func retryAfterOf(header http.Header) time.Duration {
	value := header.Get("Retry-After")
	if seconds, err := strconv.ParseFloat(value, 64); err == nil && seconds > 0 {
		return time.Duration(min(seconds, maxRetryAfter.Seconds()) * float64(time.Second))
	}
	at, _ := http.ParseTime(value) // the zero time is long past
	return min(max(time.Until(at), 0), maxRetryAfter)
}

// Stats never waits for the receiver.
func (w *Webhook) Stats() WebhookStats {
	w.mu.Lock()
	stats := w.stats
	w.mu.Unlock()
	stats.Dropped, stats.DroppedAt = w.history.givenUp()
	return stats
}
