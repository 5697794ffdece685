package alert

import (
	"cmp"
	"context"
	"os"
	"slices"
	"sync"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/service/store"
)

const (
	// maxPerWebhook keeps one large group from holding a slot for minutes.
	maxPerWebhook = 16
	maxRemembered = 4096
)

// Action is what was done about an alert.
type Action string

// The actions.
const (
	Collected Action = "collected"
	Repeated  Action = "repeated"
	Ignored   Action = "ignored"
	Deferred  Action = "deferred" // to the next delivery
	Failed    Action = "failed"
)

// Outcome is the fate of one alert.
type Outcome struct {
	Fingerprint string `json:"fingerprint"`
	Action      Action `json:"action"`
	Reason      string `json:"reason,omitzero"`
	// Bundles are IDs: the alert_delivery bundle, and then those that link to it.
	Bundles    []string `json:"bundles,omitzero"`
	StoreError string   `json:"store_error,omitzero"`
}

// Admit waits for a collection's turn.
type Admit func(context.Context) (release func(), err error)

// Receiver is safe for concurrent use.
type Receiver struct {
	Recorder *recorder.Recorder

	mu     sync.Mutex
	recent []string // origins, the least recently seen first
}

// Receive acts on each alert of a webhook in turn.
func (r *Receiver) Receive(ctx context.Context, w *Webhook, d Delivery, c *config.Config, admit Admit) []Outcome {
	hostname, _ := os.Hostname()
	outcomes, room := make([]Outcome, len(w.alerts)), maxPerWebhook
	for i, a := range w.alerts {
		var o Outcome
		target, err := a.target(c.Alertmanager, hostname)
		switch {
		case err != nil:
			o = Outcome{Action: Ignored, Reason: err.Error()}
		case r.seen(a.origin(), false):
			o = Outcome{Action: Repeated}
		case room == 0:
			o = Outcome{Action: Deferred, Reason: "enough was collected for one delivery, or the daemon is busy"}
		default:
			room--
			release, err := admit(ctx)
			if err != nil {
				o, room = Outcome{Action: Deferred, Reason: err.Error()}, 0
				break
			}
			target.Options = c.Collect.Options()
			o = r.collect(ctx, w, a, d, target)
			release()
		}
		o.Fingerprint = a.Fingerprint
		outcomes[i] = o
		r.Recorder.Metrics.Alert(string(o.Action))
	}
	return outcomes
}

func (r *Receiver) collect(ctx context.Context, w *Webhook, a alert, d Delivery, target collector.Request) Outcome {
	// Each member of an Alertmanager cluster may deliver the alert at the same moment.
	if r.seen(a.origin(), true) {
		return Outcome{Action: Repeated}
	}
	delivery, err := w.deliveryBundle(a, d)
	if err != nil {
		return Outcome{Action: Failed, Reason: err.Error()}
	}
	kept, err := r.Recorder.Keep(delivery, a.origin())
	if err != nil {
		return Outcome{Action: Failed, Reason: err.Error()}
	}
	link := evidence.Link{Relation: "triggered_by", Digest: delivery.Seal.Digest, Subject: delivery.Subject}
	got, err := r.Recorder.Run(ctx, recorder.Job{Plan: request.Plan{Request: target}, Origin: a.origin(), Prepare: func(b *evidence.Bundle) bool {
		b.Links = append(b.Links, link)
		return true
	}})
	o := Outcome{Action: Collected, Bundles: slices.Concat(kept.IDs, got.IDs)}
	if err != nil {
		o.Action, o.Reason = Failed, err.Error()
	}
	if err := cmp.Or(kept.StoreErr, got.StoreErr); err != nil {
		o.StoreError = err.Error()
	}
	return o
}

// seen reports whether a firing has been acted on, and with claim makes it so. The store remembers
// across restarts, and memory while the store cannot or no longer does.
func (r *Receiver) seen(origin string, claim bool) bool {
	page, _ := r.Recorder.Store.List(store.Query{Limit: 1, Match: func(e *store.Entry) bool { return e.Origin == origin }})
	r.mu.Lock()
	defer r.mu.Unlock()
	i := slices.Index(r.recent, origin)
	seen := i >= 0 || len(page.Bundles) > 0
	if i >= 0 {
		r.recent = slices.Delete(r.recent, i, i+1)
	}
	if seen || claim {
		r.recent = append(r.recent[max(0, len(r.recent)+1-maxRemembered):], origin)
	}
	return seen
}
