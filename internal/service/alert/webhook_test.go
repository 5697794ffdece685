package alert

import (
	"testing"
	"time"

	"github.com/procwitness/procwitness/evidence"
)

func TestIsThisHost(t *testing.T) {
	for _, c := range []struct {
		label, hostname string
		want            bool
	}{
		{"db1:9100", "db1", true}, {"DB1.example.com.:9100", "db1", true}, {"db1", "db1.eu.example.com", true}, {"[fd00::1]:9100", "db1", true},
		{"db1.us.example.com", "db1.eu.example.com", false}, {"db10:9100", "db1", false}, {"localhost:9100", "db1", false}, {"10.0.0.2", "db1", false},
	} {
		if got := isThisHost(c.label, c.hostname, []string{"fd00::1"}); got != c.want {
			t.Errorf("%+v", c)
		}
	}
}

// Whatever is accepted must give a bundle that seals, or the alert would be lost.
func FuzzEveryAcceptedAlertSeals(f *testing.F) {
	const alerts = `"alerts": [{"status": "firing", "fingerprint": "ab12", "startsAt": "2030-01-01T00:00:00.5+02:00", "generatorURL": "http://p/graph?g0.expr=up", "n": 1e400}]}`
	for _, receiver := range []string{`pw`, `team\\a/<TODO>`, `\u001b[2J\n`, `TODO`} {
		f.Add(`{"version": "4", "groupKey": "{}:{}", "receiver": "` + receiver + `", ` + alerts)
	}
	f.Fuzz(func(t *testing.T, body string) {
		w, err := Parse([]byte(body))
		if err != nil {
			return
		}
		for _, a := range w.alerts {
			b, err := w.deliveryBundle(a, Delivery{Peer: "test", Began: time.Now(), Received: time.Now(), Deadline: time.Second})
			if err == nil {
				_, err = evidence.BuiltinContract().Seal(b, nil)
			}
			if err != nil || b.Completeness != evidence.Complete {
				t.Fatal(err)
			}
		}
	})
}
