package collector

import (
	"os"
	"testing"
	"time"

	"github.com/prometheus/procfs"

	"github.com/procwitness/procwitness/internal/observe"
	"github.com/procwitness/procwitness/internal/watch"
)

func TestARunningProcessIsReadAgainAfterAboutItsAge(t *testing.T) {
	self, err := procfs.NewProc(os.Getpid())
	if err != nil {
		t.Fatal(err)
	}
	stat, err := self.Stat()
	if err != nil {
		t.Fatal(err)
	}
	const ticksPerSecond = 100
	young, old := &observe.ProcessSummary{PID: 1, StartTicks: stat.Starttime}, &observe.ProcessSummary{PID: 2, StartTicks: 1}
	var s Monitor
	s.sort(time.Now(), &hostPass{all: []*observe.ProcessSummary{young, old}}, false, &watch.Findings{})
	between := time.Duration(young.StartTicks-old.StartTicks) * time.Second / ticksPerSecond
	soon, late := s.known[processKey{1, young.StartTicks}].recheck, s.known[processKey{2, old.StartTicks}].recheck
	if soon < firstRecheck || soon >= lastRecheck || late < min(between, lastRecheck) || late > lastRecheck {
		t.Errorf("after %v and %v, with %v between their starts", soon, late, between)
	}
}
