// Package alert turns Alertmanager's webhook into collections: one for each firing alert that names
// a target on this host, however often the alert is repeated.
//
// It knows nothing of HTTP. It imports config, and recorder with the packages that it names.
package alert

import (
	"bytes"
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/go-json-experiment/json"
	"github.com/go-json-experiment/json/jsontext"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/internal/service/config"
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

// target returns what the labels choose on this host, or why they choose nothing.
func (a alert) target(labels config.Alertmanager, hostname string) (collector.Request, error) {
	// An unset label name must not match a label that is named "".
	value := func(name string) string {
		if name == "" {
			return ""
		}
		return a.Labels[name]
	}
	if host := value(labels.HostLabel); host != "" && !isThisHost(host, hostname, labels.Hosts) {
		return collector.Request{}, fmt.Errorf("%s is %.100q, which is neither this host's name nor in alertmanager.hosts", labels.HostLabel, host)
	}
	switch pid, unit, cgroup := value(labels.PIDLabel), value(labels.UnitLabel), value(labels.CgroupLabel); {
	case a.Status != "firing":
		return collector.Request{}, errors.New("it is resolved")
	case pid != "":
		n, err := strconv.ParseInt(pid, 10, 32)
		if err != nil || n <= 0 {
			return collector.Request{}, fmt.Errorf("%s is %.40q, which is not a PID", labels.PIDLabel, pid)
		}
		return collector.Request{PID: int(n)}, nil
	case unit != "":
		return collector.Request{Unit: unit}, nil
	case cgroup != "":
		return collector.Request{Cgroup: cgroup}, nil
	}
	return collector.Request{}, fmt.Errorf("it has none of the labels %q, %q and %q", labels.PIDLabel, labels.UnitLabel, labels.CgroupLabel)
}

// isThisHost takes db1 and db1.example.com for one host, but not db1.eu.example.com and db1.us.example.com.
func isThisHost(label, hostname string, others []string) bool {
	host := label
	if bare, _, err := net.SplitHostPort(label); err == nil {
		host = bare
	}
	host = strings.TrimSuffix(host, ".")
	short := func(name string) string {
		first, _, _ := strings.Cut(name, ".")
		return first
	}
	return strings.EqualFold(host, hostname) || strings.EqualFold(short(host), hostname) || strings.EqualFold(host, short(hostname)) ||
		slices.ContainsFunc(others, func(other string) bool { return strings.EqualFold(other, host) || strings.EqualFold(other, label) })
}
