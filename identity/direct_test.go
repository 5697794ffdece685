package identity

import (
	"testing"
	"time"

	"go.uber.org/goleak"

	"github.com/procwitness/procwitness/evidence"
	"github.com/procwitness/procwitness/internal/observe"
)

func TestAbandonedReadsAreBounded(t *testing.T) {
	defer goleak.VerifyNone(t)
	var lane Lane
	release := make(chan struct{})
	read := func(pid int, limit time.Duration) observe.Outcome {
		_, err := direct(t.Context(), &lane, pid, limit, func() (bool, error) {
			<-release
			return true, nil
		})
		return observe.OutcomeOf(err)
	}
	for pid := range maxOutstanding {
		if got := read(pid, time.Millisecond); got.Status != evidence.StatusTimeout || !got.Stalled() {
			t.Fatalf("a read that blocks gives %+v", got)
		}
	}
	if got := read(0, time.Millisecond); got.Reason != observe.ReasonBlockedBehind {
		t.Errorf("a second read of one target gives %+v", got)
	}
	if got := read(maxOutstanding, time.Millisecond); got.Status != evidence.StatusSelfError {
		t.Errorf("a read past the cap gives %+v", got)
	}
	close(release)
	if got := read(0, time.Minute); !got.IsOK() {
		t.Errorf("once the reads have returned: %+v", got)
	}
}
