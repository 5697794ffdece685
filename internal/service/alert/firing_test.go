package alert

import (
	"strings"
	"testing"
	"time"

	"github.com/procwitness/procwitness/collector"
	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/service/recorder"
	"github.com/procwitness/procwitness/internal/service/store"
)

func TestAFiringIsDoneOnlyWithItsLastBundle(t *testing.T) {
	s := store.Open(store.Config{Dir: t.TempDir(), Deadline: time.Minute})
	defer s.Close()
	const origin = "alert:a"
	keep := func(digit string, kind evidence.SubjectKind) {
		b := &evidence.Bundle{Subject: evidence.Subject{Kind: kind}, Seal: &evidence.Seal{Digest: "sha256:" + strings.Repeat(digit, 64)}}
		if err := s.Begin(b, store.Pack([]byte("{}")), origin).Wait(); err != nil {
			t.Fatal(err)
		}
	}
	restart := func() *Receiver { return &Receiver{Recorder: &recorder.Recorder{Store: s}} }
	expect := func(r *Receiver, want Action, act func() Outcome) {
		t.Helper()
		got := r.once(t.Context(), origin, collector.Request{Unit: "db"}, func() (Outcome, recorder.Writes) { return act(), nil })
		if got.Action != want {
			t.Fatalf("got %+v, want %s", got, want)
		}
	}
	collect := func() Outcome { return Outcome{Action: Collected} }

	// A crash left the delivery and one member of the selection.
	keep("1", evidence.SubjectAlertDelivery)
	keep("2", evidence.SubjectProcess)
	r := restart()
	expect(r, Deferred, func() Outcome {
		keep("3", evidence.SubjectHost) // of a collection that gave way
		return Outcome{Action: Deferred, Bundles: []string{"3"}}
	})
	expect(r, Collected, collect)
	expect(r, Repeated, collect)
	expect(restart(), Repeated, collect)
}
