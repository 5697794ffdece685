package alert

import (
	"context"
	"errors"
	"net"
	"os"
	"sync"
	"time"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/config"
	"github.com/procwitness/procwitness/internal/service/memory"
	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/service/store"
)

// maxPerWebhook keeps one large group from holding a slot for minutes.
const maxPerWebhook = 16

// Action is what was done about an alert.
type Action string

// The actions.
const (
	Collected Action = "collected"
	Repeated  Action = "repeated"
	Ignored   Action = "ignored"
	Deferred  Action = "deferred" // to the next delivery
	Failed    Action = "failed"
	Truncated Action = "truncated" // left out of the webhook by Alertmanager
)

// Outcome is the fate of one alert.
type Outcome struct {
	Fingerprint string `json:"fingerprint"`
	Action      Action `json:"action"`
	Reason      string `json:"reason,omitzero"`
	// Bundles are IDs: the alert_delivery bundle, and then those that link to it.
	Bundles []string `json:"bundles,omitzero"`
}

// Admit waits for a collection's turn.
type Admit func(context.Context) (release func(), err error)

// Receiver is safe for concurrent use.
type Receiver struct {
	Recorder *recorder.Recorder
	// Containers is Collector.Containers.
	Containers func(context.Context, collector.Options) (list []evidence.Container, problem string, err error)

	mu          sync.Mutex
	firings     []*firing // the least recently seen first
	truncatedAt time.Time
}

// TruncatedAt returns when a webhook last said that alerts were left out of it.
func (r *Receiver) TruncatedAt() time.Time {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.truncatedAt
}

// Receive acts on each alert of a webhook in turn.
func (r *Receiver) Receive(ctx context.Context, w *Webhook, d Delivery, c *config.Config, admit Admit) []Outcome {
	if w.TruncatedAlerts > 0 {
		r.Recorder.Metrics.Alerts(string(Truncated), w.TruncatedAlerts)
		r.mu.Lock()
		r.truncatedAt = time.Now()
		r.mu.Unlock()
	}
	here := r.place(ctx, c.Collect.Options())
	outcomes, room := make([]Outcome, len(w.alerts)), maxPerWebhook
	for i, a := range w.alerts {
		var o Outcome
		switch target, err := a.target(c.Alertmanager, here); {
		case errors.Is(err, errUnlisted):
			o = deferred(err)
		case err != nil:
			o = Outcome{Action: Ignored, Reason: err.Error()}
		default:
			target.Options = c.Collect.Options()
			o = r.once(ctx, a.origin(), target.Request, func() (Outcome, recorder.Writes) {
				if room == 0 {
					return deferred(errors.New("enough was collected for one delivery, or the daemon is busy")), nil
				}
				room--
				release, err := admit(ctx)
				if err != nil {
					room = 0
					return deferred(err), nil
				}
				defer release()
				return r.collect(ctx, w, a, d, target)
			})
		}
		o.Fingerprint = a.Fingerprint
		outcomes[i] = o
		r.Recorder.Metrics.Alerts(string(o.Action), 1)
	}
	return outcomes
}

// place lists the containers at most once, however many alerts a webhook has.
func (r *Receiver) place(ctx context.Context, options collector.Options) place {
	var (
		once    sync.Once
		list    []evidence.Container
		problem string
		err     error
	)
	hostname, _ := os.Hostname()
	return place{
		hostname: hostname, node: os.Getenv("NODE_NAME"), pid: os.Getpid(), addresses: sync.OnceValues(net.InterfaceAddrs),
		containers: func() ([]evidence.Container, string, error) {
			once.Do(func() { list, problem, err = r.Containers(ctx, options) })
			return list, problem, err
		},
	}
}

func deferred(why error) Outcome { return Outcome{Action: Deferred, Reason: why.Error()} }

// collect also returns the writes of a collection that went well and is not stored yet.
func (r *Receiver) collect(
	ctx context.Context, w *Webhook, a alert, d Delivery, target request.Plan,
) (Outcome, recorder.Writes) {
	delivery, kept, err := r.keepDelivery(w, a, d)
	if err != nil {
		return Outcome{Action: Failed, Reason: err.Error()}, nil
	}
	if _, err := kept.Writes.Result(); err != nil {
		return deferred(err), nil
	}
	link := evidence.Link{Relation: "triggered_by", Digest: "sha256:" + delivery.ID, Subject: delivery.Subject}
	got, err := r.Recorder.Run(ctx, recorder.Job{
		Plan: target, Origin: a.origin(), Rank: memory.Alert,
		Prepare: func(b *evidence.Bundle) bool {
			b.Links = append(b.Links, link)
			return true
		},
	})
	bundles := append([]string{delivery.ID}, got.IDs...)
	switch {
	case errors.Is(err, collector.ErrNoTarget), errors.Is(err, collector.ErrInvalid):
		if kept.StoreErr != nil {
			return deferred(kept.StoreErr), kept.Writes
		}
		return Outcome{Action: Failed, Reason: err.Error(), Bundles: bundles}, nil
	case err != nil:
		return deferred(err), nil
	case got.GaveWay:
		return Outcome{Action: Deferred, Reason: memory.ErrGaveWay.Error(), Bundles: bundles}, nil
	case got.StoreErr != nil:
		return deferred(got.StoreErr), got.Writes
	}
	return Outcome{Action: Collected, Bundles: bundles}, nil
}

// keepDelivery stores the alert_delivery bundle, unless an earlier try has.
func (r *Receiver) keepDelivery(w *Webhook, a alert, d Delivery) (store.Entry, recorder.Result, error) {
	if entry, ok := r.stored(a.origin(), func(kind evidence.SubjectKind) bool {
		return kind == evidence.SubjectAlertDelivery
	}); ok {
		return entry, recorder.Result{}, nil
	}
	b, err := w.deliveryBundle(a, d)
	if err != nil {
		return store.Entry{}, recorder.Result{}, err
	}
	kept, err := r.Recorder.Keep(b, a.origin())
	if err != nil {
		return store.Entry{}, kept, err
	}
	return store.Entry{ID: b.ID(), Subject: b.Subject}, kept, nil
}
