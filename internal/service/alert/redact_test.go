package alert

import (
	"strings"
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

func TestSecretsStayOutOfTheDeliveryBundle(t *testing.T) {
	const secret = "Zq7madeUpXw9"
	w, err := Parse([]byte(strings.ReplaceAll(`{"version": "4", "receiver": "pw", "groupKey": "{}:{dsn=\"$\"}", "externalURL": "https://u:$@am/",
		"alerts": [{"status": "firing", "fingerprint": "c6eadffa33fcdf37", "startsAt": "2030-01-01T00:00:00.123456789Z",
		"labels": {"alertname": "HighLoad", "instance": "db1:9100", "db_password": "hunter2", "$": "a"}, "new": ["$"],
		"annotations": {"summary": "Slow for 5m; try mysql -phunter2 or https://wiki/$"}, "generatorURL": "http://p/graph?g0.expr=$"}]}`, "$", secret)))
	if err != nil {
		t.Fatal(err)
	}
	b, err := w.deliveryBundle(w.alerts[0], Delivery{Peer: "test", Began: time.Now(), Received: time.Now(), Deadline: time.Second})
	if err != nil {
		t.Fatal(err)
	}
	sealed, err := evidence.BuiltinContract().Seal(b, nil)
	if err != nil || strings.Contains(string(sealed), secret) || strings.Contains(string(sealed), "hunter2") {
		t.Errorf("%v: %s", err, sealed)
	}
	kept := *b.Artifacts[b.Surfaces[0].Artifact.Digest].Text
	for _, want := range []string{"HighLoad", "db1:9100", "Slow for 5m", "c6eadffa33fcdf37", "2030-01-01T00:00:00.123456789Z"} {
		if !strings.Contains(kept, want) {
			t.Errorf("%s is not in %s", want, kept)
		}
	}
}
