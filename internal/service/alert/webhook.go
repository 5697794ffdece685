// Package alert turns Alertmanager's webhook into collections: one for each firing alert that names
// a target on this host, however often the alert is repeated.
//
// It knows nothing of HTTP. It imports config, and recorder with the packages that it names.
package alert

import (
	"bytes"
	"errors"
	"fmt"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"
)

const (
	maxFingerprint = 64
	maxTruncated   = 1 << 32
	maxReceiver    = 256
)

// Webhook is the part of Alertmanager's message, version 4, that matters here.
type Webhook struct {
	envelope
	alerts []alert
}

type envelope struct {
	Version     string `json:"version"`
	Receiver    string `json:"receiver"`
	GroupKey    string `json:"groupKey"`
	ExternalURL string `json:"externalURL"`
	// TruncatedAlerts counts those that max_alerts kept out of the message.
	TruncatedAlerts uint64 `json:"truncatedAlerts,omitzero"`
}

type alert struct {
	Status       string            `json:"status"`
	Labels       map[string]string `json:"labels"`
	StartsAt     time.Time         `json:"startsAt"`
	GeneratorURL string            `json:"generatorURL"`
	Fingerprint  string            `json:"fingerprint"`
	raw          jsontext.Value
}

// Parse refuses a message as a whole if any part of it is wrong. It ignores fields that it does not
// know, since Alertmanager adds them within a version.
func Parse(data []byte) (*Webhook, error) {
	var message struct {
		envelope
		Alerts jsontext.Value `json:"alerts"`
	}
	if err := json.Unmarshal(data, &message); err != nil {
		return nil, err
	}
	if message.Version != "4" {
		return nil, fmt.Errorf(`version is %.20q, and only Alertmanager's webhook version "4" is understood`, message.Version)
	}
	if strings.TrimSpace(message.Receiver) == "" || len(message.Receiver) > maxReceiver {
		return nil, fmt.Errorf("receiver must be a name of 1 to %d bytes", maxReceiver)
	}
	if message.TruncatedAlerts > maxTruncated {
		return nil, errors.New("truncatedAlerts is out of range")
	}
	alerts, err := parseAlerts(message.Alerts)
	return &Webhook{message.envelope, alerts}, err
}

// parseAlerts checks each alert as it comes, so a long list of nothing takes no memory.
func parseAlerts(list jsontext.Value) (alerts []alert, err error) {
	if len(list) == 0 || list.Kind() == 'n' {
		return nil, nil
	}
	decoder := jsontext.NewDecoder(bytes.NewBuffer(list))
	if start, _ := decoder.ReadToken(); start.Kind() != '[' {
		return nil, errors.New("alerts must be an array")
	}
	for decoder.PeekKind() != ']' {
		raw, err := decoder.ReadValue()
		a := alert{raw: raw.Clone()}
		if err == nil {
			err = json.Unmarshal(raw, &a)
		}
		if err == nil {
			err = a.check()
		}
		if err != nil {
			return nil, fmt.Errorf("alerts[%d]: %w", len(alerts), err)
		}
		alerts = append(alerts, a)
	}
	return alerts, nil
}

func (a alert) check() error {
	switch {
	case a.Status != "firing" && a.Status != "resolved":
		return errors.New(`status must be "firing" or "resolved"`)
	case a.Fingerprint == "" || len(a.Fingerprint) > maxFingerprint || strings.Trim(a.Fingerprint, "0123456789abcdefABCDEF") != "":
		return fmt.Errorf("fingerprint must be 1 to %d hex digits", maxFingerprint)
	case a.StartsAt.IsZero():
		return errors.New("startsAt is missing")
	}
	return nil
}

// origin names one firing of an alert, in the store and in the memory of what was collected.
func (a alert) origin() string {
	return "alert:" + a.Fingerprint + "@" + a.StartsAt.UTC().Format(time.RFC3339Nano)
}
