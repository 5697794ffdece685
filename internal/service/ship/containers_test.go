package ship

import (
	"strings"
	"testing"

	"github.com/go-json-experiment/json"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/episode"
)

func TestRowsNamePods(t *testing.T) {
	b := &evidence.Bundle{
		Subject: evidence.Subject{PID: 7}, Diagnosis: &evidence.Diagnosis{Culprits: []evidence.Holder{{PID: 8}}},
		Surfaces: []evidence.Surface{{ID: "host.containers", Facts: []byte(`{"containers": [
			{"id": "a", "pod": "shop/web", "name": "app", "image": "app:1", "pids": [7]}, {"id": "b", "name": "db", "pids": [8]}]}`)}},
	}
	ofBundle, _ := json.Marshal(newRow(b, "", "", ""))
	ofEpisode, _ := json.Marshal(newEpisodeRow(&episode.Version{Episode: evidence.Episode{
		Waiters: []evidence.Party{{Pod: "shop/web", Container: "app", Image: "app:1"}}, Culprits: []evidence.Party{{Container: "db"}},
	}}))
	const culprit = `"culprit_pod":null,"culprit_container":"db","culprit_image":null`
	for row, want := range map[string]string{
		string(ofBundle):  `"namespace":"shop","pod":"shop/web","container":"app","image":"app:1",` + culprit,
		string(ofEpisode): `"waiter_pod":"shop/web","waiter_container":"app","waiter_image":"app:1",` + culprit,
	} {
		if !strings.Contains(row, want) {
			t.Errorf("%s lacks %s", row, want)
		}
	}
}
