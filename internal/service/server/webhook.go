package server

import (
	"net/http"
	"slices"
	"time"

	"github.com/procwitness/procwitness/internal/service/alert"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	maxWebhookBody  = 1 << 20
	maxLoggedAlerts = 64
)

type webhookAnswer struct {
	Alerts []alert.Outcome `json:"alerts"`
	// Truncated counts the alerts that the sender left out.
	Truncated uint64 `json:"truncated,omitzero"`
}

func (s *Server) alertmanager(x *exchange) error {
	size := x.ContentLength
	if size < 0 {
		size = maxWebhookBody
	}
	// The body waits in the kernel. One that is too large is refused unread, and needs no turn.
	if size <= maxWebhookBody {
		if err := x.enter(s.webhooks, size); err != nil {
			return sendAgain(err.Error())
		}
		_ = http.NewResponseController(x.w).SetReadDeadline(time.Now().Add(readTimeout))
	}
	body, err := x.body(maxWebhookBody)
	if err != nil {
		return err
	}
	webhook, err := alert.Parse(body)
	if err != nil {
		return badJSON(err)
	}
	if webhook.TruncatedAlerts > 0 {
		s.Log.Error("Alertmanager left alerts out of a webhook, so they are not collected: remove its max_alerts",
			"who", x.who, "count", webhook.TruncatedAlerts)
	}
	delivery := alert.Delivery{Peer: x.who, Began: x.began, Received: time.Now(), Deadline: queueTimeout + readTimeout}
	// An alert is collected only once, so an impatient sender must not cut that collection short.
	outcomes := s.Alerts.Receive(s.life, webhook, delivery, s.Config(), s.collections.enter)
	for _, o := range outcomes[:min(len(outcomes), maxLoggedAlerts)] {
		// Alertmanager discards the answer, so the log is the only place that says why nothing happened.
		s.Log.Info("alert "+string(o.Action), "who", x.who, "fingerprint", o.Fingerprint,
			"reason", text.Clip(o.Reason, 500), "bundles", len(o.Bundles))
	}
	var ids []string
	for _, o := range outcomes {
		ids = append(ids, o.Bundles...)
	}
	x.noteBundles(ids)
	if i := slices.IndexFunc(outcomes, func(o alert.Outcome) bool { return o.Action == alert.Deferred }); i >= 0 {
		return sendAgain(outcomes[i].Reason)
	}
	return sendJSON(x, webhookAnswer{outcomes, webhook.TruncatedAlerts})
}

// sendAgain is a 503, because Alertmanager repeats a webhook after a 5xx and gives up after a 429.
func sendAgain(why string) error {
	return refuse(http.StatusServiceUnavailable, "some alerts are not collected and stored yet, so send them again: %s", why)
}
