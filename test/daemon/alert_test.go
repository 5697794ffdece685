package daemon_test

import (
	"fmt"
	"os"
	"slices"
	"strings"
	"sync"
	"syscall"
	"testing"

	"github.com/procwitness/procwitness/client"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/alert"
	dl "github.com/procwitness/procwitness/test/daemonlab"
	"github.com/procwitness/procwitness/test/lab"
)

func oneAlert(status, fingerprint, startsAt, labels string) string {
	return fmt.Sprintf(`{"status": %q, "fingerprint": %q, "startsAt": %q, "labels": {%s}}`, status, fingerprint, startsAt, labels)
}

func webhookOf(alerts ...string) string {
	return `{"version": "4", "receiver": "pw", "groupKey": "{}:{}", "alerts": [` + strings.Join(alerts, ",") + `]}`
}

func webhook(status, fingerprint, startsAt, labels string) string {
	return webhookOf(oneAlert(status, fingerprint, startsAt, labels))
}

func TestAnAlertIsCollectedOncePerFiring(t *testing.T) {
	d, hang := dl.Start(t, dl.NoRules+"[alertmanager]\npid_label = 'process_id'\nhosts = ['10.1.2.3']"), lab.Start(t, "flock")
	host, err := os.Hostname()
	dl.Must(t, err)
	pid := fmt.Sprintf(`"process_id": "%d"`, hang.Target)
	const began = "2030-01-01T00:00:00Z"
	expect := func(body string, action alert.Action, reason string) alert.Outcome {
		t.Helper()
		got := dl.Decode[struct {
			Alerts []alert.Outcome `json:"alerts"`
		}](t, d.Ask("/v1/alertmanager", body)).Alerts[0]
		if got.Action != action || !strings.Contains(got.Reason, reason) {
			t.Fatalf("%s: %+v", body, got)
		}
		return got
	}
	expect(webhook("resolved", "a1", began, pid), alert.Ignored, "resolved")
	expect(webhook("firing", "a1", began, pid+`, "instance": "another-host:9100"`), alert.Ignored, "another-host")
	expect(webhook("firing", "a1", began, `"pid": "4194304"`), alert.Ignored, "none of the labels")
	expect(webhook("firing", "a1", began, `"process_id": "12abc"`), alert.Ignored, "not a PID")

	firing := webhook("firing", "a1", began, pid+fmt.Sprintf(`, "instance": "%s:9100"`, host))
	var cluster sync.WaitGroup
	for range 5 {
		cluster.Go(func() { _, _ = dl.Ask(d.HTTP, "http://localhost/v1/alertmanager", firing) })
	}
	cluster.Wait()
	d.Stop(syscall.SIGTERM)
	d.Start()
	expect(webhook("firing", "a1", "2030-01-01T01:00:00+01:00", pid), alert.Repeated, "")
	if all := d.List(client.Query{Origin: "alert:a1"}); len(all) != 2 {
		t.Fatalf("%+v", all)
	}

	again := expect(webhook("firing", "a1", "2030-01-02T00:00:00Z", pid+`, "instance": "10.1.2.3:9100"`), alert.Collected, "")
	delivery, err := d.Client.Pull(t.Context(), again.Bundles[0])
	dl.Must(t, err)
	process, err := d.Client.Pull(t.Context(), again.Bundles[1])
	dl.Must(t, err)
	if links := process.Bundle.Links; len(links) != 1 || links[0].Digest != delivery.Bundle.Seal.Digest || links[0].Subject.Kind != evidence.SubjectAlertDelivery {
		t.Errorf("%+v", links)
	}
	// Nothing shows that Prometheus fired this one, or that anyone saw it.
	if edges := dl.Edges(delivery.Bundle); !slices.Equal(edges, []string{"alertmanager_receipt", "route", "receiver_delivery"}) || len(delivery.Bundle.Unknowns) != 2 {
		t.Errorf("edges %q", edges)
	}
	if gone := expect(webhook("firing", "b2", began, `"unit": "no-such-unit.service"`), alert.Failed, "no-such-unit"); len(gone.Bundles) != 1 {
		t.Errorf("%+v", gone)
	}
}

func TestALargeGroupIsCollectedOverSeveralDeliveries(t *testing.T) {
	d, target := dl.Start(t, dl.NoRules), lab.Start(t, "idle").Target
	var alerts []string
	for i := range 20 {
		alerts = append(alerts, oneAlert("firing", fmt.Sprint(i), "2030-01-01T00:00:00Z", fmt.Sprintf(`"pid": "%d"`, target)))
	}
	expectProblem(t, "20 alerts", d.Ask("/v1/alertmanager", webhookOf(alerts...)), 503, "send them again")
	if a := d.Ask("/v1/alertmanager", webhookOf(alerts...)); a.Status != 200 || len(d.List(client.Query{PID: target})) != 20 {
		t.Errorf("%+v", a)
	}
}
