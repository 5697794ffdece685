package episode

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/hashicorp/go-hclog"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/version"
)

const (
	// An event gets this many tries, with pauses that double: about a minute against a receiver that is down.
	tries      = 7
	firstPause = time.Second
	tryTimeout = 10 * time.Second
	// maxTold bounds the waiters in an event, which counts them all.
	maxTold = 64
)

// errRefused marks an answer that another try would not change.
var errRefused = errors.New("the receiver refused it")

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
	url            func() string // the current one, or ""
	log            hclog.Logger
	history        *History
	pause, timeout time.Duration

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
	return &Webhook{url: url, log: log, history: history, pause: firstPause, timeout: tryTimeout}
}

// Run sends until ctx ends.
func (w *Webhook) Run(ctx context.Context) {
	for {
		event, changed := w.history.untold()
		if event == nil {
			select {
			case <-changed:
				continue
			case <-ctx.Done():
				return
			}
		}
		if err := w.deliver(ctx, worded(*event)); err != nil {
			if ctx.Err() != nil {
				return
			}
			w.drop(event, err)
		}
		w.history.told(event)
	}
}

func worded(event Event) Event {
	e, lead := &event.Episode, "Stuck"
	switch {
	case event.Event == Ended && e.End == evidence.EndingCleared:
		lead = "Cleared after " + text.Duration(e.Lasted(e.EndedAt))
	case event.Event == Ended:
		lead = "No longer watched"
	}
	e.Waiters = e.Waiters[:min(len(e.Waiters), maxTold)]
	event.Text = text.Inert(fmt.Sprintf("%s on %s: %s", lead, e.Host, e.Summary))
	return event
}

func (w *Webhook) drop(event *Event, err error) {
	w.log.Error("the webhook was not told", "event", event.Event, "episode", event.Episode.ID, "error", err)
	w.mu.Lock()
	defer w.mu.Unlock()
	w.stats.Dropped, w.stats.DroppedAt = w.stats.Dropped+1, time.Now()
}

func (w *Webhook) deliver(ctx context.Context, event Event) error {
	body, err := json.Marshal(event)
	if err != nil {
		return err
	}
	for try, pause := 1, w.pause; ; try, pause = try+1, 2*pause {
		url := w.url()
		if url == "" {
			return nil // a reload has taken the webhook away
		}
		err := w.post(ctx, url, event.Episode.ID+"-"+string(event.Event), body)
		w.mu.Lock()
		if w.stats.Err = err; err == nil {
			w.stats.Delivered++
		}
		w.mu.Unlock()
		if err == nil || try == tries || errors.Is(err, errRefused) {
			return err
		}
		select {
		case <-time.After(pause):
		case <-ctx.Done():
			return err
		}
	}
}

// post uses a bare transport, which follows no redirect, and keeps the URL and so its token out of errors.
func (w *Webhook) post(ctx context.Context, url, key string, body []byte) error {
	ctx, cancel := context.WithTimeout(ctx, w.timeout)
	defer cancel()
	req, err := http.NewRequestWithContext(ctx, http.MethodPost, url, bytes.NewReader(body))
	if err != nil {
		return fmt.Errorf("%w: the URL is malformed", errRefused)
	}
	if password, ok := req.URL.User.Password(); ok {
		req.SetBasicAuth(req.URL.User.Username(), password)
	}
	req.Header.Set("Content-Type", "application/json")
	req.Header.Set("User-Agent", "procwitness/"+version.String())
	req.Header.Set("Idempotency-Key", key)
	resp, err := (&http.Transport{Proxy: http.ProxyFromEnvironment, DisableKeepAlives: true}).RoundTrip(req)
	if err != nil {
		return errors.New(text.Clip(text.Printable(err.Error()), 300))
	}
	defer resp.Body.Close()
	switch status := resp.StatusCode; {
	case status/100 == 2:
		return nil
	case status >= 500, status == http.StatusRequestTimeout, status == http.StatusTooManyRequests:
		return fmt.Errorf("the receiver answered %d", status)
	default:
		return fmt.Errorf("%w with %d", errRefused, status)
	}
}

// Stats never waits for the receiver.
func (w *Webhook) Stats() WebhookStats {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.stats
}
