package server

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/internal/request"
	"github.com/procwitness/procwitness/internal/service/alert"
	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/text"
)

const (
	maxRequestBody = 64 << 10
	maxWebhookBody = 1 << 20
	// maxAnswer is the size at which a selection is cut short. Its host bundle counts what was missed.
	maxAnswer     = 128 << 20
	maxAuditedIDs = 8
)

func (s *Server) collect(x *exchange) error {
	plan, err := s.plan(x)
	if err != nil {
		return err
	}
	// The slot is held until the answer is sent, so it bounds the answers in memory too.
	leave, err := s.collections.enter(x.Context())
	if err != nil {
		return err
	}
	defer leave()
	ctx, cut := context.WithCancel(x.Context())
	defer cut()
	var (
		bundles [][]byte
		size    int
	)
	result, err := s.Recorder.Run(ctx, recorder.Job{Plan: plan, Origin: "api", Deliver: func(data []byte) {
		bundles = append(bundles, data)
		if size += len(data); size > maxAnswer {
			cut()
		}
	}})
	x.noteBundles(result.IDs)
	if err != nil {
		return err
	}
	header := x.w.Header()
	header.Set("Procwitness-Stored", strconv.FormatBool(result.StoreErr == nil))
	if result.StoreErr != nil {
		header.Set("Procwitness-Store-Error", text.Printable(text.Clip(result.StoreErr.Error(), 500)))
		x.note("not_stored", result.StoreErr)
	}
	contentType := typeJSON
	if len(bundles) > 1 {
		contentType = "application/jsonl"
	}
	x.send(http.StatusOK, contentType, bundles...)
	return nil
}

func (s *Server) plan(x *exchange) (request.Plan, error) {
	body, err := x.body(maxRequestBody)
	if err != nil {
		return request.Plan{}, err
	}
	var asked client.Request
	if err := json.Unmarshal(body, &asked, json.RejectUnknownMembers(true)); err != nil {
		return request.Plan{}, badJSON(err)
	}
	compact, _ := json.Marshal(asked) // it was JSON a moment ago
	x.note("asked", text.Clip(string(compact), 1000))
	c := s.Config()
	plan, err := request.Parse(asked, c.Collect.Options())
	switch {
	case err != nil:
		return plan, err
	case plan.Ptrace && !c.API.AllowPtrace:
		return plan, refuse(http.StatusForbidden, "ptrace stops the target for a moment, and this daemon's config does not set api.allow_ptrace")
	case plan.Timeout > c.API.MaxTimeout.Duration:
		return plan, refuse(http.StatusBadRequest, "timeout is %v, and api.max_timeout is %v", plan.Timeout, c.API.MaxTimeout)
	}
	return plan, nil
}

// badJSON words an error in the terms of the document, not of Go.
func badJSON(err error) error {
	if e, ok := errors.AsType[*json.SemanticError](err); ok {
		field := strings.TrimPrefix(string(e.JSONPointer), "/")
		switch {
		case errors.Is(err, json.ErrUnknownName):
			return refuse(http.StatusBadRequest, "the request has no field %.100q", field)
		case field == "":
			return refuse(http.StatusBadRequest, "the body must be made of JSON objects")
		}
		return refuse(http.StatusBadRequest, "the field %.100q has a value of the wrong type or out of range: it takes %v", field, e.GoType)
	}
	if e, ok := errors.AsType[*jsontext.SyntacticError](err); ok {
		return refuse(http.StatusBadRequest, "the body is not valid JSON at byte %d: %.200s", e.ByteOffset, e.Err)
	}
	return refuse(http.StatusBadRequest, "%.500s", err)
}

func (x *exchange) noteBundles(ids []string) {
	if len(ids) > 0 {
		// The last of a selection is its host bundle, which links to all the others.
		x.note("count", len(ids), "bundles", strings.Join(ids[max(0, len(ids)-maxAuditedIDs):], ","))
	}
}

type webhookAnswer struct {
	Alerts []alert.Outcome `json:"alerts"`
}

func (s *Server) alertmanager(x *exchange) error {
	body, err := x.body(maxWebhookBody)
	if err != nil {
		return err
	}
	webhook, err := alert.Parse(body)
	if err != nil {
		return badJSON(err)
	}
	delivery := alert.Delivery{Peer: x.who, Began: x.began, Received: time.Now(), Deadline: readTimeout}
	// An alert is collected only once, so an impatient sender must not cut that collection short.
	outcomes := s.alerts.Receive(s.life, webhook, delivery, s.Config(), s.collections.enter)
	for _, o := range outcomes[:min(len(outcomes), 64)] {
		// Alertmanager discards the answer, so the log is the only place that says why nothing happened.
		s.Log.Info("alert "+string(o.Action), "who", x.who, "fingerprint", o.Fingerprint, "reason", text.Clip(o.Reason, 500), "bundles", len(o.Bundles))
	}
	var ids []string
	for _, o := range outcomes {
		ids = append(ids, o.Bundles...)
	}
	x.noteBundles(ids)
	if i := slices.IndexFunc(outcomes, func(o alert.Outcome) bool { return o.Action == alert.Deferred }); i >= 0 {
		// Alertmanager repeats a webhook after a 5xx, and gives up after a 429.
		return refuse(http.StatusServiceUnavailable, "some alerts were not collected yet, so send them again: %s", outcomes[i].Reason)
	}
	return sendJSON(x, http.StatusOK, webhookAnswer{outcomes})
}
