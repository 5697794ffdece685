package alert

import (
	"crypto/sha256"
	"encoding/hex"
	"net/url"
	"os"
	"time"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/origin"
	"github.com/procwitness/procwitness/internal/text"
	"github.com/procwitness/procwitness/internal/version"
)

const surfaceID = origin.Webhook

// Delivery is how a webhook reached the daemon.
type Delivery struct {
	Peer     string // as the audit log names it
	Began    time.Time
	Received time.Time
	Deadline time.Duration // for reading it
}

type webhookFacts struct {
	envelope
	Peer     string    `json:"peer"`
	StartsAt time.Time `json:"startsAt"`
}

// deliveryBundle claims the edges of the alert's way that the webhook shows, and no other.
func (w *Webhook) deliveryBundle(a alert, d Delivery) (*evidence.Bundle, error) {
	clean := w.redacted()
	facts, err := json.Marshal(webhookFacts{clean, d.Peer, a.StartsAt.UTC()})
	if err != nil {
		return nil, err
	}
	document, err := a.redacted()
	if err != nil {
		return nil, err
	}
	one, received, cited := 1, d.Received.UTC(), []string{surfaceID}
	b := &evidence.Bundle{
		Schema:    evidence.BundleSchema,
		Subject:   evidence.Subject{Kind: evidence.SubjectAlertDelivery, Fingerprint: a.Fingerprint, Receiver: text.Escape(clean.Receiver), RouteGeneration: w.routeGeneration()},
		StartedAt: d.Began.UTC(), FinishedAt: received,
		Collector: &evidence.Collector{Version: version.String(), UID: uint32(os.Geteuid())},
		Universe: evidence.Universe{
			Selector: a.origin(), ExpectedCount: &one, ObservedCount: 1, TerminationReason: evidence.Exhausted, CoverageSurfaces: cited,
		},
	}
	b.Surfaces = []evidence.Surface{{
		ID: surfaceID, Source: "POST /v1/alertmanager", Authority: "alertmanager", Status: evidence.StatusOK,
		DurationUS: d.Received.Sub(d.Began).Microseconds(), DeadlineUS: d.Deadline.Microseconds(), Artifact: b.Attach(document, false), Facts: facts,
	}}
	seen := func(edge, statement string) {
		// The webhook does not say when the earlier edges happened, only that they had by now.
		b.Receipts = append(b.Receipts, evidence.Receipt{Kind: edge, At: received, Evidence: cited})
		b.Claims = append(b.Claims, evidence.Claim{ID: edge, Type: evidence.Fact, Statement: statement, Evidence: cited, State: evidence.Open})
	}
	unseen := func(edge, question, probe, discriminator string) {
		b.Unknowns = append(b.Unknowns, evidence.Unknown{
			ID: edge, Question: question, BlockedTransitions: []string{"VERIFIED", "CLOSED"}, Owner: "on-call engineer",
			Probe: probe, Discriminator: discriminator, Deadline: received.Add(time.Hour), AbortConditions: []string{"the alert resolves"},
		})
		if b.Transition.Name == "" {
			b.Transition = evidence.Transition{Name: "TRACE_ALERT_DELIVERY", SuccessReceipt: edge}
		}
	}
	if a.fromPrometheus() {
		seen("prometheus_firing", "Alertmanager reports the alert as firing, with a Prometheus expression as its generator.")
	} else {
		unseen("prometheus_firing", "Did Prometheus fire this alert?", "Query the ALERTS series in Prometheus for the alert's labels.",
			"A firing series shows that it did; without one, something else posted the alert.")
	}
	seen("alertmanager_receipt", "The sender of the webhook held the alert.")
	if w.GroupKey != "" {
		seen("route", "A route put the alert in a group for this receiver.")
	} else {
		unseen("route", "Did a route choose this receiver?", "Run amtool config routes test with the alert's labels.", "Its output names this receiver or another.")
	}
	seen("receiver_delivery", "The alert reached this receiver, procwitness. That shows nothing of any other receiver.")
	unseen("acknowledgement", "Has anyone acknowledged the alert?", "Look the alert up in the paging system.", "The pager's record shows an acknowledgement, or none.")
	return b, nil
}

// fromPrometheus tells Prometheus's alerts from those of amtool and other senders by their link.
func (a alert) fromPrometheus() bool {
	link, err := url.Parse(a.GeneratorURL)
	return err == nil && link.Query().Has("g0.expr")
}

// routeGeneration stands in for a version of the routing tree, which the webhook lacks. The group
// key holds the matchers of the route that was taken, and the labels that it groups by.
func (w *Webhook) routeGeneration() string {
	sum := sha256.Sum256([]byte(w.GroupKey))
	return "group-key-sha256:" + hex.EncodeToString(sum[:8])
}
